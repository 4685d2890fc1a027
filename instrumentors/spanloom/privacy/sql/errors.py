"""Removes bound values and rows from the messages of database errors."""

from __future__ import annotations

import re

# Other errors repeat a database's message, so these two are removed from any.
_STATEMENT = "\n[SQL: "  # SQLAlchemy appends the statement and its bound parameters.
_ROW = re.compile(r"(Failing row contains |DETAIL: +(?:Key|Partition key)[^=]{0,500}=)\s*\(.*", re.DOTALL)

_DATABASE_ERRORS = frozenset(("DatabaseError", "StatementError", "PostgresError", "DataError"))
# PostgreSQL's later lines quote the statement and the data. Its first puts a value after a colon, or after
# the word `value`. The other databases put single quotes round one.
_DETAILS = re.compile(r"\n(?:DETAIL|CONTEXT|LINE \d+|QUERY):.*", re.DOTALL)
_VALUE = re.compile(r"""(?:(?<=: )|(?<=value )|(?<=key ))".*"|(?<!\w)'.*'|(?<=\$\d: ).*""", re.DOTALL)
# SQLAlchemy 2.0 begins asyncpg's messages so. These quotes hold no value.
_CLASS_NAME = re.compile(r"<class '(asyncpg[\w.]+)'>")


def message_of(error: BaseException) -> str:
    message = _ROW.sub(r"\1(?)", str(error).partition(_STATEMENT)[0])
    if not any(map(_is_database_error, type(error).__mro__)):
        return message
    return _VALUE.sub("?", _DETAILS.sub("", _CLASS_NAME.sub(r"\1", message, count=1)))


def _is_database_error(kind: type) -> bool:
    """A driver may raise its plain `Error`, which DB-API makes the parent of `DatabaseError`."""
    children: list[type] = type.__subclasses__(kind) if kind.__name__ == "Error" else []
    return any(each.__name__ in _DATABASE_ERRORS for each in (kind, *children))
