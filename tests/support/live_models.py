"""A model server on loopback, and what every client that is tested against it must do."""

import asyncio
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import ANY

import pytest

import spanloom
from tests.support import bedrock_replies, ollama_replies, openai_replies
from tests.support.http import STALL, json_reply, sse_reply
from tests.support.modes import collect_garbage, done, read_all
from tests.support.telemetry import PRICED, TIMED
from tests.support.unchanged import assert_unchanged

QUESTION, ANSWER = "MARKER-question", "Sunny MARKER."
MESSAGES = [{"role": "user", "content": QUESTION}]
DROP = object()  # a frame at which the server hangs up


class Server(ThreadingHTTPServer):
    """Gives each of `replies` in turn, repeating the last. One may be a function of the request's JSON."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.requests = [], []
        self.stalled, self.closing = threading.Event(), threading.Event()

    def handle_error(self, *arguments):
        """A client may hang up early."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/show":  # LiteLLM asks Ollama about the model.
            self.send_error(404)
            return
        server.requests.append((self.path, body))
        reply = server.replies.pop(0) if len(server.replies) > 1 else server.replies[0]
        reply = reply(json.loads(body)) if callable(reply) else reply
        self.send_response_only(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked", "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        for frame in [*reply.frames, b""]:
            if frame is STALL:
                server.stalled.set()
                server.closing.wait(20)
            if frame in (STALL, DROP):
                return
            self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as started:
        monkeypatch.setenv("OLLAMA_API_BASE", started.url)
        threading.Thread(target=started.serve_forever, args=(0.005,), daemon=True).start()
        yield started
        started.closing.set()
        started.shutdown()


class Client:
    """One way to ask a model, by default in OpenAI's format. `opened` gives the function that asks."""

    provider, model = "openai", openai_replies.MODEL
    is_async, retries, is_priced = False, False, True
    particular = {"openai.api.type": "chat_completions", "gen_ai.response.id": ANY}  # noqa: RUF012
    refusal = staticmethod(openai_replies.refusal)

    def __init__(self, is_async=False):
        self.is_async = is_async

    def __repr__(self):
        return type(self).__name__ + ("-async" if self.is_async else "")

    def whole(self):
        return openai_replies.completion(ANSWER, model=self.model)

    def events(self):
        return openai_replies.chunks(self.whole())

    def streamed(self, events, is_whole=False):
        return sse_reply(events, done=is_whole)

    def reply(self, stream):
        return self.streamed(self.events(), True) if stream else json_reply(self.whole())

    def cut(self, last):
        """A stream that has said "Sunny " when it comes to this frame."""
        events = self.events()
        return self.streamed(
            [*events[: next(n for n, e in enumerate(events) if "'ny '" in repr(e)) + 1], last]
        )

    def attributes(self, server):
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self.provider,
            "gen_ai.request.model": self.model,
            "gen_ai.response.model": self.model,
            "gen_ai.response.finish_reasons": ("stop",),
            "gen_ai.usage.input_tokens": 23,
            "gen_ai.usage.output_tokens": 7,
            "server.address": "127.0.0.1",
            "server.port": server.server_port,
            **(PRICED if self.is_priced else {"app.cost_partial": True}),
        } | self.particular

    async def ask(self, server, stream, retries=0):
        async with self.opened(server.url, retries) as send:
            result = await done(send(stream))
            return (await read_all(result) if self.is_async else list(result)) if stream else result

    def comparable(self, result):
        return result


class OllamaFormat(Client):
    provider, model, is_priced, particular = "ollama", ollama_replies.MODEL, False, {}

    def whole(self):
        return ollama_replies.message(ANSWER)

    def events(self):
        return ollama_replies.events(self.whole())

    def streamed(self, events, is_whole=False):
        return ollama_replies.streamed(events)


class ConverseFormat(Client):
    provider, model, particular = "aws.bedrock", bedrock_replies.MODEL, {"gen_ai.response.model": None}
    refusal = staticmethod(bedrock_replies.refusal)

    def whole(self):
        return bedrock_replies.message(ANSWER)

    def events(self):
        return bedrock_replies.events(self.whole())

    def streamed(self, events, is_whole=False):
        return bedrock_replies.streamed(events)


def said(span):
    (message,) = json.loads(span.attributes["gen_ai.output.messages"])
    return "".join(part["content"] for part in message["parts"])


async def _read_opening(stream, is_async):
    items = aiter(stream) if is_async else iter(stream)
    while "Sun" not in repr(await anext(items) if is_async else next(items)):
        pass
    return items


both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


class Contract:
    """Subclass it as a test class, and parametrize `client`."""

    @both_ways
    async def test_default_span_holds_only_metadata(self, telemetry, server, client, stream):
        telemetry.instrument()
        server.replies = [client.reply(stream)]
        await client.ask(server, stream)
        assert telemetry.tree() == [f"chat {client.model}"]
        expected = client.attributes(server) | ({"gen_ai.request.stream": True, **TIMED} if stream else {})
        found = {"app.max_inter_token_ms": 0} if stream else {}  # The chunks may all arrive in one read.
        found |= telemetry.attributes()
        assert found == {name: value for name, value in expected.items() if value is not None}, found
        assert b"MARKER" not in telemetry.otlp_bytes()

    @both_ways
    def test_unchanged_and_in_both_conventions(self, telemetry, server, client, stream):
        async def program():
            return client.comparable(await client.ask(server, stream))

        server.replies = [client.reply(stream)]
        asyncio.run(program())  # A library may warn on its first use.
        assert_unchanged(
            telemetry, program, requests=server.requests, convention="both", capture_content=True
        )
        found = telemetry.attributes()
        assert (said(telemetry.one()), found["llm.token_count.prompt"]) == (ANSWER, 23)
        assert QUESTION in found["input.value"] and QUESTION in found["gen_ai.input.messages"]

    @pytest.mark.parametrize("way", ["closed", "dropped"])
    async def test_abandoned(self, telemetry, server, client, way):
        telemetry.instrument(capture_content=True)
        server.replies = [client.cut(STALL)]
        async with client.opened(server.url, 0) as send:
            stream = await done(send(True))
            items = await _read_opening(stream, client.is_async)
            if way == "closed":
                closer = getattr(stream, "aclose", None) if client.is_async else None
                await done((closer or getattr(stream, "close", bool))())
            del stream, items
            for _ in range(100):  # A library's own threads may hold the stream for a moment.
                await collect_garbage(1)
                await asyncio.sleep(0.02 if telemetry.open else 0)
                if not telemetry.open:
                    break
        span = telemetry.one()
        assert (span.status.is_ok, span.attributes["spanloom.ended_early"]) == (True, "abandoned")
        assert said(span).startswith("Sun") and "gen_ai.usage.output_tokens" not in span.attributes
        assert span.attributes["app.cost_partial"]

    @both_ways
    async def test_cancelled(self, telemetry, server, client, stream):
        if not client.is_async:
            pytest.skip("only a task can be cancelled")
        telemetry.instrument()
        server.replies = [client.cut(STALL)]
        task = asyncio.create_task(client.ask(server, stream))
        await asyncio.to_thread(server.stalled.wait, 60)
        await asyncio.sleep(0.1)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (telemetry.one().status.is_ok, telemetry.attributes()["spanloom.ended_early"]) == (
            True,
            "cancelled",
        )

    async def test_dropped_connection(self, telemetry, server, client):
        telemetry.instrument()
        server.replies = [client.cut(DROP)]
        with contextlib.suppress(Exception):
            await client.ask(server, True)
        assert not telemetry.one("chat").status.is_ok
        assert b"MARKER" not in telemetry.otlp_bytes()

    @both_ways
    async def test_refused(self, telemetry, server, client, stream):
        telemetry.instrument(convention="both")
        server.replies = [client.refusal(400, QUESTION)]
        with spanloom.turn("assistant"), pytest.raises(Exception, match=r"400|MARKER|Bad request"):
            await client.ask(server, stream)
        assert telemetry.tree() == ["invoke_agent assistant", f"  chat {client.model}"]
        assert not telemetry.one("chat").status.is_ok
        assert not telemetry.attributes("invoke").keys() & {"app.cost_usd", "app.cost_partial"}
        assert b"MARKER" not in telemetry.otlp_bytes()

    async def test_retried(self, telemetry, server, client):
        if not client.retries:
            pytest.skip("this client does not retry")
        telemetry.instrument()
        server.replies = [client.refusal(429), client.reply(False)]
        await client.ask(server, False, retries=2)
        assert telemetry.tree() == [f"chat {client.model}", "  attempt 1", "  attempt 2"]
        assert [span.attributes.get("error.type") for span in telemetry.named("attempt")] == ["429", None]
        assert telemetry.one("chat").status.is_ok
        assert telemetry.attributes("chat")["gen_ai.usage.input_tokens"] == 23
