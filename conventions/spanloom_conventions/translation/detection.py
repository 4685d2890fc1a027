"""Tells from a span's keys which conventions it is in, and which kind of record it describes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions.model import records
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import genai, indexed, legacy, neutral, openinference
from spanloom_conventions.tables.rows import Attributes, Lists, Spread
from spanloom_conventions.tables.unmapped import OPENINFERENCE_UNMAPPED

# The family of a key, as bits, since a span can have keys of several.
GENAI = 1
OPENINFERENCE = 2
# OpenInference also has keys such as `metadata` and `session.id`, which any span may use.
SURELY_OPENINFERENCE = 4
ROUND_TRIP = 8  # what an earlier translation kept for the way back
FAMILIES = {"genai": GENAI, "openinference": OPENINFERENCE, "both": GENAI | OPENINFERENCE}

_OPERATION_KEYS = (genai.OPERATION, neutral.OWN_PREFIX + "operation", legacy.REQUEST_TYPE, legacy.SPAN_KIND)
_BY_OPERATION: dict[str | None, type[Record]] = {
    **{kind.operation: kind for kind in records.RECORD_TYPES if kind.operation},
    "text_completion": records.Inference,
    "generate_content": records.Inference,
    "create_agent": records.Agent,
    "plan": records.Agent,
}
_BY_KIND = {word: kind for kind, word in reversed(openinference.KINDS.items())}
# For a span that names no operation: the first of these keys that it has.
_BY_KEY: dict[str, type[Record]] = {
    "gen_ai.tool.name": records.Tool,
    "gen_ai.evaluation.name": records.Evaluation,
    "gen_ai.request.model": records.Inference,
    "gen_ai.response.model": records.Inference,
    Span.LLM_MODEL_NAME: records.Inference,
    "gen_ai.agent.name": records.Agent,
    "gen_ai.prompt.name": records.Prompt,
    "gen_ai.provider.name": records.Inference,
    legacy.SYSTEM: records.Inference,
    "db.system.name": records.Sql,
    neutral.ATTEMPT: records.Attempt,
}

_GENAI_KEYS = {
    row.key for table in (genai.table("0.1"), legacy.TABLE) for rows in table.values() for row in rows
}
_GENAI_PREFIXES = ("gen_ai.", "traceloop.", "llm.usage.", "llm.openai.", "llm.anthropic.")
_OPENLLMETRY_KEYS = (
    "llm.headers",
    "llm.user",
    "llm.request.reasoning_effort",
    "llm.request.repetition_penalty",
)
# `user.id` is OpenTelemetry's own as well, so it suits a span in either convention.
OPENINFERENCE_KEYS = {
    *(
        row.key
        for rows in openinference.TABLE.values()
        for row in rows
        if not row.key.startswith(neutral.OWN_PREFIX)
    ),
    *OPENINFERENCE_UNMAPPED,
    Span.EVALUATIONS,
} - {Span.USER_ID}
_SURE_PREFIXES = ("openinference.span.", "llm.", "retrieval.", "reranker.", "embedding.")
_SPREADS = [
    row.key
    for table in (neutral.TABLE, legacy.TABLE)
    for rows in table.values()
    for row in rows
    if isinstance(row, Spread)
]


@lru_cache(maxsize=4096)
def _place_in_list(key: str) -> tuple[str, int, str] | None:
    """The list, index and member that a key stands for. A spread dict is a list of one."""
    spread = next((name for name in _SPREADS if key.startswith(name + ".")), None)
    return (spread, 0, key[len(spread) + 1 :]) if spread else indexed.split(key)


@lru_cache(maxsize=4096)
def family_of(key: str) -> int:
    if place := _place_in_list(key):
        key = place[0]
    if key in (neutral.ROUND_TRIP, neutral.UNMAPPED) or key.startswith(neutral.UNMAPPED + "."):
        return ROUND_TRIP
    if key in _GENAI_KEYS or key in _OPENLLMETRY_KEYS or key.startswith(_GENAI_PREFIXES):
        return GENAI
    if key.removesuffix(neutral.REF_SUFFIX) in OPENINFERENCE_KEYS:
        return OPENINFERENCE | SURELY_OPENINFERENCE if key.startswith(_SURE_PREFIXES) else OPENINFERENCE
    return 0


def families_of(attributes: Attributes, is_spanloom: bool = False) -> int:
    """The conventions that a span is in, as bits. Our own SQL spans show theirs only by identity keys."""
    families = OPENINFERENCE if is_spanloom and Span.USER_ID in attributes else 0
    for family in set(map(family_of, attributes)):
        families |= family
    families &= GENAI | OPENINFERENCE if is_spanloom or families & SURELY_OPENINFERENCE else GENAI
    return families or (GENAI if is_spanloom or is_tool_call(attributes) else 0)


def lists_of(attributes: Attributes) -> Lists:
    found: dict[str, dict[int, Attributes]] = {}
    for key, value in attributes.items():
        if place := _place_in_list(key):
            name, index, member = place
            found.setdefault(name, {}).setdefault(index, {})[member] = value
    return {name: [entries[index] for index in sorted(entries)] for name, entries in found.items()}


def is_indexed(key: str) -> bool:
    """Whether a key is part of a flattened list."""
    return (place := _place_in_list(key)) is not None and place[0] not in _SPREADS


def is_tool_call(attributes: Mapping[str, Any]) -> bool:
    return bool(attributes.get(neutral.MCP_METHOD) == "tools/call")


def operation_of(attributes: Mapping[str, Any]) -> str | None:
    for key in _OPERATION_KEYS:
        if key in attributes and isinstance(word := attributes[key], str) and word != "unknown":
            return legacy.OPERATIONS.get(word, word)
    return None


def kind_of(attributes: Mapping[str, Any], operation: str | None, chain: type[Record]) -> type[Record]:
    """The span's record type. `chain` is used for an OpenInference CHAIN that says nothing more."""
    if operation in _BY_OPERATION:
        return _BY_OPERATION[operation]
    word = attributes.get(Span.OPENINFERENCE_SPAN_KIND)
    kind = _BY_KIND.get(word.upper()) if isinstance(word, str) else None
    if kind is records.Workflow and operation is None:
        if neutral.OWN_PREFIX + "name" in attributes:
            return kind
        if Span.GRAPH_NODE_NAME in attributes:
            return records.Step
        return records.Attempt if neutral.ATTEMPT in attributes else chain
    if kind is not None and kind is not records.Workflow:
        return kind
    if operation is not None and operation.startswith("invoke_"):
        return records.Workflow
    if is_tool_call(attributes):
        return records.Tool
    fallback = Record if operation is None else records.Step
    return next((kind for key, kind in _BY_KEY.items() if key in attributes), fallback)
