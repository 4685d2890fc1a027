"""What holds for every model client."""

import asyncio
import contextlib
import json
import time
import weakref

import pytest
from opentelemetry import context, trace
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import spanloom
from spanloom.runtime.operation import Operation
from tests.support.http import STALL, Script
from tests.support.model_apis import APIS, SECRET, GoogleInteractions
from tests.support.modes import collect_garbage, done, entered, read_all

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # legacy completions
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def only(condition):
    apis = [api for api in APIS if condition(api)]
    return pytest.mark.parametrize("api", apis, ids=[type(api).__name__ for api in apis])


every_api = only(lambda api: True)
with_raw_responses = only(lambda api: hasattr(api, "resource") or isinstance(api, GoogleInteractions))


def ask(api, reply, is_async=False, stream=False, **options):
    return api.ask(api.client(Script(reply), is_async), stream, **options)


def said(telemetry, direction="output"):
    (message,) = json.loads(telemetry.attributes()[f"gen_ai.{direction}.messages"])
    return "".join(part["content"] for part in message["parts"])


async def read_opening(api, stream):
    """Reads until the text "Sun" has come."""
    for _ in api.opening():
        await done(anext(stream) if hasattr(stream, "__anext__") else next(stream))


async def let_generators_close():
    """asyncio closes the generators that an SDK leaves behind in tasks of their own."""
    for _ in range(50):
        await asyncio.sleep(0)


def ending(telemetry):
    span = telemetry.one()
    return span.status.status_code.name, span.attributes.get("spanloom.ended_early")


@every_api
@both_ways
async def test_default_span_holds_only_metadata(telemetry, api, is_async, stream):
    telemetry.instrument()
    await ask(api, api.reply(stream, headers={"x-request-id": "req-1"}), is_async, stream)
    span = telemetry.one()
    assert (span.name, span.kind.name, ending(telemetry)) == (api.span_name, "CLIENT", ("UNSET", None))
    assert dict(span.attributes) == api.attributes(stream) | {"app.provider_request_id": "req-1"}


@every_api
@both_ways
async def test_both_conventions_say_the_same(telemetry, api, stream):
    found = {}
    for convention in ("genai", "openinference", "both"):
        telemetry.instrument(convention=convention, capture_content=True).clear()
        await ask(api, api.reply(stream), stream=stream)
        found[convention] = telemetry.attributes()
    assert (said(telemetry, "input"), said(telemetry)) == ("Weather?", "Sunny.")
    assert not [key for key in found["genai"] if key.startswith(("llm.", "openinference."))]
    assert not [key for key in found["openinference"] if key.startswith("gen_ai.")]
    for attributes in (found["openinference"], found["both"]):
        assert (attributes["llm.token_count.prompt"], attributes["llm.token_count.completion"]) == (23, 7)
        assert attributes["llm.cost.total"] == found["genai"]["app.cost_usd"] > 0
        assert "Weather?" in attributes["input.value"] and "Sunny." in attributes["output.value"]


@every_api
@both_ways
async def test_requests_and_results_are_as_without_tracing(telemetry, api, is_async, stream):
    async def run():
        script = Script(api.reply(stream))
        result = await api.send(api.client(script, is_async), stream)
        items = await read_all(result) if stream else [result]
        (request,) = script.requests
        headers = {name: value for name, value in request.headers.items() if name != "idempotency-key"}
        return str(request.url), headers, request.content, type(result), items

    untraced = await run()
    telemetry.instrument(capture_content=True)
    assert await run() == untraced
    spanloom.uninstrument()
    assert await run() == untraced
    assert len(telemetry.spans) == 1


@every_api
async def test_context_of_the_reader_is_its_own(telemetry, api, is_async):
    telemetry.instrument()
    in_transport = []

    def reply(body):
        in_transport.append(trace.get_current_span().get_span_context().span_id)
        return api.reply(True)

    with telemetry.tracer.start_as_current_span("turn"):
        before = context.get_current()
        stream = await api.send(api.client(Script(reply), is_async), True)
        await read_opening(api, stream)
        assert context.get_current() is before
        await read_all(stream)
    assert telemetry.tree() == ["turn", f"  {api.span_name}"]
    assert in_transport == [telemetry.one(api.operation).context.span_id]


@every_api
async def test_concurrent_calls_keep_apart(telemetry, api):
    telemetry.instrument(capture_content=True)
    client = api.client(Script(lambda body: api.reply(True, f"n{json.dumps(body).count('?')}")), True)
    await asyncio.gather(*(api.ask(client, True, "?" * n) for n in range(1, 6)))
    assert telemetry.tree() == [api.span_name] * 5
    for span in telemetry.spans:
        assert (
            f"n{span.attributes['gen_ai.input.messages'].count('?')}"
            in span.attributes["gen_ai.output.messages"]
        )


@with_raw_responses
@both_ways
@pytest.mark.parametrize("through", ["with_raw_response", "with_streaming_response"])
async def test_raw_responses(telemetry, api, is_async, stream, through):
    telemetry.instrument()
    made = api.create(api.client(Script(api.reply(stream)), is_async), stream, "Weather?", through=through)
    async with contextlib.AsyncExitStack() as stack:
        is_manager = through == "with_streaming_response"
        raw = await (stack.enter_async_context(entered(made)) if is_manager else done(made))
        assert "content-type" in raw.headers
        result = await done(raw.parse())
        if stream:
            await read_all(result)
    assert telemetry.attributes() == api.attributes(stream)


@only(lambda api: getattr(api, "helper", None))
async def test_stream_helpers(telemetry, api, is_async):
    telemetry.instrument()
    async with entered(api.helper(api.client(Script(api.reply(True)), is_async))) as stream:
        await done(stream.until_done())
    assert telemetry.attributes() == api.attributes(True)


@every_api
async def test_closed_early(telemetry, api, is_async):
    telemetry.instrument(capture_content=True)
    stream = await api.send(api.client(Script(api.reply(True)), is_async), True)
    await read_opening(api, stream)
    await done((getattr(stream, "aclose", None) or stream.close)())
    await let_generators_close()
    assert (ending(telemetry), said(telemetry)) == (("UNSET", "abandoned"), "Sun")
    assert "gen_ai.usage.output_tokens" not in telemetry.attributes()


@every_api
async def test_abandoned(telemetry, api, is_async):
    telemetry.instrument(capture_content=True)
    stream = await api.send(api.client(Script(api.reply(True)), is_async), True)
    await read_opening(api, stream)
    del stream
    await collect_garbage()
    assert (ending(telemetry), said(telemetry)) == (("UNSET", "abandoned"), "Sun")


@every_api
async def test_never_read(telemetry, api, is_async):
    telemetry.instrument()
    script = Script(api.reply(True))
    await api.send(api.client(script, is_async), True)
    await collect_garbage()
    assert [span.attributes["spanloom.ended_early"] for span in telemetry.spans] == ["abandoned"] * len(
        script.requests
    )
    assert api.is_lazy or script.requests


@every_api
@both_ways
async def test_cancelled(telemetry, api, stream):
    telemetry.instrument(capture_content=True)
    script = Script(api.streamed([*api.opening(), STALL]))
    task = asyncio.create_task(api.ask(api.client(script, True), stream))
    await script.stalled.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert ending(telemetry) == ("UNSET", "cancelled")
    assert said(telemetry, "output" if stream else "input") == ("Sun" if stream else "Weather?")


@every_api
async def test_dropped_connection(telemetry, api, is_async):
    telemetry.instrument(capture_content=True)
    with pytest.raises(Exception, match=r"(?i)reset|connection"):
        await ask(api, api.streamed([*api.opening(), api.httpx.ReadError("reset")]), is_async, True)
    assert (ending(telemetry), said(telemetry)) == (("ERROR", None), "Sun")
    assert telemetry.attributes()["error.type"].endswith(("ReadError", "APIConnectionError"))


@every_api
async def test_error_event_in_a_stream(telemetry, api, is_async):
    telemetry.instrument(capture_content=True)
    with contextlib.suppress(Exception):  # Some SDKs raise it, and some hand it on.
        await ask(api, api.streamed([*api.opening(), api.error_event]), is_async, True)
    await let_generators_close()
    assert (ending(telemetry), said(telemetry)) == (("ERROR", None), "Sun")
    assert telemetry.attributes()["error.type"].startswith(
        ("overloaded", "ERROR", "google.genai.errors.Server")
    )


@every_api
@both_ways
async def test_retry_after_429(telemetry, api, is_async, stream, monkeypatch):
    if stream and not api.retries_streams:
        pytest.skip("this client does not retry streams")
    monkeypatch.setattr("cohere.core.http_client.INITIAL_RETRY_DELAY_SECONDS", 0.001)
    telemetry.instrument()
    script = Script(api.replies.refusal(429), api.reply(stream))
    await api.ask(api.client(script, is_async, retries=3), stream)
    assert telemetry.tree() == [api.span_name, "  attempt 1", "  attempt 2"]
    first, second = telemetry.named("attempt")
    assert (first.attributes["error.type"], second.status.is_ok) == ("429", True)
    assert first.end_time <= second.start_time
    retried = {"app.retry_count": 1, "app.operation_id": first.attributes["app.operation_id"]}
    assert telemetry.attributes(api.operation) == api.attributes(stream) | retried


@every_api
@both_ways
async def test_500_keeps_the_request_and_hides_the_message(telemetry, api, is_async, stream):
    telemetry.instrument()
    with pytest.raises(Exception, match="Cannot do Weather") as raised:
        await ask(api, api.replies.refusal(500, "Cannot do Weather?"), is_async, stream)
    span = telemetry.one(api.operation)
    assert span.attributes["error.type"].rpartition(".")[2] in ("500", type(raised.value).__name__)
    assert span.attributes.items() >= api.request_attributes.items()
    assert not span.status.is_ok
    assert b"Weather" not in telemetry.otlp_bytes()


@every_api
async def test_timing_leaves_out_the_reader(telemetry, api, monkeypatch):
    telemetry.instrument()
    skipped = []
    for module in ("http.streams", "http.responses", "patching.calls"):
        monkeypatch.setattr(f"spanloom.{module}.time_ns", lambda: time.time_ns() + sum(skipped) * 10**9)

    def after(seconds, frame):
        return lambda: skipped.append(seconds) or frame

    reply = api.reply(True)
    reply.frames[:2] = [after(100, reply.frames[0]), after(200, reply.frames[1])]
    if api.takes_comments:
        reply.frames[1:2] = [after(150, b": busy\n\n"), after(50, api.reply(True).frames[1])]
    for _ in await api.send(api.client(Script(reply)), True):
        skipped.append(1000)
    attributes = telemetry.attributes()
    assert attributes["gen_ai.response.time_to_first_chunk"] == pytest.approx(100, abs=20)
    assert attributes["app.max_inter_token_ms"] == pytest.approx(200_000, abs=20_000)


@every_api
@both_ways
async def test_half_a_surrogate_pair(telemetry, api, stream):
    telemetry.instrument(convention="both", capture_content=True)
    with contextlib.suppress(ValueError):  # An SDK may refuse the reply, which was billed all the same.
        await ask(api, api.reply(stream, "Да \ud83d!"), stream=stream)
    assert said(telemetry).startswith("Да ")
    assert "Да".encode() in telemetry.otlp_bytes()


@only(lambda api: api.image("AAAA"))
async def test_media_of_5_mb_becomes_a_description(telemetry, api):
    telemetry.instrument(convention="both", capture_content=True)
    await ask(api, api.reply(False), prompt=api.image("QUJD" * 1_750_000))
    (message,) = json.loads(telemetry.attributes()["gen_ai.input.messages"])
    assert message["parts"] == [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "size": 5_250_000}
    ]
    assert len(telemetry.otlp_bytes()) < 20_000


@every_api
async def test_credentials_stay_in(telemetry, api):
    telemetry.instrument(convention="both", capture_content=True)
    script = Script(api.reply(False))
    await api.ask(api.client(script, base_url=f"http://user:{SECRET}@llm.test"), **api.secrets)
    assert SECRET.encode() in script.requests[0].content
    assert telemetry.attributes()["server.address"] == "llm.test"
    assert not [word for word in (SECRET, "test-key") if word.encode() in telemetry.otlp_bytes()]


@every_api
@both_ways
async def test_suppressed(telemetry, api, stream):
    telemetry.instrument()
    with suppress_instrumentation():
        assert await ask(api, api.reply(stream), stream=stream)
    assert not telemetry.spans and not telemetry.metrics()


@every_api
@both_ways
async def test_unsampled_calls_are_still_measured(telemetry, api, stream):
    telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument(capture_content=True)
    await ask(api, api.reply(stream), stream=stream)
    assert not telemetry.spans
    assert sorted(point.sum for point in telemetry.metrics()["gen_ai.client.token.usage"]) == [7, 23]


@every_api
@both_ways
async def test_no_provider(api, is_async, stream):
    spanloom.instrument()
    assert "Sun" in repr(await ask(api, api.reply(stream), is_async, stream))


@every_api
async def test_nothing_is_kept(telemetry, api, is_async, monkeypatch):
    telemetry.instrument(capture_content=True)
    operations, end = weakref.WeakSet(), Operation.end
    monkeypatch.setattr(Operation, "end", lambda self, *a, **k: operations.add(self) or end(self, *a, **k))
    script = Script(api.reply(False), api.reply(True), api.reply(True), api.replies.refusal(400))
    client = api.client(script, is_async)
    kept = [await api.ask(client), await api.ask(client, True)]
    await read_opening(api, await api.send(client, True))
    with contextlib.suppress(Exception):
        await api.ask(client)
    await api.ask(api.client(Script(api.reply(False)), is_async))
    await collect_garbage()
    assert (len(telemetry.spans), len(kept)) == (5, 2)
    assert not list(operations)
