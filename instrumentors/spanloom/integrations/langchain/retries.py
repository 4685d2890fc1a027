"""`with_retry`, `with_fallbacks`, and the agent middleware that does the same."""

from __future__ import annotations

from collections.abc import Iterator
from time import time_ns
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.diagnostics import guarded
from spanloom.integrations.langchain import calls
from spanloom.integrations.langchain.objects import fields_of, given_name, is_a, lineage, unbound
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Step

_TRIES_KEY = "spanloom.langchain.tries"
_CALLS = frozenset(("BaseLanguageModel", "BaseTool", "BaseRetriever"))
_RETRY = "langchain_core.runnables.retry:RunnableRetry"
_FALLBACKS = "langchain_core.runnables.fallbacks:RunnableWithFallbacks"
_MIDDLEWARE = "langchain.agents.middleware"


def retries_one_call(runnable: Any) -> bool:
    """Whether this is `with_retry` directly on a model, tool or retriever."""
    if not is_a(runnable, "RunnableRetry"):
        return False
    kind: type = type(unbound(runnable))
    return not _CALLS.isdisjoint(lineage(kind))


class _Tries(CallObserver):
    """The tries of a whole chain. If it has no span of its own, it gets one when its first try fails."""

    def __init__(self, runtime: Runtime, runnable: Any) -> None:
        self._outside = get_current()
        self.context = Context({**self._outside, _TRIES_KEY: self})
        self.runnable = runnable
        self._runtime = runtime
        self._started = time_ns()
        call = calls.current(calls.Call)
        self._own = call.operation if call is not None and call.instance is runnable else None
        self._added: Operation[Step] | None = None

    def failed(self, state: Any) -> None:
        if self._own is None:
            record = Step(name=given_name(self.runnable.bound, self.runnable.config) or "retry")
            self._own = self._added = self._runtime.start(record, self._outside, start_time=self._started)
        if self._own is not None:
            self._own.attempt_failed(state.outcome.exception())

    def began(self, state: Any) -> None:
        if self._own is not None and state.attempt_number > 1:
            self._own.begin_attempt()

    def returned(self, result: Any) -> None:
        if self._added is not None:
            self._added.end()

    def raised(self, error: BaseException) -> None:
        if self._added is not None:
            self._added.end(error)


def _report_tries(wrapped: Any, runnable: Any, args: Args, kwargs: Kwargs) -> Any:
    """Adds tenacity's own callbacks, which LangChain leaves unset."""
    tries: Any = get_current().get(_TRIES_KEY)
    if tries is not None and tries.runnable is runnable:
        kwargs = {
            "before": lambda state: guarded(tries.began, state),
            "before_sleep": lambda state: guarded(tries.failed, state),
            **kwargs,
        }
    return wrapped(*args, **kwargs)


def _follow_choices(patcher: Patcher, cls: Any, name: str) -> None:
    """Every method takes its choices from one property, each when the one before has failed."""
    original = vars(cls)[name]

    def choices(runnable: Any) -> Iterator[Any]:
        fallbacks = calls.Fallbacks.current()
        for position, choice in enumerate(original.fget(runnable)):
            if position and fallbacks is not None and fallbacks.owner is runnable:
                fallbacks.in_use = True
            yield choice

    setattr(cls, name, property(choices, doc=original.__doc__))
    patcher.on_undo(lambda: setattr(cls, name, original))


def install(patcher: Patcher, runtime: Runtime) -> None:
    def retry(runnable: Any, args: Args, kwargs: Kwargs) -> CallObserver:
        return calls.Retry() if retries_one_call(runnable) else _Tries(runtime, runnable)

    def spare_models(middleware: Any, args: Args, kwargs: Kwargs) -> CallObserver:
        return calls.Fallbacks(middleware, fields_of(middleware).get("models", ()))

    for a, mode in (("", "sync"), ("a", "async")):
        patcher.observe(f"{_RETRY}._{a}invoke", retry)
        patcher.wrap(f"{_RETRY}._{mode}_retrying", _report_tries)
        for target, begin in {
            f"model_retry:ModelRetryMiddleware.{a}wrap_model_call": lambda *_: calls.Retry(),
            f"tool_retry:ToolRetryMiddleware.{a}wrap_tool_call": lambda *_: calls.Retry(),
            f"model_fallback:ModelFallbackMiddleware.{a}wrap_model_call": spare_models,
        }.items():
            patcher.observe(f"{_MIDDLEWARE}.{target}", begin, optional=True)
    patcher.resolve(f"{_FALLBACKS}.runnables", lambda cls, name: _follow_choices(patcher, cls, name))
