"""What a reply says was billed, beyond a record's token counts. `runtime.cost` prices it."""

from __future__ import annotations

from typing import Any

from spanloom.formats.members import NUMBER, Json, members_of, total
from spanloom_conventions.model.records import ModelCall

_LARGEST_AMOUNT = 1e15
_BILLS = frozenset(("cost", "cost_in_usd_ticks", "estimated_cost"))
_TICKS_TO_A_DOLLAR = 1e10
_TOKENS = ("input_tokens", "output_tokens")
_COHERE_UNITS = {"search_units": "rerank_searches", "image_tokens": "input_image_tokens"}


def amount(value: Any) -> float | None:
    """A sum of money or a quantity, if the value can be one."""
    return float(value) if type(value) in NUMBER and 0 <= value < _LARGEST_AMOUNT else None


def note_units(record: ModelCall, **units: Any) -> None:
    """Units have the names that `genai-prices` gives them. One that has no price makes the cost partial."""
    if found := {name: quantity for name, quantity in units.items() if amount(quantity)}:
        record.billed_units = (record.billed_units or {}) | found


def check_total(record: ModelCall, stated: Any) -> None:
    """Counts that do not add up to the provider's own total hide something that was billed."""
    if type(stated) is int and stated > 0:
        note_units(record, unexplained=abs(stated - (record.input_tokens or 0) - (record.output_tokens or 0)))


def read_bill(record: ModelCall, usage: Json) -> None:
    """What the server says that it charged: OpenRouter, LiteLLM, Perplexity, xAI and DeepInfra do."""
    if _BILLS.isdisjoint(usage):
        return
    cost = usage.get("cost", usage.get("estimated_cost"))
    billed = amount(members_of(cost).get("total_cost", cost))
    if billed is None and (ticks := amount(usage.get("cost_in_usd_ticks"))):
        billed = ticks / _TICKS_TO_A_DOLLAR
    if billed is None:
        return
    # With the customer's own key, OpenRouter's `cost` is only its fee, and the provider bills the rest.
    if usage.get("is_byok"):
        upstream = amount(members_of(usage.get("cost_details")).get("upstream_inference_cost"))
        billed, record.cost_partial = billed + (upstream or 0), upstream is None or None
    record.billed_usd = billed


def read_billed_units(record: ModelCall, usage: Any) -> None:
    """Cohere's usage. The billed counts are preferred, and leave out its own prompt template."""
    given = members_of(usage)
    counts = members_of(given.get("billed_units") or given.get("tokens"))
    note_units(
        record,
        **{
            _COHERE_UNITS.get(name, "unexplained"): n
            for name, n in counts.items()
            if n and name not in _TOKENS
        },
    )
    if counts:  # Bedrock's replies have none, and its headers have already given the count.
        record.input_tokens = total(counts.get("input_tokens"), counts.get("image_tokens"))
        record.output_tokens = total(counts.get("output_tokens"))
