"""pgvector through SQLAlchemy. The statement's SQL span is a child of the search."""

from typing import Any

from spanloom.extend import Hook, Retrieval, retrieval, sql_search


class _Search(retrieval.StoreCall):
    def start(self) -> Retrieval | None:
        dialect, execution = self.args[:2]
        if dialect.name != "postgresql":
            return None
        if (search := sql_search.search_in(execution.statement, execution.parameters)) is None:
            return None
        self._search, self._has_rows = search, not execution._is_server_side
        return retrieval.record(search.table, store="pgvector")

    def read_request(self) -> None:
        sql_search.read_request(self.operation, self._search)

    def read_result(self, result: Any) -> None:
        if self._has_rows:
            sql_search.read_cursor(self.operation, result.cursor)


HOOKS = [Hook("sqlalchemy.engine.base:Connection._exec_single_context", _Search)]
