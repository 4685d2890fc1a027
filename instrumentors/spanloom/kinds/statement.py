"""The rules for an SQL statement. Its raw text stops here, and never enters a record."""

from __future__ import annotations

import re
from functools import partial

from spanloom.privacy.sql.sanitiser import sanitise
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Sql

# Errors that a database gives only once it has understood a statement, which is then surely SQL.
_UNDERSTOOD_KINDS = frozenset(("IntegrityError", "DataError", "IntegrityConstraintViolationError"))
_UNDERSTOOD_STATES = ("22", "23", "40", "55", "57", "SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_CONSTRAINT")
# These say that a statement has the form of SQL, so that what stands in a table's place is a name.
_UNKNOWN_NAME = re.compile(
    r"no such|does ?n.t exist|unknown (?:column|table)|invalid object|permission denied", re.I
)


def record(database: Sql, sql: str, batch_size: int | None = None) -> Sql:
    """`database` holds the fields that every statement on one database shares."""
    result = Sql(**vars(database))
    _describe(result, sql, batch_size)
    return result


def succeeded(
    runtime: Runtime, database: Sql, sql: str, batch_size: int | None, rows: int | None, started: int
) -> None:
    """Record a statement that has run. The caller need not wait while its text is read."""
    result = Sql(**vars(database), row_count=rows)
    prepare = partial(_describe, result, sql, batch_size)
    if (operation := runtime.start(result, start_time=started, prepare=prepare)) is not None:
        operation.end()


def _describe(result: Sql, sql: str, batch_size: int | None) -> None:
    result.text, result.summary, result.verb, result.tables = sanitise(sql, result.system)
    result.batch_size = batch_size
    if batch_size is not None:
        result.summary, result.verb = (
            f"BATCH {words or ''}".rstrip() for words in (result.summary, result.verb)
        )


def refused(statement: Sql, error: BaseException) -> None:
    """Treat a failed text statement as content, since a model may have written prose in place of SQL."""
    is_understood = not isinstance(error, Exception) or (statement.status_code or "").startswith(
        _UNDERSTOOD_STATES
    )
    if is_understood or not _UNDERSTOOD_KINDS.isdisjoint(kind.__name__ for kind in type(error).__mro__):
        return
    statement.refused_text, statement.text = statement.text, None
    if not _UNKNOWN_NAME.search(str(error).partition("\n")[0]):
        statement.summary, statement.tables = statement.verb, None
