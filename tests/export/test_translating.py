import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode

import spanloom
from spanloom.config.otel_providers import TAKES_ANY_VALUE
from spanloom.export import covered
from spanloom.export.otlp_json import decode_attributes
from spanloom.export.otlp_reader import read_requests, spans_of
from spanloom.export.translating import TranslatingSpanExporter
from spanloom_conventions import read
from spanloom_conventions.translation import translator
from tests.conventions import samples
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.releases import needs

ROOT = Path(__file__).parents[2]
MARKER = "zebra-marker"
CHAT = samples.OPENINFERENCE


def backend(provider, to, **settings):
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(TranslatingSpanExporter(exporter, to, **settings)))
    return exporter


def only(exporter):
    (span,) = exporter.get_finished_spans()
    return span


def emit(provider, name="ChatCompletion", attributes=CHAT):
    provider.get_tracer("peer").start_span(name, attributes=attributes).end()


def spans_in(path):
    spans = [span for entry in read_requests(str(path)) for span in spans_of(entry.request)]
    return {span["name"]: decode_attributes(span.get("attributes")) for span in spans}


def test_name_kind_and_attributes_change_and_the_original_does_not(telemetry):
    exporter = backend(telemetry.provider, " GenAI ", capture_content="SPAN_ONLY")
    emit(telemetry.provider)
    span, original = only(exporter), telemetry.one()
    assert (span.name, span.kind) == ("chat gpt-x", SpanKind.CLIENT)
    assert json.loads(span.attributes["gen_ai.input.messages"]) == samples.HISTORY
    for name in ("context", "parent", "resource", "start_time", "end_time", "instrumentation_scope"):
        assert getattr(span, name) == getattr(original, name)
    assert (original.name, dict(original.attributes)) == ("ChatCompletion", CHAT)


def test_names_and_kinds_come_back(telemetry):
    there, back = backend(telemetry.provider, "genai"), InMemorySpanExporter()
    emit(telemetry.provider)
    TranslatingSpanExporter(back, "openinference", capture_content="SPAN_ONLY").export(
        there.get_finished_spans()
    )
    assert (only(back).name, only(back).kind) == ("ChatCompletion", SpanKind.INTERNAL)


def test_an_inner_chain_is_a_step_and_a_failure_is_typed(telemetry):
    exporter, chain = backend(telemetry.provider, "genai"), {"openinference.span.kind": "CHAIN"}
    start = telemetry.tracer.start_as_current_span
    with pytest.raises(KeyError), start("rag", attributes=chain), start("parse", attributes=chain):
        raise KeyError
    spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == ["execute_step parse", "invoke_workflow rag"]
    assert [span.attributes["error.type"] for span in spans] == ["KeyError"] * 2


def test_legacy_events_become_messages(telemetry):
    exporter = backend(telemetry.provider, "openinference", capture_content="SPAN_ONLY")
    with telemetry.tracer.start_as_current_span("chat", attributes={"gen_ai.system": "openai"}) as span:
        span.add_event("gen_ai.user.message", {"content": "Revenue?"})
        span.add_event("gen_ai.choice", {"finish_reason": "stop", "message": '{"content": "4.2"}'})
    attributes = only(exporter).attributes
    assert attributes["llm.input_messages.0.message.content"] == "Revenue?"
    assert attributes["llm.output_messages.0.message.content"] == "4.2"


@pytest.mark.parametrize("to", ["genai", "openinference", "both"])
@pytest.mark.parametrize("name", samples.ALL)
def test_hidden_content_is_in_no_key_event_status_or_leftover(telemetry, to, name):
    if name == "genai 0.1" and not TAKES_ANY_VALUE:
        pytest.skip("this SDK refuses the sample's nested values")
    exporter = backend(telemetry.provider, to)
    attributes = {
        key: value.replace("Revenue?", MARKER).replace("Plan is", MARKER) if isinstance(value, str) else value
        for key, value in samples.ALL[name][0].items()
    }
    link = Link(SpanContext(1, 1, False), {"input.value": MARKER})
    with telemetry.tracer.start_as_current_span("x", attributes=attributes, links=[link]) as span:
        span.set_attributes({"output.value": MARKER, "spanloom.unmapped.input.value": MARKER})
        span.add_event("gen_ai.user.message", {"content": MARKER})
        span.record_exception(ValueError(MARKER))
        span.set_status(Status(StatusCode.ERROR, MARKER))
    assert MARKER.encode() in telemetry.otlp_bytes()
    assert MARKER.encode() not in encode_spans([only(exporter)]).SerializeToString()


def test_a_span_that_cannot_be_cleaned_is_emptied(telemetry, monkeypatch, contained_errors):
    exporter = backend(telemetry.provider, "genai", capture_content="SPAN_ONLY")
    monkeypatch.setattr(covered, "clean_span", None)
    emit(telemetry.provider)
    assert (only(exporter).name, dict(only(exporter).attributes)) == ("<WITHHELD>", {})
    assert contained_errors.pop()


def test_a_long_chat_loses_no_key(telemetry):
    exporter = backend(telemetry.provider, "openinference", capture_content="SPAN_ONLY")
    history = json.dumps([samples.text("user", f"turn {index}") for index in range(200)])
    emit(telemetry.provider, attributes=samples.GENAI | {"gen_ai.input.messages": history})
    assert only(exporter).attributes["llm.input_messages.199.message.content"] == "turn 199"
    assert only(exporter).dropped_attributes == 0


def test_what_the_sdk_dropped_stays_counted():
    provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=5), shutdown_on_exit=False)
    exporter = backend(provider, "genai")
    emit(provider)
    assert only(exporter).dropped_attributes == len(CHAT) - 5


@pytest.mark.parametrize("convention", ["genai", "openinference", "both"])
@pytest.mark.parametrize("words", [2, 60_000])
def test_two_backends_each_get_their_convention(telemetry, convention, words):
    genai, openinference = (backend(telemetry.provider, to) for to in ("genai", "openinference"))
    telemetry.instrument(convention=convention, capture_content="SPAN_ONLY")
    question = [{"role": "user", "content": "why " * words}]
    replies.client(Script(replies.chat())).chat.completions.create(model=replies.MODEL, messages=question)
    first, second = only(genai).attributes, only(openinference).attributes
    assert not [key for key in first if key.startswith(("llm.", "openinference.", "input."))]
    assert not [key for key in second if key.startswith("gen_ai.")]
    assert (
        read(first).output_messages
        == read(second).output_messages
        == read(telemetry.attributes()).output_messages
    )
    assert second["llm.input_messages.0.message.content"].startswith("why why")
    assert encode_spans([only(openinference)]).ByteSize() < 256_000


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="genai, openinference, both"):
        TranslatingSpanExporter(InMemorySpanExporter(), "phoenix")
    with pytest.raises(TypeError, match="span exporter"):
        TranslatingSpanExporter("genai")


def test_the_setting_covers_later_and_nested_processors_once_and_is_undone(telemetry):
    class Forwarding(SpanProcessor):
        def __init__(self, inner):
            self.inner = inner

        def on_end(self, span):
            self.inner.on_end(span)

    telemetry.instrument(translate=True)
    emit(telemetry.provider)
    later, explicit = InMemorySpanExporter(), backend(telemetry.provider, "openinference")
    processor = SimpleSpanProcessor(later)
    telemetry.provider.add_span_processor(Forwarding(processor))
    emit(telemetry.provider)
    assert [span.name for span in telemetry.spans] == ["chat gpt-x"] * 2
    assert only(later).attributes == telemetry.spans[0].attributes
    assert only(explicit).name == "ChatCompletion"
    assert only(explicit).attributes["user.id"] == only(later).attributes["user.id"]
    spanloom.uninstrument()
    emit(telemetry.provider)
    assert later.get_finished_spans()[-1].name == "ChatCompletion"


@pytest.mark.parametrize("ending", ["shutdown", "uninstrument"])
def test_queued_spans_leave_translated_and_clean(ending):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=60_000))
    spanloom.instrument(tracer_provider=provider, translate=True)
    emit(provider)
    assert not exporter.get_finished_spans()
    provider.shutdown() if ending == "shutdown" else spanloom.uninstrument()
    provider.force_flush()
    assert only(exporter).name == "chat gpt-x"
    assert "gen_ai.input.messages" not in only(exporter).attributes
    provider.shutdown()


def test_translation_runs_off_the_request_thread(monkeypatch):
    threads, translate_span = [], translator.translate_span

    def watched(*arguments):
        threads.append(threading.current_thread())
        return translate_span(*arguments)

    monkeypatch.setattr(translator, "translate_span", watched)
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(out=io.StringIO())))
    spanloom.instrument(tracer_provider=provider, translate=True)
    emit(provider)
    provider.shutdown()
    assert len(threads) == 1
    assert threads != [threading.current_thread()]


@pytest.mark.parametrize("is_covered", [False, True])
def test_a_policy_alone_cleans_if_it_says_so_and_never_translates(telemetry, is_covered):
    telemetry.instrument(privacy={"foreign_spans": is_covered})
    emit(telemetry.provider)
    assert telemetry.attributes()["llm.model_name"] == "gpt-x-0101"
    assert ("llm.input_messages.1.message.content" in telemetry.attributes()) is not is_covered


@needs("anthropic>=2", "mcp>=2")
def test_native_spans_under_zero_code_launch(tmp_path):
    variables = {
        "OTEL_PYTHON_SPANLOOM_FILE": str(tmp_path / "spans.jsonl"),
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "spanloom_anthropic,spanloom_mcp",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content",
    }
    command = [
        str(Path(sys.executable).with_name("opentelemetry-instrument")),
        *("--traces_exporter", "spanloom", "--metrics_exporter", "none", "--logs_exporter", "none"),
        *("--spanloom_translate", "true", "--spanloom_convention", "openinference"),
        *(sys.executable, "-m", "tests.export.native_app"),
    ]
    result = subprocess.run(command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    spans = spans_in(tmp_path / "spans.jsonl")
    model = spans["anthropic.messages.create"]
    assert (model["openinference.span.kind"], model["llm.request.model_name"]) == ("LLM", "claude-x")
    assert model["llm.input_messages.0.message.content"].endswith(" on plan?")
    assert "ada@example.com" not in json.dumps(spans)
    for name in ("MCP send tools/call search_docs", "tools/call search_docs"):
        assert (spans[name]["openinference.span.kind"], spans[name]["tool.name"]) == ("TOOL", "search_docs")
    assert not [key for attributes in spans.values() for key in attributes if key.startswith("gen_ai.")]


def test_the_two_backends_example(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / "two_backends.py"], cwd=tmp_path, check=True)
    (first,), (second,) = (spans_in(tmp_path / f"{to}.jsonl").values() for to in ("genai", "openinference"))
    assert (first["gen_ai.operation.name"], second["openinference.span.kind"]) == ("chat", "LLM")
    assert read(first) == read(second)
