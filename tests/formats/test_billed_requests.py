"""Every billed request has a span, or its turn says that the total is partial."""

import json
import threading
from contextlib import contextmanager
from unittest.mock import ANY
from uuid import uuid4

import pytest

import spanloom
from tests.support import anthropic_replies, cohere_replies, google_replies
from tests.support import openai_replies as replies
from tests.support.http import Reply, Script, json_reply, sse_reply
from tests.support.modes import done, entered, read_all
from tests.support.releases import needs
from tests.support.telemetry import PRICED

MODEL = replies.MODEL
recent = needs("openai>=3")


def totals(telemetry):
    root = telemetry.attributes("invoke_agent")
    return tuple(map(root.get, ("app.llm_calls", "gen_ai.usage.input_tokens", "app.cost_partial")))


@recent
async def test_compaction(telemetry, is_async):
    telemetry.instrument(capture_content=True)
    kept = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    summary = {"type": "compaction", "id": "cmp_1", "encrypted_content": "SEALED"}
    usage = {"input_tokens": 50_000, "output_tokens": 900, "total_tokens": 50_900}
    reply = json_reply({"id": "resp_c", "output": [kept, summary], "usage": usage})
    with spanloom.turn("turn"):
        await done(replies.client(Script(reply), is_async).responses.compact(model=MODEL, input="Hi"))
    assert totals(telemetry) == (1, 50_000, None)
    assert json.loads(telemetry.attributes("chat")["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "openai.compaction"}], "finish_reason": "stop"}
    ]


def in_the_background():
    finished = replies.response(id=f"resp_{uuid4().hex}", background=True)
    return finished | {"status": "queued", "output": [], "usage": None}, finished


async def test_a_background_response_is_counted_once(telemetry, is_async):
    telemetry.instrument(capture_content=True)
    queued, finished = in_the_background()
    running = queued | {"status": "in_progress", "usage": {"input_tokens": 0, "output_tokens": 0}}
    api = replies.client(Script(*map(json_reply, (queued, running, finished))), is_async).responses
    with spanloom.turn("turn"):
        await done(api.create(model=MODEL, input="Hi", extra_body={"background": True}))
        for _ in range(3):
            await done(api.retrieve(queued["id"]))
    assert telemetry.tree() == ["invoke_agent turn", f"  chat {MODEL}", f"  chat {replies.SERVED_MODEL}"]
    assert totals(telemetry) == (1, 23, None)
    assert "Sunny." in telemetry.spans[-1].attributes["gen_ai.output.messages"]


def test_a_background_response_that_another_turn_fetches(telemetry):
    telemetry.instrument()
    (queued, _), (_, elsewhere) = in_the_background(), in_the_background()
    api = replies.client(Script(*map(json_reply, (queued, elsewhere, replies.response())))).responses
    with spanloom.turn("turn"):
        api.create(model=MODEL, input="Hi", extra_body={"background": True})
    assert totals(telemetry) == (1, None, True)
    telemetry.clear()
    with spanloom.turn("turn"):
        api.retrieve(elsewhere["id"])
        api.retrieve("resp_1")  # It was not in the background, so it was counted when it was made.
    assert totals(telemetry) == (None, 23, None)


@recent
async def test_a_resumed_stream_is_counted_once(telemetry, is_async):
    telemetry.instrument()
    _, finished = in_the_background()
    events = replies.response_events(finished)
    api = replies.client(Script(sse_reply(events[:4]), sse_reply(events[4:])), is_async).responses
    with spanloom.turn("turn"):
        await read_all(await done(api.create(model=MODEL, input="Hi", background=True, stream=True)))
        for _ in range(2):
            await read_all(await done(api.retrieve(finished["id"], stream=True, starting_after=3)))
    assert totals(telemetry) == (1, 23, None)


async def test_a_background_interaction_is_counted_once(telemetry, is_async):
    telemetry.instrument()
    finished = google_replies.interaction(id=uuid4().hex)
    running = finished | {"status": "in_progress", "steps": []}
    script = Script(*map(json_reply, (running, running, finished)))
    api = google_replies.client(script, is_async).interactions
    with spanloom.turn("turn"):
        await done(api.create(model=google_replies.MODEL, input="Hi", background=True))
        for _ in range(3):
            await done(api.get(finished["id"]))
    assert (len(telemetry.spans), totals(telemetry)) == (3, (1, 23, None))


AUDIO = ("a.wav", b"RIFF")
IMAGE_USAGE = {
    "input_tokens": 100,
    "output_tokens": 1000,
    "total_tokens": 1100,
    "input_tokens_details": {"text_tokens": 40, "image_tokens": 60},
}
HEARD = {
    "type": "tokens",
    "input_tokens": 100,
    "output_tokens": 10,
    "input_token_details": {"audio_tokens": 100},
}
MEDIA = {
    "image": (
        lambda client: client.images.edit(model="gpt-image-1", prompt="Said", image=("a.png", b"PNG")),
        json_reply({"created": 1, "data": [{"b64_json": "AAAA"}], "usage": IMAGE_USAGE}),
        (40 * 5 + 60 * 10 + 1000 * 40) / 1e6,
    ),
    "image without usage": (
        lambda client: client.images.generate(model="dall-e-3", prompt="Said"),
        json_reply({"created": 1, "data": [{"url": "http://a.test/?sig=SEALED"}]}),
        None,
    ),
    "speech": (
        lambda client: client.audio.speech.create(model="tts-1", voice="alloy", input="Said" * 250),
        Reply([b"\xff\xfb"], 200, {"content-type": "audio/mpeg"}),
        0.015,
    ),
    "speech billed by the token": (
        lambda client: client.audio.speech.create(model="gpt-4o-mini-tts", voice="alloy", input="Said"),
        Reply([b"\xff\xfb"], 200, {"content-type": "audio/mpeg"}),
        None,
    ),
    "transcript by the second": (
        lambda client: client.audio.transcriptions.create(model="whisper-1", file=AUDIO),
        json_reply({"text": "Said", "usage": {"type": "duration", "seconds": 60}}),
        0.006,
    ),
    "transcript by the token": (
        lambda client: client.audio.transcriptions.create(model="gpt-4o-transcribe", file=AUDIO),
        json_reply({"text": "Said", "usage": HEARD}),
        (100 * 6 + 10 * 10) / 1e6,
    ),
    "transcript as text": (
        lambda client: client.audio.translations.create(
            model="whisper-1", file=AUDIO, response_format="text"
        ),
        Reply([b"Said"], 200, {"content-type": "text/plain"}),
        None,
    ),
    "moderation": (
        lambda client: client.moderations.create(input="Said"),
        json_reply({"id": "m", "model": "omni-moderation-latest", "results": [{"flagged": False}]}),
        0.0,
    ),
}


@pytest.mark.parametrize(("call", "reply", "cost"), MEDIA.values(), ids=MEDIA)
async def test_media(telemetry, is_async, call, reply, cost):
    telemetry.instrument(capture_content=True)
    await done(call(replies.client(Script(reply), is_async)))
    found = telemetry.attributes("generate_content")
    expected = (None, True) if cost is None else (pytest.approx(cost), None)
    assert (found.get("app.cost_usd"), found.get("app.cost_partial")) == expected
    assert b"Said" in telemetry.otlp_bytes() and b"SEALED" not in telemetry.otlp_bytes()


@recent
def test_a_streamed_transcript(telemetry):
    telemetry.instrument(capture_content=True)
    events = [
        {"type": "transcript.text.delta", "delta": "Sa"},
        {"type": "transcript.text.done", "text": "Said", "usage": HEARD},
    ]
    api = replies.client(Script(sse_reply(events, done=True))).audio.transcriptions
    list(api.create(model="gpt-4o-transcribe", file=AUDIO, stream=True))
    found = telemetry.attributes()
    assert found.items() >= {"gen_ai.usage.input_tokens": 100}.items() and "app.cost_partial" not in found
    assert "Said" in found["gen_ai.output.messages"]


UNTRACED = {
    "OpenAI's batch": lambda script: replies.client(script).batches.create(
        completion_window="24h", endpoint="/v1/embeddings", input_file_id="f"
    ),
    "an assistant's run": lambda script: replies.client(script).beta.threads.runs.create(
        "t", assistant_id="a"
    ),
    "Anthropic's batch": lambda script: anthropic_replies.client(script).messages.batches.create(requests=[]),
    "Cohere's generate": lambda script: cohere_replies.client(script, version=1).generate(prompt="Hi"),
    "Google's cache": lambda script: google_replies.client(script).caches.create(model="gemini-2.5-flash"),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("call", UNTRACED.values(), ids=UNTRACED)
def test_what_is_not_traced_makes_the_total_partial(telemetry, call):
    telemetry.instrument()
    with spanloom.turn("turn"):
        call(Script(json_reply({"id": "x"})))
    assert (len(telemetry.spans), totals(telemetry)) == (1, (None, None, True))


def test_what_is_free_does_not(telemetry):
    telemetry.instrument()
    with spanloom.turn("turn"):
        replies.client(Script(json_reply({"data": []}))).batches.list()
        google_replies.client(Script(json_reply({}))).caches.list()
    assert (len(telemetry.spans), totals(telemetry)) == (1, (None, None, None))


@contextmanager
def websocket_server(handler):
    from websockets.sync.server import serve

    with serve(handler, "127.0.0.1", 0) as server:
        thread = threading.Thread(target=server.serve_forever, daemon=True)
        thread.start()
        yield server.socket.getsockname()[1]
    thread.join(30)


def connect(port, is_async, api="responses", **options):
    client = replies.client(Script(), is_async, base_url=f"http://127.0.0.1:{port}/v1")
    return entered(getattr(client, api).connect(websocket_connection_options={"proxy": None}, **options))


def two_lanes(socket):
    """Interleaves the replies to two requests, then begins a third."""
    asked = [json.loads(socket.recv(30)) for _ in range(2)]
    lanes = [
        [
            event | {"stream_id": each["stream_id"]}
            for event in replies.response_events(replies.response(each["input"]))
        ]
        for each in reversed(asked)
    ]
    for events in zip(*lanes, strict=True):
        for event in events:
            socket.send(json.dumps(event))
    socket.recv(30)
    socket.send(json.dumps(replies.response_events(replies.response())[0]))
    list(socket)


@recent
async def test_responses_over_a_websocket(telemetry, is_async):
    telemetry.instrument(capture_content=True)
    with websocket_server(two_lanes) as port, spanloom.turn("turn"):
        async with connect(port, is_async) as connection:
            await done(connection.response.create(model=MODEL, input="One", stream_id="a"))
            await done(
                connection.send({"type": "response.create", "model": MODEL, "input": "Two", "stream_id": "b"})
            )
            for _ in range(2 * len(replies.response_events(replies.response("One")))):
                await done(connection.recv())
            await done(connection.send_raw(json.dumps({"type": "response.create", "model": MODEL})))
            await done(connection.recv())
    *answered, left = telemetry.named("chat")
    for span, text in zip(answered, ("One", "Two"), strict=True):
        found = dict(span.attributes)
        assert text in found.pop("gen_ai.input.messages") and text in found.pop("gen_ai.output.messages")
        assert found == PRICED | {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": MODEL,
            "gen_ai.request.stream": True,
            "gen_ai.response.id": "resp_1",
            "gen_ai.response.model": replies.SERVED_MODEL,
            "gen_ai.response.finish_reasons": ("stop",),
            "gen_ai.response.time_to_first_chunk": ANY,
            "gen_ai.usage.input_tokens": 23,
            "gen_ai.usage.output_tokens": 7,
            "app.max_inter_token_ms": ANY,
            "openai.api.type": "responses",
            "server.address": "127.0.0.1",
            "server.port": port,
        }
    assert left.attributes["spanloom.ended_early"] == "abandoned"
    assert totals(telemetry) == (3, 46, True)


@recent
async def test_a_realtime_session_makes_the_total_partial(telemetry, is_async):
    telemetry.instrument()
    with websocket_server(list) as port, spanloom.turn("turn"):
        async with connect(port, is_async, "realtime", model="gpt-realtime") as connection:
            await done(connection.response.create())
    assert totals(telemetry) == (None, None, True)
