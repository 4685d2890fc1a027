"""Token counts of Gemini and Vertex AI. Each kind of media has its own rate."""

from __future__ import annotations

from typing import Any

from spanloom.formats.billing import check_total, note_units
from spanloom.formats.gemini.contents import camel_cased, enum_name
from spanloom.formats.members import Json, count, members_of, total
from spanloom_conventions.model.records import Inference, ModelCall

# The pages of a document are billed as images.
_MEDIA = {"audio": "audio", "image": "image", "document": "image", "video": "video"}
_TRAFFIC = {
    "on_demand": None,
    "traffic_type_unspecified": None,
    "on_demand_priority": "priority",
    "on_demand_flex": "flex",
}
# The names in the Interactions API, and those in `generateContent`.
_INTERACTION_NAMES = {
    "total_input_tokens": "promptTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tokens": "totalTokenCount",
    "input_tokens_by_modality": "promptTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
}


def read_usage(record: Inference, given: Any) -> None:
    """`given` is `usageMetadata`: the JSON, or the SDK's object."""
    usage = given if type(given) is dict and "promptTokenCount" in given else camel_cased(members_of(given))
    get = usage.get
    # Tool results and thoughts are billed, and are counted apart from the prompt and the answer.
    record.input_tokens = total(get("promptTokenCount"), get("toolUsePromptTokenCount"))
    record.output_tokens = total(get("candidatesTokenCount"), get("thoughtsTokenCount"))
    if cached := count(get("cachedContentTokenCount")):
        record.cache_read_tokens = cached
    if thoughts := count(get("thoughtsTokenCount")):
        record.reasoning_tokens = thoughts
    traffic = enum_name(get("trafficType"))
    if tier := (traffic and _TRAFFIC.get(traffic, traffic)) or enum_name(get("serviceTier")):
        record.response_service_tier = tier
    check_total(record, get("totalTokenCount"))
    media = note_modalities(
        record, "input_{}_tokens", get("promptTokensDetails"), get("toolUsePromptTokensDetails")
    )
    if "audio" in media:
        record.audio_input_tokens = media["audio"]
    if audio := note_modalities(record, "output_{}_tokens", get("candidatesTokensDetails")).get("audio"):
        record.audio_output_tokens = audio
    if media and (details := get("cacheTokensDetails")):
        # Zeros are kept here, because they say that none of this kind of media was cached.
        from_cache = dict.fromkeys(media, 0) | _by_modality(details)
        record.billed_units = (record.billed_units or {}) | {
            f"cache_{kind}_read_tokens": n for kind, n in from_cache.items()
        }


def read_interaction_usage(record: Inference, given: Any) -> None:
    usage = members_of(given)
    read_usage(record, {renamed: usage.get(name) for name, renamed in _INTERACTION_NAMES.items()})
    searches = total(*[each.get("count") for each in _entries(usage.get("grounding_tool_count"))])
    note_units(record, grounded_prompts=searches)


def note_modalities(record: ModelCall, unit: str, *details: Any) -> dict[str, int]:
    media = _by_modality(*details)
    if media:
        note_units(record, **{unit.format(kind): tokens for kind, tokens in media.items()})
    return media


def _by_modality(*details: Any) -> dict[str, int]:
    media: dict[str, int] = {}
    for listed in details:
        for entry in _entries(listed):
            kind = entry.get("modality") != "TEXT" and _MEDIA.get(enum_name(entry.get("modality")) or "")
            if kind and (tokens := total(*map(entry.get, ("tokenCount", "token_count", "tokens")))):
                media[kind] = media.get(kind, 0) + tokens
    return media


def _entries(listed: Any) -> list[Json]:
    return [members_of(entry) for entry in listed] if isinstance(listed, list) else []
