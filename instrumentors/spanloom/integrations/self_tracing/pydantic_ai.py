"""Pydantic AI writes spans only once they are switched on."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from spanloom.extend import Args, Invocation, Kwargs, Listener, Patcher, Runtime, self_tracing

_TRACING = "pydantic_ai.capabilities.instrumentation"


def _switch_on(patcher: Patcher, runtime: Runtime) -> None:
    ours: list[object] = []

    def set_default(owner: Any, name: str) -> None:
        if getattr(owner, name) is False:  # Otherwise the application has chosen.
            make = resolve_name("pydantic_ai.models.instrumented:InstrumentationSettings")
            settings = make(**self_tracing.options(runtime), include_binary_content=False)
            patcher.replace(owner, name, settings)
            ours.append(settings)

    def is_stale(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        """It would warn an application that edits its history, and that never asked for these spans."""
        return not any(args[0] is each for each in ours) and wrapped(*args, **kwargs)

    patcher.wrap(f"{_TRACING}:has_stale_message_json", is_stale, optional=True)
    patcher.resolve("pydantic_ai.agent:Agent._instrument_default", set_default)


def _identify(call: Invocation) -> None:
    run = call.argument("ctx")
    self_tracing.identify(call.runtime, run.metadata, run.deps)


HOOKS = [
    self_tracing.SelfTracing(
        "pydantic-ai",
        _switch_on,
        Listener(f"{_TRACING}:_agent_run_baggage", _identify),
        Listener(f"{_TRACING}:Instrumentation.wrap_run", error=self_tracing.note_error),
    )
]
