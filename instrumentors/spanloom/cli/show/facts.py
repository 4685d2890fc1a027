"""What is worth saying about a span or a trace, in a few words each."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import singledispatch
from typing import Any

from opentelemetry.semconv.attributes.http_attributes import HTTP_RESPONSE_STATUS_CODE

from spanloom.cli import units
from spanloom.cli.terminal import BAD, GOOD, QUIET, WARNING, Fact
from spanloom.cli.turns.trace import Node, SpanRef, Trace
from spanloom.cli.turns.turn import Score, prompt_of
from spanloom_conventions.model import records
from spanloom_conventions.model.messages import Document

PLAIN = ""
_VERDICTS = {
    **dict.fromkeys(("success", "allow", "approved"), GOOD),
    **dict.fromkeys(("error", "blocked", "block", "denied", "rejected", "step_limit"), BAD),
}
_USUAL_FINISHES = ("stop", "end_turn", "stop_sequence", "tool_call", "tool_calls", "tool_use", "complete")
_COLOURS: dict[type, str] = {
    records.Agent: "magenta",
    records.Workflow: "magenta",
    records.Inference: "blue",
    records.Embeddings: "blue",
    records.Retrieval: "cyan",
    records.Rerank: "cyan",
    records.Sql: "cyan",
    records.Tool: "yellow",
    records.Guardrail: "green",
}
_UNTOLD_FATES = ("", "retrieved", "kept")  # The list of documents already says this much.
VERSIONS = {
    "env": "env",
    "deployment_ring": "ring",
    "agent_version": "agent version",
    "config_hash": "config",
    "experiment_id": "experiment",
    "experiment_variant": "variant",
}


def _say(template: str, *values: Any, style: str = QUIET) -> Iterator[Fact]:
    """One fact, or none if a value is absent."""
    if all(value is not None and value != "" for value in values):
        yield Fact(template.format(*values), style)


def _listed(words: Iterable[str] | None) -> str:
    return ", ".join(words or ())


def _verdict(word: str | None, template: str = "{}") -> Iterator[Fact]:
    return _say(template, word and word.replace("_", " "), style=_VERDICTS.get(word or "", WARNING))


def colour(node: Node) -> str:
    return BAD if node.failed else _COLOURS.get(type(node.record), "")


def title(node: Node) -> list[Fact]:
    """The operation in its colour, and its subject in bold."""
    operation, space, subject = node.name[:500].partition(" ")
    return [Fact(operation + space, colour(node)), Fact(subject, "bold")]


def about_link(arrow: str, link: SpanRef, known: Container[str]) -> Fact:
    is_known = link.trace_id in known
    trace_id = link.trace_id[: units.SHORT_ID] if is_known else link.trace_id
    return Fact(f"{arrow} trace {trace_id}, span {link.span_id[: units.SHORT_ID]}", "")


def about_span(node: Node) -> list[Fact]:
    record = node.record
    facts = about_score(node) if isinstance(record, records.Evaluation) else list(_about(record))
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
    if node.is_truncated:
        facts.append(Fact("truncated", WARNING))
    facts += _say("content not read: {}", node.unread, style=WARNING)
    if node.is_in_loop:
        facts.append(Fact("its parents form a loop", WARNING))
    elif node.is_of_one_turn:
        facts.append(Fact("its trace has other turns too"))
    elif node.parent is None and node.span.parent_span_id:
        facts.append(Fact(f"parent {node.span.parent_span_id[: units.SHORT_ID]} is missing"))
    return facts


@singledispatch
def _about(record: records.Record) -> Iterator[Fact]:
    return iter(())


@_about.register
def _model_call(record: records.ModelCall) -> Iterator[Fact]:
    yield from _say("{}", units.tokens(record.input_tokens, record.output_tokens), style=PLAIN)
    yield from _say("{}", units.cost(record), style=PLAIN)
    # A dated snapshot of the model that was asked for is not worth showing.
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
    yield from _say("prompt {}", prompt_of(record))


@_about.register
def _prompt(record: records.Prompt) -> Iterator[Fact]:
    return _say("version {}", record.prompt_version)


@_about.register
def _retrieval(record: records.Retrieval) -> Iterator[Fact]:
    if record.documents is not None:
        yield Fact(units.counted(len(record.documents), "document"), PLAIN)
    yield from _say("scores are distances", record.score_is_distance or None)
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
def _sql(record: records.Sql) -> Iterator[Fact]:
    if record.row_count is not None:
        yield Fact(units.counted(record.row_count, "row"), PLAIN)
    yield from _say("batch of {}", record.batch_size)
    yield from _say("as {}", record.role)


@_about.register
def _run(record: records.Run) -> Iterator[Fact]:
    if record.stop_reason not in (record.ended_early, "completed"):
        yield from _say("stopped by {}", record.stop_reason)


def about_score(node: Node) -> list[Fact]:
    record: Any = node.record
    judge = " ".join(filter(None, (record.source, record.evaluator_version)))
    return [score(Score.of(node)), *_say("by {}", judge), *_say("{}", record.explanation)]


def score(given: Score) -> Fact:
    words = [given.name, None if given.value is None else units.number(given.value), given.label]
    return Fact("★ " + " ".join(filter(None, words)), f"bold {BAD}" if given.is_negative else "bold")


def about_documents(trace: Trace, node: Node) -> Iterator[tuple[Document, str, list[Fact]]]:
    """Each document with its score, its origin, and what became of it."""
    record = node.record
    given = getattr(record, "input_documents", None) or ()
    places = {document["id"]: place for place, document in enumerate(given, 1) if "id" in document}
    for place, document in enumerate(getattr(record, "documents", None) or (), 1):
        value = document.get("score")
        figure = "·" if value is None else f"{value:.3f}" if abs(value) < 10 else units.number(value)
        about = [*_say("version {}", document.get("version")), *_say("{}", document.get("date"))]
        if places.get(document.get("id"), place) != place:
            about.append(Fact(f"was #{places[document['id']]}"))
        if (fate := trace.fates.get(str(document.get("id")), "")) not in _UNTOLD_FATES:
            about.append(Fact(fate.replace("_", " "), GOOD if fate == "in_prompt" else QUIET))
        # The source comes last, because it is long and a narrow terminal cuts the line.
        about += _say("{}", None if document.get("source") == document.get("id") else document.get("source"))
        yield document, figure, about


def outcome(word: str | None) -> Fact:
    return next(_verdict(word), Fact("", PLAIN))


def results(trace: Trace) -> Iterator[Fact]:
    if (verdict := outcome(trace.outcome)).text:
        yield verdict
    yield Fact(units.duration(trace.end - trace.start), PLAIN)
    yield from _say("{}", units.tokens(trace.usage.input_tokens, trace.usage.output_tokens), style=PLAIN)
    yield from _say("{}", units.cost(trace.usage), style=PLAIN)
    for kind, noun in ((records.Inference, "model call"), (records.Tool, "tool call")):
        if count := len(trace.calls(kind)):
            yield Fact(units.counted(count, noun))
    if (milliseconds := trace.first("ttft_ms")) is not None:
        yield Fact(f"first token {units.duration(milliseconds * 1e6)}")


def circumstances(trace: Trace) -> Iterator[Fact]:
    yield Fact(units.moment(trace.start))
    yield from _say("{}", trace.main.service)
    labels = {"conversation_id": "session", "turn_index": "turn", "tenant": "tenant", "user_role": "role"}
    for field, label in (labels | VERSIONS).items():
        yield from _say("{} {}", label, trace.first(field))
    reasons = dict.fromkeys(reason for node in trace.nodes for reason in node.record.keep_reasons or ())
    yield from _say("kept for {}", _listed(reasons).replace("_", " "))
