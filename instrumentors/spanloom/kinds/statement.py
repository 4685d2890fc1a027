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


def ran(
    runtime: Runtime,
    statement: Sql,
    sql: str | None,
    started: int,
    error: BaseException | None = None,
    *,
    is_free_text: bool = False,
) -> None:
    """Record a statement that has run or failed. The caller need not wait while a good one's text is read."""
    prepare = None
    if sql is not None and error is not None and is_free_text:
        _describe(statement, sql)
        _mark_refused(statement, error)
    elif sql is not None:
        prepare = partial(_describe, statement, sql)
    if (operation := runtime.start(statement, start_time=started, prepare=prepare)) is not None:
        operation.end(error)


def _describe(statement: Sql, sql: str) -> None:
    statement.text, statement.summary, statement.verb, statement.tables = sanitise(sql, statement.system)
    if statement.batch_size is not None:
        statement.summary, statement.verb = (
            f"BATCH {words or ''}".rstrip() for words in (statement.summary, statement.verb)
        )


def _mark_refused(statement: Sql, error: BaseException) -> None:
    """Treat a failed text statement as content, since a model may have written prose in place of SQL."""
    is_understood = not isinstance(error, Exception) or (statement.status_code or "").startswith(
        _UNDERSTOOD_STATES
    )
    if is_understood or not _UNDERSTOOD_KINDS.isdisjoint(kind.__name__ for kind in type(error).__mro__):
        return
    statement.refused_text, statement.text = statement.text, None
    if not _UNKNOWN_NAME.search(str(error).partition("\n")[0]):
        statement.summary, statement.tables = statement.verb, None
