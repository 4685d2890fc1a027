"""pgvector through SQLAlchemy: a query that orders by a vector operator. Its SQL span is a child."""

import re
from typing import Any

from spanloom.extend import Call, Retrieval, retrieval

_SEARCH = re.compile(
    r'\s*(?:SELECT|WITH)\b(?=.*\bORDER\s+BY\b).*?\bFROM\s+(?:"?\w+"?\.)?"?(\w+)', re.I | re.S
)
_OPERATOR = re.compile(r"<[=#+-]>")
_LIMIT = re.compile(r"\bLIMIT\s+(?:(\d+)|%\((\w+)\)s|\$(\d+))", re.I)
_WHERE = re.compile(r"\bWHERE\b(.*?)\bORDER\s+BY\b", re.I | re.S)


def _start(call: Call[Retrieval]) -> Retrieval | None:
    context = call.args[1]
    operator = _OPERATOR.search(context.statement)
    if (
        not operator
        or context.dialect.name != "postgresql"
        or not (search := _SEARCH.match(context.statement))
    ):
        return None
    # PostGIS and pg_trgm have `<->` too.
    values = (
        context.parameters[0].values() if isinstance(context.parameters[0], dict) else context.parameters[0]
    )
    has_vector = "'[" in context.statement or any(map(_is_vector, values))
    return retrieval.record(search[1], store="pgvector") if operator[0] != "<->" or has_vector else None


def _is_vector(value: Any) -> bool:
    return (
        value.startswith(("[", "{"))
        if isinstance(value, str)
        else hasattr(value, "__len__") or hasattr(value, "to_numpy")
    )


def _read_request(call: Call[Retrieval]) -> None:
    sql, values = call.args[1].statement, call.args[1].parameters[0]
    if where := _WHERE.search(sql):
        # Only the keys: the values in a statement never leave.
        call.record.filter_keys = retrieval.filter_keys(where[1].replace(f"{call.record.data_source}.", ""))
    for number, name, position in _LIMIT.findall(sql)[-1:]:
        retrieval.read_request(
            call.operation, top_k=int(number) if number else values[name or int(position) - 1]
        )


def _read_result(call: Call[Retrieval], result: Any) -> None:
    """Looks at the rows that the driver holds, and leaves them for the application to fetch."""
    cursor = result.cursor
    if call.args[1]._is_server_side or cursor is None or not call.operation.recording:
        return
    if hasattr(cursor, "_rows"):  # SQLAlchemy's adapter for an async driver
        rows = list(cursor._rows)
    elif not hasattr(cursor, "scroll"):
        return
    elif rows := cursor.fetchall():
        cursor.scroll(0, "absolute")
    names = [column[0].removeprefix(f"{call.record.data_source}_") for column in cursor.description]
    # An expression with no label is the score.
    names = ["score" if name.startswith(("anon_", "?column?")) else name for name in names]
    hits = [dict(zip(names, row, strict=True)) for row in rows]
    retrieval.read_result(call.operation, hits, distance="distance" in names or retrieval.BY_ORDER)


_EXECUTE = "sqlalchemy.engine.base:Connection._exec_single_context"
HOOKS = [retrieval.hook(_EXECUTE, start=_start, request=_read_request, result=_read_result)]
