"""SQLAlchemy: every statement on any engine, sync or async.

`Connection`'s own methods are wrapped, because any event listener puts every engine on a slower path.
"""

from __future__ import annotations

from functools import partial
from time import time_ns
from typing import Any
from weakref import WeakKeyDictionary

from spanloom.extend import Args, Kwargs, Patcher, Runtime, Sql, current_operation, guarded, statement
from spanloom.integrations.sqlalchemy.databases import describe, status_code

_BASE = "sqlalchemy.engine.base"
SLOW_NANOSECONDS = 100_000_000


def install(patcher: Patcher, runtime: Runtime) -> None:
    hooks = _Hooks(runtime)
    patcher.wrap(f"{_BASE}:Connection._exec_single_context", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._exec_insertmany_context", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._cursor_execute", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._commit_impl", partial(hooks.time_if_notable, "COMMIT"))
    patcher.wrap(f"{_BASE}:Engine.raw_connection", partial(hooks.time_if_notable, "CONNECT"))


class _Hooks:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._databases: WeakKeyDictionary[Any, Sql] = WeakKeyDictionary()

    def execute(self, wrapped: Any, connection: Any, args: Args, kwargs: Kwargs) -> Any:
        started = time_ns()
        try:
            result = wrapped(*args, **kwargs)
        except BaseException as error:
            guarded(self._report, connection, args, started, None, error)
            raise
        guarded(self._report, connection, args, started, result, None)
        return result

    def _report(
        self, connection: Any, args: Args, started: int, result: Any, error: BaseException | None
    ) -> None:
        if not connection._allow_autobegin:
            return  # The dialect is asking a new server for its version and settings.
        database = self._databases.get(connection.engine) or self._describe_once(connection.engine)
        context = args[1]
        if isinstance(context, str):  # a query for a column's default
            sql, batch_size, rows = context, None, None
        else:
            sql, batch_size = context.statement, len(context.parameters) if context.executemany else None
            rows = None if error is not None else _row_count(context, result, database.system)
        if error is None:
            statement.succeeded(self._runtime, database, sql, batch_size, rows, started)
        else:
            is_text = getattr(context, "compiled", None) is None or context.is_text
            self._record(statement.record(database, sql, batch_size), started, error, is_text)

    def time_if_notable(self, verb: str, wrapped: Any, owner: Any, args: Args, kwargs: Kwargs) -> Any:
        """Connecting and committing get a span only when they fail, or hold up a turn."""
        started = time_ns()
        try:
            result = wrapped(*args, **kwargs)
        except Exception as error:
            guarded(self._report_notable, verb, owner, started, error)
            raise
        if time_ns() - started > SLOW_NANOSECONDS and current_operation() is not None:
            guarded(self._report_notable, verb, owner, started, None)
        return result

    def _report_notable(self, verb: str, owner: Any, started: int, error: Exception | None) -> None:
        record = describe(owner.engine)
        record.summary = record.verb = verb
        self._record(record, started, error, False)

    def _describe_once(self, engine: Any) -> Sql:
        return self._databases.setdefault(engine, describe(engine))

    def _record(self, record: Sql, started: int, error: BaseException | None, is_text: bool) -> None:
        # The driver's own error is recorded, because SQLAlchemy's quotes the bound parameters.
        cause = getattr(error, "orig", None)
        if isinstance(cause, BaseException):
            error = cause
        if error is not None:
            record.status_code = status_code(error)
            if is_text:
                statement.refused(record, error)
        if (operation := self._runtime.start(record, start_time=started)) is not None:
            operation.end(error)


def _row_count(context: Any, result: Any, system: str | None) -> int | None:
    if context.isinsert:
        # After several round trips the cursor knows only the last, but every returned row was kept.
        if returned := getattr(context, "_insertmanyvalues_rows", None) or context.returned_default_rows:
            return len(returned)
        if context.execute_style.name == "INSERTMANYVALUES":
            return None
    if context._is_server_side or (system == "sqlite" and result.returns_rows):
        return None  # The driver learns the count only as the application reads.
    try:
        rows = context.rowcount
    except Exception:
        return None  # Some drivers refuse once the cursor is closed.
    return rows if type(rows) is int and rows >= 0 else None


HOOKS = [install]
