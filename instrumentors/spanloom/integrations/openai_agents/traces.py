"""A `with trace(...)` block groups several runs, so it becomes a workflow span round them."""

from __future__ import annotations

import sys
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import attach, get_current

from spanloom.extend import (
    Installer,
    Invocation,
    Layer,
    Listener,
    Operation,
    Workflow,
    current_operation,
    run,
)
from spanloom.formats.members import Json, string

# Kept here, because a trace forgets its name, group and metadata while the SDK's tracing is off.
_declared: WeakKeyDictionary[Any, Json] = WeakKeyDictionary()
_workflows: WeakKeyDictionary[Any, Operation[Workflow]] = WeakKeyDictionary()


def current_trace() -> Json:
    """The `name`, `group_id` and `metadata` of the SDK's current trace, if there is one."""
    trace = sys.modules["agents.tracing"].get_current_trace()
    return {} if trace is None else _declared.get(trace, {})


def _note_created(call: Invocation, trace: Any) -> None:
    _declared[trace] = {name: call.argument(name) for name in ("name", "group_id", "metadata")}


def _enter(call: Invocation) -> None:
    if call.instance in _workflows or (declared := _declared.get(call.instance)) is None:
        return
    record = Workflow(name=string(declared["name"]), conversation_id=string(declared["group_id"]))
    run.identify(call.runtime, record, metadata=declared["metadata"])
    if (operation := call.runtime.start(record, layer=Layer.FRAMEWORK)) is not None:
        _workflows[call.instance] = operation
        attach(operation.context())


def _leave(trace: Any, error: BaseException | None) -> None:
    if trace in _workflows:
        operation = _workflows.pop(trace)
        # No token is kept: a generator's `with` block can end in another task, where a token is refused.
        if current_operation(get_current()) is operation:
            attach(operation.parent_context)
        operation.end(error)


def _leave_all() -> None:
    for trace in reversed(list(_workflows)):
        _leave(trace, GeneratorExit())


_TRACES = "agents.tracing.traces:{TraceImpl,NoOpTrace}"
HOOKS: list[Installer] = [
    Listener("agents.tracing.provider:DefaultTraceProvider.create_trace", result=_note_created),
    Listener(f"{_TRACES}.__enter__", _enter),
    Listener(f"{_TRACES}.__exit__", lambda call: _leave(call.instance, call.args[1])),
    lambda patcher, _: patcher.on_undo(_leave_all),
]
