"""Records SQL statements once they have run. Their raw text stops here, and never enters a record."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from spanloom.core.tracing import Tracing
from spanloom.privacy.sql import Statement, sanitise
from spanloom_conventions.naming import span_name
from spanloom_conventions.records import Sql
from spanloom_conventions.rows import Attributes
from spanloom_conventions.writer import Writer


class Database:
    """The fields that every statement on one database shares."""

    def __init__(self, record: Sql) -> None:
        self.system = record.system
        self.fields: dict[str, Any] = record.present()


class Statements:
    """Statements are many and alike, so the attributes of each shape are written once."""

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing
        self._shape = lru_cache(maxsize=1024)(self._write_shape)
        self._sizes = lru_cache(maxsize=1024)(_write_sizes)

    def succeeded(
        self, database: Database, sql: str, batch_size: int | None, rows: int | None, started: int
    ) -> None:
        tracing = self._tracing
        statement = sanitise(sql, database.system)
        shape, name, attributes = self._shape(tracing.writer, database, statement, batch_size is not None)
        if rows is not None or batch_size is not None:
            attributes = attributes | self._sizes(tracing.writer, batch_size, rows)
        if not tracing.emit_statement(shape, name, attributes, started):
            record = _record(database, statement, batch_size is not None)
            record.batch_size, record.row_count = batch_size, rows
            self.record(record, started, None)

    def describe(self, database: Database, sql: str, batch_size: int | None) -> Sql:
        record = _record(database, sanitise(sql, database.system), batch_size is not None)
        record.batch_size = batch_size
        return record

    def record(self, record: Sql, started: int, error: BaseException | None) -> None:
        if (operation := self._tracing.start(record, start_time=started)) is not None:
            operation.end(error)

    def _write_shape(
        self, writer: Writer, database: Database, statement: Statement, is_batch: bool
    ) -> tuple[Sql, str, Attributes]:
        record = _record(database, statement, is_batch)
        record.schema_version = self._tracing.settings.schema_version
        return record, span_name(record), writer.write(record)


def _write_sizes(writer: Writer, batch_size: int | None, rows: int | None) -> Attributes:
    return writer.write(Sql(batch_size=batch_size, row_count=rows))


def _record(database: Database, statement: Statement, is_batch: bool) -> Sql:
    record = Sql(**database.fields)
    record.text, record.summary, record.verb, record.tables = statement
    if is_batch:
        record.summary = f"BATCH {statement.summary or ''}".rstrip()
    return record
