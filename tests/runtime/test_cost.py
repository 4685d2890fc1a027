import gc
import sys

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.config.sections import parse_table
from spanloom.runtime.cost import Pricer
from spanloom_conventions.model.records import Inference
from tests.api.test_turn import ask
from tests.support import openai_replies as replies
from tests.support.http import json_reply

PRICER = Pricer(None)
LISTED = [
    ("openai", "openai", "gpt-4o-mini-2024-07-18"),
    ("openai", "openai", "o3"),
    ("azure.ai.openai", "azure", "gpt-4o"),
    ("anthropic", "anthropic", "claude-sonnet-4-5"),
    ("gcp.gemini", "google", "gemini-2.5-pro"),
    ("deepseek", "deepseek", "deepseek-chat"),
    ("perplexity", "perplexity", "sonar-deep-research"),
    ("perplexity", "perplexity", "sonar"),
]
TOKENS = st.integers(0, 150_000)


@given(st.sampled_from(LISTED), TOKENS, TOKENS, TOKENS, TOKENS, TOKENS)
def test_cached_rates_agree_with_the_price_list(listed, fresh, read, written, answer, reasoning):
    provider, provider_id, model = listed
    counts = {
        "input_tokens": fresh + read + written,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "output_tokens": answer + reasoning,
    }
    record = Inference(provider=provider, response_model=model, reasoning_tokens=reasoning, **counts)
    PRICER.price(record)
    usage = genai_prices.Usage(output_reasoning_tokens=reasoning, **counts)
    expected = genai_prices.calc_price(usage, model, provider_id=provider_id).total_price
    assert record.cost_usd == pytest.approx(float(expected), abs=1e-11)
    assert record.price_version == f"genai-prices {genai_prices.__version__}"


OWN = {
    "version": "v3",
    "models": {"GPT-4o-mini": {"input": 1, "output": 10, "cache_read": 0.5, "reasoning": 20}},
}


def test_own_prices_apply_to_a_dated_served_model():
    record = Inference(
        request_model="gpt-4o-mini",
        response_model="gpt-4o-mini-2024-07-18",
        input_tokens=1000,
        cache_read_tokens=400,
        output_tokens=100,
        reasoning_tokens=30,
    )
    Pricer(parse_table("prices", OWN)).price(record)
    assert (record.cost_usd, record.price_version) == (pytest.approx((600 + 200 + 700 + 600) / 1e6), "v3")


def test_served_model_decides():
    record = Inference(
        provider="openai", request_model="gpt-4o-mini", response_model="house-model", input_tokens=9
    )
    Pricer(parse_table("prices", OWN)).price(record)
    assert (record.cost_usd, record.price_version) == (None, None)


@pytest.mark.parametrize(
    "reply",
    [
        replies.chat(usage=replies.USAGE | {"cost": 0.25}),
        json_reply(replies.completion(), headers={"X-LiteLLM-Response-Cost": "0.25"}),
    ],
)
def test_gateways_bill_comes_first(telemetry, reply):
    telemetry.instrument(prices=OWN)
    ask(reply)
    attributes = telemetry.attributes()
    assert (attributes["app.cost_usd"], attributes["app.price_version"]) == (0.25, "gateway")


def test_model_names_are_not_kept_without_bound():
    def price(numbers):
        for number in numbers:
            record = Inference(provider="openai", request_model=f"gpt-4o-mini-{number}", input_tokens=9)
            pricer.price(record)
        gc.collect()
        return sys.getallocatedblocks()

    pricer = Pricer(None)
    once_full = price(range(1000, 1300))
    assert price(range(1300, 1700)) - once_full < 200


def test_an_endless_price_is_refused():
    with pytest.raises(ValueError, match="input"):
        parse_table("prices", {"models": {"m": {"input": float("inf")}}})
