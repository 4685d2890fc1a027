"""The rules for a batch: each input is a run of its own, although some work serves them all at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opentelemetry.context import Context

from spanloom.privacy.policy.policy import LIMIT_KEY, NOTHING
from spanloom.runtime.context import OPERATION_KEY, SPAN_KEY
from spanloom.runtime.identity import Identity
from spanloom.runtime.operation import Operation, current_context
from spanloom_conventions.model.records import Record


def context_of(run: Operation[Any]) -> Context:
    """The current context, for work that is known to be for this one run."""
    limit = run.parent_context.get(LIMIT_KEY)
    return Context({**current_context(), SPAN_KEY: run.span, OPERATION_KEY: run, LIMIT_KEY: limit})


def shared_context(runs: list[Operation[Any]]) -> Context:
    """The context for work that may serve several runs. It goes in the first, if they are all one user's."""
    return context_of(runs[0]) if len({run.scope.identity for run in runs}) == 1 else ownerless_context()


def have_one_owner(records: Iterable[Record]) -> bool:
    return len(set(map(Identity.of, records))) <= 1


def ownerless_context() -> Context:
    """The context for several users' work. It keeps no content, since nobody's rules would cover that."""
    return Context({**current_context(), LIMIT_KEY: NOTHING})
