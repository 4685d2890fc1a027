"""LangGraph: a graph is an agent or a workflow, and a node that the application wrote is a step."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.members import obj
from spanloom.integrations.langchain import calls, content, objects, pauses
from spanloom.integrations.langchain.chains import Chain
from spanloom.integrations.langchain.objects import fields_of, is_a
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.context import current
from spanloom.patching.inspection import argument
from spanloom.patching.patcher import Patcher
from spanloom.runtime import failures
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Agent, Run, Step, Workflow

_GRAPH_KEY = "spanloom.langchain.graph"
_DEFAULT_NAME = "LangGraph"
_MODEL_NODES = ("model", "agent")
_MAX_PATH = 500
_OUT_OF_STEPS = "Sorry, need more steps to process this request."
_LIMITS = {"ModelCallLimitMiddleware": "model_call_limit", "ToolCallLimitMiddleware": "tool_call_limit"}
_STOP_REASONS = {
    "done": "completed",
    "out_of_steps": "recursion_limit",
    "interrupt_before": "interrupt_before",
    "interrupt_after": "interrupt_after",
    "draining": "drained",
}
_CONTROL_FLOW = {"GraphBubbleUp": None, "GraphInterrupt": failures.PAUSED, "GraphDrained": failures.PAUSED}


class _GraphRun(calls.Call[Run]):
    def __init__(self, operation: Operation[Run], graph: Any) -> None:
        super().__init__(operation, graph)
        self.path: list[str] = []
        self.entrypoint = _entrypoint_name(graph)
        self.loop: Any = None
        self.ran: set[str] = set()  # task ids
        self.pauses = pauses.current() or pauses.Pauses()
        self.context = operation.context({_GRAPH_KEY: self, pauses.PAUSES_KEY: self.pauses})
        self._is_paused = False
        operation.before_end = self._before_end

    def enter_loop(self, loop: Any) -> None:
        self.loop = loop
        if not loop.is_nested:
            self.pauses.load(loop, self.operation)

    def leave_loop(self, loop: Any, error: BaseException | None) -> None:
        # A reader that stops on seeing the interrupt closes the loop before the interrupt reaches it.
        self._is_paused = pauses.is_interrupt(error) or (
            isinstance(error, GeneratorExit)
            and any(
                channel == "__interrupt__" and task in self.ran
                for task, channel, _ in loop.checkpoint_pending_writes
            )
        )
        if self._is_paused and not loop.is_nested:
            self.pauses.save(loop, self.operation)

    def note_limit(self, reason: str) -> None:
        self.operation.record.step_limit_hit, self.operation.record.stop_reason = True, reason

    def _before_end(self) -> None:
        loop, self.loop = self.loop, None
        record = self.operation.record
        if loop is None or not self.operation.observed:
            return
        record.graph_path = self.path or None
        if loop.checkpointer is not None:
            record.checkpoint_id = loop.checkpoint["id"]
        if self._is_paused:
            record.ended_early = failures.PAUSED
        if loop.status == "out_of_steps" or _gave_up(loop.output):
            self.note_limit("recursion_limit")
        # With no error, only a command to the parent graph stops a loop that has work left.
        ending = "interrupt" if self._is_paused else "error" if record.error_type else record.ended_early
        record.stop_reason = record.stop_reason or _STOP_REASONS.get(loop.status, ending or "handoff")
        if self.operation.wants_content:
            content.read_output(record, loop.output)


def _gave_up(state: Any) -> bool:
    """`create_react_agent` reports that it ran out of steps only in the text of its answer."""
    return fields_of(content.last_reply(state)).get("content") == _OUT_OF_STEPS


def _function_of(runnable: Any) -> Any:
    fields = fields_of(runnable)
    return fields.get("func") or fields.get("afunc")


def _is_prebuilt(runnable: Any) -> bool:
    return is_a(runnable, "RunnableCallable") and objects.is_framework(_function_of(runnable))


def _entrypoint_name(graph: Any) -> str | None:
    """The functional API makes a graph of one node, with no builder."""
    fields = fields_of(graph)
    nodes = fields.get("nodes", ())
    return next(iter(nodes)) if len(nodes) == 1 and "builder" not in fields else None


def _run(runtime: Runtime, graph: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    outer = calls.current(_GraphRun)
    if outer is not None and outer.instance is graph and outer.loop is None:
        return None
    fields = fields_of(graph)
    config, own_config = obj(argument(args, kwargs, 1, "config")), obj(fields.get("config"))
    nodes = fields.get("nodes", {})
    is_agent = any(_is_prebuilt(nodes[name].bound) for name in _MODEL_NODES if name in nodes)
    name = objects.given_name(graph, {"run_name": config.get("run_name") or own_config.get("run_name")})
    if name == _DEFAULT_NAME:
        name = _entrypoint_name(graph) or _node_name(graph, config)
    record = Agent(name=name) if is_agent else Workflow(name=name)
    record.conversation_id = objects.conversation_id(config) or objects.conversation_id(own_config)
    operation = runtime.start(record)
    if operation is None:
        return None
    if operation.wants_content:
        guarded(content.read_input, record, argument(args, kwargs, 0, "input"))
    return _GraphRun(operation, graph)


def _node_name(graph: Any, config: Kwargs) -> str | None:
    """The name under which a subgraph was added to its parent."""
    parent = _current_run()
    name: str | None = obj(config.get("metadata")).get("langgraph_node")
    node = fields_of(parent.instance).get("nodes", {}).get(name) if parent is not None else None
    return name if node is not None and node.bound is graph else None


def _current_run() -> _GraphRun | None:
    run: Any = current().get(_GRAPH_KEY)
    return run  # type: ignore[no-any-return]


class _Node(Chain):
    """A step whose tries LangGraph's retry policy decides on."""


class _LimitNode(CallObserver):
    """A call limit's node speaks up, or raises, only when the limit is reached."""

    def __init__(self, run: _GraphRun, reason: str, step: Chain | None) -> None:
        self.context = None if step is None else step.context
        self._run, self._reason, self._step = run, reason, step

    def returned(self, result: Any) -> None:
        if self._step is not None:
            self._step.returned(result)
        if "jump_to" in obj(result):
            self._run.note_limit(self._reason)
        elif "messages" in obj(result):  # The call is refused, and the agent goes on.
            self._run.operation.record.step_limit_hit = True

    def raised(self, error: BaseException) -> None:
        if self._step is not None:
            self._step.raised(error)
        if type(error).__name__.endswith("LimitExceededError"):
            self._run.note_limit(self._reason)


def _node(runtime: Runtime, module: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    task, run = argument(args, kwargs, 0, "task"), _current_run()
    if run is None or task.name == "__start__":
        return None
    run.ran.add(task.id)
    if len(run.path) < _MAX_PATH:
        run.path.append(task.name)
    work = fields_of(task.proc).get("steps", [task.proc])[0]
    stands_for_graph = task.name == run.entrypoint or is_a(work, "Pregel")
    step = None
    if not stands_for_graph and (runtime.settings.detail == "steps" or not _is_prebuilt(work)):
        step = _start_node(runtime, task)
    middleware: type = type(getattr(_function_of(work), "__self__", None))
    for name in objects.lineage(middleware).intersection(_LIMITS):
        return _LimitNode(run, _LIMITS[name], step)
    return step


def _start_node(runtime: Runtime, task: Any) -> _Node | None:
    if (operation := runtime.start(Step(name=task.name))) is None:
        return None
    node = _Node(operation, task)
    if operation.wants_content:
        guarded(node.read_input, task.input)
    return node


def _decide_retry(module: Any, args: Args, kwargs: Kwargs) -> CallObserver:
    policy, error = args

    def decided(is_retryable: bool) -> None:
        node = calls.current(_Node)
        if node and is_retryable and (node.operation.record.retry_count or 0) + 1 < policy.max_attempts:
            node.operation.attempt_failed(error)

    return calls.OnResult(decided)


def _enter_loop(loop: Any, args: Args, kwargs: Kwargs) -> None:
    if (run := _current_run()) is not None and run.loop is None and not run.operation.ended:
        run.enter_loop(loop)


def _leave_loop(loop: Any, args: Args, kwargs: Kwargs) -> None:
    if (run := _current_run()) is not None and run.loop is loop:
        run.leave_loop(loop, args[1])


def _patch_engine(patcher: Patcher, runtime: Runtime, package: ModuleType) -> None:
    prefix = "langgraph.pregel." if "loop" in vars(package) else "langgraph.pregel._"  # private since 0.6
    for a in ("", "a"):
        patcher.observe(f"{prefix}runner:{a}run_with_retry", partial(_node, runtime))
    patcher.observe(f"{prefix}retry:_should_retry_on", _decide_retry)
    patcher.before(f"{prefix}loop:PregelLoop._first", _enter_loop)
    patcher.before(f"{prefix}loop:SyncPregelLoop.__exit__", _leave_loop)
    patcher.before(f"{prefix}loop:AsyncPregelLoop.__aexit__", _leave_loop)


def install(patcher: Patcher, runtime: Runtime) -> None:
    failures.CONTROL_FLOW.update({f"langgraph.errors.{name}": end for name, end in _CONTROL_FLOW.items()})
    methods = dict.fromkeys(("stream", "astream"), partial(_run, runtime))
    calls.observe_family(patcher, "langgraph.pregel.protocol:PregelProtocol", methods)
    patcher.on_import("langgraph.pregel", partial(_patch_engine, patcher, runtime))
