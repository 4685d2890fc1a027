"""`usage` in OpenAI's formats, with the members that compatible servers add or move."""

from __future__ import annotations

from typing import Any

from spanloom.formats.billing import check_total, note_units, read_bill
from spanloom.formats.members import Json, count, members_of, total
from spanloom_conventions.model.records import Inference

# A breakdown is looked for in the details, and then beside the totals.
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_BREAKDOWNS = frozenset((*_CACHE_READS, *_CACHE_WRITES, "reasoning_tokens", "citation_tokens"))
_FEES = frozenset((
    "num_search_queries", "num_sources_used", "num_server_side_tools_used", "server_tool_use",
    "server_tool_use_details", "prompt_audio_seconds",
))  # fmt: skip


def read_usage(record: Inference, given: Any) -> None:
    """`given` is a dict or an object, of Chat Completions or of Responses."""
    usage = members_of(given)
    get = usage.get
    read_bill(record, usage)
    inputs = total(get("prompt_tokens") or get("input_tokens", get("prompt_tokens")))
    outputs = total(get("completion_tokens") or get("output_tokens", get("completion_tokens")))
    if not (inputs or outputs):
        return  # A server that does not count sends zeros.
    record.input_tokens, record.output_tokens = inputs, outputs
    input_details = members_of(
        get("prompt_tokens_details") or get("input_tokens_details") or get("input_token_details")
    )
    output_details = members_of(get("completion_tokens_details") or get("output_tokens_details"))
    if any(input_details.values()) or any(output_details.values()) or not _BREAKDOWNS.isdisjoint(usage):
        _read_breakdowns(record, usage, input_details, output_details)
    if not _FEES.isdisjoint(usage):
        _read_fees(record, usage)
    stated_total = count(get("total_tokens"))
    if inputs is not None and (stated_total != inputs + (outputs or 0) or "citation_tokens" in usage):
        _add_counts_kept_apart(record, usage, stated_total)


def _first(names: tuple[str, ...], *places: Json) -> int | None:
    return next((n for place in places for name in names if (n := count(place.get(name)))), None)


def _read_breakdowns(record: Inference, usage: Json, input_details: Json, output_details: Json) -> None:
    record.cache_read_tokens = _first(_CACHE_READS, input_details, usage)
    record.cache_write_tokens = _first(_CACHE_WRITES, input_details, usage)
    record.reasoning_tokens = _first(("reasoning_tokens",), output_details, usage)
    record.audio_input_tokens = count(input_details.get("audio_tokens"))
    record.audio_output_tokens = count(output_details.get("audio_tokens"))
    lifetimes = members_of(
        input_details.get("cache_write_tokens_details") or input_details.get("cache_creation_token_details")
    )
    note_units(
        record,
        input_image_tokens=input_details.get("image_tokens"),
        input_video_tokens=input_details.get("video_tokens"),
        output_image_tokens=output_details.get("image_tokens"),
        cache_write_1h_tokens=lifetimes.get("ephemeral_1h_input_tokens"),
        cache_write_12h_tokens=lifetimes.get("ttl_12h_tokens"),
    )


def _add_counts_kept_apart(record: Inference, usage: Json, stated_total: int | None) -> None:
    """Some servers leave thinking out of the output, or cached tokens out of the input. Totals show it."""
    inputs, outputs = record.input_tokens or 0, record.output_tokens or 0
    reasoning = record.reasoning_tokens or 0
    cached = (record.cache_read_tokens or 0) + (record.cache_write_tokens or 0)
    missing = stated_total - inputs - outputs if stated_total else 0
    if citations := count(usage.get("citation_tokens")):
        # Perplexity leaves citation and reasoning tokens out of its total too.
        record.output_tokens = outputs + reasoning + citations
        note_units(record, output_citation_tokens=citations)
        return
    if cached and missing != reasoning and missing in (cached, cached + reasoning):
        record.input_tokens, missing = inputs + cached, missing - cached
    if missing > 0:
        record.output_tokens = outputs + missing
        note_units(record, unexplained=reasoning and abs(missing - reasoning))
    elif stated_total is None and reasoning > outputs:
        record.output_tokens = outputs + reasoning
    elif stated_total is None and record.output_tokens is None:
        note_units(record, unexplained=1)
    check_total(record, stated_total)


def _read_fees(record: Inference, usage: Json) -> None:
    tools = members_of(usage.get("server_tool_use") or usage.get("server_tool_use_details"))
    note_units(
        record,
        web_searches=usage.get("num_search_queries") or tools.get("web_search_requests"),
        server_tools=usage.get("num_server_side_tools_used") or usage.get("num_sources_used"),
        audio_seconds=usage.get("prompt_audio_seconds"),
        input_audio_seconds=usage.get("prompt_audio_seconds"),
    )
