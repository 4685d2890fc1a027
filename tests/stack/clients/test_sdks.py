"""Vendors' clients, alone and beneath LangChain."""

import contextlib
import json

import pytest

from tests.support import openai_replies as replies
from tests.support.bedrock_clients import COUNTS, VENDORS, BedrockContract, Boto, tokens
from tests.support.http import json_reply
from tests.support.live_models import MESSAGES, QUESTION, Client, Contract, OllamaFormat, both_ways
from tests.support.modes import done, entered, read_all


class Groq(Client):
    provider, model, retries = "groq", "llama-3.3-70b-versatile", True

    def events(self):
        *events, last = super().events()
        return [*events, last | {"usage": None, "x_groq": {"usage": last["usage"]}}]

    @contextlib.asynccontextmanager
    async def opened(self, url, retries):
        import groq

        make = groq.AsyncGroq if self.is_async else groq.Groq
        async with entered(make(api_key="unused", base_url=url, max_retries=retries)) as client:
            yield lambda stream: client.chat.completions.create(
                model=self.model, messages=MESSAGES, stream=stream
            )

    def langchain(self, url):
        from langchain_groq import ChatGroq

        return ChatGroq(model=self.model, api_key="unused", base_url=url)


class Mistral(Client):
    provider, model, retries = "mistral_ai", "mistral-small-latest", True

    @contextlib.asynccontextmanager
    async def opened(self, url, retries):
        from mistralai.client import Mistral, utils

        config = (
            utils.RetryConfig("backoff", utils.BackoffStrategy(1, 1, 1, 60_000), True) if retries else None
        )
        chat = Mistral(api_key="unused", server_url=url, retry_config=config).chat
        ending = "_async" if self.is_async else ""
        yield lambda stream: getattr(chat, ("stream" if stream else "complete") + ending)(
            model=self.model, messages=MESSAGES
        )


class HuggingFace(Client):
    provider, model, is_priced = "huggingface", "acme/small", False

    @contextlib.asynccontextmanager
    async def opened(self, url, retries):
        import huggingface_hub as hub

        make = hub.AsyncInferenceClient if self.is_async else hub.InferenceClient
        async with entered(make(base_url=url, api_key="unused")) as client:
            yield lambda stream: client.chat_completion(MESSAGES, model=self.model, stream=stream)


class Ollama(OllamaFormat):
    @contextlib.asynccontextmanager
    async def opened(self, url, retries):
        import ollama

        client = (ollama.AsyncClient if self.is_async else ollama.Client)(url)
        yield lambda stream: client.chat(self.model, MESSAGES, stream=stream)
        await done(client.close())

    def langchain(self, url):
        from langchain_ollama import ChatOllama

        return ChatOllama(model=self.model, base_url=url)


class Aiobotocore(Boto):
    def session(self):
        import aiobotocore.session

        return aiobotocore.session.get_session()

    def langchain(self, url):
        from langchain_aws import ChatBedrockConverse

        return ChatBedrockConverse(model=self.model, endpoint_url=url, region_name="us-east-1")


CLIENTS = [kind(is_async) for kind in (Groq, Mistral, HuggingFace, Ollama) for is_async in (False, True)]


@pytest.mark.parametrize("client", CLIENTS, ids=repr)
class TestVendors(Contract):
    pass


@pytest.mark.parametrize("client", [Aiobotocore(True)], ids=repr)
class TestBedrock(BedrockContract):
    pass


@both_ways
@pytest.mark.parametrize("client", [Groq(), Ollama(), Aiobotocore()], ids=repr)
async def test_beneath_langchain(telemetry, server, client, stream, is_async):
    telemetry.instrument()
    server.replies = [client.reply(stream or isinstance(client, Ollama))]
    model = client.langchain(server.url)
    result = await done(getattr(model, "a" * is_async + ("stream" if stream else "invoke"))(QUESTION))
    await read_all(result) if stream else None
    assert telemetry.tree() == [f"chat {client.model}"]
    assert (
        telemetry.attributes().items()
        >= {"gen_ai.provider.name": client.provider, "server.port": server.server_port}.items()
    )
    assert tokens(telemetry.one()) == (23, 7) and "spanloom.ended_early" not in telemetry.attributes()


def test_langchain_aws_on_invoke_model_and_a_knowledge_base(telemetry, server):
    import langchain_aws as aws

    telemetry.instrument()
    model, place = next(iter(VENDORS)), {"endpoint_url": server.url, "region_name": "us-east-1"}
    hit = {
        "content": {"type": "TEXT", "text": "a"},
        "score": 0.5,
        "metadata": {"x-amz-bedrock-kb-chunk-id": "k1"},
    }
    vector = json_reply({"embedding": [0.5], "inputTextTokenCount": 23}, headers=COUNTS)
    server.replies = [json_reply(VENDORS[model][1]), json_reply({"retrievalResults": [hit]}), vector]
    aws.ChatBedrock(model=model, **place).invoke(QUESTION)
    aws.AmazonKnowledgeBasesRetriever(knowledge_base_id="KB12345678", **place).invoke(QUESTION)
    aws.BedrockEmbeddings(model_id="amazon.titan-embed-text-v2:0", **place).embed_documents(["a", "b"])
    assert telemetry.tree() == [
        f"chat {model}",
        "retrieval KB12345678",
        "embeddings amazon.titan-embed-text-v2:0",
    ]
    assert [tokens(span) for span in telemetry.spans] == [(23, 7), (None, None), (46, None)]


async def test_voyage(telemetry, server, is_async):
    import voyageai

    telemetry.instrument(capture_content=True)
    usage = {"object": "list", "usage": {"total_tokens": 23}}
    vectors = json_reply(usage | {"model": "voyage-3", "data": [{"index": 0, "embedding": [0.5, 1.0]}]})
    ranked = json_reply(usage | {"model": "rerank-2", "data": [{"index": 1, "relevance_score": 0.75}]})
    server.replies = [
        json_reply({"detail": "Busy."}, 429),
        vectors,
        ranked,
        json_reply({"detail": "No."}, 400),
    ]
    client = (voyageai.AsyncClient if is_async else voyageai.Client)(
        "unused", max_retries=2, base_url=server.url
    )
    assert (await done(client.embed([QUESTION], "voyage-3"))).embeddings == [[0.5, 1.0]]
    await done(client.rerank(QUESTION, ["a", "b"], "rerank-2", top_k=1))
    with pytest.raises(voyageai.error.InvalidRequestError):
        await done(client.embed([QUESTION], model="other"))
    assert telemetry.tree() == [
        "embeddings voyage-3",
        "  attempt 1",
        "  attempt 2",
        "rerank rerank-2",
        "embeddings other",
    ]
    embedding, refused, rerank, failed = map(
        telemetry.one, ("embeddings v", "attempt 1", "rerank", "embeddings o")
    )
    assert (tokens(embedding), tokens(rerank), refused.attributes["error.type"]) == (
        (23, None),
        (23, None),
        "429",
    )
    assert embedding.attributes["gen_ai.provider.name"] == "voyageai" and not failed.status.is_ok
    kept = [{"id": "1", "content": "b", "score": 0.75}]
    assert kept in [json.loads(value) for value in rerank.attributes.values() if str(value).startswith("[{")]


def test_embeddings_of_other_clients(telemetry, server):
    import huggingface_hub
    import ollama
    from mistralai.client import Mistral

    telemetry.instrument()
    made = replies.embeddings()({"model": "mistral-embed", "input": "a"})
    made = json.loads(made.frames[0]) | {"id": "e1"}
    server.replies = [
        json_reply(made),
        json_reply({"embeddings": [[1.0]], "prompt_eval_count": 5}),
        json_reply([[1.0]]),
    ]
    Mistral(api_key="unused", server_url=server.url).embeddings.create(model="mistral-embed", inputs=["a"])
    ollama.Client(server.url).embed("nomic", "a")
    url = f"{server.url}/models/acme/small/pipeline/feature-extraction"
    huggingface_hub.InferenceClient(url, api_key="unused").feature_extraction("a")
    assert [
        (span.name, span.attributes["gen_ai.provider.name"], tokens(span)[0]) for span in telemetry.spans
    ] == [
        ("embeddings mistral-embed", "mistral_ai", 5),
        ("embeddings nomic", "ollama", 5),
        ("embeddings acme/small", "huggingface", None),
    ]
