"""Keeps traced tools from running. It is on for the whole process, so that it covers every thread.

A call that is not read-only gets its recorded result, or a refusal. Where `frameworks` knows no way to
hand that back, the call raises `ToolRefused`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from threading import RLock
from typing import Any, NoReturn

from spanloom.api import operations
from spanloom.cli.replay import frameworks
from spanloom.diagnostics import guarded
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.patching.substitute import Substitute
from spanloom.privacy.policy.policy import Treatment
from spanloom.privacy.redact.rules import Counts
from spanloom.runtime import active
from spanloom.runtime.hooks import Call, Invocation, Listener
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Tool
from spanloom_conventions.model.values import parsed, plain

RECORDED, REFUSED = "recorded", "refused"
_READ_ONLY = {"none", "read"}


class ToolRefused(Exception):
    """A replay stopped a tool, and could not hand back a result in its place."""


class ToolGuard:
    """It lasts until the patcher is undone."""

    def __init__(self, patcher: Patcher, read_only: Iterable[str]) -> None:
        self._patcher, self._read_only, self._lock = patcher, set(read_only), RLock()
        self.expect([])
        patcher.wrap_attribute(Call, "begin", self._begin)
        patcher.wrap_attribute(Call, "attach", self._attach)
        patcher.wrap_attribute(operations.tool, "_enter", self._enter_block)
        patcher.wrap_attribute(operations.tool, "already_open", self._already_open)
        patcher.wrap_attribute(Runtime, "start", self._start)
        patcher.wrap("opentelemetry.sdk.trace:Span.start", self._start_foreign)
        runtime = active.latest().runtime()
        for body in frameworks.BODIES:
            Listener(body.target, partial(self._before_body, body), optional=body.optional)(patcher, runtime)
        patcher.wrap(frameworks.ANTHROPIC_START, self._start_anthropic, optional=True)

    def expect(self, recorded: list[dict[str, Any]]) -> None:
        """Begin a case that has these tool calls."""
        self._unused, self._used = list(recorded), list[dict[str, Any]]()
        self.not_run: list[dict[str, str]] = []

    def _may_run(self, name: str | None, stated: str | None = None) -> bool:
        tables = [setup.settings.sections.get("tools", {}) for setup in active.setups()]
        effects = {stated, *(table[name].side_effect for table in tables if name in table)} - {None}
        return name in self._read_only or (bool(effects) and effects <= _READ_ONLY)

    def _result(self, name: str | None, arguments: Any) -> Any:
        """Calls with the same arguments get their results in order, and any further one gets the last."""
        given = plain(parsed(arguments))
        redactor = active.latest().runtime().pipeline.gate.redactor(Treatment.REDACT)
        forms = [] if given is None else [given, redactor.value(given, Counts())]
        with self._lock:
            calls = (*self._unused, *reversed(self._used))
            call = next((each for each in calls if each["name"] == name and each["arguments"] in forms), None)
            if call in self._unused:
                self._used.append(self._unused.pop(self._unused.index(call)))
        if call is None or (call["result"] is None and not call["error"]):
            return "Error: " + self._refusal(name, "no result is recorded for these arguments")
        self.not_run.append({"name": str(name), "gave": RECORDED})
        return f"Error: {call['error']}" if call["result"] is None else call["result"]

    def _refusal(self, name: object, why: str = "a recorded result cannot be put in its place") -> str:
        self.not_run.append({"name": str(name), "gave": REFUSED, "why": why})
        return f"the tool {name} was not run, because this is a replay and {why}."

    def _stop(self, name: object, observer: Any = None) -> NoReturn:
        error = ToolRefused(self._refusal(name))

        def refuse() -> NoReturn:
            raise error

        raise Substitute(refuse, observer) from error

    def _failing_closed(self, check: Callable[..., Any], call: Any, *args: Any) -> Any:
        """An error of ours is contained and the call goes on, which a tool must not."""
        try:
            return check(*args)
        except Exception:
            self._stop(type(call.instance).__name__, call if hasattr(call, "operation") else None)

    def _begin(self, begin: Any, call: Call[Any], args: Args, kwargs: Kwargs) -> Any:
        return self._failing_closed(begin, call) if frameworks.is_tool(call) else begin()

    def _attach(self, attach: Any, call: Call[Any], args: Args, kwargs: Kwargs) -> Any:
        attach(*args, **kwargs)
        if type(call.record) is Tool:
            self._failing_closed(self._check_call, call, call)
        return call

    def _check_call(self, call: Call[Tool]) -> None:
        tool, outer = call.record, call.operation.parent
        # A framework's tool that was let through may go on to an MCP client, and that to its server.
        if call.operation.is_merged or (tool.served and outer and outer.record.name == tool.name):
            return
        if self._may_run(tool.name, tool.side_effect) or frameworks.passes_on(call):
            return
        if (shape := frameworks.shape_of(call)) is None:
            self._stop(tool.name, call)
        raise Substitute(partial(shape, call, self._result(tool.name, tool.input)), call)

    def _before_body(self, body: frameworks.Body, call: Invocation) -> None:
        def check() -> None:
            if (request := body.request(call)) is not None and not self._may_run(request[0]):
                raise Substitute(partial(body.shape, call, self._result(*request)))

        self._failing_closed(check, call)

    def _already_open(self, find: Any, block: operations.tool, args: Args, kwargs: Kwargs) -> Any:
        """A declared write is checked by itself, even in the span of a tool that was let through."""
        return None if block._facts.get("side_effect") == "write" else find(*args, **kwargs)

    def _enter_block(self, enter: Any, block: operations.tool, args: Args, kwargs: Kwargs) -> Any:
        """Python cannot skip the body of a `with` statement."""
        try:
            handle = enter(*args, **kwargs)
        except Substitute as stopped:
            return stopped.result()
        operation = handle._operation
        is_shared = operation is not None and operation.call is not block
        if is_shared or self._may_run(block.name, operation and operation.record.side_effect):
            return handle
        error = ToolRefused(self._refusal(block.name, "a `with` block cannot be given a recorded result"))
        block._exit(args[0], error)
        raise error

    def _start(self, start: Any, runtime: Runtime, args: Args, kwargs: Kwargs) -> Any:
        """Stop a tool that gets no span, or whose span another package starts by hand."""
        record = args[0] if args else kwargs["record"]
        if type(record) is not Tool or kwargs.get("adopted") or self._may_run(record.name):
            return start(*args, **kwargs)
        caller = sys._getframe(2).f_globals["__name__"]
        is_ours = caller.startswith("spanloom.") and caller != guarded.__module__
        return (is_ours and start(*args, **kwargs)) or self._stop(record.name)

    def _start_foreign(self, start: Any, span: Any, args: Args, kwargs: Kwargs) -> Any:
        """Stop the tool of a framework that traces itself, unless its body is guarded."""
        name = guarded(frameworks.unguarded_tool, span, self._patcher.missing)
        if name is not None and not self._may_run(name):
            raise ToolRefused(self._refusal(name))
        return start(*args, **kwargs)

    def _start_anthropic(self, start: Any, _: None, args: Args, kwargs: Kwargs) -> Any:
        """The runner takes any object as a tool, so its class is guarded when it is first used."""
        runtime, _runner, (_, chosen, *_), _ = args
        body, kind = frameworks.ANTHROPIC_TOOL, type(chosen)
        if chosen is not None and not self._patcher.is_ours(getattr(kind, "call", None)):
            if not hasattr(kind, "call") or "call" in getattr(chosen, "__dict__", ()):
                self._stop(getattr(chosen, "name", kind.__name__))
            listener = Listener(body.target, partial(self._before_body, body))
            self._patcher.observe_attribute(kind, "call", listener.begin_at(runtime, kind, "call"))
        return start(*args, **kwargs)
