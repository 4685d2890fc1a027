"""`with_retry`, `with_fallbacks`, and the agent middleware that does the same."""

from __future__ import annotations

from collections.abc import Iterator
from time import time_ns
from typing import Any

from spanloom.extend import (
    Args,
    Call,
    Invocation,
    Kwargs,
    Listener,
    Marker,
    Operation,
    Patcher,
    Runtime,
    Step,
    current_context,
    guarded,
)
from spanloom.integrations.langchain.calls import Fallbacks, Retry
from spanloom.integrations.langchain.objects import fields_of, given_name, is_a, lineage, unbound

_CALLS = frozenset(("BaseLanguageModel", "BaseTool", "BaseRetriever"))
_RETRY = "langchain_core.runnables.retry:RunnableRetry"
_FALLBACKS = "langchain_core.runnables.fallbacks:RunnableWithFallbacks"


def retries_one_call(runnable: Any) -> bool:
    """Whether this is `with_retry` directly on a model, tool or retriever."""
    if not is_a(runnable, "RunnableRetry"):
        return False
    return not _CALLS.isdisjoint(lineage(type(unbound(runnable))))


class _Tries(Marker):
    """The tries of a whole chain. If it has no span of its own, it gets one when its first try fails."""

    _added_step: Operation[Step] | None = None

    def __init__(self, call: Invocation) -> None:
        super().__init__()
        self.runnable, self._runtime = call.instance, call.runtime
        self._outside, self._started = current_context(), time_ns()
        chain: Call[Any] | None = Call.current()
        self._operation = chain.operation if chain is not None and chain.instance is self.runnable else None

    def failed(self, state: Any) -> None:
        if self._operation is None:
            record = Step(name=given_name(self.runnable.bound, self.runnable.config) or "retry")
            self._operation = self._added_step = self._runtime.start(
                record, self._outside, start_time=self._started
            )
        if self._operation is not None:
            self._operation.attempt_failed(state.outcome.exception())

    def began(self, state: Any) -> None:
        if self._operation is not None and state.attempt_number > 1:
            self._operation.begin_attempt()

    def returned(self, result: Any) -> None:
        if self._added_step is not None:
            self._added_step.end()

    def raised(self, error: BaseException) -> None:
        if self._added_step is not None:
            self._added_step.end(error)


def _report_tries(wrapped: Any, runnable: Any, args: Args, kwargs: Kwargs) -> Any:
    """Adds tenacity's own callbacks, which LangChain leaves unset."""
    if (tries := _Tries.current()) is not None and tries.runnable is runnable:
        kwargs = {
            "before": lambda state: guarded(tries.began, state),
            "before_sleep": lambda state: guarded(tries.failed, state),
            **kwargs,
        }
    return wrapped(*args, **kwargs)


def _follow_choices(patcher: Patcher, cls: Any, name: str) -> None:
    """Patch the `runnables` property. Every method reads a second choice from it only after a failure."""
    original = vars(cls)[name]

    def choices(runnable: Any) -> Iterator[Any]:
        fallbacks = Fallbacks.current()
        for position, choice in enumerate(original.fget(runnable)):
            if position and fallbacks is not None and fallbacks.owner is runnable:
                fallbacks.in_use = True
            yield choice

    patcher.replace(cls, name, property(choices, doc=original.__doc__))


def _patch(patcher: Patcher, runtime: Runtime) -> None:
    for mode in ("sync", "async"):
        patcher.wrap(f"{_RETRY}._{mode}_retrying", _report_tries)
    patcher.resolve(f"{_FALLBACKS}.runnables", lambda cls, name: _follow_choices(patcher, cls, name))


def _middleware(target: str, begin: Any) -> Listener:
    return Listener(f"langchain.agents.middleware.{target}", begin, optional=True)


HOOKS = [
    Listener(
        _RETRY + "._{,a}invoke", lambda call: Retry() if retries_one_call(call.instance) else _Tries(call)
    ),
    Listener(_FALLBACKS + ".{,a}{invoke,stream,batch}", lambda call: Fallbacks(call.instance)),
    _middleware("model_retry:ModelRetryMiddleware.{,a}wrap_model_call", lambda _: Retry()),
    _middleware("tool_retry:ToolRetryMiddleware.{,a}wrap_tool_call", lambda _: Retry()),
    _middleware(
        "model_fallback:ModelFallbackMiddleware.{,a}wrap_model_call",
        lambda call: Fallbacks(call.instance, fields_of(call.instance).get("models", ())),
    ),
    _patch,
]
