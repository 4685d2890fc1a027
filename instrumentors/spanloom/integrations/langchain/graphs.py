"""LangGraph: a graph is an agent or a workflow."""

from __future__ import annotations

from dataclasses import replace
from types import ModuleType
from typing import Any

from spanloom.extend import (
    PAUSED,
    Agent,
    Call,
    ControlFlow,
    Hook,
    Installer,
    Invocation,
    Listener,
    Patcher,
    Run,
    Runtime,
    Workflow,
    run,
)
from spanloom.formats.members import obj
from spanloom.integrations.langchain import content, objects, pauses, turns
from spanloom.integrations.langchain.calls import ConfiguredCall
from spanloom.integrations.langchain.objects import fields_of, is_a

_DEFAULT_NAME = "LangGraph"
_MODEL_NODES = ("model", "agent")
_OUT_OF_STEPS = "Sorry, need more steps to process this request."
_STOP_REASONS = {
    "done": "completed",
    "out_of_steps": "recursion_limit",
    "interrupt_before": "interrupt_before",
    "interrupt_after": "interrupt_after",
    "draining": "drained",
}
_CONTROL_FLOW = {"GraphBubbleUp": None, "GraphInterrupt": PAUSED, "GraphDrained": PAUSED}


class GraphRun(ConfiguredCall[Run]):
    loop: Any = None
    _is_paused = False
    _questions: list[Any] | None = None  # what `interrupt` was called with

    def start(self) -> Run:
        graph, fields = self.instance, fields_of(self.instance)
        config, own_config = map(obj, self.configs())
        nodes = fields.get("nodes", {})
        # The functional API makes a graph of one node, with no builder.
        self.entrypoint = next(iter(nodes)) if len(nodes) == 1 and "builder" not in fields else None
        self.ran: set[str] = set()  # task ids
        name = objects.given_name(graph, {"run_name": config.get("run_name") or own_config.get("run_name")})
        if name == _DEFAULT_NAME:
            name = self.entrypoint or _node_name(graph, config)
        is_agent = any(is_prebuilt(nodes[node].bound) for node in _MODEL_NODES if node in nodes)
        return Agent(name=name) if is_agent else Workflow(name=name)

    def is_part_of(self, outer: Call[Any]) -> bool:
        return isinstance(outer, GraphRun) and outer.instance is self.instance and outer.loop is None

    def configs(self) -> list[Any]:
        return [self.argument("config"), fields_of(self.instance).get("config")]

    def runtime_context(self) -> Any:
        return self.kwargs.get("context")

    def started(self) -> None:
        if (outer := GraphRun.enclosing()) is not None:
            self.pauses: pauses.Pauses = outer.pauses
        else:
            self.pauses = pauses.Pauses(self.operation)
            self.context, self.pauses.context = self.pauses.context, None

    def read_request(self) -> None:
        if self.wants_content:
            content.read_input(self.record, self.argument("input"))

    def enter_loop(self, call: Invocation) -> None:
        if self.loop is not None:
            return
        self.loop = loop = call.instance
        if not loop.is_nested and loop.checkpointer is not None:
            self.pauses.load(loop, self.operation)
            self.record.turn_index = turns.index_of(loop)

    def leave_loop(self, call: Invocation) -> None:
        loop, error = call.instance, call.args[1]
        if loop is not self.loop:
            return
        writes = loop.checkpoint_pending_writes
        asked = [value for task, channel, value in writes if channel == "__interrupt__" and task in self.ran]
        # A reader that stops on seeing the interrupt closes the loop before the interrupt reaches it.
        self._is_paused = pauses.is_interrupt(error) or (isinstance(error, GeneratorExit) and bool(asked))
        if self._is_paused:
            groups = (group if isinstance(group, (list, tuple)) else [group] for group in asked)
            # A task's interrupt is written again by each task above it.
            self._questions = list({id(each): each.value for group in groups for each in group}.values())
            if not loop.is_nested:
                self.pauses.save(loop, self.operation)
        if self.record.turn_index is not None:
            turns.remember(loop.checkpoint["id"], self.record.turn_index)

    def before_end(self) -> None:
        loop, self.loop, record = self.loop, None, self.record
        if loop is None:
            return
        if loop.checkpointer is not None:
            record.checkpoint_id = loop.checkpoint["id"]
        if self._is_paused:
            record.ended_early = PAUSED
        # `create_react_agent` reports that it ran out of steps only in the text of its answer.
        if (
            loop.status == "out_of_steps"
            or fields_of(content.last_reply(loop.output)).get("content") == _OUT_OF_STEPS
        ):
            run.note_limit(record, "recursion_limit")
        # With no error, only a command to the parent graph stops a loop that has work left.
        ending = "interrupt" if self._is_paused else "error" if record.error_type else record.ended_early
        record.stop_reason = record.stop_reason or _STOP_REASONS.get(loop.status, ending or "handoff")
        if self.wants_content and (questions := self._questions):
            run.read_answer(record, content.snapshot(questions[0] if len(questions) == 1 else questions))
        elif self.wants_content:
            content.read_output(record, loop.output)


def function_of(runnable: Any) -> Any:
    fields = fields_of(runnable)
    return fields.get("func") or fields.get("afunc")


def is_prebuilt(runnable: Any) -> bool:
    return is_a(runnable, "RunnableCallable") and objects.is_defined_by_langchain(function_of(runnable))


def _node_name(graph: Any, config: dict[str, Any]) -> str | None:
    """The name under which a subgraph was added to its parent."""
    parent = GraphRun.enclosing()
    name: str | None = obj(config.get("metadata")).get("langgraph_node")
    node = fields_of(parent.instance).get("nodes", {}).get(name) if parent is not None else None
    return name if node is not None and node.bound is graph else None


def in_engine(*hooks: Hook | Listener) -> Installer:
    """Installs hooks whose targets are in `langgraph.pregel`, whose modules are private since 0.6."""

    def install(patcher: Patcher, runtime: Runtime) -> None:
        def patch(package: ModuleType) -> None:
            prefix = "langgraph.pregel." if "loop" in vars(package) else "langgraph.pregel._"
            for hook in hooks:
                replace(hook, target=f"{prefix}{hook.target}")(patcher, runtime)

        patcher.on_import("langgraph.pregel", patch)

    return install


HOOKS = [
    ControlFlow({f"langgraph.errors.{name}": ending for name, ending in _CONTROL_FLOW.items()}),
    Hook("langgraph.pregel.protocol:PregelProtocol.{,a}stream", GraphRun, subclasses=True),
    in_engine(
        Listener("loop:PregelLoop._first", GraphRun.enter_loop, within=GraphRun.enclosing),
        Listener(
            "loop:{SyncPregelLoop.__exit__,AsyncPregelLoop.__aexit__}",
            GraphRun.leave_loop,
            within=GraphRun.enclosing,
        ),
    ),
]
