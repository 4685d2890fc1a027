"""Applies the policy to the content of one record."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spanloom.diagnostics import contain
from spanloom.privacy.policy.documents import DOCUMENT_FIELDS, redacted, without_content
from spanloom.privacy.policy.field_rules import FieldRules, ToolRules
from spanloom.privacy.policy.policy import DROPPED, Policy, Treatment
from spanloom.privacy.policy.provenance import Provenance
from spanloom.privacy.policy.scrubber import Scrubber
from spanloom.privacy.redact.rules import MAX_REDACTED_NODES, WITHHELD, Counts
from spanloom_conventions.model import records
from spanloom_conventions.model.fields import Tier
from spanloom_conventions.model.messages import said, sole_texts
from spanloom_conventions.model.values import plain, replaced

KEEP, REDACT, HASH, DROP = Treatment
# What a part says about itself. Its other members are content.
_PART_METADATA = frozenset(("type", "modality", "size"))
_PART_LABELS = frozenset(("name", "mime_type"))
_FETCHED = frozenset((Tier.RETRIEVED_CONTENT, Tier.SQL_RESULTS))
_NO_RULES = ToolRules()
_MESSAGE_FIELDS = ("input_messages", "output_messages")


class RecordFilter:
    """Replaces a record's content by what may leave. Nested values are copied, never changed."""

    def __init__(self, scrubber: Scrubber, policy: Policy, record: records.Record, seen: Provenance) -> None:
        self._scrubber = scrubber
        self._policy = policy
        self._record = record
        self._seen = seen
        self._tools = scrubber.config.tools
        self._is_uniform = policy.count(policy[0]) == len(policy) and not self._tools
        self.counts = Counts()

    def run(self) -> None:
        record = self._record
        fields = vars(record)
        if isinstance(record, records.Tool):
            self._seen.tool_ran(record.call_id, record.name, record.result_tiers)
        for name in [name for name in fields if name in record.content_fields or name in DOCUMENT_FIELDS]:
            if (value := fields.pop(name)) is None:
                continue
            try:
                value = self.field(name, value)
            except Exception as error:
                contain(error)
                self.counts[WITHHELD] += 1
                value = without_content(value) if name in DOCUMENT_FIELDS else None
            if value is not None:
                fields[name] = value

    def field(self, name: str, value: Any) -> Any:
        """What may leave of one field, or None."""
        record = self._record
        is_hidden = self._scrubber.hiding.hides(record, name)
        if name in DOCUMENT_FIELDS:
            return self._documents(value, DROP if is_hidden else self._policy.retrieved_content)
        if is_hidden:
            return None
        if isinstance(record, records.Tool) and name == "output":
            return self.result(value, record.name, record.result_tiers or frozenset())
        treatment = self._policy.user_content if self._is_uniform else self._treatment_of(name, value)
        if treatment is DROP:
            return None
        if isinstance(record, records.Tool) and name == "input":
            return self.arguments(value, record.name)
        if name in _MESSAGE_FIELDS:
            return self._messages(value, name, treatment)
        if name == "system_instructions":
            return [self._part(part, name, treatment) for part in value]
        if name == "tool_definitions":
            return self._definitions(value, treatment)
        if name == "texts" and treatment is not HASH and not self._seen.quotes:
            return self._scrubber.redactor(treatment).value(value, self.counts)
        if treatment is HASH and name in ("texts", "stop_sequences"):
            return [self._scrubber.digest(text) for text in value]
        if treatment is HASH and name == "prompt_variables":
            value = {key: self._scrubber.digest(item) for key, item in value.items()}
            treatment = REDACT
        return self.treated(value, treatment)

    def _treatment_of(self, name: str, value: Any) -> Treatment:
        policy, record = self._policy, self._record
        is_state = name in ("input", "output") and (
            isinstance(record, records.Step)
            or (isinstance(record, records.Run) and not isinstance(value, str))
        )
        # A graph's state and an error's message can hold anything that the turn has touched.
        if is_state or name == "error_message" or self._seen.is_overfull:
            has_field_rules = any(rules.arguments or rules.result for rules in self._tools.values())
            return DROP if has_field_rules else max(policy)
        if name == "texts":  # These are queries, or the chunks of documents being indexed.
            return max(policy.user_content, policy.retrieved_content)
        return policy.user_content if name not in record.tiers else policy.of(record.tiers[name])

    def treated(self, value: Any, treatment: Treatment) -> Any:
        if treatment is DROP or value is None:
            return None
        if treatment is HASH:
            return self._scrubber.digest(value)
        if self._seen.quotes:
            value = self._seen.without_quotes(value)
        return self._scrubber.redactor(treatment).value(
            value if type(value) is str else _data(value), self.counts
        )

    def _rules(self, tool: str | None) -> ToolRules:
        return self._tools.get(tool.casefold(), _NO_RULES) if tool and self._tools else _NO_RULES

    def _selected(self, value: Any, rules: FieldRules | None, treatment: Treatment) -> Any:
        if rules is not None and treatment is not DROP:
            value = rules.apply(_data(value), self._scrubber.digest)
        return self.treated(value, treatment)

    def arguments(self, value: Any, tool: str | None) -> Any:
        if not tool and any(each.arguments for each in self._tools.values()):
            return None
        return self._selected(value, self._rules(tool).arguments, self._policy.user_content)

    def result(self, value: Any, tool: str | None, tiers: frozenset[Tier] | None) -> Any:
        """A result of unknown origin gets the strictest rule that could apply to it."""
        rules = self._rules(tool)
        if tool is None and any(each.result for each in self._tools.values()):
            return None
        if rules.result_tier is not None:
            tiers = (tiers or frozenset()) | {rules.result_tier}
        found = map(self._policy.of, (Tier.TOOL_RESULTS, *(_FETCHED if tiers is None else tiers)))
        return self._selected(value, rules.result, max(found))

    def _messages(self, messages: list[Any], field: str, treatment: Treatment) -> list[Any]:
        if treatment is HASH or self._scrubber.hiding.switches or self._seen.quotes:
            self._note_tool_calls(messages)
            return [self._message(message, field, treatment) for message in messages]
        redactor, texts = self._scrubber.redactor(treatment), sole_texts(messages)
        changed: dict[int, Any] = {}
        for position, text in redactor.changed_texts(texts, self.counts).items():
            changed[position] = messages[position] | said(messages[position]["role"], text)
        if not all(texts):
            others = [position for position, text in enumerate(texts) if not text]
            found = self._changed_messages([messages[position] for position in others], field, treatment)
            changed.update((others[index], message) for index, message in found.items())
        result: list[Any] = replaced(messages, changed)
        return result

    def _changed_messages(self, messages: list[Any], field: str, treatment: Treatment) -> dict[int, Any]:
        """The messages that the policy changes, by position. Plain text messages are not among them."""
        redactor = self._scrubber.redactor(treatment)
        if not self._is_uniform:
            positions = self._note_tool_calls(messages).union(redactor.suspects(messages))
            return {at: self._message(messages[at], field, treatment) for at in positions}
        # With one treatment for every tier, a message's result depends on nothing else, and can be cached.
        return redactor.changed_items(
            messages,
            self._counting_apart(lambda each: self._message(each, field, treatment)),
            "message",
            self.counts,
        )

    def _counting_apart(self, clean: Callable[[Any], Any]) -> Callable[[Any, Counts], Any]:
        """The cache keeps each item's own counts, to add them again when the item returns."""

        def run(item: Any, counts: Counts) -> Any:
            whole, self.counts = self.counts, counts
            try:
                return clean(item)
            finally:
                self.counts = whole

        return run

    def _note_tool_calls(self, messages: list[Any]) -> set[int]:
        """Gives the positions of the messages that the rules for tools and tiers may apply to."""
        positions = set()
        for position, message in enumerate(() if self._is_uniform else messages):
            for part in message["parts"]:
                if "tool_call" in part["type"] or message["role"] in ("tool", "function"):
                    positions.add(position)
                    self._seen.tool_called(_word(part, "id"), _word(part, "name"))
        return positions

    def _message(self, message: Any, field: str, treatment: Treatment) -> Any:
        clean = message | {"parts": [self._part(part, field, treatment) for part in message["parts"]]}
        # A speaker's name, and whatever else another instrumentation has added.
        for member in message.keys() - {"role", "parts", "finish_reason"}:
            clean[member] = self.treated(message[member], treatment)
        clean["role"] = self._scrubber.word(message["role"], self.counts)
        if message["role"] in ("tool", "function") and not self._is_uniform:
            clean["parts"] = [self._as_result(part, _word(message, "name")) for part in clean["parts"]]
        return clean

    def _as_result(self, part: dict[str, Any], tool: str | None) -> dict[str, Any]:
        """Plain text in a tool's message is its result too."""
        if "content" not in part:
            return part
        content = self.result(part["content"], tool, self._seen.result_tiers(None, tool))
        return part | {"content": DROPPED if content is None else content}

    def _part(self, part: dict[str, Any], field: str, treatment: Treatment) -> dict[str, Any]:
        result = {}
        for member, value in part.items():
            if member in _PART_METADATA or value is None:
                result[member] = self._scrubber.word(value, self.counts)
            elif member == "id":
                result[member] = self._scrubber.exported_id(value)
            elif member in _PART_LABELS:
                result[member] = self._scrubber.label(value, self.counts)
            else:
                clean = self._member(part, member, field, treatment)
                clean = DROPPED if clean is None else clean
                if (
                    member.startswith("server_tool_call")
                    and isinstance(value, dict)
                    and not isinstance(clean, dict)
                ):
                    clean = {"type": value.get("type", ""), "content": clean}
                result[member] = clean
        return result

    def _member(self, part: dict[str, Any], member: str, field: str, treatment: Treatment) -> Any:
        value, hiding = part[member], self._scrubber.hiding
        if member in ("arguments", "server_tool_call"):
            return self.arguments(value, _word(part, "name"))
        if hiding.hides_media(field) if member in ("uri", "file_id") else hiding.hides_text(field):
            return None
        if member in ("response", "server_tool_call_response"):
            call_id = _word(part, "id")
            tool = self._seen.tool_names.get(call_id or "") or _word(part, "name")
            return self.result(value, tool, self._seen.result_tiers(call_id, tool))
        return self.treated(value, treatment)

    def _documents(self, documents: list[Any], treatment: Treatment) -> list[Any]:
        if treatment >= HASH:
            result = without_content(documents)
            for document, clean in zip(documents, result, strict=True):
                if treatment is HASH and document.get("content"):
                    clean["content"] = self._scrubber.digest(document["content"])
        else:
            result = redacted(documents, self._scrubber.redactor(treatment), self.counts)
        if treatment > self._policy.user_content:
            for document, clean in zip(documents, result, strict=True):
                self._seen.retrieved(document, clean)
        return result

    def _definitions(self, definitions: list[Any], treatment: Treatment) -> list[Any]:
        if treatment is HASH:
            return [
                {
                    "type": each["type"],
                    "name": self._scrubber.label(each["name"], self.counts),
                    "description": self._scrubber.digest(each),
                }
                for each in definitions
            ]
        redactor = self._scrubber.redactor(treatment)
        changed = redactor.changed_items(
            definitions, lambda each, counts: redactor.value(_data(each), counts, True), "tool", self.counts
        )
        result: list[Any] = replaced(definitions, changed)
        return result


def _word(holder: dict[str, Any], member: str) -> str | None:
    return word if isinstance(word := holder.get(member), str) else None


def _data(value: Any) -> Any:
    """The writer would turn an object into data after the gate, so that must happen before."""
    return plain(value, MAX_REDACTED_NODES)
