"""`HumanInTheLoopMiddleware`, which pauses or rejects a tool call before the tool starts."""

from __future__ import annotations

from functools import partial
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.integrations.langchain import pauses
from spanloom.integrations.langchain.objects import first_argument, is_a
from spanloom.integrations.langchain.tools import record_unrun
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime

_REVIEW_KEY = "spanloom.langchain.review"
_MODULE = "langchain.agents.middleware.human_in_the_loop"


def _record_rejected(runtime: Runtime, call: Any) -> None:
    record_unrun(runtime, call, declared=True, approval_required=True, approval_status="rejected")


class _Review(CallObserver):
    def __init__(self, runtime: Runtime, tool_calls: list[Any]) -> None:
        self.context = Context({**get_current(), _REVIEW_KEY: self})
        self.tool_calls = tool_calls
        self._runtime = runtime

    def returned(self, result: Any) -> None:
        if is_a(result, "ToolMessage"):
            _record_rejected(self._runtime, self.tool_calls[0])

    def raised(self, error: BaseException) -> None:
        if pauses.is_interrupt(error):
            for call in self.tool_calls:
                record_unrun(self._runtime, call, error, declared=True)


def _note_request(middleware: Any, args: Args, kwargs: Kwargs) -> None:
    review: Any = get_current().get(_REVIEW_KEY)
    call = first_argument(args, kwargs)
    if review is not None and all(call is not known for known in review.tool_calls):
        review.tool_calls.append(call)


def _note_decision(runtime: Runtime, middleware: Any, args: Args, kwargs: Kwargs) -> None:
    verdict = pauses.verdict(argument(args, kwargs, 0, "decision"))
    call = argument(args, kwargs, 1, "tool_call")
    if verdict == "rejected":
        _record_rejected(runtime, call)
    elif (state := pauses.current()) is not None:
        state.verdicts[call["id"]] = verdict


def install(patcher: Patcher, runtime: Runtime) -> None:
    def review_one(middleware: Any, args: Args, kwargs: Kwargs) -> CallObserver:
        return _Review(runtime, [first_argument(args, kwargs).tool_call])

    def patch(module: object) -> None:
        middleware = f"{_MODULE}:HumanInTheLoopMiddleware"
        patcher.observe(f"{middleware}.after_model", lambda *_: _Review(runtime, []))
        patcher.before(f"{middleware}._create_action_and_config", _note_request)
        patcher.before(f"{middleware}._process_decision", partial(_note_decision, runtime))
        patcher.observe(f"{middleware}._resolve_per_call", review_one, optional=True)

    patcher.on_import(_MODULE, patch)  # LangChain 0.3 has no middleware, which deserves no warning.
