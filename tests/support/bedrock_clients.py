"""Bedrock's clients, sync and async, and what they must do beyond the contract of all clients."""

import contextlib
import json

import pytest

import spanloom
from tests.support import anthropic_replies, openai_replies
from tests.support import bedrock_replies as replies
from tests.support.http import json_reply
from tests.support.live_models import ANSWER, MESSAGES, QUESTION, Contract, ConverseFormat, both_ways, said
from tests.support.modes import collect_garbage, done, entered, read_all

HISTORY = [{"role": "user", "content": [{"text": QUESTION}]}]
COUNTS = {"x-amzn-bedrock-input-token-count": "23", "x-amzn-bedrock-output-token-count": "7"}
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 23, "outputTokenCount": 7}}


class Boto(ConverseFormat):
    retries = True

    def session(self):
        import botocore.session

        return botocore.session.get_session()

    def connect(self, url, service="bedrock-runtime", retries=0):
        from botocore.config import Config

        keys = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
        config = Config(retries={"max_attempts": retries})
        made = self.shared.create_client(service, "us-east-1", endpoint_url=url, config=config, **keys)
        return entered(made if self.is_async else contextlib.closing(made))

    @property
    def shared(self):
        """A session keeps the services' definitions, which are slow to load."""
        return vars(self).get("_session") or vars(self).setdefault("_session", self.session())

    @contextlib.asynccontextmanager
    async def opened(self, url, retries):
        async def send(stream):
            method = client.converse_stream if stream else client.converse
            result = await done(method(modelId=self.model, messages=HISTORY))
            return result["stream"] if stream else result

        async with self.connect(url, retries=retries) as client:
            yield send


def _text(member, reason, stated):
    return {member: ANSWER, reason: stated}, [{member: "Sunny "}, {member: "MARKER.", reason: stated}]


_TITAN, _CLAUDE = _text("outputText", "completionReason", "FINISH"), anthropic_replies.message(ANSWER)
_MISTRAL, _GPT = _text("text", "stop_reason", "stop"), openai_replies.completion(ANSWER, usage=None, model="")
# By model: the request, the reply and its events.
VENDORS = {
    "us.anthropic.claude-sonnet-4-5-20250929-v1:0": (
        {"anthropic_version": "bedrock-2023-05-31", "messages": MESSAGES},
        _CLAUDE,
        anthropic_replies.events(_CLAUDE),
    ),
    replies.MODEL: ({"messages": HISTORY}, replies.message(ANSWER), replies.events(replies.message(ANSWER))),
    "openai.gpt-oss-20b-1:0": ({"messages": MESSAGES}, _GPT, openai_replies.chunks(_GPT)),
    "meta.llama3-8b-instruct-v1:0": ({"prompt": QUESTION}, *_text("generation", "stop_reason", "stop")),
    "amazon.titan-text-express-v1": ({"inputText": QUESTION}, {"results": [_TITAN[0]]}, _TITAN[1]),
    "mistral.mistral-7b-instruct-v0:2": (
        {"prompt": QUESTION},
        {"outputs": [_MISTRAL[0]]},
        [{"outputs": [each]} for each in _MISTRAL[1]],
    ),
}


def tokens(span):
    return tuple(span.attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output"))


class BedrockContract(Contract):
    @pytest.fixture(autouse=True)
    def no_look_ups(self, monkeypatch):
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    @both_ways
    @pytest.mark.parametrize("model", VENDORS)
    async def test_invoke_model(self, telemetry, server, client, model, stream):
        telemetry.instrument(capture_content=True)
        body, whole, events = VENDORS[model]
        chunks = map(replies.chunk, [*events[:-1], events[-1] | METRICS])
        server.replies = [replies.streamed(chunks) if stream else json_reply(whole, headers=COUNTS)]
        async with client.connect(server.url) as bedrock:
            method = bedrock.invoke_model_with_response_stream if stream else bedrock.invoke_model
            result = (await done(method(modelId=model, body=json.dumps(body))))["body"]
            assert (
                len(await read_all(result)) == len(events)
                if stream
                else json.loads(await done(result.read())) == whole
            )
        span = telemetry.one()
        assert (span.name.split()[1], tokens(span), said(span)) == (model, (23, 7), ANSWER)
        assert span.attributes["gen_ai.response.finish_reasons"] == ("stop",)
        assert QUESTION in span.attributes["gen_ai.input.messages"]
        assert ("app.cost_usd" in span.attributes) != ("app.cost_partial" in span.attributes)

    @pytest.mark.parametrize("reading", ["whole", "in pieces", "never"])
    async def test_embeddings(self, telemetry, server, client, reading):
        telemetry.instrument()
        server.replies = [json_reply({"embedding": [0.5] * 900, "inputTextTokenCount": 23}, headers=COUNTS)]
        async with client.connect(server.url) as bedrock:
            request = {"modelId": "amazon.titan-embed-text-v2:0", "body": json.dumps({"inputText": QUESTION})}
            body = (await done(bedrock.invoke_model(**request)))["body"]
            if reading != "never":
                await (done(body.read()) if reading == "whole" else read_all(body.iter_chunks()))
            del body
            await collect_garbage(1)
        span = telemetry.one("embeddings amazon.titan-embed-text-v2:0")
        assert (tokens(span), span.attributes["app.cost_usd"] > 0) == ((23, None), True)
        assert span.attributes.get("gen_ai.embeddings.dimension.count") == (
            None if reading == "never" else 900
        )

    async def test_embeddings_whose_count_is_only_in_a_header(self, telemetry, server, client):
        telemetry.instrument()
        server.replies = [json_reply({"id": "e1", "embeddings": [[0.5] * 8]}, headers=COUNTS)]
        async with client.connect(server.url) as bedrock:
            request = {"modelId": "cohere.embed-english-v3", "body": json.dumps({"texts": [QUESTION]})}
            await done((await done(bedrock.invoke_model(**request)))["body"].read())
        span = telemetry.one("embeddings cohere.embed-english-v3")
        assert (tokens(span), span.attributes["gen_ai.embeddings.dimension.count"]) == ((23, None), 8)

    async def test_error_in_a_stream(self, telemetry, server, client):
        telemetry.instrument()
        server.replies = [client.cut({"throttlingException": {"message": QUESTION}})]
        with pytest.raises(Exception, match="throttlingException"):
            await client.ask(server, True)
        assert telemetry.attributes()["error.type"] == "throttlingException"
        assert b"MARKER" not in telemetry.otlp_bytes()

    async def test_cached_tokens_tools_and_identity(self, telemetry, server, client):
        telemetry.instrument(capture_content=True)
        use = {"toolUse": {"toolUseId": "c1", "name": "find", "input": {"q": 1}}}
        usage = replies.USAGE | {"cacheReadInputTokens": 100, "totalTokens": 130}
        server.replies = [json_reply(replies.message(blocks=[use], stopReason="tool_use", usage=usage))]
        image = {"image": {"format": "png", "source": {"bytes": b"12345"}}}
        result = {"toolResult": {"toolUseId": "c0", "content": [{"json": {"a": 1}}]}}
        async with client.connect(server.url) as bedrock:
            await done(
                bedrock.converse(
                    modelId=f"arn:aws:bedrock:us-east-1::foundation-model/{replies.MODEL}",
                    messages=[{"role": "user", "content": [block]} for block in (image, result)],
                    system=[{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
                    requestMetadata={"session_id": "s-7"},
                )
            )
        span = telemetry.one(f"chat {replies.MODEL}")
        assert (tokens(span), span.attributes["gen_ai.conversation.id"]) == ((123, 7), "s-7")
        assert "app.cost_partial" not in span.attributes and "gen_ai.prompt.version" in span.attributes
        assert json.loads(span.attributes["gen_ai.input.messages"]) == [
            {
                "role": "user",
                "parts": [{"type": "blob", "modality": "image", "mime_type": "image/png", "size": 5}],
            },
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c0", "response": {"a": 1}}]},
        ]
        assert json.loads(span.attributes["gen_ai.output.messages"])[0]["parts"] == [
            {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"q": 1}}
        ]

    async def test_knowledge_base_and_rerank(self, telemetry, server, client):
        telemetry.instrument()
        texts = [f"MARKER text number {n} of the knowledge base" for n in range(2)]
        hits = [
            {"content": {"text": text}, "score": 0.5, "metadata": {"x-amz-bedrock-kb-chunk-id": f"k{n}"}}
            for n, text in enumerate(texts)
        ]
        ranked = {"results": [{"index": 1, "relevanceScore": 0.75}]}
        server.replies = [json_reply({"retrievalResults": hits}), json_reply(ranked)]
        search = {"numberOfResults": 2, "filter": {"equals": {"key": "team", "value": "MARKER"}}}
        model = {"modelArn": "arn:aws:bedrock:us-east-1::foundation-model/cohere.rerank-v3-5:0"}
        async with client.connect(server.url, "bedrock-agent-runtime") as agents:
            with spanloom.turn("assistant"):
                await done(
                    agents.retrieve(
                        knowledgeBaseId="KB12345678",
                        retrievalQuery={"text": QUESTION},
                        retrievalConfiguration={"vectorSearchConfiguration": search},
                    )
                )
                await done(
                    agents.rerank(
                        queries=[{"type": "TEXT", "textQuery": {"text": QUESTION}}],
                        sources=[
                            {
                                "type": "INLINE",
                                "inlineDocumentSource": {"type": "TEXT", "textDocument": {"text": text}},
                            }
                            for text in texts
                        ],
                        rerankingConfiguration={
                            "type": "BEDROCK_RERANKING_MODEL",
                            "bedrockRerankingConfiguration": {"modelConfiguration": model},
                        },
                    )
                )
        assert telemetry.tree()[1:] == ["  retrieval KB12345678", "  rerank cohere.rerank-v3-5:0"]
        turn, retrieval, _ = (span.attributes for span in telemetry.spans)
        assert ("team",) in retrieval.values() and b"MARKER" not in telemetry.otlp_bytes()
        assert (turn["app.documents.ids"], turn["app.documents.fates"]) == (("k0", "k1"), ("dropped", "kept"))
        assert turn["app.cost_partial"]
