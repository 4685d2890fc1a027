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
        record, error = self._outcome(connection.engine, error)
        context = args[1]
        if isinstance(context, str):  # It is a query for a column's default.
            sql, is_free_text = context, True
        else:
            sql, is_free_text = context.statement, context.compiled is None or context.is_text
            record.batch_size = len(context.parameters) if context.executemany else None
            record.row_count = None if error is not None else _row_count(context, result, record.system)
        statement.ran(self._runtime, record, sql, started, error, is_free_text=is_free_text)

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

    def _report_notable(self, verb: str, owner: Any, started: int, error: BaseException | None) -> None:
        record, error = self._outcome(owner.engine, error)
        record.summary = record.verb = verb
        statement.ran(self._runtime, record, None, started, error)

    def _outcome(self, engine: Any, error: BaseException | None) -> tuple[Sql, BaseException | None]:
        """A new record, and the driver's own error: SQLAlchemy's quotes the bound parameters."""
        record = Sql(
            **vars(self._databases.get(engine) or self._databases.setdefault(engine, describe(engine)))
        )
        if error is not None:
            error = cause if isinstance(cause := getattr(error, "orig", None), BaseException) else error
            record.status_code = status_code(error)
        return record, error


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
