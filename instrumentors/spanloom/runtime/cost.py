"""The cost of a model call: what a gateway billed, else the user's prices, else the `genai-prices` list.

A cost is partial when something that was billed is not in it, or is in it at another rate than its own.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import lru_cache
from time import time_ns

import msgspec

from spanloom.config.sections import Price, Prices
from spanloom.runtime import price_list
from spanloom.runtime.price_list import Listing
from spanloom_conventions.model.records import Inference, ModelCall

GATEWAY = "gateway"
# Listed prices change by date and by time of day, on the quarter hour.
_RATE_LIFETIME_NANOSECONDS = 900 * 10**9
_STANDARD_TIERS = (None, "default", "standard", "auto", "on_demand", "unspecified")
# A record's counts, and their names in the list.
_COUNTS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_write_tokens": "cache_write_tokens",
    "reasoning_tokens": "output_reasoning_tokens",
}
_AUDIO_COUNTS = {"audio_input_tokens": "input_audio_tokens", "audio_output_tokens": "output_audio_tokens"}
# These tokens never cost the plain rate. Any others do, unless the list has a rate for them.
_DEARER_TOKENS = (
    "cache_write_1h_tokens",
    "cache_write_12h_tokens",
    "output_image_tokens",
    "output_audio_tokens",
)
_BREAKDOWNS = ("_tokens", "_audio_seconds")  # endings of the units that are part of another
_SEARCHES = ("web_searches", "storage_searches", "rerank_searches")
_NO_UNITS: Mapping[str, float] = {}
_NO_DETAILS = Inference()


class _Tariff(msgspec.Struct, frozen=True):
    price: Price
    version: str
    listing: Listing | None
    is_own: bool
    is_exact: bool  # It is for the call's service tier, speed and region.
    flat_up_to: int  # the size of input up to which `price` holds


class Pricer:
    def __init__(self, prices: Prices | None) -> None:
        self._prices = prices or Prices()
        self._models = {name.lower(): price for name, price in self._prices.models.items()}
        self._tariff = lru_cache(maxsize=256)(self._find_tariff)

    def price(self, record: ModelCall) -> None:
        """Set the record's cost and price version. An unknown model gets neither."""
        details = _details_of(record)
        if record.error_type and record.input_tokens is None and record.billed_usd is None:
            return  # A request that was refused is not billed for what it asked.
        if (billed := record.billed_usd) is not None:
            record.cost_usd, record.price_version = float(billed), GATEWAY
            return
        units = record.billed_units or _NO_UNITS
        if record.input_tokens is None and record.output_tokens is None and not units:
            return
        tariff = self._tariff(
            record.provider,
            record.server_address,
            record.server_path,
            record.response_model,
            record.request_model,
            details.response_service_tier,
            tuple(terms.items()) if (terms := record.price_terms) else (),
            time_ns() // _RATE_LIFETIME_NANOSECONDS,
        )
        if tariff is None:
            return
        if details.audio_input_tokens or details.audio_output_tokens:
            units = {
                theirs: n for ours, theirs in _AUDIO_COUNTS.items() if (n := getattr(record, ours))
            } | dict(units)
        if units or (record.input_tokens or 0) > tariff.flat_up_to:
            usd, is_whole = _itemised_cost(tariff, record, units)
        else:
            usd, is_whole = _flat_cost(tariff.price, record)
        for call in record.further_calls or ():
            call.provider, call.server_address = record.provider, record.server_address
            self.price(call)
            usd, is_whole = (
                usd + (call.cost_usd or 0),
                is_whole and not (call.cost_usd is None or call.cost_partial),
            )
        if not (is_whole and tariff.is_exact):
            record.cost_partial = True
        if usd > 0 or is_whole:
            # To twelve places. `round` with a number of places goes by way of text, and is slow.
            record.cost_usd, record.price_version = round(max(usd, 0) * 1e12) / 1e12, tariff.version

    def _find_tariff(
        self,
        provider: str | None,
        host: str | None,
        path: str | None,
        served: str | None,
        requested: str | None,
        service_tier: str | None,
        other_terms: tuple[tuple[str, str], ...],
        _period: int,
    ) -> _Tariff | None:
        if (model := served or requested) is None:
            return None
        terms = dict(other_terms) | ({"service_tier": service_tier} if service_tier else {})
        unusual = {name: term for name, term in terms.items() if term not in _STANDARD_TIERS}
        listing = price_list.find(provider, host and f"https://{host}{path or '/'}", model, terms)
        # A served name is often the requested one with a date. Any other is another model.
        is_alias = requested is not None and model.startswith(requested + "-2")
        for name in (model, requested if is_alias else None):
            if name is not None and (own := self._models.get(name.lower())) is not None:
                return _Tariff(own, self._prices.version, listing, True, not unusual, sys.maxsize)
        if listing is None:
            return None
        is_exact = unusual.items() <= listing.terms
        return _Tariff(listing.price, listing.version, listing, False, is_exact, listing.flat_up_to)


def _details_of(record: ModelCall) -> Inference:
    """Embeddings and reranks have no cached, reasoning or audio tokens."""
    return record if isinstance(record, Inference) else _NO_DETAILS


def _flat_cost(price: Price, record: ModelCall) -> tuple[float, bool]:
    """The cost of the tokens, and whether their counts agree with each other."""
    details = _details_of(record)
    read, written = record.input_tokens or 0, record.output_tokens or 0
    micro_usd = read * price.input + written * price.output
    # Each breakdown is already inside a total, so only the difference in rate is added.
    if (cached := details.cache_read_tokens or 0) and price.cache_read is not None:
        micro_usd += cached * (price.cache_read - price.input)
    if (stored := details.cache_write_tokens or 0) and price.cache_write is not None:
        micro_usd += stored * (price.cache_write - price.input)
    if (reasoning := details.reasoning_tokens or 0) and price.reasoning is not None:
        micro_usd += reasoning * (price.reasoning - price.output)
    return micro_usd / 1e6, cached + stored <= read and reasoning <= written and (read > 0 or written == 0)


def _itemised_cost(tariff: _Tariff, record: ModelCall, units: Mapping[str, float]) -> tuple[float, bool]:
    """For a call with fees, media or a long prompt: its cost, and whether everything had a rate."""
    listing, price = tariff.listing, tariff.price
    if listing is not None and not listing.rates and not tariff.is_own:
        return 0, True  # The model is free.
    listed = {name: n for name, n in units.items() if listing is not None and listing.has_rate(name)}
    # A model that makes only images or speech has their rate as its plain one.
    dearer = () if _details_of(record).output_type in ("image", "speech") else _DEARER_TOKENS
    unpriced = {name for name in units.keys() - listed if name in dearer or not name.endswith(_BREAKDOWNS)}
    if listing is not None and not tariff.is_own:
        counts = {theirs: getattr(record, ours, None) for ours, theirs in _COUNTS.items()}
        if (usd := listing.cost(counts | listed)) is not None:
            return usd, not unpriced
    usd, is_whole = _flat_cost(price, record)
    if price.searches is not None:
        usd += sum(units.get(name, 0) for name in _SEARCHES) * price.searches / 1000
        unpriced.difference_update(_SEARCHES)
        listed = {name: n for name, n in listed.items() if name not in _SEARCHES}
    fees = {name: n for name, n in listed.items() if not name.endswith("_tokens")}
    if listing is not None and fees:
        usd += listing.cost(fees) or 0
    # Tokens that the list prices apart, such as audio, went in at the plain rate.
    return usd, is_whole and tariff.is_own and not unpriced and len(fees) == len(listed)
