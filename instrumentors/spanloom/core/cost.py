"""The cost of a model call: what a gateway billed, else the user's prices, else the `genai-prices` list."""

from __future__ import annotations

import sys
from decimal import Decimal
from functools import lru_cache
from time import time
from typing import Any, NamedTuple

from spanloom.core.sections import Price, Prices
from spanloom_conventions.records import Inference, ModelCall

GATEWAY = "gateway"
# Listed prices change by date and by time of day, on the quarter hour.
_RATE_LIFETIME_SECONDS = 900
_LISTED_PROVIDERS = {
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "aws.bedrock": "aws",
    "gcp.gemini": "google",
    "gcp.vertex_ai": "google",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
    "moonshot_ai": "moonshotai",
}
_LISTED_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "reasoning": "output_reasoning_mtok",
}


class _Tariff(NamedTuple):
    price: Price
    version: str
    # For a listed model: how to ask the list itself, and the input size up to which `price` is exact.
    query: dict[str, Any] | None = None
    flat_up_to: int = sys.maxsize


def load_price_list() -> None:
    """Called as a model client is imported, so that the first request does not wait for it."""
    _listed("openai", None, "gpt-4o", None)


class Pricer:
    def __init__(self, prices: Prices | None) -> None:
        self._prices = prices or Prices()
        self._models = {name.lower(): price for name, price in self._prices.models.items()}
        self._tariff = lru_cache(maxsize=256)(self._find_tariff)

    def price(self, record: ModelCall) -> None:
        """Set the record's cost and price version. An unknown model gets neither."""
        if record.billed_usd is not None:
            record.cost_usd, record.price_version = record.billed_usd, GATEWAY
            return
        if record.input_tokens is None and record.output_tokens is None:
            return
        detailed = record if type(record) is Inference else _NO_DETAILS
        tariff = self._tariff(
            record.provider,
            record.server_address,
            record.response_model,
            record.request_model,
            detailed.response_service_tier,
            time() // _RATE_LIFETIME_SECONDS,
        )
        if tariff is None:
            return
        has_audio = detailed.audio_input_tokens or detailed.audio_output_tokens
        if tariff.query is not None and (has_audio or (record.input_tokens or 0) > tariff.flat_up_to):
            cost = _ask_list(tariff.query, record, detailed)
        else:
            cost = _flat_cost(tariff.price, record, detailed)
        if cost is not None:
            record.cost_usd, record.price_version = round(cost, 12), tariff.version

    def _find_tariff(
        self,
        provider: str | None,
        host: str | None,
        served: str | None,
        requested: str | None,
        service_tier: str | None,
        _period: float,
    ) -> _Tariff | None:
        # A served name is often the requested one with a date. Any other is another model.
        is_alias = served is None or (requested is not None and served.startswith(requested + "-2"))
        for name in (served, requested if is_alias else None):
            if name is not None and name.lower() in self._models:
                return _Tariff(self._models[name.lower()], self._prices.version)
        model = served or requested
        return None if model is None else _listed(provider, host, model, service_tier)


_NO_DETAILS = Inference()


def _flat_cost(price: Price, record: ModelCall, details: Inference) -> float:
    cost = (record.input_tokens or 0) * price.input + (record.output_tokens or 0) * price.output
    # Each breakdown is already inside a total, so only the difference in rate is added.
    if details.cache_read_tokens and price.cache_read is not None:
        cost += details.cache_read_tokens * (price.cache_read - price.input)
    if details.cache_write_tokens and price.cache_write is not None:
        cost += details.cache_write_tokens * (price.cache_write - price.input)
    if details.reasoning_tokens and price.reasoning is not None:
        cost += details.reasoning_tokens * (price.reasoning - price.output)
    return max(cost, 0) / 1e6


def _listed(provider: str | None, host: str | None, model: str, service_tier: str | None) -> _Tariff | None:
    import genai_prices

    common = {"model_ref": model, "price_context": {"service_tier": service_tier} if service_tier else None}
    queries: list[dict[str, Any]] = [{"provider_api_url": f"https://{host}/"}] if host else []
    queries.append({"provider_id": _LISTED_PROVIDERS.get(provider, provider) if provider else None})
    for query in queries:
        query.update(common)
        try:
            listed = genai_prices.calc_price(genai_prices.Usage(), **query).model_price
        except LookupError:
            continue
        rates, flat_up_to = {}, sys.maxsize
        for ours, theirs in _LISTED_RATES.items():
            rate = getattr(listed, theirs, None)
            if isinstance(rate, Decimal):
                rates[ours] = float(rate)
            elif rate is not None:
                rates[ours] = float(rate.base)
                flat_up_to = min(flat_up_to, *(tier.start for tier in rate.tiers))
        if getattr(listed, "requests_kcount", None):
            flat_up_to = -1
        elif not rates:
            return None
        price = Price(**{"input": 0.0, **rates})
        return _Tariff(price, f"genai-prices {genai_prices.__version__}", query, flat_up_to)
    return None


def _ask_list(query: dict[str, Any], record: ModelCall, details: Inference) -> float | None:
    import genai_prices

    try:
        usage = genai_prices.Usage(
            input_tokens=record.input_tokens,
            output_tokens=record.output_tokens,
            cache_read_tokens=details.cache_read_tokens,
            cache_write_tokens=details.cache_write_tokens,
            output_reasoning_tokens=details.reasoning_tokens,
            input_audio_tokens=details.audio_input_tokens,
            output_audio_tokens=details.audio_output_tokens,
        )
        return float(genai_prices.calc_price(usage, **query).total_price)
    except ValueError:
        return None  # The counts contradict each other, or do not say how much cached input was audio.
