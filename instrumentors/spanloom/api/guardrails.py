"""Guardrails, and how their verdict is read from what they return."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, Unpack

from spanloom.api import handles
from spanloom.api.block import Block, BlockCall
from spanloom.kinds.hits import member
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom.runtime.totals import BLOCK
from spanloom_conventions.model.records import Guardrail
from spanloom_conventions.model.values import plain

ALLOW = "allow"
# Any other text that a guardrail returns may be the user's, and a decision is metadata.
_DECISIONS = {
    **dict.fromkeys(("allow", "allowed", "pass", "passed"), ALLOW),
    **dict.fromkeys(("block", "blocked", "deny", "denied", "reject", "rejected"), BLOCK),
    **{word: word for word in ("redact", "modify", "warn", "flag", "escalate")},
}
_LONGEST_DECISION = 32  # A guardrail may return the whole text that it checked.
_PASSED = ("allowed", "passed", "ok", "safe", "valid", "is_valid")
_FLAGGED = ("blocked", "flagged", "tripwire_triggered")


def _scalar(value: Any) -> Any:
    """A classifier's `score > limit` is NumPy's bool, and a decision is often an enum."""
    return plain(value, max_nodes=1)


class guardrail(Block[handles.GuardrailHandle]):
    """A check of input, output or an action.

    A decorated function that returns a bool says whether the check passed, or with `detects`, whether it
    found something to block.
    """

    handle = handles.GuardrailHandle

    def __init__(
        self, name: str | None = None, *, detects: bool = False, **facts: Unpack[handles.GuardrailFacts]
    ) -> None:
        super().__init__(name, facts)
        self._detects = detects

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        return runtime.start(Guardrail(name=name))

    def read_result(self, operation: Operation[Any], result: Any) -> Mapping[str, object]:
        score, reason = member(result, ("score",)), member(result, ("reason",))
        if type(result) is tuple and len(result) == 2:
            result, detail = result
            score = reason = None if isinstance(detail, bool) else detail
        return {
            "decision": self._decision(result),
            "score": score if isinstance(score, Real) else None,
            "reason": reason if isinstance(reason, str) else None,
        }

    def _decision(self, result: Any) -> str | None:
        if isinstance(verdict := _scalar(result), bool):
            return BLOCK if verdict == self._detects else ALLOW
        if isinstance(passed := _scalar(member(result, _PASSED)), bool):
            return ALLOW if passed else BLOCK
        if isinstance(flagged := _scalar(member(result, _FLAGGED)), bool):
            return BLOCK if flagged else ALLOW
        word = _scalar(member(result, ("decision",))) or verdict
        return _DECISIONS.get(word[:_LONGEST_DECISION].lower()) if isinstance(word, str) else None

    def finish(self, operation: Operation[Any], error: BaseException | None) -> None:
        # Raising is how many guardrails block, and then it is no failure of theirs.
        operation.end(None if operation.record.decision == BLOCK else error)
