"""The outermost chain is a workflow. The steps inside it get spans only with `detail = "steps"`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import Any

from spanloom.extend import (
    Agent,
    Args,
    Call,
    CallObserver,
    Hook,
    Kwargs,
    Patcher,
    Prompt,
    Record,
    Run,
    Runtime,
    Step,
    Workflow,
    current_operation,
    follow,
    guarded,
    run,
)
from spanloom.integrations.langchain import content, prompts, retries
from spanloom.integrations.langchain.calls import ConfiguredCall
from spanloom.integrations.langchain.objects import fields_of, given_name, is_a, lineage
from spanloom.integrations.langchain.replies import Reply, append_chunk

RUNNABLES = "langchain_core.runnables"
# Used alone, these do too little to deserve a trace.
_MINOR_RUNNABLES = frozenset(("BasePromptTemplate", "BaseLLMOutputParser", "DictPromptTemplate"))
_STOPPED_AGENT = "Agent stopped due to "


class Chain(ConfiguredCall[Record]):
    """A workflow or a step."""

    _chunks: list[Any] | None = None

    def start(self) -> Record | CallObserver | None:
        runnable = self.instance
        kind: type = type(runnable)
        names = lineage(kind)
        if "AgentExecutor" in names:
            return Agent(name=given_name(runnable, self.argument("config")))
        is_step = not _MINOR_RUNNABLES.isdisjoint(names) or _is_nested(self.runtime)
        if (is_step and self.runtime.settings.detail != "steps") or retries.retries_one_call(runnable):
            return None
        if is_a(fields_of(runnable).get("first"), "ChannelWrite"):
            return None  # LangGraph is writing an update to its state.
        name = given_name(runnable, self.argument("config"))
        if not is_step:
            return Workflow(name=name)
        return (
            Prompt() if "BasePromptTemplate" in names else Step(name=name or kind.__name__.partition("[")[0])
        )

    def is_part_of(self, outer: Call[Any]) -> bool:
        return False  # A chain that calls itself makes another step.

    def read_request(self) -> None:
        if isinstance(self.record, Prompt):
            prompts.describe(self.operation, self.instance)
        if self.wants_content:
            self.read_input(self.argument("input", "input_", "inputs"))

    def read_input(self, value: Any) -> None:
        if isinstance(self.record, Prompt) and isinstance(value, dict):
            self.record.prompt_variables = content.snapshot(value)
        else:
            content.read_input(self.record, value)

    def read_item(self, item: Any) -> None:
        self._note_step_limit(item)
        if self.wants_content:
            self._chunks = self._chunks or []
            append_chunk(self._chunks, item)

    def read_result(self, result: Any) -> None:
        self._note_step_limit(result)
        if self.wants_content and result is not None:
            content.read_output(self.record, result)

    def before_end(self) -> None:
        if (chunks := self._chunks) is None:
            return
        if all(isinstance(chunk, str) for chunk in chunks):
            self.read_result("".join(chunks))
        elif isinstance(self.record, Run) and all(is_a(chunk, "AIMessage") for chunk in chunks):
            self.record.output_messages = [Reply(chunks).message("stop")]
        elif all(is_a(chunk, "AddableDict") for chunk in chunks):
            # Copies are added, so that the `+` of the application's objects is not run.
            self.read_result(reduce(add, [type(chunk)(content.snapshot(chunk)) for chunk in chunks]))
        else:
            self.read_result(chunks[-1])  # Parsers of structured output repeat all that they have so far.

    def _note_step_limit(self, result: Any) -> None:
        """AgentExecutor reports its limit only in the text of its answer."""
        if type(self.record) is Agent and isinstance(result, dict):
            answer = result.get("output")
            if isinstance(answer, str) and answer.startswith(_STOPPED_AGENT):
                run.note_limit(self.record, "iteration_limit")


def _is_nested(runtime: Runtime) -> bool:
    """Whether a LangChain operation that is still running has led here."""
    operation = current_operation()
    while operation is not None and (operation.runtime is not runtime or operation.is_over):
        operation = operation.parent
    return operation is not None


class _Transform(Chain):
    """A streaming step. Its input is a stream too."""

    def read_input(self, value: Any) -> None:
        """`_Upstream` reads the first item, once the step has asked for it."""

    def yielded(self, item: Any) -> None:
        self.context = None  # LangChain runs every later read in a copy of the first read's context.
        if self.wants_content:
            self.read_item(item)


class _Upstream(CallObserver):
    """A streaming step pulls its input from the step before, which is its sibling and not its child."""

    def __init__(self, chain: Chain) -> None:
        self.context = chain.operation.parent_context
        self._chain = chain if chain.wants_content else None

    def yielded(self, item: Any) -> None:
        if self._chain is not None:
            chain, self._chain = self._chain, None
            Chain.read_input(chain, item)


def _transform(begin: Any, wrapped: Any, runnable: Any, args: Args, kwargs: Kwargs) -> Any:
    """A step with no span keeps its own generator, so that it adds no work for each chunk."""
    chain = guarded(begin, runnable, args, kwargs) if args else None
    if chain is None:
        return wrapped(*args, **kwargs)
    inputs = args[0] if inspect.isasyncgenfunction(wrapped) else _relay(args[0])
    return follow(chain, wrapped(follow(_Upstream(chain), inputs), *args[1:], **kwargs))


def _relay(items: Iterator[Any]) -> Iterator[Any]:
    for item in items:  # noqa: UP028  `yield from` would close an iterator that is the application's
        yield item


def _patch_transforms(patcher: Patcher, runtime: Runtime) -> None:
    def patch(target: str, owner: type, name: str) -> None:
        patcher.wrap(target, partial(_transform, Hook(target, _Transform).begin_at(runtime, owner, name)))

    for prefix in ("_", "_a"):
        target = f"{RUNNABLES}.base:Runnable.{prefix}transform_stream_with_config"
        patcher.resolve(target, partial(patch, target))


_TARGETS = (
    "base:Runnable._{,a}call_with_config",
    "base:{RunnableSequence,RunnableParallel}.{,a}invoke",
    "{branch:RunnableBranch,fallbacks:RunnableWithFallbacks}.{,a}{invoke,stream}",
)
_CLASSIC_TARGETS = (
    "chains.base:Chain.{,a}invoke",
    "agents.agent:AgentExecutor.{,a}stream",
    # It only chains a retriever and a reranker.
    "retrievers.contextual_compression:ContextualCompressionRetriever.{,a}invoke",
)
HOOKS = [
    Hook([f"{RUNNABLES}.{target}" for target in _TARGETS], Chain),
    Hook([f"langchain{{,_classic}}.{target}" for target in _CLASSIC_TARGETS], Chain, optional=True),
    _patch_transforms,
]
