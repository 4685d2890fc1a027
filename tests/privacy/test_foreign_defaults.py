"""What becomes of other libraries' spans and log records when nothing is configured."""

import copy
import json
import logging
import subprocess
import sys
import threading
import traceback

import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs import export as log_export
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

import spanloom
from spanloom.export import covered
from spanloom.privacy.foreign import errors
from spanloom.privacy.policy.policy import NOTHING
from tests.support.secrets import API_KEY, EMAIL, PASSWORD

MARKER = "zebra"
MESSAGE = f'Cannot parse "the {MARKER} owes\n4 € to {EMAIL}" as the answer to a question'
SUITE = "openinference.instrumentation.acme"
ORDINARY = {
    "client.address": "203.0.113.9",
    "user.id": EMAIL,
    "url.full": "https://shop.example.com/find?q=red+shoes&page=2#top",
    "db.statement": "SELECT 1 FROM orders WHERE id = 17",
    "http.request.body": "one pair",
    "cache.key": "user:17",
    "messaging.kafka.message.key": "order-17",
    "tool.version": "1.2",
    "metadata": '{"team": "shoes"}',
    "sizes": (41, 42),
}


def log(telemetry, scope="application", **record):
    telemetry.logger_provider.get_logger(scope).emit(**record)


def escaped(error):
    """The error, after it has left a traced operation."""
    with pytest.raises(type(error)), spanloom.step("parse"):
        raise error
    return error


def leaks(telemetry, text=MARKER):
    return text.encode() in telemetry.otlp_bytes()


def test_ordinary_telemetry_is_untouched(telemetry):
    telemetry.instrument()
    escaped(ValueError(MESSAGE))
    with pytest.raises(OSError), telemetry.tracer.start_as_current_span(f"mail {EMAIL}", attributes=ORDINARY):
        log(telemetry, body=f"Mailing {EMAIL}", attributes=ORDINARY)
        raise OSError("Cannot parse the mailbox")
    span, (record,) = telemetry.one("mail"), telemetry.logs
    assert (span.name, dict(span.attributes)) == (f"mail {EMAIL}", ORDINARY)
    assert span.status.description == "OSError: Cannot parse the mailbox"
    assert "raise OSError" in span.events[0].attributes["exception.stacktrace"]
    assert (record.body, dict(record.attributes)) == (f"Mailing {EMAIL}", ORDINARY)
    assert record.span_id == span.context.span_id


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("url.query", f"q=shoes&{name}=hunter2x") for name in ("api_key", "key", "access_token", "sig")),
        ("url.query", "apiKey=hunter2x&q=shoes"),
        ("http.target", "/shoes?token=hunter2x"),
        ("url.full", "https://me:hunter2x@example.com/shoes"),
        ("http.request.header.authorization", ("Custom hunter2x",)),
        ("http.request.header.x-api-key", ("hunter2x",)),
        ("http.request.header.cookie", ("id=hunter2x",)),
        ("db.connection_string", "postgresql://me:hunter2x@db/shoes"),
    ],
)
def test_ordinary_telemetry_loses_credentials(telemetry, key, value):
    telemetry.instrument()
    link = trace.Link(trace.SpanContext(1, 1, True), {key: value})
    with telemetry.tracer.start_as_current_span(
        f"GET {API_KEY}", attributes={key: value}, links=[link]
    ) as span:
        span.add_event("retry", {key: value})
        span.set_status(StatusCode.ERROR, f"password={PASSWORD}")
    log(telemetry, body={"sent": [f"Bearer {API_KEY}"]}, attributes={key: value})
    assert not any(leaks(telemetry, secret) for secret in ("hunter2x", API_KEY, PASSWORD))
    assert ("shoes" in str(telemetry.attributes()[key])) == ("shoes" in str(value))


def test_a_value_that_was_clean_under_one_key_is_scanned_under_another(telemetry):
    telemetry.instrument()
    for key in ("size", "size", "password"):
        telemetry.tracer.start_span(key, attributes={key: "large", f"db.{key}": 4711}).end()
    assert (
        telemetry.attributes("password")["password"]
        == telemetry.attributes("password")["db.password"]
        == "<SECRET>"
    )


def test_what_an_ai_library_writes_follows_the_policy(telemetry):
    def write():
        tracer = telemetry.provider.get_tracer(SUITE)
        with tracer.start_as_current_span("call", attributes={"acme.system": MESSAGE, "tokens": 4}) as span:
            span.add_event("said", {"what": MESSAGE})
        with telemetry.tracer.start_as_current_span("route", attributes=ORDINARY) as span:
            span.set_attribute("gen_ai.input.messages", MESSAGE)
            span.add_event("gen_ai.user.message", {"role": "user", "content": MESSAGE})
        log(telemetry, "acme", event_name="gen_ai.choice", body={"message": MESSAGE})
        log(telemetry, "openai._base_client", body=f"Request options: {MESSAGE}")

    telemetry.instrument()
    write()
    assert not leaks(telemetry)
    assert (telemetry.attributes("call"), telemetry.attributes("route")) == ({"tokens": 4}, ORDINARY)
    assert [record.body for record in telemetry.logs] == ["<DROPPED>"] * 2
    telemetry.clear()
    telemetry.instrument(capture_content=True)
    write()
    assert telemetry.attributes("call")["acme.system"] == MESSAGE.replace(EMAIL, "<EMAIL>")
    assert telemetry.logs[0].body == {"message": MESSAGE.replace(EMAIL, "<EMAIL>")}


def test_a_tenants_rules_and_a_limit_reach_an_ai_librarys_spans(telemetry):
    telemetry.instrument(capture_content=True, privacy={"tenants": {"acme": {"user_content": "drop"}}})

    def write(name):
        telemetry.provider.get_tracer(SUITE).start_span(name, attributes={"input.value": MARKER}).end()

    for tenant in ("acme", "other"):
        with spanloom.turn("assistant", tenant=tenant):
            write(tenant)
    with spanloom.turn("assistant", tenant="other"), spanloom.limit_capture():
        write("limited")
    write("unknown")
    assert [span.name for span in telemetry.spans if "input.value" in span.attributes] == ["other"]


@pytest.mark.parametrize(("tenant", "is_kept"), [("acme", False), ("other", True)])
@pytest.mark.parametrize("writer", ["library", "error"])
def test_a_tenant_named_by_one_part_of_a_turn_rules_what_others_write_later(
    telemetry, tenant, is_kept, writer
):
    telemetry.instrument(capture_content=True, privacy={"tenants": {"acme": {"user_content": "drop"}}})
    text = f"The {MARKER} could not be served to {tenant}"

    with spanloom.turn("assistant"):
        with spanloom.turn("graph", tenant=tenant):
            pass
        if writer == "library":
            telemetry.provider.get_tracer(SUITE).start_span("call", attributes={"input.value": text}).end()
        else:
            with pytest.raises(ValueError), spanloom.step("answer"):
                raise ValueError(text)
    telemetry.provider.get_tracer("web").start_span(
        "GET", attributes={"error.message": writer == "error" and text}
    ).end()

    holders = {span.name for span in telemetry.spans if MARKER in str(dict(span.attributes))}
    assert holders == ({"call" if writer == "library" else "GET"} if is_kept else set())


def chained(error):
    try:
        raise RuntimeError(f"The {MARKER} could not be served") from error
    except RuntimeError as outer:
        return outer


WRAPPERS = {
    "itself": lambda error: error,
    "chained": chained,
    "quoted": lambda error: RuntimeError(f"The agent failed: {error}"),
    "repr": lambda error: RuntimeError(repr(error)),
    "json": lambda error: RuntimeError(json.dumps({"detail": str(error)})),
    "cut": lambda error: RuntimeError(str(error)[:27] + "..."),
    "grouped": lambda error: ExceptionGroup("tasks", [error]),
    "its cause": lambda error: error.__cause__,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("is_sampled", [True, False])
def test_an_escaped_message_is_content_wherever_it_is_recorded(telemetry, wrap, is_sampled):
    tracer = telemetry.tracer
    if not is_sampled:
        telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument()
    error = ValueError(MESSAGE)
    error.__cause__ = KeyError(f"no {MARKER} here")
    error = wrap(escaped(error))
    with pytest.raises(type(error)), tracer.start_as_current_span("route", attributes=ORDINARY):
        raise error
    log(telemetry, body="".join(traceback.format_exception(error)))
    with spanloom.step("report"):
        trace.get_current_span().record_exception(error)
    assert not leaks(telemetry)
    span = telemetry.one("route")
    assert (span.status.status_code, dict(span.attributes)) == (StatusCode.ERROR, ORDINARY)
    assert span.events[0].attributes["exception.type"].endswith(type(error).__name__)
    assert __file__ in span.events[0].attributes["exception.stacktrace"]


def test_what_the_application_writes_on_our_span_is_cleaned_too(telemetry):
    telemetry.instrument()
    with spanloom.turn("assistant"):
        span, error = trace.get_current_span(), escaped(ValueError(MESSAGE))
        span.set_attributes({"fallback.cause": str(error), "note": f"key {API_KEY}", "user.plan": EMAIL})
        span.set_status(StatusCode.ERROR, str(error))
        span.add_event("fell back", {"to": "search"})
    span = telemetry.one("invoke_agent")
    assert not leaks(telemetry) and not leaks(telemetry, API_KEY)
    assert (span.attributes["user.plan"], span.status.status_code) == (EMAIL, StatusCode.ERROR)
    assert [(event.name, dict(event.attributes)) for event in span.events] == [
        ("fell back", {"to": "search"})
    ]


def test_one_line_or_a_note_of_an_escaped_error_is_content_in_its_own_trace(telemetry):
    telemetry.instrument()
    advice = "See the manual for more"
    error = ValueError(f"No {MARKER} parses\nIt said: the {MARKER} is late\n{advice}")
    error.add_note(f"while reading {MARKER}")
    with telemetry.tracer.start_as_current_span("route") as span:
        first, second, _ = str(escaped(error)).splitlines()
        span.set_attributes({"first": first, "second": second, "note": error.__notes__[0]})
    telemetry.tracer.start_span("other", attributes={"error.advice": advice}).end()
    assert not leaks(telemetry)
    assert telemetry.attributes("other") == {"error.advice": advice}


@pytest.mark.parametrize("show", [lambda reply: reply.text, lambda reply: reply.json()["error"]["message"]])
def test_a_providers_refusal_is_content_in_the_applications_own_error(telemetry, show):
    httpx = pytest.importorskip("httpx")
    telemetry.instrument()
    refusal = httpx.MockTransport(lambda _: httpx.Response(400, json={"error": {"message": MESSAGE}}))
    question = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    with pytest.raises(OSError), telemetry.tracer.start_as_current_span("route"):
        reply = httpx.Client(transport=refusal).post("http://127.0.0.1/v1/chat/completions", json=question)
        raise OSError(f"No answer: {show(reply)}")
    assert telemetry.attributes("chat")["error.type"] == "400"
    assert not leaks(telemetry)


def test_an_ai_librarys_error_is_content_even_if_nothing_traced_raised_it(telemetry):
    parsers = pytest.importorskip("langchain_core.output_parsers")
    telemetry.instrument()
    with pytest.raises(ValueError) as caught, telemetry.tracer.start_as_current_span("route"):
        parsers.JsonOutputParser().parse(MESSAGE)
    details = telemetry.one("route").events[0].attributes
    assert "OutputParserException" in details["exception.type"]
    assert "in parse_result" in details["exception.stacktrace"]
    stack = "".join(traceback.format_exception(caught.value))
    attributes = {"exception.message": str(caught.value), "exception.stacktrace": stack}
    log(telemetry, body=f"Failed: {caught.value}", attributes=attributes)
    assert not leaks(telemetry)


@pytest.mark.parametrize("capture", [False, True])
def test_a_processor_reads_a_starting_span_cleaned_and_can_write_to_it(telemetry, capture):
    seen = []

    class InProgress(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.set_attribute("shard", 3)
            seen.append((span.name, dict(span.attributes), span.to_json()))

    telemetry.provider.add_span_processor(InProgress())
    telemetry.instrument(capture_content=capture)
    attributes = {"input.value": MARKER, "password": PASSWORD, "size": "large"}
    with telemetry.tracer.start_as_current_span(f"GET {API_KEY}", attributes=attributes) as span:
        assert span.attributes["input.value"] == MARKER  # Its owner still reads what it wrote.
    ((name, at_start, whole),) = seen
    assert (name, at_start["size"], at_start["shard"]) == ("GET <API_KEY>", "large", 3)
    assert not any(secret in whole + str(at_start) for secret in (MARKER, PASSWORD, API_KEY))
    assert (telemetry.attributes()["shard"], leaks(telemetry)) == (3, capture)


def test_a_metric_label_that_holds_a_secret_becomes_a_pseudonym(telemetry):
    telemetry.instrument()
    ordinary = telemetry.meter_provider.get_meter("application").create_counter("requests")
    for password in (PASSWORD, PASSWORD + "2"):
        ordinary.add(1, {"url": f"https://me:{password}@db/", "client": "203.0.113.9", "status": 200})
    ordinary.add(1, {"why": str(escaped(ValueError(MESSAGE)))})
    telemetry.meter_provider.get_meter(SUITE).create_counter("calls").add(1, {"user": EMAIL, "model": "m-1"})
    assert [secret for secret in (PASSWORD, EMAIL, MARKER) if leaks(telemetry, secret)] == []
    metrics = telemetry.metrics()
    first, second, _ = (point.attributes for point in metrics["requests"])
    assert first["url"] != second["url"] and (first["client"], first["status"]) == ("203.0.113.9", 200)
    assert metrics["calls"][0].attributes["model"] == "m-1"


def test_a_short_message_is_not_looked_for_in_unrelated_text(telemetry):
    telemetry.instrument()
    with telemetry.tracer.start_as_current_span("route", attributes={"sort": "name"}):
        error = escaped(KeyError("name"))
        log(telemetry, body=f"No {error} was given")
    log(telemetry, body=f"Failed: {error}")
    with telemetry.tracer.start_as_current_span("other"):
        log(telemetry, body=f"Got {error!r} again")
        log(telemetry, body="Sorted by name")
    assert [record.body for record in telemetry.logs] == ["<DROPPED>"] * 3 + ["Sorted by name"]
    assert telemetry.attributes("route") == {"sort": "name"}


def test_with_content_on_a_message_is_redacted_and_bound_values_stay_out(telemetry):
    telemetry.instrument(capture_content=True)
    log(telemetry, body=f"Failed: {escaped(ValueError(f'No mailbox for {EMAIL}'))}")
    with sqlalchemy.create_engine("sqlite://").connect() as connection, pytest.raises(Exception) as caught:
        connection.execute(sqlalchemy.text("INSERT INTO nowhere VALUES (:name)"), {"name": MARKER})
    log(telemetry, body=json.dumps(str(caught.value)))
    with spanloom.limit_capture():
        limited = escaped(ValueError(MESSAGE))
    log(telemetry, body=str(limited))
    assert [record.body for record in telemetry.logs] == ["Failed: No mailbox for <EMAIL>"] + [
        "<DROPPED>"
    ] * 2


@given(st.text(min_size=1), st.sampled_from([str, repr, ascii, json.dumps]), st.integers(0, 3))
def test_any_message_is_found_again(text, show, indent):
    errors.forget()
    message = f"one two three {text}"
    errors.remember(ValueError(message), NOTHING, 1)
    shown = f"Failed: {show(message)} (retrying)".replace("\n", "\n" + "  | " * indent)
    assert errors.known().find(shown, 2, False) == NOTHING
    assert errors.known().find("one two four", 2, True) is None


def test_a_queued_span_outlives_a_storm_of_errors_and_is_cleaned_off_the_request_thread(monkeypatch):
    threads, clean_span = set(), covered.clean_span

    def watched(*arguments, **options):
        threads.add(threading.current_thread())
        return clean_span(*arguments, **options)

    monkeypatch.setattr(covered, "clean_span", watched)
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    spanloom.instrument(tracer_provider=provider)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=60_000))
    with pytest.raises(ValueError), provider.get_tracer("web").start_as_current_span("route"):
        raise escaped(ValueError(MESSAGE))
    for number in range(3000):
        errors.remember(ValueError(f"order {number} is late"), NOTHING, 1)
    assert sum(index.size for index in errors.known().indexes) <= 2048
    provider.shutdown()
    assert not threads
    assert MARKER not in exporter.get_finished_spans()[-1].to_json()


def test_any_provider_and_processor_is_covered_until_uninstrument(telemetry):
    class Sending(SpanProcessor):
        def on_end(self, span):
            sent.append(dict(copy.copy(span)._attributes))

    telemetry.instrument()
    sent, provider = [], TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Sending())
    logs, exporter = LoggerProvider(shutdown_on_exit=False), log_export.InMemoryLogRecordExporter()
    logs.add_log_record_processor(log_export.BatchLogRecordProcessor(exporter))
    for _ in range(2):
        provider.get_tracer(SUITE).start_span("call", attributes={"input.value": MARKER}).end()
        logs.get_logger("litellm").emit(body=MARKER)
        spanloom.uninstrument()
    logs.shutdown()
    assert sent == [{}, {"input.value": MARKER}]
    assert [entry.log_record.body for entry in exporter.get_finished_logs()] == ["<DROPPED>", MARKER]


@pytest.mark.parametrize("choice", [True, False])
def test_the_strict_choice_and_the_way_out(telemetry, choice):
    telemetry.instrument(privacy={"foreign_spans": choice})
    telemetry.provider.get_tracer(SUITE).start_span("call", attributes={"input.value": MARKER}).end()
    telemetry.tracer.start_span("route", attributes=ORDINARY).end()
    log(telemetry, body=f"Mailing {EMAIL}", attributes={"exception.message": "Unrelated"})
    for text in (MARKER, EMAIL, "red+shoes", "id = 17", "Unrelated"):
        assert leaks(telemetry, text) is not choice


def test_a_log_record_that_cannot_be_cleaned_is_emptied(telemetry, monkeypatch, contained_errors, caplog):
    telemetry.instrument()
    monkeypatch.setattr(covered, "clean_log", None)
    with caplog.at_level(logging.ERROR):
        log(telemetry, body=MARKER, attributes=ORDINARY)
        assert (telemetry.logs[0].body, telemetry.logs[0].attributes) == ("<WITHHELD>", {})
    assert contained_errors.pop()


def test_nothing_is_loaded_until_a_foreign_span_appears():
    program = (
        "import sys, spanloom; spanloom.instrument(); import opentelemetry.sdk.trace;"
        "print([name for name in sys.modules if name.endswith(('covered', 'foreign.spans', 'policy.gate'))])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
