"""Looks a model up in the offline list of `genai-prices`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from spanloom.config.sections import Price
from spanloom_conventions.model.providers import names_of

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "reasoning": "output_reasoning_mtok",
}
# A rate is named after its unit. Those of other units are for a thousand, and end in `kcount`.
_RATE_ENDINGS = {"tokens": "mtok", "characters": "mchars", "seconds": "hours"}


class Listing:
    """One model's entry, for one service tier."""

    def __init__(self, calculate: Callable[[Any], Any], found: Any) -> None:
        import genai_prices

        self._calculate = calculate
        self.version = f"genai-prices {genai_prices.__version__}"
        listed = {key: rate for key, rate in vars(found.model_price).items() if rate is not None}
        self.rates = frozenset(listed)
        # The tiers, speeds and the like that have rates. A cloud that resells a model does not share them.
        is_own = any(model is found.model for model in found.provider.models)
        variants = (found.model.price_variants or ()) if is_own else ()
        self.terms = {term for variant in variants for term in variant.when.items()}
        # The plain rates of tokens are quicker than `cost`, and as right up to this size of input.
        self.flat_up_to = -1 if "requests_kcount" in listed else sys.maxsize
        rates = {"input": 0.0}
        for ours, theirs in _RATES.items():
            if isinstance(rate := listed.get(theirs), Decimal):
                rates[ours] = float(rate)
            elif rate is not None:
                rates[ours] = float(rate.base)
                self.flat_up_to = min(self.flat_up_to, *(tier.start for tier in rate.tiers))
        self.price = Price(**rates)

    def has_rate(self, unit: str) -> bool:
        stem, _, ending = unit.rpartition("_")
        return (
            f"{stem}_{_RATE_ENDINGS[ending]}" if ending in _RATE_ENDINGS else f"{unit}_kcount"
        ) in self.rates

    def cost(self, units: Mapping[str, Any]) -> float | None:
        """None if the counts contradict each other, or do not say how much cached input was audio."""
        import genai_prices

        try:
            return float(self._calculate(genai_prices.Usage(**units)).total_price)
        except ValueError:
            return None


def load() -> None:
    """Called as a model client is imported, so that the first request does not wait for the list."""
    find("openai", None, "gpt-4o", {})


def find(provider: str | None, url: str | None, model: str, terms: Mapping[str, str]) -> Listing | None:
    import genai_prices
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    # A snapshot remembers every name that it is asked about, without bound. This one goes with the listing.
    snapshot = DataSnapshot(get_snapshot().providers, from_auto_update=False)
    places: list[tuple[str | None, str | None]] = [(None, url)] if url else []
    places.append((names_of(provider).price_list or provider if provider else None, None))
    context: Any = terms
    for provider_id, provider_url in places:
        calculate = partial(
            snapshot.calc,
            model_ref=model,
            provider_id=provider_id,
            provider_api_url=provider_url,
            genai_request_timestamp=None,
            price_context=context,
        )
        try:
            found = calculate(genai_prices.Usage())
        except LookupError:
            continue
        listing = Listing(calculate, found)
        # An entry without rates is either free or not known.
        is_free = found.model.id == "moderation" or found.model.id.endswith(":free")
        return listing if listing.rates or is_free else None
    return None
