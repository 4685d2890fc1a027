"""Sorts a span's keys by convention, and tells which kind of record they describe."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions.model import records
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import genai, indexed, legacy, neutral, openinference
from spanloom_conventions.tables.rows import Groups, Spread
from spanloom_conventions.tables.unmapped import OPENINFERENCE_UNMAPPED

GENAI = 1
OPENINFERENCE = 2
# OpenInference also has keys such as `metadata` and `session.id`, which any span may use.
SURELY_OPENINFERENCE = 4
BOOKKEEPING = 8  # of an earlier translation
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
_OPENINFERENCE_KEYS = {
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
_MAX_REMEMBERED_KEYS = 8192
_MAX_REMEMBERED_LENGTH = 256
_MAX_REMEMBERED_SPAN = 128  # keys

# By list and index: each member, with its key.
_Layout = dict[str, dict[int, list[tuple[str, str]]]]


class Place(NamedTuple):
    family: int
    # For an entry of a list or of a spread dict, which has the index -1.
    group: str | None = None
    position: int = -1
    member: str = ""


def _family(key: str) -> int:
    if key in (neutral.RECEIPT, neutral.UNMAPPED) or key.startswith(neutral.UNMAPPED + "."):
        return BOOKKEEPING
    if key in _GENAI_KEYS or key in _OPENLLMETRY_KEYS or key.startswith(_GENAI_PREFIXES):
        return GENAI
    if key.removesuffix(neutral.REF_SUFFIX) in _OPENINFERENCE_KEYS:
        return OPENINFERENCE | SURELY_OPENINFERENCE if key.startswith(_SURE_PREFIXES) else OPENINFERENCE
    return 0


class _Places(dict[str, Place]):
    def __missing__(self, key: str) -> Place:
        if spread := next((name for name in _SPREADS if key.startswith(name + ".")), None):
            place = Place(_family(spread), spread, -1, key[len(spread) + 1 :])
        elif entry := indexed.split(key):
            place = Place(_family(entry[0]), *entry)
        else:
            place = Place(_family(key))
        if len(self) >= _MAX_REMEMBERED_KEYS:
            self.clear()
        if len(key) <= _MAX_REMEMBERED_LENGTH:
            self[key] = place
        return place


PLACES = _Places()


class KeyIndex(NamedTuple):
    families: int
    groups: Groups
    # The keys, without the entries of either convention's lists. Spans from one place in the code share them.
    outline: tuple[str, ...]


def _sort_keys(keys: tuple[str, ...]) -> tuple[int, _Layout, tuple[str, ...]]:
    families = 0
    layout: _Layout = {}
    outline = []
    for key in keys:
        family, group, position, member = PLACES[key]
        families |= family
        if group is None or not family:
            outline.append(key)
        if group is not None:
            layout.setdefault(group, {}).setdefault(position, []).append((member, key))
    if not families & SURELY_OPENINFERENCE:
        families &= GENAI
    ordered = {group: dict(sorted(places.items())) for group, places in layout.items()}
    return families & FAMILIES["both"], ordered, tuple(outline)


_sorted_keys = lru_cache(maxsize=256)(_sort_keys)


def survey(attributes: Mapping[str, Any]) -> KeyIndex:
    keys = tuple(attributes)
    families, layout, outline = _sorted_keys(keys) if len(keys) <= _MAX_REMEMBERED_SPAN else _sort_keys(keys)
    groups: Groups = {}
    for group, places in layout.items():
        entries = groups[group] = {}
        for position, members in places.items():
            entry = entries[position] = {}
            for member, key in members:
                entry[member] = attributes[key]
    if not families and is_tool_call(attributes):
        families = GENAI
    return KeyIndex(families, groups, outline)


def is_tool_call(attributes: Mapping[str, Any]) -> bool:
    return bool(attributes.get(neutral.MCP_METHOD) == "tools/call")


def operation_of(attributes: Mapping[str, Any]) -> str | None:
    for key in _OPERATION_KEYS:
        if key in attributes and isinstance(word := attributes[key], str) and word != "unknown":
            return legacy.OPERATIONS.get(word, word)
    return None


def kind_of(attributes: Mapping[str, Any], operation: str | None, chain: type[Record]) -> type[Record]:
    """`chain` is what an OpenInference CHAIN is when nothing on it says more."""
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
