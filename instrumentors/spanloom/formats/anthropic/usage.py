"""`usage` in the Messages API."""

from __future__ import annotations

from typing import Any

from spanloom.formats.billing import note_units, read_bill
from spanloom.formats.members import Json, count, members_of, string, total
from spanloom_conventions.model.records import Inference

_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_STANDARD_PRICE_TERMS = {"speed": (None, "standard"), "inference_geo": (None, "global", "not_available")}
_FEES = {"web_search_requests": "web_searches"}
_FREE_TOOLS = ("web_fetch_requests", "tool_search_requests")


def read_usage(record: Inference, given: Any) -> None:
    """`given` is a dict or an object."""
    usage = members_of(given)
    read_bill(record, usage)
    if tier := string(usage.get("service_tier")):
        record.response_service_tier = tier
    for name, standard_terms in _STANDARD_PRICE_TERMS.items():
        if (term := string(usage.get(name))) not in standard_terms:
            record.price_terms = (record.price_terms or {}) | {name: str(term)}
    if isinstance(iterations := usage.get("iterations"), list) and iterations:
        _read_iterations(record, usage, [members_of(each) for each in iterations])
    else:
        _read_counts(record, usage)
    if details := usage.get("output_tokens_details"):
        record.reasoning_tokens = count(members_of(details).get("thinking_tokens"))
    for tool, uses in members_of(usage.get("server_tool_use")).items():
        if tool not in _FREE_TOOLS:
            note_units(record, **{_FEES.get(tool, "server_tools"): uses})


def _read_counts(record: Inference, usage: Json) -> None:
    uncached, output, read, written = map(usage.get, _COUNTS)
    if read := read and total(read):
        record.cache_read_tokens = read
    if written := written and total(written):
        record.cache_write_tokens = written
        note_units(record, cache_write_1h_tokens=_hour_long_writes(usage))
    record.input_tokens, record.output_tokens = total(uncached, read or None, written or None), total(output)


def _hour_long_writes(usage: Json) -> Any:
    return members_of(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")


def _read_iterations(record: Inference, usage: Json, passes: list[Json]) -> None:
    """The outer counts leave out compaction and fallback, which are billed. An advisor is priced apart."""
    own = [each for each in passes if each.get("type") != "advisor_message"] or [usage]
    summed: Json = {name: total(*[each.get(name) for each in own]) for name in _COUNTS}
    summed["cache_creation"] = {"ephemeral_1h_input_tokens": total(*map(_hour_long_writes, own))}
    _read_counts(record, summed)
    # After a fallback, the tokens of the model that declined are not at the served model's rates.
    note_units(
        record, other_models=len({string(each.get("model")) for each in own} - {None, record.response_model})
    )
    advice = []
    for each in passes:
        if each.get("type") == "advisor_message":
            advice.append(Inference(response_model=string(each.get("model"))))
            _read_counts(advice[-1], each)
    record.further_calls = advice or None
