"""Says what an attribute of someone else's span holds, so that a privacy policy can be applied to it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import Enum, auto
from functools import cache, lru_cache
from typing import Any, NamedTuple

from spanloom_conventions.model import records
from spanloom_conventions.model.fields import Role
from spanloom_conventions.tables import genai, key_maps, legacy, neutral
from spanloom_conventions.tables.rows import Derived, Flat, Key, Row, rows_for


class Holds(Enum):
    JOIN_KEY = auto()
    NAME = auto()  # metadata that a convention defines
    FREE_TEXT = auto()  # metadata that anyone may have written
    USER_ID = auto()
    URL = auto()
    PARAMETERS = auto()  # JSON of a request's settings, often with more besides
    STATEMENT = auto()
    SQL_VALUE = auto()
    STACK_TRACE = auto()
    CONTENT = auto()
    LIKELY_CONTENT = auto()  # content unless it is a number
    UNKNOWN = auto()  # On an AI library's span it is likely content, and on any other free text.


class KeyClass(NamedTuple):
    holds: Holds
    field: str = "input"  # the record field whose rules apply
    root: str = ""  # the key of the list that a flattened key belongs to
    member: str = ""  # the last word of a flattened key


REDACTED_PREFIX = "spanloom.redacted."
TENANT = "app.tenant"
USER_ID_HASH = "app.user.id_hash"
CONVERSATIONS = ("gen_ai.conversation.id", "session.id")

_BY_HAND = {
    Holds.JOIN_KEY: "tool_call.id graph.node.id graph.node.parent_id gen_ai.agent.id jsonrpc.request.id",
    Holds.NAME: (
        "exception.type exception.escaped db.system db.name db.operation http.host http.method http.scheme "
        "http.request.method url.scheme gen_ai.tool.status gen_ai.event.start_time gen_ai.event.end_time "
        "openinference.span.kind prompt.vendor"
    ),
    Holds.FREE_TEXT: "http.route url.path url.template user_agent.original gen_ai.agent.tools langfuse.tags",
    Holds.USER_ID: (
        "user.id user.name user.email user.full_name enduser.id llm.user gen_ai.user gen_ai.request.user "
        "traceloop.association.properties.user_id langfuse.user.id"
    ),
    Holds.URL: "url.full url.query url.original url.fragment http.url http.target mcp.resource.uri",
    Holds.PARAMETERS: "llm.invocation_parameters embedding.invocation_parameters",
    Holds.STATEMENT: "db.statement db.query.text",
    Holds.STACK_TRACE: "exception.stacktrace error.stack code.stacktrace",
}
# Content keys that are in none of our tables, each with the field whose rules apply to it.
_OTHER_CONTENT = {
    "error_message": "exception.message error.message otel.status_description",
    "input": "input.value input.images input.documents llm.prompts",
    "output": "output.value output.images output.documents llm.choices llm.function_call",
    "tool_definitions": "tool.parameters tool.json_schema",
}
_BY_ROLE = {Role.JOIN_KEY: Holds.JOIN_KEY, Role.LABEL: Holds.FREE_TEXT, Role.TOOL_NAME: Holds.FREE_TEXT}
# What a framework's run was given is content, although its key holds labels on Spanloom's own spans.
_RUN_METADATA = ("metadata", "traceloop.association.properties")
_STANDARD_PREFIXES = (
    "net.",
    "network.",
    "server.",
    "client.",
    "thread.",
    "code.",
    "rpc.system",
    "rpc.method",
)
# The members of a GenAI event that say what its message is.
_EVENT_MEMBERS = {"role": Holds.FREE_TEXT, "finish_reason": Holds.FREE_TEXT, "id": Holds.JOIN_KEY}
# A span with one of these describes a model call, an agent or a tool.
_AI_MARKS = frozenset((
    genai.OPERATION, "gen_ai.provider.name", legacy.SYSTEM, legacy.REQUEST_TYPE, legacy.SPAN_KIND,
    "openinference.span.kind", "mlflow.spanType", "langsmith.span.kind", "langfuse.observation.type",
))  # fmt: skip
_SQL_VALUES = ("db.query.parameter", "db.operation.parameter", "db.statement.parameters", "db.params")
_AI_PREFIXES = (
    "gen_ai.", "llm.", "ai.", "traceloop.", "langfuse.", "langsmith.", "mlflow.", "embedding.", "retrieval.",
    "reranker.", "tool.", "crewai.", "db.query.result", "db.search.", neutral.OWN_PREFIX,
)  # fmt: skip
_CONTENT_WORD = re.compile(
    "(prompt|completion|input|output|message|msg|content|text|query|queries|question|answer|body|payload|"
    "request|response|reply|argument|arg|kwarg|parameter|param|result|document|chunk|context|history|"
    "instruction|transcript|row|sql|statement|event)s?"
)
_NOT_SQL = frozenset(("redis", "valkey", "memcached", "mongodb", "elasticsearch", "opensearch", "couchdb"))
_INDEXED = re.compile(r"(.+?)\.\d+(?:\.|$)")


def _class_of_row(kind: type[records.Record], row: Row) -> KeyClass:
    if isinstance(row, Derived):
        return KeyClass(Holds.NAME)
    is_computed = isinstance(row, Key) and not row.holds
    if row.field in kind.content_fields or (row.field in kind.document_fields and not is_computed):
        is_content = not (is_computed and row.key.endswith("mime_type"))
        return KeyClass(Holds.CONTENT if is_content else Holds.NAME, row.field, row.key)
    if row.key in _RUN_METADATA:
        return KeyClass(Holds.UNKNOWN, "error_message", row.key)
    return KeyClass(_BY_ROLE.get(kind.declarations[row.field].role, Holds.NAME))


@cache
def _known() -> tuple[dict[str, KeyClass], dict[str, KeyClass]]:
    """The classes of whole keys, and of the prefixes under which lists and dicts are spread."""
    whole: dict[str, KeyClass] = {}
    spread: dict[str, KeyClass] = {}
    for kind in records.RECORD_TYPES:
        rows = [row for version in key_maps.GENAI_VERSIONS for row in key_maps.rows(kind, "both", version)]
        rows += [
            *rows_for(legacy.TABLE, kind),
            *(key_maps.own_row(kind, field) for field in kind.annotations),
        ]
        for row in rows:
            if isinstance(row, Flat) and row.single:
                continue  # System instructions share their keys with the messages.
            table, found = whole if isinstance(row, (Key, Derived)) else spread, _class_of_row(kind, row)
            if row.key not in table or (
                found.holds is Holds.CONTENT and table[row.key].holds is not Holds.CONTENT
            ):
                table[row.key] = found
            if isinstance(row, Flat):
                whole.setdefault(row.key, found)
    for field, keys in _OTHER_CONTENT.items():
        for key in keys.split():
            whole[key] = spread[key] = KeyClass(Holds.CONTENT, field, key)
    whole.update({key: KeyClass(holds) for holds, keys in _BY_HAND.items() for key in keys.split()})
    whole[neutral.OWN_PREFIX + "text"] = KeyClass(Holds.STATEMENT)
    return whole, spread


@lru_cache(maxsize=4096)
def classify(key: str, in_ai_event: bool = False) -> KeyClass:
    if in_ai_event and key in _EVENT_MEMBERS:
        return KeyClass(_EVENT_MEMBERS[key])
    whole, spread = _known()
    words = key.split(".")
    # What a translation could not map is kept under `spanloom.`, by its old name.
    skips = range(min(len(words), 3)) if key.startswith(neutral.OWN_PREFIX) else (0,)
    for name in (".".join(words[skip:]) for skip in skips):
        if name in whole:
            return whole[name]
        if name.startswith(_SQL_VALUES):
            return KeyClass(Holds.SQL_VALUE)
        if name.endswith(neutral.REF_SUFFIX) and name.removesuffix(neutral.REF_SUFFIX) in whole:
            return KeyClass(Holds.NAME)
        if prefixes := [each for each in spread if name.startswith(each + ".")]:
            return spread[max(prefixes, key=len)]._replace(member=words[-1])
    return KeyClass(Holds.FREE_TEXT) if key.startswith(_STANDARD_PREFIXES) else _guess(key)


def _guess(key: str) -> KeyClass:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", key[-200:])
    if len(words) > 1 and words[-1] in ("value", "json", "raw", "data", "str"):
        words.pop()
    if [word.lower() for word in words[-2:]] == ["user", "id"]:
        return KeyClass(Holds.USER_ID)
    root = indexed[1] if (indexed := _INDEXED.match(key)) else key
    if key.startswith(_AI_PREFIXES) and not {"arguments", "args", "variables", "kwargs"}.isdisjoint(
        words[:-1]
    ):
        return KeyClass(Holds.CONTENT, "error_message", root)
    is_content = words and _CONTENT_WORD.fullmatch(words[-1].lower())
    return KeyClass(Holds.LIKELY_CONTENT if is_content else Holds.UNKNOWN, "error_message", root)


@lru_cache(maxsize=4096)
def holds_ai_content(key: str) -> bool:
    """Whether a key belongs to an AI convention and holds content, on whichever span it stands."""
    found = classify(key)
    if key.startswith(_AI_PREFIXES):
        return found.holds in (Holds.CONTENT, Holds.LIKELY_CONTENT, Holds.PARAMETERS)
    return found.holds is Holds.CONTENT and found.field != "error_message"


def is_ai_key(key: str) -> bool:
    return key.startswith(_AI_PREFIXES)


def describes_ai(attributes: Mapping[str, Any]) -> bool:
    return not _AI_MARKS.isdisjoint(attributes)


def database_of(attributes: Mapping[str, Any]) -> tuple[str | None, bool]:
    """The database that a span names, and whether its statements may be SQL."""
    system = attributes.get("db.system.name") or attributes.get("db.system")
    system = system.lower() if isinstance(system, str) else None
    return system, system not in _NOT_SQL


def tool_of(attributes: Mapping[str, Any]) -> str | None:
    """The name of the tool, if the span is a tool's."""
    keys = ["gen_ai.tool.name", "tool.name"]
    if attributes.get(legacy.SPAN_KIND) == "tool":
        keys.append("traceloop.entity.name")
    return next((name for key in keys if isinstance(name := attributes.get(key), str)), None)


def speaker_of(key: str, attributes: Mapping[str, Any]) -> Any:
    """The role of the flattened message that `key` is part of."""
    message = indexed[0] if (indexed := _INDEXED.match(key)) else ""
    return attributes.get(message + "message.role") or attributes.get(message + "role")


def called_tool(key: str, attributes: Mapping[str, Any]) -> str | None:
    """The name of the tool, given the flattened key of its arguments."""
    name = attributes.get(key.removesuffix("_json").removesuffix("arguments") + "name")
    return name if isinstance(name, str) else None
