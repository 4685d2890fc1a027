"""Each provider's client, sync and async, gives the span that the contract describes."""

import pytest

from spanloom.extend import OPENAI_ENDPOINTS, Integration, Library, Stainless
from tests.support import anthropic_replies, cohere_replies
from tests.support.http import Script, httpx_of, json_reply
from tests.support.model_apis import Anthropic, GoogleGenerate, OpenAIChat, OpenAIResponses


def azure(api, script, is_async):
    import openai

    return getattr(openai, f"{'Async' if is_async else ''}AzureOpenAI")(
        azure_endpoint="http://llm.test",
        api_key="test-key",
        api_version="2024-10-21",
        http_client=script.client(httpx_of("openai"), is_async),
    )


def with_options(**options):
    return lambda api, script, is_async: api.client(script, is_async, **options)


CLIENTS = {
    "Azure chat": (OpenAIChat(), azure, "azure.ai.openai"),
    "Azure responses": (OpenAIResponses(), azure, "azure.ai.openai"),
    "Anthropic on Bedrock": (Anthropic(), with_options(platform="Bedrock"), "aws.bedrock"),
    "Anthropic on Vertex AI": (Anthropic(), with_options(platform="Vertex"), "gcp.vertex_ai"),
    "Gemini on Vertex AI": (GoogleGenerate(), with_options(vertex=True), "gcp.vertex_ai"),
}


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize(("api", "make", "provider"), CLIENTS.values(), ids=CLIENTS)
async def test_clients_of_clouds(telemetry, is_async, stream, api, make, provider):
    telemetry.instrument(prices={"models": {api.model: {"input": 1}}})
    reply = api.reply(stream)
    if stream and provider == "aws.bedrock":
        reply = anthropic_replies.bedrock_stream(api.events(api.whole()))
    await api.ask(make(api, Script(reply), is_async), stream)
    found = telemetry.attributes()
    found.pop("app.provider_request_id", None)
    assert found == api.attributes(stream) | {"gen_ai.provider.name": provider}


@pytest.mark.parametrize(
    ("api", "options"),
    [
        (OpenAIChat(), {"user": "u-1", "metadata": {"tenant_id": "acme"}}),
        (GoogleGenerate(), {"config": {"labels": {"user_id": "u-1", "tenant_id": "acme"}}}),
    ],
)
async def test_the_request_names_its_user(telemetry, is_async, api, options):
    telemetry.instrument()
    vertex = {"vertex": True} if "config" in options else {}
    await api.ask(api.client(Script(api.reply(False)), is_async, **vertex), **options)
    added = {key: value for key, value in telemetry.attributes().items() if key not in api.attributes()}
    assert len(added) == 2 and "acme" in added.values() and "u-1" not in added.values()


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
async def test_a_compatible_sdk_is_one_entry(telemetry, monkeypatch, is_async, stream):
    """OpenAI's SDK stands in for another that posts the same format beneath a prefix."""
    monkeypatch.setattr(Integration, "registered", {})

    class Compatible(Integration):
        name = "compatible"
        library = Library("openai", "openai", ">=1")
        hooks = (
            Stainless(
                "openai",
                {"/completions": OPENAI_ENDPOINTS["/chat/completions"]},
                prefix="/chat",
                provider="acme",
            ),
        )

    api = OpenAIChat()
    Compatible().instrument(tracer_provider=telemetry.provider, prices={"models": {api.model: {"input": 1}}})
    try:
        await api.ask(api.client(Script(api.reply(stream)), is_async), stream)
    finally:
        Compatible().uninstrument()
    assert telemetry.attributes() == api.attributes(stream) | {"gen_ai.provider.name": "acme"}


def test_coheres_client_for_bedrock_names_bedrock(telemetry):
    import cohere

    telemetry.instrument()
    client = cohere.BedrockClient(aws_access_key="test-id", aws_secret_key="test-key", aws_region="us-east-1")
    script = Script(json_reply(cohere_replies.message_v1()))
    wrapper = client._client_wrapper.httpx_client
    hooks, wrapper.httpx_client = (
        wrapper.httpx_client.event_hooks,
        script.client(cohere_replies.httpx_module()),
    )
    wrapper.httpx_client.event_hooks = hooks
    client.chat(model="cohere.command-r-v1:0", message="Hi")
    found = telemetry.attributes()
    assert (found["gen_ai.provider.name"], found["server.address"]) == (
        "aws.bedrock",
        script.requests[0].url.host,
    )
