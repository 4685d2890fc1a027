"""The rules for a search that is written in SQL: a query that orders by one of pgvector's operators."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from spanloom.kinds import retrieval
from spanloom.privacy.sql.sanitiser import sanitise
from spanloom.runtime.operation import Operation
from spanloom_conventions.model.records import Retrieval

_OPERATOR = re.compile(r"<[=#+-]>").search
_ORDERED = re.compile(r"\bORDER\s+BY\b", re.I).search
_WHERE = re.compile(r"\bWHERE\b(.*?)\bORDER\s+BY\b", re.I | re.S).search
_LIMITS = re.compile(r"\bLIMIT\s+(?:(\d+)|%\((\w+)\)s|\$(\d+))", re.I).findall


class Search(NamedTuple):
    table: str
    top_k: Any
    condition: str | None  # without its literals


def search_in(sql: str, parameter_sets: Any) -> Search | None:
    """None for a statement that is no search."""
    if not (operator := _OPERATOR(sql)):
        return None
    bound = parameter_sets[0]
    if operator[0] == "<->" and "'[" not in sql and not _has_vector(bound):
        return None  # PostGIS and pg_trgm have that operator too.
    text, _, verb, tables = sanitise(sql, "postgresql")
    if verb != "SELECT" or not tables or not text or not _ORDERED(text):
        return None
    limits = [int(number) if number else bound[name or int(at) - 1] for number, name, at in _LIMITS(sql)[-1:]]
    return Search(tables[0], limits[0] if limits else None, where[1] if (where := _WHERE(text)) else None)


def _has_vector(bound: Any) -> bool:
    return any(
        value.startswith(("[", "{"))
        if isinstance(value, str)
        else hasattr(value, "__getitem__") or hasattr(value, "to_numpy")
        for value in (bound.values() if isinstance(bound, dict) else bound)
    )


def read_request(operation: Operation[Retrieval], search: Search) -> None:
    retrieval.read_request(operation, top_k=search.top_k)
    columns = retrieval.filter_keys(search.condition) or ()
    operation.record.filter_keys = sorted({name.rpartition(".")[2] for name in columns}) or None


def read_cursor(operation: Operation[Retrieval], cursor: Any) -> None:
    """Look at the rows that the driver holds, and leave them for the application to fetch."""
    if hasattr(cursor, "_rows"):  # SQLAlchemy's adapter for an async driver
        rows = list(cursor._rows)
    elif hasattr(cursor, "scroll"):
        try:
            rows = cursor.fetchall()
        finally:
            if cursor.rownumber:
                cursor.scroll(0, "absolute")
    else:
        return
    prefix = f"{operation.record.data_source}_".rpartition(".")[2]
    names = [column[0].removeprefix(prefix) for column in cursor.description]
    # An expression with no label is the score.
    names = ["score" if name.startswith(("anon_", "?column?")) else name for name in names]
    hits = [dict(zip(names, row, strict=True)) for row in rows]
    retrieval.read_result(operation, hits, distance="distance" in names or retrieval.BY_ORDER)
