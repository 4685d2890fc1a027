"""What is worth saying about a span or a trace, in a few words each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import singledispatch
from typing import Any

from opentelemetry.semconv.attributes.http_attributes import HTTP_RESPONSE_STATUS_CODE

from spanloom.cli.show import units
from spanloom.cli.show.model import Node, Trace
from spanloom.cli.terminal import BAD, GOOD, QUIET, WARNING, Fact
from spanloom_conventions.model import records
from spanloom_conventions.tables import neutral

PLAIN = ""
_VERDICTS = {
    **dict.fromkeys(("success", "allow", "approved"), GOOD),
    **dict.fromkeys(("error", "blocked", "block", "denied", "rejected", "step_limit"), BAD),
}
_USUAL_FINISHES = ("stop", "end_turn", "stop_sequence", "tool_call", "tool_calls", "tool_use", "complete")
VERSIONS = {
    "env": "env",
    "deployment_ring": "ring",
    "agent_version": "agent version",
    "config_hash": "config",
    "experiment_id": "experiment",
    "experiment_variant": "variant",
}


def _say(template: str, *values: Any, style: str = QUIET) -> Iterator[Fact]:
    """Nothing if a value is absent."""
    if all(value is not None and value != "" for value in values):
        yield Fact(template.format(*values), style)


def _listed(words: Iterable[str] | None) -> str:
    return ", ".join(words or ())


def _verdict(word: str | None, template: str = "{}") -> Iterator[Fact]:
    return _say(template, word and word.replace("_", " "), style=_VERDICTS.get(word or "", WARNING))


def about_span(node: Node) -> list[Fact]:
    record = node.record
    facts = list(_about(record))
    # Other suites may name a span after its class.
    model = record.request_model if isinstance(record, records.ModelCall) else None
    if model and model not in node.name:
        facts.insert(0, Fact(model))
    facts += _verdict(record.ended_early)
    facts += _say("fallback", record.fallback_used or None, style=WARNING)
    facts += _say("retried {}×", record.retry_count or None, style=WARNING)
    facts += _say("HTTP {}", node.attributes.get(HTTP_RESPONSE_STATUS_CODE))
    if node.parent is not None and node.service != node.parent.service:
        facts += _say("in {}", node.service)
    if any(key in node.attributes for key in (neutral.TRUNCATED_CHARACTERS, neutral.TRUNCATED_ITEMS)):
        facts.append(Fact("truncated", WARNING))
    facts += _say("content not read: {}", node.unread, style=WARNING)
    if node.is_in_loop:
        facts.append(Fact("its parents form a loop", WARNING))
    elif node.parent is None and node.span.parent_span_id:
        facts.append(Fact(f"parent {node.span.parent_span_id[: units.SHORT_ID]} is missing"))
    return facts


@singledispatch
def _about(record: records.Record) -> Iterator[Fact]:
    return iter(())


@_about.register
def _model_call(record: records.ModelCall) -> Iterator[Fact]:
    yield from _say("{}", units.tokens(record.input_tokens, record.output_tokens), style=PLAIN)
    if record.cost_usd is not None:
        yield Fact(units.money(record.cost_usd), PLAIN)
    # A dated snapshot of the model that was asked for is no news.
    if record.response_model and not record.response_model.startswith(record.request_model or "\0"):
        yield Fact(f"served by {record.response_model}")


@_about.register
def _inference(record: records.Inference) -> Iterator[Fact]:
    yield from _model_call(record)
    yield from _say("{:,} cached", record.cache_read_tokens or None)
    yield from _say("{:,} reasoning", record.reasoning_tokens or None)
    yield from _say("from cache", record.cache_hit or None)
    if record.time_to_first_chunk is not None:
        yield Fact(f"first chunk {units.duration(record.time_to_first_chunk * 1e9)}")
    yield from _say("asks for {}", _listed(record.tool_calls_requested))
    unusual = [reason for reason in record.finish_reasons or () if reason.lower() not in _USUAL_FINISHES]
    if not record.error_type:
        yield from _say("stopped by {}", _listed(unusual), style=WARNING)
    yield from _say("prompt {}", " ".join(filter(None, (record.prompt_name, record.prompt_version))))


@_about.register
def _prompt(record: records.Prompt) -> Iterator[Fact]:
    return _say("version {}", record.prompt_version)


@_about.register
def _retrieval(record: records.Retrieval) -> Iterator[Fact]:
    if record.documents is not None:
        yield Fact(units.counted(len(record.documents), "document"), PLAIN)
    yield from _say("top {}", record.top_k)
    yield from _say("ACL {} → {}", record.count_before_acl, record.count_after_acl)
    yield from _say("filter {}", _listed(record.filter_keys))
    yield from _say("index {}", record.index_snapshot)


@_about.register
def _rerank(record: records.Rerank) -> Iterator[Fact]:
    if record.documents is not None:
        given = "" if record.input_documents is None else f"{len(record.input_documents)} → "
        yield Fact(given + units.counted(len(record.documents), "document"), PLAIN)
    yield from _say("min score {:g}", record.min_score)
    yield from _model_call(record)


@_about.register
def _tool(record: records.Tool) -> Iterator[Fact]:
    yield from _say("write", record.side_effect == "write" or None, style=PLAIN)
    if record.status not in ("ok", "error", record.ended_early):
        yield from _verdict(record.status)
    if record.approval_status in ("approved", "rejected"):
        yield from _verdict(record.approval_status)
    yield from _say("not authorized", record.authorization == "denied" or None, style=BAD)
    yield from _say("invalid arguments", record.args_valid is False or None, style=WARNING)


@_about.register
def _guardrail(record: records.Guardrail) -> Iterator[Fact]:
    yield from _verdict(record.decision)
    yield from _say("{}", record.stage)
    yield from _say("score {:.3g}", record.score)
    yield from _say("version {}", record.version)
    yield from _say("{}", record.reason)


@_about.register
def _evaluation(record: records.Evaluation) -> Iterator[Fact]:
    result = [record.name, None if record.score is None else units.number(record.score), record.label]
    yield Fact("★ " + " ".join(filter(None, result)), f"bold {BAD}" if record.keep_reasons else "bold")
    yield from _say("by {}", " ".join(filter(None, (record.source, record.evaluator_version))))
    yield from _say("{}", record.explanation)


@_about.register
def _sql(record: records.Sql) -> Iterator[Fact]:
    if record.row_count is not None:
        yield Fact(units.counted(record.row_count, "row"), PLAIN)
    yield from _say("batch of {}", record.batch_size)
    yield from _say("as {}", record.role)


@_about.register
def _run(record: records.Run) -> Iterator[Fact]:
    if record.stop_reason not in (record.ended_early, "completed"):
        yield from _say("stopped by {}", record.stop_reason)


def about_score(score: Node) -> list[Fact]:
    return list(_about(score.record))


def outcome(trace: Trace) -> Fact:
    failed = any(root.failed for root in trace.roots)
    return next(_verdict(trace.first("outcome") or ("error" if failed else None)), Fact("", PLAIN))


def cost(trace: Trace) -> str | None:
    totals = trace.totals
    if totals.cost_usd is None:
        return None
    return ("at least " if totals.cost_partial else "") + units.money(totals.cost_usd)


def results(trace: Trace) -> Iterator[Fact]:
    if (verdict := outcome(trace)).text:
        yield verdict
    yield Fact(units.duration(trace.end - trace.start), PLAIN)
    yield from _say("{}", units.tokens(trace.totals.input_tokens, trace.totals.output_tokens), style=PLAIN)
    yield from _say("{}", cost(trace), style=PLAIN)
    for kind, noun in ((records.Inference, "model call"), (records.Tool, "tool call")):
        if count := trace.count(kind):
            yield Fact(units.counted(count, noun))
    if (milliseconds := trace.first("ttft_ms")) is not None:
        yield Fact(f"first token {units.duration(milliseconds * 1e6)}")


def circumstances(trace: Trace) -> Iterator[Fact]:
    yield Fact(units.moment(trace.start))
    yield from _say("{}", trace.turn.service)
    labels = {"conversation_id": "session", "turn_index": "turn", "tenant": "tenant", "user_role": "role"}
    for field, label in (labels | VERSIONS).items():
        yield from _say("{} {}", label, trace.first(field))
    reasons = dict.fromkeys(reason for listed in trace.values("keep_reasons") for reason in listed)
    yield from _say("kept for {}", _listed(reasons).replace("_", " "))
