"""SQLAlchemy: every statement on any engine, sync or async.

`Connection`'s own methods are wrapped, because any event listener puts every engine on a slower path.
"""

from __future__ import annotations

from functools import partial
from time import time_ns
from typing import Any

from spanloom.core.operation import Operation
from spanloom.core.patcher import Patcher
from spanloom.core.statements import sanitise
from spanloom.core.tracing import Tracing
from spanloom.core.watch import Args, Kwargs
from spanloom.diagnostics import contain, guarded
from spanloom.integrations.sqlalchemy.databases import Databases, status_code
from spanloom_conventions.records import Sql

_BASE = "sqlalchemy.engine.base"


def install(patcher: Patcher, tracing: Tracing) -> None:
    hooks = _Hooks(tracing)
    patcher.wrap(f"{_BASE}:Connection._exec_single_context", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._exec_insertmany_context", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._cursor_execute", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._commit_impl", partial(hooks.report_failure, "COMMIT"))
    patcher.wrap(f"{_BASE}:Engine.raw_connection", partial(hooks.report_failure, "CONNECT"))


class _Hooks:
    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing
        self._databases = Databases()

    def execute(self, wrapped: Any, connection: Any, args: Args, kwargs: Kwargs) -> Any:
        try:
            operation = self._start(connection, args[1])
        except Exception as failure:
            contain(failure)
            operation = None
        if operation is None:
            return wrapped(*args, **kwargs)
        try:
            result = wrapped(*args, **kwargs)
        except BaseException as error:
            _fail(operation, error)
            raise
        if operation.recording and result is not None:
            try:
                _count_rows(operation.record, args[1], result)
            except Exception as failure:
                contain(failure)
        operation.end()
        return result

    def _start(self, connection: Any, source: Any) -> Operation[Sql] | None:
        """`source` is an execution context, or the text of a query for a column's default."""
        if not connection._allow_autobegin:
            return None  # The dialect is asking a new server for its version and settings.
        record = self._databases.record(connection.engine)
        is_text = isinstance(source, str)
        statement = sanitise(source if is_text else source.statement, record.system)
        record.text, record.summary, record.verb, record.tables = statement
        if not is_text and len(source.parameters) > 1:
            record.batch_size = len(source.parameters)
            record.summary = f"BATCH {record.summary or ''}".rstrip()
        return self._tracing.start(record)

    def report_failure(self, verb: str, wrapped: Any, owner: Any, args: Args, kwargs: Kwargs) -> Any:
        """Connecting and committing get a span only when they fail."""
        started = time_ns()
        try:
            return wrapped(*args, **kwargs)
        except Exception as error:
            guarded(self._emit_failure, verb, owner, started, error)
            raise

    def _emit_failure(self, verb: str, owner: Any, started: int, error: Exception) -> None:
        record = self._databases.record(owner.engine)
        record.summary = record.verb = verb
        if (operation := self._tracing.start(record, start_time=started)) is not None:
            _fail(operation, error)


def _count_rows(record: Sql, context: Any, result: Any) -> None:
    if record.batch_size and context.execute_style.name == "INSERTMANYVALUES":
        # The cursor knows only the last of several round trips, but every returned row is buffered.
        rows = getattr(result.cursor_strategy, "_rowbuffer", None)
        count = -1 if rows is None else len(rows)
    elif context._is_server_side or (record.system == "sqlite" and result.returns_rows):
        return  # The driver learns the count only as the application reads.
    else:
        count = context._rowcount
        if count is None:
            count = getattr(result.cursor, "rowcount", None)
    if isinstance(count, int) and count >= 0:
        record.row_count = count


def _fail(operation: Operation[Sql], error: BaseException) -> None:
    # The driver's own error is recorded, because SQLAlchemy's quotes the bound parameters.
    cause = getattr(error, "orig", None)
    if isinstance(cause, BaseException):
        error = cause
    operation.record.status_code = guarded(status_code, error)
    operation.end(error)
