"""The cost of a model call: what a gateway billed, else the user's prices, else the `genai-prices` list."""

from __future__ import annotations

import sys
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from time import time_ns
from typing import Any

import msgspec

from spanloom.config.sections import Price, Prices
from spanloom_conventions.model.records import ModelCall

GATEWAY = "gateway"
# Listed prices change by date and by time of day, on the quarter hour.
_RATE_LIFETIME_NANOSECONDS = 900 * 10**9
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
_LISTED_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_write_tokens": "cache_write_tokens",
    "reasoning_tokens": "output_reasoning_tokens",
    "audio_input_tokens": "input_audio_tokens",
    "audio_output_tokens": "output_audio_tokens",
}


# Takes a `genai_prices.Usage`, and gives the list's calculation for one model.
_Query = Callable[[Any], Any]


class _Tariff(msgspec.Struct, frozen=True):
    price: Price
    version: str
    # For a listed model: how to ask the list itself, and the input size up to which `price` is exact.
    query: _Query | None = None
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
        fields = record.__dict__
        get = fields.get
        if (billed := get("billed_usd")) is not None:
            record.cost_usd, record.price_version = billed, GATEWAY
            return
        read, written = get("input_tokens"), get("output_tokens")
        if read is None and written is None:
            return
        tariff = self._tariff(
            get("provider"),
            get("server_address"),
            get("response_model"),
            get("request_model"),
            get("response_service_tier"),
            time_ns() // _RATE_LIFETIME_NANOSECONDS,
        )
        if tariff is None:
            return
        read, price = read or 0, tariff.price
        if tariff.query is not None and (
            read > tariff.flat_up_to or get("audio_input_tokens") or get("audio_output_tokens")
        ):
            if (micro_usd := _ask_list(tariff.query, fields)) is None:
                return
        else:
            micro_usd = read * price.input + (written or 0) * price.output
            # Each breakdown is already inside a total, so only the difference in rate is added.
            if (tokens := get("cache_read_tokens")) and price.cache_read is not None:
                micro_usd += tokens * (price.cache_read - price.input)
            if (tokens := get("cache_write_tokens")) and price.cache_write is not None:
                micro_usd += tokens * (price.cache_write - price.input)
            if (tokens := get("reasoning_tokens")) and price.reasoning is not None:
                micro_usd += tokens * (price.reasoning - price.output)
        # To twelve places. `round` with a number of places goes by way of text, and is slow.
        fields["cost_usd"] = round(micro_usd * 1e6) / 1e12 if micro_usd > 0 else 0.0
        fields["price_version"] = tariff.version

    def _find_tariff(
        self,
        provider: str | None,
        host: str | None,
        served: str | None,
        requested: str | None,
        service_tier: str | None,
        _period: int,
    ) -> _Tariff | None:
        # A served name is often the requested one with a date. Any other is another model.
        is_alias = served is None or (requested is not None and served.startswith(requested + "-2"))
        for name in (served, requested if is_alias else None):
            if name is not None and name.lower() in self._models:
                return _Tariff(self._models[name.lower()], self._prices.version)
        model = served or requested
        return None if model is None else _listed(provider, host, model, service_tier)


def _listed(provider: str | None, host: str | None, model: str, service_tier: str | None) -> _Tariff | None:
    import genai_prices
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    # A snapshot remembers every name that it is asked about, without bound. This one goes with the tariff.
    snapshot = DataSnapshot(get_snapshot().providers, from_auto_update=False)
    context: Any = {"service_tier": service_tier} if service_tier else None
    places: list[tuple[str | None, str | None]] = [(None, f"https://{host}/")] if host else []
    places.append((_LISTED_PROVIDERS.get(provider, provider) if provider else None, None))
    for provider_id, url in places:
        query = partial(
            snapshot.calc,
            model_ref=model,
            provider_id=provider_id,
            provider_api_url=url,
            genai_request_timestamp=None,
            price_context=context,
        )
        try:
            listed = query(genai_prices.Usage()).model_price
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


def _ask_list(query: _Query, fields: dict[str, Any]) -> float | None:
    """In millionths of a dollar."""
    import genai_prices

    try:
        usage = genai_prices.Usage(**{theirs: fields.get(ours) for ours, theirs in _LISTED_USAGE.items()})
        return float(query(usage).total_price * 10**6)
    except ValueError:
        return None  # The counts contradict each other, or do not say how much cached input was audio.
