"""The outermost chain is a workflow. The steps inside it get spans only with `detail = "steps"`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.integrations.langchain import calls, content, prompts, retries
from spanloom.integrations.langchain.objects import (
    conversation_id,
    fields_of,
    given_name,
    is_a,
    lineage,
)
from spanloom.integrations.langchain.replies import Reply
from spanloom.patching.calls import Args, Begin, CallObserver, Kwargs, Wrapper, follow, observing
from spanloom.patching.inspection import argument
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Agent, Prompt, Record, Run, Step, Workflow

_RUNNABLES = "langchain_core.runnables"
_CLASSIC_PACKAGES = ("langchain_classic", "langchain")
# Used alone, these do too little to deserve a trace.
_MINOR = frozenset(("BasePromptTemplate", "BaseLLMOutputParser", "DictPromptTemplate"))
_STOPPED_AGENT = "Agent stopped due to "


class Chain(calls.Call[Record]):
    """A workflow or a step."""

    # Whether LangChain runs every later read of the stream in a copy of the first read's context.
    keeps_context = False

    def __init__(self, operation: Operation[Record], instance: object) -> None:
        super().__init__(operation, instance)
        self._chunks: list[Any] = []

    def read_input(self, value: Any) -> None:
        record = self.operation.record
        if isinstance(record, Run):
            content.read_input(record, value)
        elif isinstance(record, Prompt) and isinstance(value, dict):
            record.prompt_variables = content.snapshot(value)
        else:
            record.input = content.snapshot(value)

    def yielded(self, item: Any) -> None:
        if self.keeps_context:
            self.context = None
        else:
            self._note_step_limit(item)
        if self.operation.wants_content:
            self._chunks.append(item)
            self.operation.before_end = self._read_chunks

    def _read_chunks(self) -> None:
        chunks, record = self._chunks, self.operation.record
        if all(isinstance(chunk, str) for chunk in chunks):
            self.read("".join(chunks))
        elif isinstance(record, Run) and all(is_a(chunk, "AIMessage") for chunk in chunks):
            record.output_messages = [Reply(chunks).message("stop")]
        elif all(is_a(chunk, "AddableDict") for chunk in chunks):
            self.read(reduce(add, map(_inert, chunks)))
        else:
            self.read(chunks[-1])  # Parsers of structured output repeat all that they have so far.

    def read(self, result: Any) -> None:
        if result is None:
            return
        self._note_step_limit(result)
        if self.operation.wants_content:
            if isinstance(record := self.operation.record, Run):
                content.read_output(record, result)
            else:
                record.output = content.snapshot(result)

    def _note_step_limit(self, result: Any) -> None:
        """AgentExecutor reports its limit only in the text of its answer."""
        if type(record := self.operation.record) is Agent and isinstance(result, dict):
            answer = result.get("output")
            if isinstance(answer, str) and answer.startswith(_STOPPED_AGENT):
                record.step_limit_hit, record.stop_reason = True, "iteration_limit"


def _inert(chunk: Any) -> Any:
    """A copy that can be added up without running the `+` of the application's objects."""
    return type(chunk)(content.snapshot(chunk))


class Chains:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._all_steps = runtime.settings.detail == "steps"

    def may_be_traced(self) -> bool:
        return self._all_steps or not calls.is_nested(self._runtime)

    def start(self, runnable: Any, config: Any) -> Chain | None:
        record = self._record(runnable, config)
        if record is None:
            return None
        if conversation := conversation_id(config):
            record.conversation_id = conversation
        operation = self._runtime.start(record)
        if operation is None:
            return None
        if isinstance(record, Prompt) and operation.observed:
            vars(record).update(prompts.describe(runnable, operation.wants_content))
        return Chain(operation, runnable)

    def _record(self, runnable: Any, config: Any) -> Record | None:
        kind: type = type(runnable)
        names = lineage(kind)
        if "AgentExecutor" in names:
            return Agent(name=given_name(runnable, config))
        if is_a(fields_of(runnable).get("first"), "ChannelWrite"):
            return None  # LangGraph is writing an update to its state.
        is_step = not _MINOR.isdisjoint(names) or calls.is_nested(self._runtime)
        if (is_step and not self._all_steps) or retries.retries_one_call(runnable):
            return None
        if not is_step:
            return Workflow(name=given_name(runnable, config))
        if "BasePromptTemplate" in names:
            return Prompt()
        return Step(name=given_name(runnable, config) or kind.__name__.partition("[")[0])

    def begin(self, position: int, name: str, runnable: Any, args: Args, kwargs: Kwargs) -> Chain | None:
        """The input is the argument at `position`, and the config follows it."""
        chain = self.start(runnable, argument(args, kwargs, position + 1, "config"))
        if chain is not None and chain.operation.wants_content:
            guarded(chain.read_input, argument(args, kwargs, position, name))
        return chain

    def transform(self, wrapped: Any, runnable: Any, args: Args, kwargs: Kwargs) -> Any:
        """An inner step keeps its own generator, so that it adds no work for each chunk."""
        if len(args) < 3 or not guarded(self.may_be_traced):
            return wrapped(*args, **kwargs)
        chain = guarded(self.start, runnable, args[2])
        if chain is None:
            return wrapped(*args, **kwargs)
        chain.keeps_context = True
        inputs = args[0] if inspect.isasyncgenfunction(wrapped) else _relay(args[0])
        inputs = follow(_Upstream(chain), inputs)
        return follow(chain, wrapped(inputs, *args[1:], **kwargs))


class _Upstream(CallObserver):
    """A streaming step pulls its input from the step before, which is its sibling and not its child."""

    def __init__(self, chain: Chain) -> None:
        self.context = chain.operation.parent_context
        self._chain = chain if chain.operation.wants_content else None

    def yielded(self, item: Any) -> None:
        if self._chain is not None:
            chain, self._chain = self._chain, None
            chain.read_input(item)


def _relay(items: Iterator[Any]) -> Iterator[Any]:
    for item in items:  # noqa: UP028  `yield from` would close an iterator that is the application's
        yield item


def _watch_outermost(patcher: Patcher, chains: Chains, target: str, begin: Begin) -> None:
    """As `Patcher.watch`, but a call inside a chain goes straight through."""

    def wrapper_for(function: Any) -> Wrapper:
        watched = observing(begin, function)

        def wrapper(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
            if guarded(chains.may_be_traced):
                return watched(wrapped, instance, args, kwargs)
            return wrapped(*args, **kwargs)

        return wrapper

    patcher.wrap_with(target, wrapper_for)


def install(patcher: Patcher, runtime: Runtime) -> None:
    chains = Chains(runtime)
    one, many = partial(chains.begin, 0, "input"), partial(chains.begin, 0, "inputs")
    for a in ("", "a"):
        fallbacks = {
            f"fallbacks:RunnableWithFallbacks.{a}invoke": one,
            f"fallbacks:RunnableWithFallbacks.{a}stream": one,
            f"fallbacks:RunnableWithFallbacks.{a}batch": many,
        }
        for target in fallbacks:  # First, so that it lies inside the workflow.
            patcher.observe(f"{_RUNNABLES}.{target}", lambda runnable, *_: calls.Fallbacks(runnable))
        for target, begin in {
            f"base:Runnable._{a}call_with_config": partial(chains.begin, 1, "input_"),
            f"base:Runnable._{a}batch_with_config": partial(chains.begin, 1, "inputs"),
            f"base:RunnableSequence.{a}invoke": one,
            f"base:RunnableSequence.{a}batch": many,
            f"base:RunnableParallel.{a}invoke": one,
            f"branch:RunnableBranch.{a}invoke": one,
            f"branch:RunnableBranch.{a}stream": one,
            **fallbacks,
        }.items():
            _watch_outermost(patcher, chains, f"{_RUNNABLES}.{target}", begin)
        patcher.wrap(f"{_RUNNABLES}.base:Runnable._{a}transform_stream_with_config", chains.transform)
        for package in _CLASSIC_PACKAGES:
            patcher.observe(f"{package}.chains.base:Chain.{a}invoke", one, optional=True)
            patcher.observe(f"{package}.agents.agent:AgentExecutor.{a}stream", one, optional=True)
