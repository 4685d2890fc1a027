"""Applies the whole policy to someone else's attributes, by what each key holds."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from spanloom.diagnostics import contain
from spanloom.privacy.policy.documents import DOCUMENT_METADATA, without_content
from spanloom.privacy.policy.gate import WITHHELD, Gate
from spanloom.privacy.policy.policy import Policy, Treatment
from spanloom.privacy.policy.provenance import Provenance
from spanloom.privacy.policy.record_filter import RecordFilter
from spanloom.privacy.redact.rules import Counts
from spanloom.privacy.sql.errors import message_of
from spanloom.privacy.sql.sanitiser import sanitise
from spanloom_conventions.model import records
from spanloom_conventions.model.values import dumps, parsed, plain
from spanloom_conventions.tables import key_classes, neutral
from spanloom_conventions.tables.key_classes import Holds, KeyClass
from spanloom_conventions.translation.field_types import check_for

Attributes = dict[str, Any]

# The members of a flattened message that say what it is, and not what it says.
_STRUCTURE = frozenset(("role", "type", "name", "function_call_name", "mime_type"))
_CALL_IDS = frozenset(("id", "tool_call_id"))
_NAMED_PARAMETERS = frozenset((
    "model", "model_name", "reasoning_effort", "previous_response_id", "service_tier", "encoding_format",
))  # fmt: skip
_FRAME = re.compile(r'^[ |]{0,20}File "[^"\n]{1,500}", line \d+, in [\w<>.]+$', re.MULTILINE)
_QUERY_VALUE = re.compile(r"=[^&]+")
_is_uuid = re.compile(r"(?:[a-z]{1,8}[-_])?[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}").fullmatch
_MAX_KEY_LENGTH = 512
_SHAPED_FIELDS = ("input_messages", "output_messages", "system_instructions", "tool_definitions")


def frames_of(stack_trace: object) -> str:
    """A Python stack trace without its messages and source lines."""
    return "\n".join(_FRAME.findall(str(stack_trace)))


def classify(key: str, in_ai_event: bool = False) -> KeyClass:
    return key_classes.classify(key[:_MAX_KEY_LENGTH], in_ai_event)


class KeyFilter:
    """For one span or log record, whose attributes are `given`. Stored content is filed under `owner`."""

    def __init__(
        self, gate: Gate, policy: Policy, given: Mapping[str, Any], trace_id: int, owner: records.Record
    ) -> None:
        self._gate = gate
        self._given = given
        self._trace_id = trace_id
        self._owner = owner
        # A prompt may quote documents, and a foreign span does not say which.
        self._policy = policy._replace(user_content=max(policy.user_content, policy.retrieved_content))
        self._tool = key_classes.tool_of(given)
        # What a foreign span calls its input can be anything, as with a step's.
        self._filter = RecordFilter(gate, self._policy, records.Step(), Provenance())
        self.counts: Counts = self._filter.counts
        self.failed = False  # A statement that the database refused may be a model's prose.

    def name(self, name: str) -> str:
        """Some database instrumentations name a span after its whole statement."""
        for key, value in self._given.items():
            is_quoted = isinstance(value, str) and " " in name and value.lstrip().startswith(name)
            if is_quoted and classify(key).holds is Holds.STATEMENT:
                statement = sanitise(value, key_classes.database_of(self._given)[0])
                name = (statement.verb if self.failed else statement.summary) or name.split()[0]
        clean: str = self._gate.label(name, self.counts)
        return clean

    def attributes(self, given: Mapping[str, Any], is_ai: bool, in_ai_event: bool = False) -> Attributes:
        """`is_ai` says that an AI library wrote them, so that an unknown key is content."""
        result: Attributes = {}
        stored: defaultdict[str, Attributes] = defaultdict(dict)
        for key, value in given.items():
            found = classify(key, in_ai_event)
            if found.holds is Holds.UNKNOWN and (is_ai or key_classes.is_ai_key(key)):
                is_id = isinstance(value, str) and key.lower().endswith("id") and _is_uuid(value)
                found = found._replace(holds=Holds.JOIN_KEY if is_id else Holds.LIKELY_CONTENT)
            try:
                metadata, content = self._split(key, value, found, given)
            except Exception as error:
                contain(error)
                self.counts["WITHHELD"] += 1
                continue
            if metadata is None and content is None:
                continue
            key = self._gate.identifier(key, self.counts)
            if content is not None and self._gate.store is not None:
                stored[self._gate.identifier(found.root, self.counts) or key][key] = content
            elif content is not None:
                metadata = content
            if metadata is not None:
                result[key] = metadata
        return result | self._store(stored) if stored else result

    def _store(self, stored: Mapping[str, Attributes]) -> Attributes:
        fields = {root: parsed(keys[root]) if set(keys) == {root} else keys for root, keys in stored.items()}
        given = self._given
        users = (
            self._gate.pseudonym(value)
            for key, value in given.items()
            if classify(key).holds is Holds.USER_ID
        )
        stated = records.Record(
            tenant=given.get(key_classes.TENANT),
            user_id_hash=given.get(key_classes.USER_ID_HASH) or next(users, None),
            conversation_id=next((given[key] for key in key_classes.CONVERSATIONS if key in given), None),
        )
        references = self._gate.put(fields, self._trace_id, stated, self._policy, self.counts, self._owner)
        return {root + neutral.REF_SUFFIX: reference for root, reference in references.items()}

    def _split(self, key: str, value: Any, found: KeyClass, given: Mapping[str, Any]) -> tuple[Any, Any]:
        """The value to export with content off, and with content on. None leaves the key out."""
        gate, holds = self._gate, found.holds
        if holds is Holds.SQL_VALUE or value is None:
            return None, None
        if holds is Holds.JOIN_KEY:
            return gate.exported_id(value) if isinstance(value, str) else self._named(key, value), None
        if holds is Holds.USER_ID:
            is_hashed = value == self._given.get(key_classes.USER_ID_HASH)
            return value if is_hashed else gate.pseudonym(value), None
        if holds is Holds.CONTENT:
            return self._content(key, value, found, given)
        if holds is Holds.STATEMENT:
            system, is_sql = key_classes.database_of(self._given)
            if is_sql and isinstance(value, str):
                text = gate.identifier(sanitise(value, system).text, self.counts)
                return (None, self.anything(text)) if self.failed else (text, None)
            return None, self.anything(value)
        if holds is Holds.STACK_TRACE:
            whole = self.anything(value) if max(self._policy) < Treatment.HASH else None
            return gate.identifier(frames_of(value), self.counts) or None, whole
        if holds is Holds.URL:
            return self._url(key, str(value)), None
        if holds is Holds.PARAMETERS:
            return self._parameters(value)
        if holds is Holds.LIKELY_CONTENT and not isinstance(value, (int, float)):
            return None, self.anything(value) if self._is_plain(key) else None
        if holds is Holds.NAME:
            return gate.identifier(value, self.counts), None
        return self._named(key, value), None

    def _named(self, key: str, value: Any) -> Any:
        """The redacted value. All of it is replaced if the key names a secret, as a header's can."""
        data = value if isinstance(value, (str, int, float)) else plain(value)
        clean = self._gate.redactor(Treatment.REDACT).member(key, data, self.counts)
        return value if clean is data else clean

    def anything(self, value: Any) -> Any:
        """Content that can hold anything that the turn has touched, such as a database's error."""
        if self._gate.hiding.switches or not self._policy.wants_content:
            return None
        is_prose = isinstance(value, str) and not value.startswith(("{", "["))
        return self._filter.field("error_message", message_of(Exception(value)) if is_prose else value)

    def _url(self, key: str, url: str) -> Any:
        """A query can be a user's question, and is easily encoded past any detector."""
        url = url.partition("#")[0]
        path, mark, query = ("", "", url) if key.endswith("query") else url.partition("?")
        if key.endswith("fragment"):
            return None
        path = re.sub(r"(?<=//)[^/]*@", "", path)
        return self._gate.identifier(path + mark + _QUERY_VALUE.sub("=REDACTED", query), self.counts)

    def _parameters(self, value: Any) -> tuple[Any, Any]:
        data = plain(parsed(value))
        if not isinstance(data, dict) or self._gate.hiding.parameters:
            return None, None
        settings = {
            name: item
            for name, item in data.items()
            if isinstance(item, (int, float)) or name in _NAMED_PARAMETERS
        }
        clean = self._gate.identifier(settings, self.counts)
        metadata = value if clean == data else dumps(clean) if clean and clean != WITHHELD else None
        is_readable = max(self._policy) < Treatment.HASH
        return metadata, self.anything(value) if is_readable and settings != data else None

    def _content(self, key: str, value: Any, found: KeyClass, given: Mapping[str, Any]) -> tuple[Any, Any]:
        field, member, content = found.field, found.member, self._filter
        if field in records.Rerank.document_fields:
            return self._documents(value, found)
        if member == "finish_reason":
            return self._gate.label(value, self.counts), None
        if self._gate.hiding.hides_in_raw(field, member) or min(self._policy) is Treatment.DROP:
            return None, None
        if self._tool is not None and field == "input" and not member:
            return None, _like(value, content.arguments(value, self._tool))
        if self._tool is not None and field == "output" and not member:
            return None, _like(value, content.result(value, self._tool, None))
        if field.endswith("_messages") and member:
            return None, self._message_member(key, value, member, given)
        if not member and _has_our_shape(field, data := plain(parsed(value), 100_000)):
            clean = content.field(field, data)
            return None, value if clean == data else _like(value, clean)
        if field in ("query", "prompt_template", "description", "tool_definitions", "stop_sequences"):
            return None, content.treated(value, self._policy.user_content)
        if not self._is_plain(key):
            return None, None
        return None, self.anything(value) if field == "error_message" else content.field(
            "error_message", value
        )

    def _is_plain(self, key: str) -> bool:
        return not self._gate.redactor(Treatment.KEEP).names_a_secret(key)

    def _message_member(self, key: str, value: Any, member: str, given: Mapping[str, Any]) -> Any:
        content, treatment = self._filter, self._policy.user_content
        if treatment is Treatment.DROP:
            return None
        if member in _CALL_IDS:
            return self._gate.exported_id(str(value))
        if member in _STRUCTURE:
            return self._gate.label(value, self.counts)
        if "arguments" in member:
            return _like(value, content.arguments(value, key_classes.called_tool(key, given)))
        if key_classes.speaker_of(key, given) in ("tool", "function"):
            return _like(value, content.result(value, None, None))
        return content.treated(value, treatment)

    def _documents(self, value: Any, found: KeyClass) -> tuple[Any, Any]:
        if found.member in DOCUMENT_METADATA:
            return self._gate.identifier(value, self.counts), None
        is_hidden = self._gate.hiding.hides_in_raw(found.field, found.member)
        treatment = Treatment.DROP if is_hidden else self._policy.retrieved_content
        data = None if found.member else plain(parsed(value), 100_000)
        if not isinstance(data, list) or not all(isinstance(each, dict) for each in data):
            return None, self._filter.treated(value, treatment)
        clean = self._gate.document_ids(self._filter.field(found.field, data), self.counts)
        bare = without_content(clean)
        whole = value if clean == data else _like(value, clean)
        return (whole, None) if bare == clean else (_like(value, bare), whole)


def _like(given: Any, clean: Any) -> Any:
    """JSON text stays text."""
    return dumps(clean) if isinstance(given, str) and not isinstance(clean, (str, type(None))) else clean


def _has_our_shape(field: str, data: Any) -> bool:
    return field in _SHAPED_FIELDS and check_for(records.Dialogue.annotations[field])(data) is not None
