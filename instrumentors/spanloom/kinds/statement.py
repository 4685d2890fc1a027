"""The rules for an SQL statement. Its raw text stops here, and never enters a record."""

from __future__ import annotations

from spanloom.privacy.sql.sanitiser import sanitise
from spanloom_conventions.model.records import Sql


def record(database: Sql, sql: str, batch_size: int | None = None) -> Sql:
    """`database` holds the fields that every statement on one database shares."""
    result = Sql(**vars(database))
    result.text, result.summary, result.verb, result.tables = sanitise(sql, database.system)
    if batch_size is not None:
        result.batch_size = batch_size
        result.summary = f"BATCH {result.summary or ''}".rstrip()
    return result
