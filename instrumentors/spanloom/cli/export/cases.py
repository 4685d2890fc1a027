"""A turn as a test case: one flat row, in which every key is always present. docs/cli.md lists them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from spanloom.cli import units
from spanloom.cli.turns import conversation
from spanloom.cli.turns.trace import Node, Trace
from spanloom.cli.turns.turn import Turn, model_of, prompt_of
from spanloom_conventions.model.records import Inference, ModelCall, Rerank, Retrieval, Tool

Case = dict[str, Any]

_PLACEHOLDER = re.compile(r"<([A-Z][A-Z0-9_]{0,39})(?::[0-9a-f]+)?>")
_POLICY_PLACEHOLDERS = frozenset(("DROPPED", "WITHHELD", "HASH"))
_CONTENT_KEYS = ("question", "history", "answer", "documents", "tool_calls")
# Only these are free text. An id in the other keys may be all digits, and must not pass for a card number.
_REDACTED_KEYS = (*_CONTENT_KEYS, "scores", "agent", "tenant")


def case_of(turn: Turn, trace: Trace, redact: Callable[[Any], Any]) -> Case:
    question, answer = conversation.question(trace), conversation.answer(trace)
    history, history_node = conversation.history(trace) or ([], None)
    searches = [node for node in trace.calls(Retrieval, Rerank) if not node.is_beneath(Retrieval)]
    tools = trace.calls(Tool)
    given: Case = {
        "trace_id": turn.trace_id,
        "time": units.timestamp(turn.start),
        "agent": turn.name,
        "session": turn.session,
        "turn_index": trace.first("turn_index"),
        "tenant": trace.first("tenant"),
        "user_hash": trace.first("user_id_hash"),
        "question": question and question.text,
        "history": history,
        "answer": answer and answer.text,
        "documents": _documents(searches, trace.fates),
        "tool_calls": [_tool_call(node) for node in tools],
        "scores": [_score(node.record) for node in trace.scores],
        "outcome": turn.outcome,
        "flags": sorted(set(turn.flags)),
        "versions": _versions(trace),
        "seconds": round(turn.nanoseconds / 1e9, 6),
        **turn.usage._asdict(),
        "cost_usd": turn.usage.cost_usd and round(turn.usage.cost_usd, 12),
    }
    case = given | {key: redact(given[key]) for key in _REDACTED_KEYS}

    sources = {
        "question": [question.node] if question else [],
        "history": [history_node] if history_node and (history or history_node.is_truncated) else [],
        "answer": [answer.node] if answer else [],
        "documents": searches,
        "tool_calls": tools,
    }
    is_later_turn = case["turn_index"] or trace.first("previous_response_id")
    is_missing = {
        "question": question is None,
        "history": trace.first("previous_response_id") or (is_later_turn and history_node is None),
        "answer": answer is None and turn.succeeded,
        "documents": any("content" not in document for document in given["documents"]),
        "tool_calls": any(map(_lacks_content, given["tool_calls"])),
    }
    unfaithful = {
        key: "missing" if is_missing[key] else _alteration(given[key], case[key], sources[key])
        for key in _CONTENT_KEYS
    }
    if question and not unfaithful["question"]:
        unfaithful["question"] = (
            "media" if question.has_media else "inferred" if question.node is not trace.main else None
        )
    return case | {"unfaithful": {key: reason for key, reason in unfaithful.items() if reason}}


def _alteration(before: Any, after: Any, sources: list[Node]) -> str | None:
    """How a value differs from what the application saw, if it does."""
    if before != after:
        return "redacted"
    if found := set(_PLACEHOLDER.findall(units.as_text(after))):
        # Text may have <TAGS> of its own, so only those count that the spans report.
        reported = {kind.upper() for node in sources for kind in node.record.redactions or ()}
        if found & (reported | _POLICY_PLACEHOLDERS):
            return "redacted"
    return "truncated" if any(node.is_truncated for node in sources) else None


def _documents(searches: list[Node], fates: dict[str, str]) -> list[dict[str, Any]]:
    """What retrieval gave the turn. A reranker's choice takes the place of what it was offered."""
    found: dict[Any, dict[str, Any]] = {}
    for node in searches:
        record: Any = node.record
        chosen = {each.get("id", id(each)): each for each in record.documents or ()}
        chosen = {name: found.get(name, {}) | document for name, document in chosen.items()}
        if isinstance(record, Rerank) and record.documents is not None:
            for name in [*chosen, *(document.get("id") for document in record.input_documents or ())]:
                found.pop(name, None)
        found |= chosen
    return [document | ({"fate": fates[name]} if name in fates else {}) for name, document in found.items()]


def _tool_call(node: Node) -> dict[str, Any]:
    record: Any = node.record
    return {
        "name": record.name or node.name,
        "arguments": record.input,
        "result": record.output,
        "status": record.status or ("error" if node.failed else "ok"),
        "error": node.error,
        "side_effect": record.side_effect,
    }


def _lacks_content(call: dict[str, Any]) -> bool:
    return call["arguments"] is None or (call["result"] is None and call["status"] == "ok")


def _score(record: Any) -> dict[str, Any]:
    members = {name: getattr(record, name) for name in ("label", "explanation", "source")}
    return {"name": record.name, "value": record.score} | members


def _versions(trace: Trace) -> dict[str, Any]:
    def distinct(names: Iterable[str | None]) -> list[str]:
        return sorted(set(filter(None, names)))

    return {
        "agent": trace.first("agent_version"),
        "config": trace.first("config_hash"),
        "models": distinct(model_of(node.record) for node in trace.calls(ModelCall)),
        "prompts": distinct(prompt_of(node.record) for node in trace.calls(Inference)),
        "indexes": distinct(vars(node.record).get("index_snapshot") for node in trace.nodes),
    }
