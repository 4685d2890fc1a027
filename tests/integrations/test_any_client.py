"""Hand-written requests to a model, and the application's other requests."""

import contextlib
import json
from importlib import import_module

import pytest

import spanloom
from tests.support import anthropic_replies, cohere_replies, google_replies, ollama_replies, openai_replies
from tests.support.http import Script, json_reply
from tests.support.live_models import MESSAGES, QUESTION, Client, Contract, said, server  # noqa: F401
from tests.support.modes import entered, read_all
from tests.support.unchanged import assert_process_unchanged


class Httpx(Client):
    library = "httpx"

    def body(self, stream):
        return {"model": self.model, "messages": MESSAGES, "stream": stream}

    @contextlib.asynccontextmanager
    async def opened(self, url, retries):
        httpx, url = import_module(self.library), f"{url}/v1/chat/completions"

        def lines():
            with client.stream("POST", url, json=self.body(True)) as response:
                yield from response.raise_for_status().iter_lines()

        async def async_lines():
            async with client.stream("POST", url, json=self.body(True)) as response:
                async for line in response.raise_for_status().aiter_lines():
                    yield line

        async def async_whole():
            return (await client.post(url, json=self.body(False))).raise_for_status().json()

        def whole():
            return client.post(url, json=self.body(False)).raise_for_status().json()

        if self.is_async:
            async with httpx.AsyncClient(verify=False) as client:
                yield lambda stream: async_lines() if stream else async_whole()
        else:
            with httpx.Client(verify=False) as client:
                yield lambda stream: lines() if stream else whole()


class Httpx2(Httpx):
    library = "httpx2"


class Requests(Httpx):
    @contextlib.asynccontextmanager
    async def opened(self, url, retries):
        import requests

        def send(stream):
            response = requests.post(f"{url}/v1/chat/completions?k=1", json=self.body(stream), stream=stream)
            response.raise_for_status()
            return response.iter_lines(decode_unicode=True) if stream else response.json()

        yield send


@pytest.mark.parametrize("client", [Httpx(), Httpx(True), Httpx2(True), Requests()], ids=repr)
class TestHandWritten(Contract):
    pass


def post(url, body, reply, **options):
    import httpx

    return Script(reply).client(httpx).post(url, json=body, **options)


CHAT = {"model": "m", "messages": MESSAGES}
RANKED = {"data": [{"index": 1, "relevance_score": 0.5}], "usage": {"total_tokens": 23}}
VECTORS = {"embeddings": [[1, 2]], "prompt_eval_count": 23}
KNOWN = [
    (
        "http://llm.test/v1/messages",
        CHAT | {"max_tokens": 9},
        anthropic_replies.message(),
        "chat",
        "anthropic",
    ),
    (
        "http://llm.test/v1/responses",
        {"model": "m", "input": "a"},
        openai_replies.response(),
        "chat",
        "openai",
    ),
    ("http://llm.test/api/chat", CHAT | {"stream": False}, ollama_replies.message(), "chat", "ollama"),
    ("http://llm.test:11434/api/embed", {"model": "m", "input": "a"}, VECTORS, "embeddings", "ollama"),
    ("https://api.mistral.ai/v1/chat/completions", CHAT, openai_replies.completion(), "chat", "mistral_ai"),
    ("https://api.cohere.com/v2/chat", CHAT, cohere_replies.message(), "chat", "cohere"),
    (
        "http://llm.test/v1/models/m:generateContent",
        {"contents": []},
        google_replies.content(),
        "generate_content",
        "gcp.gemini",
    ),
    (
        "https://a.openai.azure.com/openai/deployments/m/chat/completions",
        {"messages": MESSAGES},
        openai_replies.completion(),
        "chat",
        "azure.ai.openai",
    ),
    (
        "https://api.voyageai.com/v1/rerank",
        {"model": "m", "query": QUESTION, "documents": ["a", "b"]},
        RANKED,
        "rerank",
        "voyageai",
    ),
]


@pytest.mark.parametrize(
    ("url", "body", "reply", "operation", "provider"), KNOWN, ids=[case[0] for case in KNOWN]
)
def test_known_formats(telemetry, url, body, reply, operation, provider):
    telemetry.instrument()
    with spanloom.turn("assistant"):
        post(url, body | {"metadata": {"tenant_id": "acme"}}, json_reply(reply), params={"key": "MARKER"})
    assert telemetry.tree() == ["invoke_agent assistant", f"  {operation} m"]
    assert telemetry.attributes(operation)["gen_ai.provider.name"] == provider
    assert telemetry.attributes("invoke")["gen_ai.usage.input_tokens"] == 23
    assert "acme" in telemetry.attributes(operation).values() and b"MARKER" not in telemetry.otlp_bytes()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", {"to": "+1", "text": "Hi"}),
        ("/v1/messages", {"model": "sms", "messages": [{"to": "+1"}], "max_tokens": 1}),
        ("/v1/messages", CHAT | {"max_tokens": 9}),
        ("/api/chat", CHAT),
        ("/api/generate", {"model": "invoice", "prompt": "March"}),
        ("/survey/responses", {"model": "nps", "input": "9"}),
        ("/tasks/completions", {"task": 3}),
        ("/v1/chat/completions", [1, 2]),
        ("/orders", CHAT),
    ],
)
def test_the_applications_own_requests_get_no_span(telemetry, path, body):
    telemetry.instrument()
    assert post(f"http://shop.test{path}", body, json_reply({"id": 7})).json() == {"id": 7}
    assert not telemetry.spans


def test_a_body_that_is_a_generator_is_left_unread(telemetry):
    telemetry.instrument()
    sent = iter([json.dumps(CHAT).encode()])
    response = post("http://llm.test/v1/chat/completions", None, json_reply({}), content=sent)
    assert (json.loads(response.request.content), telemetry.spans) == (CHAT, [])


def test_a_client_whose_integration_is_off_stays_untraced(telemetry):
    telemetry.instrument()
    spanloom.instrumentors.OpenAIInstrumentor().uninstrument()
    openai_replies.client(Script(openai_replies.chat())).chat.completions.create(**CHAT)
    assert not telemetry.spans


@pytest.mark.parametrize(("host", "provider"), [("llm.test", "acme"), ("api.groq.com", "groq")])
def test_a_guess_gives_way_to_the_framework(telemetry, host, provider):
    from langchain_core.language_models import SimpleChatModel

    class Model(SimpleChatModel):
        _llm_type = property(lambda self: "acme")

        def _get_ls_params(self, **kwargs):
            return {"ls_provider": "acme", "ls_model_name": "m"}

        def _call(self, *args, **kwargs):
            return post(f"http://{host}/v1/chat/completions", CHAT, openai_replies.chat()).text

    telemetry.instrument()
    Model().invoke("Hi")
    found = telemetry.attributes()
    assert (found["gen_ai.provider.name"], found["gen_ai.usage.input_tokens"]) == (provider, 23)


async def test_a_proxy_that_passes_raw_bytes_on(telemetry, is_async):
    import httpx

    telemetry.instrument()
    client, url = Script(openai_replies.chat()).client(httpx, is_async), "http://llm.test/v1/chat/completions"
    async with entered(client.stream("POST", url, json=CHAT | {"stream": True})) as response:
        await read_all(response.aiter_raw() if is_async else response.iter_raw())
    assert telemetry.attributes()["gen_ai.usage.input_tokens"] == 23
    assert "spanloom.ended_early" not in telemetry.attributes()


def test_a_reply_that_only_the_framework_understands(telemetry):
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    def replies():
        post("http://llm.test/v1/chat/completions", CHAT, json_reply({"answer": "Sunny."}))
        yield AIMessage("Sunny.", usage_metadata={"input_tokens": 23, "output_tokens": 7, "total_tokens": 30})

    telemetry.instrument(capture_content=True)
    GenericFakeChatModel(messages=replies()).invoke("Hi")
    assert (telemetry.attributes()["gen_ai.usage.input_tokens"], said(telemetry.one())) == (23, "Sunny.")


def test_other_requests_load_nothing(server, tmp_path):  # noqa: F811
    server.replies = [json_reply({})]
    (tmp_path / "app.py").write_text(f"""
import sys, boto3, httpx, httpx2, requests
for library in (httpx, httpx2, requests):
    print(library.post("{server.url}/orders", json={{}}).status_code)
keys = dict(aws_access_key_id="unused", aws_secret_access_key="unused")
queues = boto3.client("sqs", "us-east-1", endpoint_url="{server.url}", **keys)
print(queues.list_queues()["ResponseMetadata"]["HTTPStatusCode"])
heavy = ("spanloom.formats", "spanloom.extend", "spanloom.runtime.runtime", "genai_prices", "msgspec")
print([name for name in sys.modules if name.startswith(heavy)])
""")
    run = assert_process_unchanged(tmp_path, "app.py", AWS_EC2_METADATA_DISABLED="true", HOME=str(tmp_path))
    assert run.stdout == "200\n" * 4 + "[]\n"
