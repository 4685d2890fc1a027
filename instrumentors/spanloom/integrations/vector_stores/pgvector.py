"""pgvector through SQLAlchemy: a query that orders by a vector operator. Its SQL span is a child."""

import re
from typing import Any

from spanloom.extend import Hook, Retrieval, Sql, retrieval, statement

_OPERATOR = re.compile(r"<[=#+-]>").search
_ORDERED = re.compile(r"\bORDER\s+BY\b", re.I).search
_WHERE = re.compile(r"\bWHERE\b(.*?)\bORDER\s+BY\b", re.I | re.S).search
_LIMITS = re.compile(r"\bLIMIT\s+(?:(\d+)|%\((\w+)\)s|\$(\d+))", re.I).findall


class _Search(retrieval.StoreCall):
    def start(self) -> Retrieval | None:
        execution = self.execution = self.args[1]
        if not (operator := _OPERATOR(execution.statement)) or execution.dialect.name != "postgresql":
            return None
        if operator[0] == "<->" and not self._has_vector():
            return None  # PostGIS and pg_trgm have that operator too.
        self.sql = statement.record(Sql(system="postgresql"), execution.statement)  # without literals
        if self.sql.verb != "SELECT" or not self.sql.tables or not _ORDERED(self.sql.text or ""):
            return None
        return retrieval.record(self.sql.tables[0], store="pgvector")

    def _has_vector(self) -> bool:
        bound = self.execution.parameters[0]
        values = bound.values() if isinstance(bound, dict) else bound
        return "'[" in self.execution.statement or any(
            value.startswith(("[", "{"))
            if isinstance(value, str)
            else hasattr(value, "__getitem__") or hasattr(value, "to_numpy")
            for value in values
        )

    def read_request(self) -> None:
        if where := _WHERE(self.sql.text or ""):
            keys = retrieval.filter_keys(where[1]) or ()
            self.record.filter_keys = sorted({key.rpartition(".")[2] for key in keys}) or None
        for number, name, position in _LIMITS(self.execution.statement)[-1:]:
            top_k = int(number) if number else self.execution.parameters[0][name or int(position) - 1]
            retrieval.read_request(self.operation, top_k=top_k)

    def read_result(self, result: Any) -> None:
        """Looks at the rows that the driver holds, and leaves them for the application to fetch."""
        cursor = result.cursor
        if self.execution._is_server_side or not (hasattr(cursor, "_rows") or hasattr(cursor, "scroll")):
            return
        if hasattr(cursor, "_rows"):  # SQLAlchemy's adapter for an async driver
            rows = list(cursor._rows)
        else:
            try:
                rows = cursor.fetchall()
            finally:
                if cursor.rownumber:
                    cursor.scroll(0, "absolute")
        prefix = f"{self.record.data_source}_".rpartition(".")[2]
        names = [column[0].removeprefix(prefix) for column in cursor.description]
        # An expression with no label is the score.
        names = ["score" if name.startswith(("anon_", "?column?")) else name for name in names]
        hits = [dict(zip(names, row, strict=True)) for row in rows]
        retrieval.read_result(self.operation, hits, distance="distance" in names or retrieval.BY_ORDER)


HOOKS = [Hook("sqlalchemy.engine.base:Connection._exec_single_context", _Search)]
