"""Scores that arrive during a turn or long after it."""

from __future__ import annotations

import math
from typing import Literal

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Link, NonRecordingSpan

from spanloom.api.block import current_runtime
from spanloom.api.references import referenced
from spanloom.diagnostics import guarded
from spanloom.runtime.context import SPAN_KEY, without_trace
from spanloom.runtime.operation import current_context, current_operation
from spanloom_conventions.model.records import Evaluation

Source = Literal["judge", "heuristic", "user"]
_SOURCES = ("judge", "heuristic", "user")
NEGATIVE_FEEDBACK = "negative_feedback"


def score(
    ref: str | None,
    name: str,
    value: float | bool | None = None,
    *,
    label: str | None = None,
    explanation: str | None = None,
    source: Source = "heuristic",
    version: str | None = None,
    response_id: str | None = None,
    negative: bool | None = None,
    session: object = None,
    user: object = None,
    tenant: object = None,
) -> None:
    """Score the span that `ref` names, or else the model reply with this `response_id`.

    A negative score asks samplers to keep the judged trace. By default that is a user's score of zero or
    less. The explanation is content, and falls under the policy and erasure of `tenant` and `user`.
    """
    if source not in _SOURCES:
        raise ValueError(f"source must be one of {', '.join(_SOURCES)}, not {source!r}")

    def record() -> Evaluation:
        number = None if value is None or not math.isfinite(value) else float(value)
        is_negative = (
            source == "user" and number is not None and number <= 0 if negative is None else negative
        )
        texts = {
            "name": name,
            "label": label,
            "explanation": explanation,
            "evaluator_version": version,
            "response_id": response_id,
            "conversation_id": session,
            "tenant": tenant,
            "user_id": user,
        }
        result = Evaluation(
            score=number, source=source, keep_reasons=[NEGATIVE_FEEDBACK] if is_negative else None
        )
        vars(result).update({field: str(text) for field, text in texts.items() if text is not None})
        return result

    guarded(lambda: _emit(record(), ref))


def _emit(record: Evaluation, ref: str | None) -> None:
    runtime = current_runtime()
    if (outer := current_operation()) is not None:
        outer.scope.identity.fill_in(record)
        record.metadata, record.tags = outer.scope.shared.metadata, outer.scope.shared.tags
    judged = referenced(ref)
    record.judged_trace_id = None if judged is None else f"{judged.trace_id:032x}"
    # A score gets a trace of its own, since the judged one may be exported already. A link joins them.
    links = [Link(judged)] if judged else []
    operation = runtime.start(record, without_trace(current_context()), explicit=True, links=links)
    if operation is None:
        return
    if runtime.settings.convention != "openinference":
        target = Context({SPAN_KEY: NonRecordingSpan(judged) if judged else INVALID_SPAN})
        operation.observed = True
        operation.on_admitted = lambda: runtime.pipeline.events.evaluation(operation, target)
    operation.end()
