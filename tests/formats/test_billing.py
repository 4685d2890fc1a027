"""Tokens and cost are right, or the cost says that it is partial."""

from dataclasses import dataclass
from types import SimpleNamespace

import genai_prices
import pytest

import spanloom
from spanloom.formats.anthropic import usage as anthropic_usage
from spanloom.formats.gemini import usage as gemini_usage
from spanloom.formats.openai import usage as openai_usage
from spanloom_conventions.model.records import Inference
from tests.support import cohere_replies, openai_replies
from tests.support.http import Script, json_reply
from tests.support.model_apis import (
    Anthropic,
    GoogleGenerate,
    GoogleInteractions,
    OpenAIChat,
    OpenAIResponses,
)

CHAT, RESPONSES, CLAUDE = OpenAIChat(), OpenAIResponses(), Anthropic()
GEMINI, INTERACTIONS = GoogleGenerate(), GoogleInteractions()
TOKENS = {"input_tokens": 23, "output_tokens": 7}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def listed(model, provider, terms=None, **units):
    usage = genai_prices.Usage(**units)
    return float(genai_prices.calc_price(usage, model, provider_id=provider, price_context=terms).total_price)


@pytest.fixture
def bill(telemetry):
    """Gives a call's input, output, cost and whether that is partial, which its turn must say too."""
    telemetry.instrument()

    async def call(api, whole, stream=False, events=None, **options):
        telemetry.clear()
        reply = api.streamed(events or api.events(whole)) if stream else json_reply(whole)
        with spanloom.turn("turn"):
            await api.ask(api.client(Script(reply), **options), stream)
        keys = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "app.cost_usd", "app.cost_partial")
        turn, span = (tuple(map(each.attributes.get, keys)) for each in telemetry.spans)
        assert turn == span
        return (*span[:2], span[2] and pytest.approx(span[2]), bool(span[3]))

    return call


def mini(**units):
    return listed("gpt-4o-mini", "openai", **units)


def usage(prompt=100, completion=20, total=120, **members):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total} | members


THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 900}}
THOUGHT_COST = mini(input_tokens=100, output_tokens=920)
CACHED_COST = mini(input_tokens=100, output_tokens=20, cache_read_tokens=60)
PLAIN_COST = mini(input_tokens=100, output_tokens=20)
CHAT_USAGES = {
    "reasoning beside the output": (usage(total=1020, **THOUGHT), (100, 920, THOUGHT_COST, False)),
    "reasoning in the total only": (usage(total=1020), (100, 920, THOUGHT_COST, False)),
    "reasoning and no total": (usage(total=None, **THOUGHT), (100, 920, THOUGHT_COST, False)),
    "reasoning inside the output": (usage(100, 920, 1020, **THOUGHT), (100, 920, THOUGHT_COST, False)),
    "cached beside the input": (usage(40, cache_read_input_tokens=60), (100, 20, CACHED_COST, False)),
    "Mistral's cache": (usage(num_cached_tokens=60), (100, 20, CACHED_COST, False)),
    "DeepSeek's cache": (usage(prompt_cache_hit_tokens=60), (100, 20, CACHED_COST, False)),
    "parts beyond the total": (usage(total=110), (100, 20, PLAIN_COST, True)),
    "tools without a price": (usage(num_server_side_tools_used=2), (100, 20, PLAIN_COST, True)),
    "own key": (
        usage(cost=0, is_byok=True, cost_details={"upstream_inference_cost": 0.5}),
        (100, 20, 0.5, False),
    ),
    "own key and no upstream cost": (usage(cost=0.01, is_byok=True), (100, 20, 0.01, True)),
    "the router's key": (
        usage(cost=0.5, cost_details={"upstream_inference_cost": 0.5}),
        (100, 20, 0.5, False),
    ),
    "free": (usage(cost=0), (100, 20, 0.0, False)),
    "ticks": (usage(cost_in_usd_ticks=5 * 10**9), (100, 20, 0.5, False)),
    "itemised bill": (usage(cost={"request_cost": 0.1, "total_cost": 0.5}), (100, 20, 0.5, False)),
    "zeros": (usage(0, 0, 0), (None, None, None, True)),
    "no output but a total": (usage(completion=None), (100, 20, PLAIN_COST, False)),
    "no output": (usage(completion=None, total=None), (100, None, mini(input_tokens=100), True)),
    "no input": (usage(None, total=None), (None, 20, mini(output_tokens=20), True)),
    "none": (None, (None, None, None, True)),
}


@both_ways
@pytest.mark.parametrize(("given", "expected"), CHAT_USAGES.values(), ids=CHAT_USAGES)
async def test_usage_of_compatible_servers(bill, stream, given, expected):
    assert await bill(CHAT, CHAT.whole(usage=given), stream) == expected


@pytest.mark.parametrize(
    "last", [{"x_groq": {"usage": usage()}}, {"choices": [{"index": 0, "delta": {}, "usage": usage()}]}]
)
async def test_usage_elsewhere_in_a_stream(bill, telemetry, last):
    events = CHAT.events(CHAT.whole(usage=None))
    events.append(events[-1] | {"id": "stub"} | last)
    assert await bill(CHAT, None, True, events) == (100, 20, PLAIN_COST, False)
    assert telemetry.attributes("chat")["gen_ai.response.id"] == "chatcmpl-1"


async def test_a_routers_path_names_the_seller(bill):
    model = "deepseek-ai/DeepSeek-R1"
    found = await bill(CHAT, CHAT.whole(model=model), base_url="https://router.huggingface.co/together/v1")
    assert found == (23, 7, listed(model, "huggingface_together", **TOKENS), False)


@pytest.mark.parametrize(("tier", "partial"), [("default", False), ("priority", False), ("unheard_of", True)])
async def test_service_tiers(bill, tier, partial):
    cost = listed("gpt-5", "openai", {"service_tier": tier}, **TOKENS)
    assert await bill(CHAT, CHAT.whole(model="gpt-5", service_tier=tier)) == (23, 7, cost, partial)


def server_call(kind, **members):
    return {"type": f"{kind}_call", "id": "s1", "status": "completed"} | members


@both_ways
@pytest.mark.parametrize(
    ("items", "fees", "partial"),
    [
        (
            [server_call("web_search", action={"type": kind}) for kind in ("search", "open_page", "search")],
            {"web_searches": 2},
            False,
        ),
        ([server_call("file_search", queries=["q"])], {"storage_searches": 1}, False),
        ([server_call("code_interpreter")], {}, True),
        ([server_call("image_generation")], {}, True),
        ([server_call("shell", environment={"type": "container_reference"})], {}, True),
        ([server_call("shell", call_id="c1")], {}, False),
    ],
)
async def test_fees_of_openais_tools(bill, stream, items, fees, partial):
    cost = listed("gpt-5", "openai", **TOKENS, **fees)
    assert await bill(RESPONSES, RESPONSES.whole(model="gpt-5", output=items), stream) == (
        23,
        7,
        cost,
        partial,
    )


def haiku(**units):
    return listed("claude-haiku-4-5", "anthropic", **TOKENS | units)


HOUR = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 600}}
ADVICE = {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 900, "output_tokens": 90}
CLAUDE_USAGES = {
    "writes for an hour": (
        HOUR,
        (1023, 7, haiku(input_tokens=1023, cache_write_tokens=1000, cache_write_1h_tokens=600), False),
    ),
    "searches": (
        {"server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 1}},
        (23, 7, haiku(web_searches=2), False),
    ),
    "an unknown tool": ({"server_tool_use": {"dream_requests": 1}}, (23, 7, haiku(), True)),
    "a router's bill": ({"cost": 0.5}, (23, 7, 0.5, False)),
    "a region": ({"inference_geo": "us"}, (23, 7, haiku(), True)),
    "a speed without a rate": ({"speed": "fast"}, (23, 7, haiku(), True)),
    "an advisor": (
        {"iterations": [TOKENS | {"type": "message"}, ADVICE]},
        (23, 7, haiku() + listed("claude-opus-4-6", "anthropic", input_tokens=900, output_tokens=90), False),
    ),
    "an unknown advisor": ({"iterations": [ADVICE | {"model": "oracle"}]}, (23, 7, haiku(), True)),
    "a pass by another model": (
        {"iterations": [TOKENS | {"model": "claude-opus-4-6"}]},
        (23, 7, haiku(), True),
    ),
}


@both_ways
@pytest.mark.parametrize(("given", "expected"), CLAUDE_USAGES.values(), ids=CLAUDE_USAGES)
async def test_anthropics_usage(bill, stream, given, expected):
    assert await bill(CLAUDE, CLAUDE.whole(usage=TOKENS | given), stream) == expected


async def test_fast_mode(bill):
    fast = listed("claude-opus-4-8", "anthropic", {"speed": "fast"}, **TOKENS)
    assert fast > listed("claude-opus-4-8", "anthropic", **TOKENS)
    whole = CLAUDE.whole(model="claude-opus-4-8", usage=TOKENS | {"speed": "fast"})
    assert await bill(CLAUDE, whole) == (23, 7, fast, False)


def modalities(**counts):
    return [{"modality": name, "tokenCount": tokens} for name, tokens in counts.items()]


GEMINI_USAGES = {
    "an image": (
        "gemini-3-pro-image-preview",
        {"candidatesTokensDetails": modalities(IMAGE=1120)},
        {"output_image_tokens": 1120},
        None,
    ),
    "cached audio": (
        "gemini-2.0-flash",
        {
            "cachedContentTokenCount": 500,
            "promptTokensDetails": modalities(TEXT=100, AUDIO=600, VIDEO=300),
            "cacheTokensDetails": modalities(AUDIO=400, VIDEO=100),
        },
        {"cache_read_tokens": 500, "input_audio_tokens": 600, "cache_audio_read_tokens": 400},
        None,
    ),
    "audio beside cached text": (
        "gemini-2.0-flash",
        {
            "cachedContentTokenCount": 300,
            "promptTokensDetails": modalities(TEXT=400, AUDIO=600),
            "cacheTokensDetails": modalities(TEXT=300),
        },
        {"cache_read_tokens": 300, "input_audio_tokens": 600, "cache_audio_read_tokens": 0},
        None,
    ),
    "priority": ("gemini-4-neon", {"trafficType": "ON_DEMAND_PRIORITY"}, {}, {"service_tier": "priority"}),
}


@both_ways
@pytest.mark.parametrize(("model", "given", "units", "terms"), GEMINI_USAGES.values(), ids=GEMINI_USAGES)
async def test_geminis_usage(bill, stream, model, given, units, terms):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 1200, "totalTokenCount": 2200}
    cost = listed(model, "google", terms, input_tokens=1000, output_tokens=1200, **units)
    assert cost != listed(model, "google", input_tokens=1000, output_tokens=1200)
    whole = GEMINI.whole(usage=counts | given, modelVersion=model)
    assert await bill(GEMINI, whole, stream) == (1000, 1200, cost, False)


async def test_what_google_does_not_say_is_partial(bill):
    expected = (23, 7, listed(GEMINI.model, "google", **TOKENS), True)
    counts = GEMINI.replies.USAGE
    grounded = GEMINI.whole()
    grounded["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["weather"]}
    assert await bill(GEMINI, grounded) == expected
    assert await bill(GEMINI, GEMINI.whole(usage=counts | {"totalTokenCount": 99})) == expected
    assert (
        await bill(GEMINI, GEMINI.whole(usage=counts | {"trafficType": "PROVISIONED_THROUGHPUT"})) == expected
    )
    searched = INTERACTIONS.whole()
    searched["usage"]["grounding_tool_count"] = [{"type": "google_search", "count": 1}]
    assert await bill(INTERACTIONS, searched) == expected


async def test_counts_of_a_cut_stream_are_partial(bill):
    cost = listed(GEMINI.model, "google", input_tokens=23)
    assert await bill(GEMINI, None, True, GEMINI.opening()) == (23, None, cost, True)


async def test_own_prices_with_fees_and_other_rates(bill, telemetry):
    telemetry.instrument(prices={"models": {"claude-haiku-4-5": {"input": 1, "output": 10}}})
    searched = CLAUDE.whole(usage=TOKENS | {"server_tool_use": {"web_search_requests": 2}})
    assert await bill(CLAUDE, searched) == (23, 7, 93e-6 + 0.02, False)
    assert await bill(CLAUDE, CLAUDE.whole(usage=TOKENS | HOUR)) == (1023, 7, 1093e-6, True)


def test_own_price_for_search_units(telemetry):
    telemetry.instrument(prices={"models": {"rerank-v3.5": {"input": 0, "searches": 2}}})
    reply = cohere_replies.rerank((0, 0.9), billed={"search_units": 3})
    cohere_replies.client(Script(reply)).rerank(model="rerank-v3.5", query="q", documents=["a"])
    attributes = telemetry.attributes()
    assert (attributes["app.cost_usd"], attributes.get("app.cost_partial")) == (0.006, None)


def test_a_refused_request_costs_nothing(telemetry):
    telemetry.instrument()
    client = openai_replies.client(Script(openai_replies.refusal(400)))
    with pytest.raises(Exception, match="Refused"):
        client.chat.completions.create(model="gpt-4o-mini", messages=[], web_search_options={})
    assert not {"app.cost_usd", "app.cost_partial"} & telemetry.attributes().keys()


def test_readers_take_objects():
    from anthropic.types import Usage
    from google.genai.types import GenerateContentResponseUsageMetadata
    from openai.types import CompletionUsage

    @dataclass
    class Own:
        input_tokens: int
        output_tokens: int
        input_tokens_details: object

    for read, given in [
        (openai_usage.read_usage, Own(100, 20, SimpleNamespace(cached_tokens=60))),
        (openai_usage.read_usage, CompletionUsage(**usage(num_cached_tokens=60))),
        (anthropic_usage.read_usage, Usage(input_tokens=40, output_tokens=20, cache_read_input_tokens=60)),
        (
            gemini_usage.read_usage,
            GenerateContentResponseUsageMetadata(
                prompt_token_count=100, candidates_token_count=20, cached_content_token_count=60
            ),
        ),
    ]:
        read(record := Inference(), given)
        assert record == Inference(input_tokens=100, output_tokens=20, cache_read_tokens=60)
