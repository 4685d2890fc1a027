"""Applies the policy to a span that another instrumentation made. Spanloom's own spans need none of this."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from spanloom.diagnostics import contain
from spanloom.privacy.policy.documents import DOCUMENT_FIELDS, DOCUMENT_METADATA, without_content
from spanloom.privacy.policy.gate import WITHHELD, Gate
from spanloom.privacy.policy.provenance import Provenance
from spanloom.privacy.policy.record_filter import RecordFilter
from spanloom.privacy.policy.treatments import Treatment
from spanloom.privacy.sql.sanitiser import sanitise
from spanloom_conventions.model import records
from spanloom_conventions.model.values import dumps, parsed, plain
from spanloom_conventions.tables import key_classes, neutral
from spanloom_conventions.tables.key_classes import Holds, KeyClass

Attributes = dict[str, Any]

# The members of a flattened message that say what it is, and not what it says.
_STRUCTURE = frozenset(("role", "type", "name", "function_call_name", "mime_type"))
_CALL_IDS = frozenset(("id", "tool_call_id"))
_NAMED_PARAMETERS = frozenset((
    "model", "model_name", "reasoning_effort", "previous_response_id", "service_tier", "encoding_format",
))  # fmt: skip
_FRAME = re.compile(r'^[ |]{0,20}File "[^"\n]{1,500}", line \d+, in [\w<>.]+$', re.MULTILINE)
_QUERY_VALUE = re.compile(r"=[^&]+")
_MAX_KEY_LENGTH = 512


class Cleaned(NamedTuple):
    attributes: Attributes
    events: list[tuple[str, Attributes]]  # one for each event given, in order
    status_text: str | None
    name: str


def clean_span(
    gate: Gate,
    attributes: Mapping[str, Any] | None,
    events: Iterable[Any] = (),
    status_text: str | None = None,
    *,
    name: str = "",
    trace_id: int = 0,
) -> Cleaned:
    """What may leave of a span. Nothing given is changed, and a value that cannot be cleaned is left out.

    `events` are `(name, attributes)` pairs or the SDK's events. A link's attributes can be cleaned as a
    span's. A content store files content under `trace_id`.
    """
    given = attributes or {}
    span = _Span(gate, given, trace_id)
    clean = span.attributes(given)
    pairs = (each if isinstance(each, (tuple, list)) else (each.name, each.attributes) for each in events)
    clean_events = [
        (gate.label(title, span.counts), span.attributes(body or {}, title)) for title, body in pairs
    ]
    if status_text:
        key = neutral.EXCEPTION_KEYS["error_message"]
        status = span.attributes({key: status_text})
        status_text = status.pop(key, None)
        clean |= status
    name = span.name(name)
    for kind, count in span.counts.items():
        earlier = clean.get(key := key_classes.REDACTED_PREFIX + kind.lower())
        clean[key] = count + earlier if isinstance(earlier, int) else count
    return Cleaned(clean, clean_events, status_text, name)


class _Span:
    def __init__(self, gate: Gate, attributes: Mapping[str, Any], trace_id: int) -> None:
        self._gate = gate
        self._given = attributes
        self._trace_id = trace_id
        given = gate.tenant_view(attributes.get(key_classes.TENANT)).treatments
        # A prompt may quote documents, and a foreign span does not say which.
        self._treatments = given._replace(user_content=max(given.user_content, given.retrieved_content))
        self._tool = key_classes.tool_of(attributes)
        # What a foreign span calls its input can be anything, as with a step's.
        self._admission = RecordFilter(gate, self._treatments, records.Step(), Provenance())
        self.counts = self._admission.counts

    def name(self, name: str) -> str:
        """Some database instrumentations name a span after its whole statement."""
        for key, value in self._given.items():
            is_quoted = isinstance(value, str) and " " in name and value.lstrip().startswith(name)
            if is_quoted and key_classes.classify(key[:_MAX_KEY_LENGTH]).holds is Holds.STATEMENT:
                name = sanitise(value, key_classes.database_of(self._given)[0]).summary or name.split()[0]
        clean: str = self._gate.label(name, self.counts)
        return clean

    def attributes(self, given: Mapping[str, Any], event: str = "") -> Attributes:
        result: Attributes = {}
        stored: defaultdict[str, Attributes] = defaultdict(dict)
        for key, value in given.items():
            found = key_classes.classify(key[:_MAX_KEY_LENGTH], key_classes.is_ai_event(event))
            try:
                metadata, content = self._split(key, value, found, given)
            except Exception as error:
                contain(error)
                self.counts["WITHHELD"] += 1
                continue
            key = self._gate.locator(key, self.counts)
            if content is not None and self._gate.store is not None:
                stored[self._gate.locator(found.root, self.counts) or key][key] = content
            elif content is not None:
                metadata = content
            if metadata is not None:
                result[key] = metadata
        if stored:
            fields = {
                root: parsed(keys[root]) if set(keys) == {root} else keys for root, keys in stored.items()
            }
            references = self._gate.put(fields, self._trace_id, self._owner(), self._treatments, self.counts)
            result |= {root + neutral.REF_SUFFIX: reference for root, reference in references.items()}
        return result

    def _owner(self) -> records.Record:
        users = (
            self._gate.pseudonym(value)
            for key, value in self._given.items()
            if key_classes.classify(key[:_MAX_KEY_LENGTH]).holds is Holds.USER_ID
        )
        user = self._given.get(key_classes.USER_ID_HASH) or next(users, None)
        return records.Record(tenant=self._given.get(key_classes.TENANT), user_id_hash=user)

    def _split(self, key: str, value: Any, found: KeyClass, given: Mapping[str, Any]) -> tuple[Any, Any]:
        """The value as it may leave without content, and as it may leave with it. None is nothing."""
        gate, holds = self._gate, found.holds
        if holds is Holds.JOIN_KEY:
            return value, None
        if holds is Holds.USER_ID:
            is_hashed = value == self._given.get(key_classes.USER_ID_HASH)
            return value if is_hashed else gate.pseudonym(value), None
        if holds is Holds.SQL_VALUE or value is None:
            return None, None
        if holds is Holds.CONTENT:
            return self._content(key, value, found, given)
        if holds is Holds.STATEMENT:
            system, is_sql = key_classes.database_of(self._given)
            if is_sql and isinstance(value, str):
                return gate.locator(sanitise(value, system).text, self.counts), None
            return None, self._anything(value)
        if holds is Holds.STACK_TRACE:
            frames = "\n".join(_FRAME.findall(str(value)))
            whole = self._anything(value) if max(self._treatments) < Treatment.HASH else None
            return gate.locator(frames, self.counts) or None, whole
        if holds is Holds.URL:
            return self._url(key, str(value)), None
        if holds is Holds.PARAMETERS:
            return self._parameters(value)
        if holds is Holds.LIKELY_CONTENT and not isinstance(value, (int, float)):
            return None, self._anything(value) if self._is_plain(key) else None
        if holds is Holds.NAME:
            return gate.locator(value, self.counts), None
        return self._named(key, value), None

    def _named(self, key: str, value: Any) -> Any:
        """Redacted, wholly so if the key is the name of a secret, as a header's can be."""
        data = value if isinstance(value, (str, int, float)) else plain(value)
        clean = self._gate.redactor(Treatment.REDACT).member(key, data, self.counts)
        return value if clean is data else clean

    def _anything(self, value: Any) -> Any:
        if self._gate.hiding.switches:
            return None
        return self._admission.field("error_message", value)

    def _url(self, key: str, url: str) -> Any:
        """A query can be a user's question, and is easily encoded past any detector."""
        url = url.partition("#")[0]
        path, mark, query = ("", "", url) if key.endswith("query") else url.partition("?")
        if key.endswith("fragment"):
            return None
        path = re.sub(r"(?<=//)[^/]*@", "", path)
        return self._gate.locator(path + mark + _QUERY_VALUE.sub("=REDACTED", query), self.counts)

    def _parameters(self, value: Any) -> tuple[Any, Any]:
        data = plain(parsed(value))
        if not isinstance(data, dict) or self._gate.hiding.parameters:
            return None, None
        settings = {
            name: item
            for name, item in data.items()
            if isinstance(item, (int, float)) or name in _NAMED_PARAMETERS
        }
        clean = self._gate.locator(settings, self.counts)
        metadata = value if clean == data else dumps(clean) if clean and clean != WITHHELD else None
        is_readable = max(self._treatments) < Treatment.HASH
        return metadata, self._anything(value) if is_readable and settings != data else None

    def _content(self, key: str, value: Any, found: KeyClass, given: Mapping[str, Any]) -> tuple[Any, Any]:
        field, member, admission = found.field, found.member, self._admission
        if field in DOCUMENT_FIELDS:
            return self._documents(value, found)
        if member == "finish_reason":
            return self._gate.label(value, self.counts), None
        if self._gate.hiding.hides_in_raw(field, member) or min(self._treatments) is Treatment.DROP:
            return None, None
        if self._tool is not None and field == "input" and not member:
            return None, _like(value, admission.arguments(value, self._tool))
        if self._tool is not None and field == "output" and not member:
            return None, _like(value, admission.result(value, self._tool, None))
        if field.endswith("_messages") and member:
            return None, self._message_member(key, value, member, given)
        if not member and _has_our_shape(field, data := plain(parsed(value), 100_000)):
            clean = admission.field(field, data)
            return None, value if clean == data else _like(value, clean)
        if field in ("query", "prompt_template", "description", "tool_definitions", "stop_sequences"):
            return None, admission.treated(value, self._treatments.user_content)
        return None, admission.field("error_message", value) if self._is_plain(key) else None

    def _is_plain(self, key: str) -> bool:
        return not self._gate.redactor(Treatment.KEEP).names_a_secret(key)

    def _message_member(self, key: str, value: Any, member: str, given: Mapping[str, Any]) -> Any:
        admission, treatment = self._admission, self._treatments.user_content
        if treatment is Treatment.DROP:
            return None
        if member in _CALL_IDS:
            return value
        if member in _STRUCTURE:
            return self._gate.label(value, self.counts)
        if "arguments" in member:
            return _like(value, admission.arguments(value, key_classes.called_tool(key, given)))
        if key_classes.speaker_of(key, given) in ("tool", "function"):
            return _like(value, admission.result(value, None, None))
        return admission.treated(value, treatment)

    def _documents(self, value: Any, found: KeyClass) -> tuple[Any, Any]:
        if found.member in DOCUMENT_METADATA:
            return self._gate.locator(value, self.counts), None
        is_hidden = self._gate.hiding.hides_in_raw(found.field, found.member)
        treatment = Treatment.DROP if is_hidden else self._treatments.retrieved_content
        data = None if found.member else plain(parsed(value), 100_000)
        if not isinstance(data, list) or not all(isinstance(each, dict) for each in data):
            return None, self._admission.treated(value, treatment)
        clean = self._gate.document_ids(self._admission.field(found.field, data), self.counts)
        bare = without_content(clean)
        whole = value if clean == data else _like(value, clean)
        return (whole, None) if bare == clean else (_like(value, bare), whole)


def _like(given: Any, clean: Any) -> Any:
    """JSON text stays text."""
    return dumps(clean) if isinstance(given, str) and not isinstance(clean, (str, type(None))) else clean


def _has_our_shape(field: str, data: Any) -> bool:
    def is_list_of(items: Any, *members: str) -> bool:
        return isinstance(items, list) and all(
            isinstance(item, dict) and all(isinstance(item.get(name), str) for name in members)
            for item in items
        )

    if field.endswith("_messages"):
        return is_list_of(data, "role") and all(is_list_of(item.get("parts"), "type") for item in data)
    if field == "tool_definitions":
        return is_list_of(data, "type", "name")
    return field == "system_instructions" and is_list_of(data, "type")
