"""SQLAlchemy: every statement on any engine, sync or async.

`Connection`'s own methods are wrapped, because any event listener puts every engine on a slower path.
"""

from __future__ import annotations

from functools import partial
from time import time_ns
from typing import Any
from weakref import WeakKeyDictionary

from spanloom.diagnostics import contain, guarded
from spanloom.integrations.sqlalchemy.databases import describe, status_code
from spanloom.kinds import statement
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Sql

_BASE = "sqlalchemy.engine.base"


def install(patcher: Patcher, runtime: Runtime) -> None:
    hooks = _Hooks(runtime)
    patcher.wrap(f"{_BASE}:Connection._exec_single_context", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._exec_insertmany_context", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._cursor_execute", hooks.execute)
    patcher.wrap(f"{_BASE}:Connection._commit_impl", partial(hooks.watch_for_failure, "COMMIT"))
    patcher.wrap(f"{_BASE}:Engine.raw_connection", partial(hooks.watch_for_failure, "CONNECT"))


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
        try:
            self._report(connection, args, started, result, None)
        except Exception as failure:
            contain(failure)
        return result

    def _report(
        self, connection: Any, args: Args, started: int, result: Any, error: BaseException | None
    ) -> None:
        if not connection._allow_autobegin:
            return  # The dialect is asking a new server for its version and settings.
        database = self._databases.get(connection.engine) or self._learn(connection.engine)
        context = args[1]
        if isinstance(context, str):  # a query for a column's default
            sql, batch_size, rows = context, None, None
        else:
            sql, batch_size = context.statement, len(context.parameters) if context.executemany else None
            rows = None if error is not None else _row_count(context, result, database.system)
        record = statement.record(database, sql, batch_size)
        record.row_count = rows
        self._record(record, started, error)

    def watch_for_failure(self, verb: str, wrapped: Any, owner: Any, args: Args, kwargs: Kwargs) -> Any:
        """Connecting and committing get a span only when they fail."""
        started = time_ns()
        try:
            return wrapped(*args, **kwargs)
        except Exception as error:
            guarded(self._report_failure, verb, owner, started, error)
            raise

    def _report_failure(self, verb: str, owner: Any, started: int, error: Exception) -> None:
        record = describe(owner.engine)
        record.summary = record.verb = verb
        self._record(record, started, error)

    def _learn(self, engine: Any) -> Sql:
        return self._databases.setdefault(engine, describe(engine))

    def _record(self, record: Sql, started: int, error: BaseException | None) -> None:
        # The driver's own error is recorded, because SQLAlchemy's quotes the bound parameters.
        cause = getattr(error, "orig", None)
        if isinstance(cause, BaseException):
            error = cause
        if error is not None:
            record.status_code = status_code(error)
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
