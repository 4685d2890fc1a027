"""Follows the spans that other libraries start."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from spanloom.privacy.foreign import errors, scopes
from spanloom.privacy.foreign.spans import Source
from spanloom.privacy.policy.policy import LIMIT_KEY, Policy, block_limit
from spanloom.runtime.additions import source_within
from spanloom.runtime.context import FOLLOWED
from spanloom.runtime.operation import Operation, current_operation

if TYPE_CHECKING:
    from spanloom.runtime.active import Setup


class ForeignSpan:
    """What was current when the span started. It is kept on the SDK's span."""

    def __init__(self, context: Context) -> None:
        self.above = current_operation(context)
        self.limit = limit_in(context)

    def adopted(self) -> Operation[Any] | None:
        """The nearest operation, if it is one that the context does not name."""
        return self.above if self.above is not None and followed(self.above.span) else None


class AdoptedScope(InstrumentationScope):
    """The framework's scope, on a span that has been through the privacy gate as ours have."""


def followed(span: Any) -> ForeignSpan | None:
    return getattr(span, FOLLOWED, None)


def limit_in(context: Mapping[str, Any]) -> Policy | None:
    limit: Policy | None = context.get(LIMIT_KEY)
    return block_limit.get() if limit is None else limit.narrowed(block_limit.get())


def is_written_by_us(span: Any) -> bool:
    scope = span.instrumentation_scope
    return scope is not None and (type(scope) is AdoptedScope or scopes.is_own(scope.name))


def source_of(
    holder: Any, setup: Setup, trace_id: int, above: Operation[Any] | None, limit: Policy | None
) -> Source:
    """`holder` has the scope of a span or log record that was written during the operation `above`."""
    scope = holder.instrumentation_scope
    source = Source(scope.name if scope else "", setup.is_strict, trace_id, errors.known(), limit)
    return source if above is None else source_within(above, source)
