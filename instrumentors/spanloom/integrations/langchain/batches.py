"""`batch` on a chain. LangChain runs it step by step over all the inputs, and each input is its own run."""

from __future__ import annotations

from threading import Lock
from typing import Any

from opentelemetry.context import Context

from spanloom.extend import (
    CallObserver,
    Hook,
    Invocation,
    Listener,
    Marker,
    Patcher,
    Record,
    Runtime,
    batch,
    guarded,
    run_in,
)
from spanloom.formats.members import obj
from spanloom.integrations.langchain.chains import RUNNABLES, Chain


class _Batch(Marker):
    """Tells the inputs apart by the run ids that LangChain gives them, which each step's config carries."""

    def __init__(self, runs: list[Chain]) -> None:
        super().__init__(batch.shared_context([run.operation for run in runs]))
        self._runs = runs
        self._unnumbered = iter(runs)
        self._by_id: dict[object, Chain | None] = {}

    def note_run(self, call: Invocation) -> None:
        """The first step asks each input's run manager for a child, in the order of the inputs."""
        if (manager := call.instance).run_id not in self._by_id:
            self._by_id[manager.run_id] = self._by_id.get(manager.parent_run_id) or next(
                self._unnumbered, None
            )

    @classmethod
    def context_for(cls, config: Any) -> Context | None:
        """The context of the one input that this config is for, if a batch is running."""
        if (running := cls.current()) is None:
            return None
        run = running._by_id.get(getattr(obj(config).get("callbacks"), "parent_run_id", None))
        return None if run is None else cls.without(batch.context_of(run.operation))

    def returned(self, result: Any) -> None:
        for run, output in zip(self._runs, result, strict=False):
            guarded(run.raised if isinstance(output, Exception) else run.returned, output)

    def raised(self, error: BaseException) -> None:
        for run in self._runs:
            guarded(run.raised, error)


class _BatchCall(Chain):
    def start(self) -> Record | CallObserver | None:
        if "one_input" in self.kwargs:
            return super().start()
        inputs, config = self.argument("inputs", "input"), self.argument("config")
        if not isinstance(inputs, (list, tuple)):
            return None
        configs = config if isinstance(config, (list, tuple)) else [config] * len(inputs)
        runs = [run for pair in zip(inputs, configs, strict=False) if (run := self._begin_one(*pair))]
        return _Batch(runs) if runs else None

    def _begin_one(self, value: Any, config: Any) -> Chain | None:
        run = self.with_arguments(one_input=True, input=value, config=config)
        context = _Batch.context_for(config)  # A batch may be a step of another.
        has_begun = guarded(run.begin) if context is None else run_in(context, guarded, run.begin)
        return run if has_begun else None


def _enter_input(call: Invocation) -> CallObserver | None:
    context = _Batch.current() and _Batch.context_for(call.argument("config"))
    return CallObserver(context) if context else None


_STEP_HOOKS = (
    Listener(f"{RUNNABLES}.base:Runnable.{{,a}}invoke", _enter_input, subclasses=True),
    Listener(
        "langchain_core.callbacks.manager:{,Async}ParentRunManager.get_child",
        _Batch.note_run,
        within=_Batch.current,
    ),
)
_TARGETS = [
    RUNNABLES + ".base:Runnable._{,a}batch_with_config",
    RUNNABLES + ".{base:RunnableSequence,fallbacks:RunnableWithFallbacks}.{,a}batch",
]
_PATCHING_SECONDS = 5  # A forked child may have inherited the lock, with no thread to release it.


def _follow_steps(patcher: Patcher, runtime: Runtime) -> None:
    """Every step's `invoke` is patched at the first batch, so that a program with none pays nothing."""
    steps, pending, lock = Patcher(), list(_STEP_HOOKS), Lock()
    patcher.on_undo(steps.undo)

    def patch(*_: object) -> None:
        if pending:
            is_locked = lock.acquire(timeout=_PATCHING_SECONDS)
            for hook in pending:
                guarded(hook, steps, runtime)
            pending.clear()
            if is_locked:
                lock.release()

    Listener(_TARGETS, patch, within=_Batch.current)(patcher, runtime)


HOOKS = [_follow_steps, Hook(_TARGETS, _BatchCall)]
