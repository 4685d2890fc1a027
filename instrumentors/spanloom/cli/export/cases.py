"""A turn as a test case: one flat row, in which every key is always present. docs/replay.md has them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from spanloom.cli import units
from spanloom.cli.turns import conversation
from spanloom.cli.turns.trace import Node, Trace
from spanloom.cli.turns.turn import Turn, model_of, prompt_of
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.policy.policy import Treatment
from spanloom.privacy.redact.rules import Counts
from spanloom_conventions.model.messages import Document
from spanloom_conventions.model.records import Inference, ModelCall, Rerank, Retrieval, Tool

Case = dict[str, Any]

_PLACEHOLDER = re.compile(r"<([A-Z][A-Z0-9_]{0,39})(?::[0-9a-f]+)?>")
_POLICY_PLACEHOLDERS = frozenset(("DROPPED", "WITHHELD", "HASH"))


def case_of(turn: Turn, trace: Trace, gate: Gate) -> Case:
    question, answer = conversation.question(trace), conversation.answer(trace)
    history = conversation.history(trace)
    given: Case = {
        "trace_id": turn.trace_id,
        "time": units.timestamp(turn.start),
        "agent": turn.name,
        "session": turn.session,
        "turn_index": trace.first("turn_index"),
        "tenant": trace.first("tenant"),
        "user_hash": trace.first("user_id_hash"),
        "question": question and question.text,
        "history": history[0] if history else [],
        "answer": answer and answer.text,
        "documents": _documents(searches_of(trace), trace.fates),
        "tool_calls": [_tool_call(node) for node in trace.calls(Tool)],
        "scores": [_score(node.record) for node in trace.scores],
        "outcome": turn.outcome,
        "flags": sorted(set(turn.flags)),
        "versions": _versions(trace),
        "seconds": round(turn.nanoseconds / 1e9, 6),
        **turn.usage._asdict(),
        "cost_usd": turn.usage.cost_usd and round(turn.usage.cost_usd, 12),
    }
    case = _redacted(given, gate)
    return case | {"unfaithful": _unfaithful(given, case, trace)}


def _redacted(case: Case, gate: Gate) -> Case:
    """Ids and versions get the milder rules that they have on spans, so that digits in them stay."""
    counts, redactor = Counts(), gate.redactor(Treatment.REDACT)

    def texts(holder: dict[str, Any], *keys: str) -> dict[str, Any]:
        return holder | {key: redactor.value(holder[key], counts) for key in keys if key in holder}

    clean = texts(case, "question", "history", "answer", "tool_calls", "scores", "agent", "outcome")
    clean["documents"] = [
        texts(each, "content", "metadata") for each in gate.document_ids(case["documents"], counts)
    ]
    clean["versions"] = gate.identifier(case["versions"], counts)
    return clean | {key: case[key] and gate.exported_id(case[key]) for key in ("session", "tenant")}


def searches_of(trace: Trace) -> list[Node]:
    """The spans that gave the turn documents. A model call can, if the provider searched for it."""
    nodes = trace.calls(Retrieval, Rerank, Inference)
    return [node for node in nodes if "documents" in vars(node.record) and not node.is_beneath(Retrieval)]


def _unfaithful(given: Case, redacted: Case, trace: Trace) -> dict[str, str]:
    """By key, why the case differs from what the application saw."""
    question, answer, history = (
        conversation.question(trace),
        conversation.answer(trace),
        conversation.history(trace),
    )
    sources = {
        "question": [question.node] if question else [],
        "history": [history[1]] if history else [],
        "answer": [answer.node] if answer else [],
        "documents": searches_of(trace),
        "tool_calls": trace.calls(Tool),
    }
    reasons = {key: _alteration(given[key], redacted[key], nodes) for key, nodes in sources.items()}
    if question and question.has_media:
        reasons["question"] = "media"
    elif question and question.node is not trace.main:
        reasons["question"] = reasons["question"] or "inferred"
    if len(conversation.outermost_runs(trace)) > 1:
        reasons["answer"] = reasons["answer"] or "inferred"
    is_missing = {
        "question": question is None,
        "history": _is_continued(trace) or (history is None and given["turn_index"]),
        "answer": answer is None and trace.outcome in ("success", None),
        "documents": any("content" not in document for document in given["documents"]),
        "tool_calls": any(map(_lacks_content, given["tool_calls"])),
    }
    reasons |= {key: "missing" for key, lacks in is_missing.items() if lacks}
    return {key: reason for key, reason in reasons.items() if reason}


def _is_continued(trace: Trace) -> bool:
    """Whether the provider holds the history, and the first call only refers to it."""
    return any(vars(node.record).get("previous_response_id") for node in conversation.model_calls(trace)[:1])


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
    # Another suite may have added members of its own, which could hold anything.
    known = ({key: each[key] for key in Document.__annotations__ if key in each} for each in found.values())
    return [each | {"fate": fates[each["id"]]} if each.get("id") in fates else each for each in known]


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
