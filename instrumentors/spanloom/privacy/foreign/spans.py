"""Decides how much of the policy applies to a span or log record that someone else wrote.

What an AI library writes follows the whole policy. The message of an exception that left a traced operation
or an AI library is content anywhere. Everything else loses only its credentials, unless the policy is strict.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from spanloom.privacy.foreign import scopes
from spanloom.privacy.foreign.errors import KnownErrors
from spanloom.privacy.foreign.keys import Attributes, KeyFilter, classify, frames_of
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.policy.policy import DROPPED, Policy, Treatment
from spanloom.privacy.redact.rules import Counts
from spanloom_conventions.model.records import Record
from spanloom_conventions.model.values import dumps, plain
from spanloom_conventions.tables import key_classes, neutral
from spanloom_conventions.tables.key_classes import Holds

_MESSAGE = neutral.EXCEPTION_KEYS["error_message"]
_STACK_TRACE = neutral.EXCEPTION_KEYS["error_frames"]
_BODY = "log.body"
_is_prose = re.compile(r"error|exception|message|msg|reason|detail|description|^log\.body$", re.I).search
_QUERY_PARAMETER = re.compile(r"(?:^|(?<=[?&;#]))([\w.\[\]%-]{1,80})=[^&;#]+")
# In a URL these names hold credentials too.
_SECRET_PARAMETERS = frozenset(("key", "sig", "signature", "auth", "jwt", "jsessionid", "tempauth", "pass"))
# Most attributes repeat from span to span, so the pairs that a gate found clean are not scanned again.
_clean_pairs: WeakKeyDictionary[Gate, set[tuple[str, str | None]]] = WeakKeyDictionary()
_MAX_KNOWN_PAIRS, _LONGEST_KNOWN_TEXT = 4096, 256


class Source(NamedTuple):
    """Where a span or log record comes from."""

    scope: str = ""
    is_strict: bool = True
    trace_id: int = 0
    errors: KnownErrors = KnownErrors()
    limit: Policy | None = None  # of the `limit_capture` block that it was written in
    # Of the traced operation that it was written in, if any.
    policy: Policy | None = None
    owner: Record = Record()
    is_ai: bool = False  # known to be an AI library's, whatever its scope and keys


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
    failed: bool = False,
    source: Source = Source(),  # noqa: B008
) -> Cleaned:
    """What may leave of a span. Nothing given is changed, and a value that cannot be cleaned is left out.

    `events` are `(name, attributes)` pairs or the SDK's events.
    """
    given = attributes or {}
    cleaner = _Cleaner(gate, given, source, failed)
    clean = cleaner.attributes(given)
    pairs = (each if isinstance(each, (tuple, list)) else (each.name, each.attributes) for each in events)
    clean_events = [(cleaner.name(title), cleaner.attributes(body or {}, title)) for title, body in pairs]
    if status_text:
        status = cleaner.attributes({_MESSAGE: status_text})
        status_text = status.pop(_MESSAGE, None)
        clean |= status
    name = cleaner.name(name)
    return Cleaned(cleaner.with_counts(clean), clean_events, status_text, name)


def clean_log(
    gate: Gate, attributes: Mapping[str, Any] | None, body: Any, event_name: str | None, source: Source
) -> tuple[Attributes, Any]:
    """What may leave of a log record's attributes and body."""
    given = dict(attributes or {})
    if key_classes.is_ai_key(event_name or ""):
        source = source._replace(is_ai=True)
    cleaner = _Cleaner(gate, given, source, False)
    clean = cleaner.attributes(given, event_name or "")
    if body is not None and body != "":
        text = cleaner.attributes({_BODY: body})
        body = text.pop(_BODY, DROPPED)
        clean |= text
    return cleaner.with_counts(clean), body


def clean_labels(gate: Gate, labels: Mapping[str, Any], source: Source) -> Attributes:
    """A metric's label that holds a secret becomes a pseudonym, so that its series stay apart."""
    cleaner = _Cleaner(gate, labels, source, False)
    return {
        key: value if cleaner.is_clean(key, value) else gate.digest(value) for key, value in labels.items()
    }


class _Cleaner:
    def __init__(self, gate: Gate, given: Mapping[str, Any], source: Source, failed: bool) -> None:
        self._gate = gate
        self._given = given
        self._source = source
        self._failed = failed
        self._is_ai = source.is_ai or scopes.is_ai_library(source.scope) or key_classes.describes_ai(given)
        self._credentials = gate.redactor(Treatment.KEEP)
        self._known_clean = _clean_pairs.setdefault(gate, set())
        self._counts = Counts()
        self._wrappers: dict[str, Policy] = {}  # the messages of exceptions raised from a known one
        self._filter: KeyFilter | None = None

    def _policy(self) -> Policy:
        gate, known, tenant = self._gate, self._source.policy, self._given.get(key_classes.TENANT)
        policy = gate.policy_for(tenant, {}).narrowed(known).narrowed(self._source.limit)
        return gate.for_any_tenant(policy) if known is None and not tenant else policy

    @property
    def _keys(self) -> KeyFilter:
        """Most spans never need it."""
        if self._filter is None:
            self._filter = self._filter_for(self._policy())
            self._filter.failed = self._failed
        return self._filter

    def _filter_for(self, policy: Policy) -> KeyFilter:
        return KeyFilter(self._gate, policy, self._given, self._source.trace_id, self._source.owner)

    def name(self, name: str) -> str:
        if self._source.errors.find(name, self._source.trace_id, False) is not None:
            return DROPPED
        if self._is_ai or self._source.is_strict:
            return self._keys.name(name)
        return self._credentials.text(name, self._counts)

    def attributes(self, given: Mapping[str, Any], event: str = "") -> Attributes:
        in_ai_event = key_classes.is_ai_key(event)
        is_ai = self._is_ai or in_ai_event
        quoting = self._quoting_errors(given, is_ai)
        result: Attributes = {}
        covered: Attributes = {}
        for key, value in given.items():
            if key in quoting:
                if (clean := self._error(key, value, quoting[key])) is not None:
                    result[key] = clean
            elif is_ai or key_classes.holds_ai_content(key[:512]):
                covered[key] = value
            elif not self._source.is_strict:
                result[key] = self._without_credentials(key, value)
            elif key == _BODY:
                result[key] = self._gate.label(value, self._counts)
            else:
                covered[key] = value
        return result | self._keys.attributes(covered, is_ai, in_ai_event) if covered else result

    def is_clean(self, key: str, label: Any) -> bool:
        """The keys of labels are too various to tell content by, so only a known error or secret counts."""
        if self._quoting_errors({key: label}, False) or self._without_credentials(key, label) != label:
            return False
        is_covered = isinstance(label, str) and (self._is_ai or self._source.is_strict)
        return not is_covered or self._gate.identifier(label, self._counts) == label

    def with_counts(self, attributes: Attributes) -> Attributes:
        if self._filter is not None:
            self._counts.add(self._filter.counts)
        for kind, count in self._counts.items():
            earlier = attributes.get(key := key_classes.REDACTED_PREFIX + kind.lower())
            attributes[key] = count + earlier if isinstance(earlier, int) else count
        return attributes

    def _without_credentials(self, key: str, value: Any) -> Any:
        is_short = type(value) is str and len(value) <= _LONGEST_KNOWN_TEXT
        # Only its key can make a credential of a number.
        pair = (key, value) if is_short else (key, None) if type(value) in (int, float) else None
        if pair in self._known_clean:
            return value
        data = value if isinstance(value, (str, int, float)) else plain(value)
        scanned = data
        if isinstance(value, str) and "=" in value and classify(key).holds is Holds.URL:
            scanned = _QUERY_PARAMETER.sub(self._parameter, value)
        if (clean := self._credentials.member(key, scanned, self._counts)) != data:
            return clean
        if pair is not None:
            if len(self._known_clean) >= _MAX_KNOWN_PAIRS:
                self._known_clean.clear()
            self._known_clean.add(pair)
        return value

    def _parameter(self, parameter: re.Match[str]) -> str:
        name = parameter[1]
        is_secret = name.lower() in _SECRET_PARAMETERS or self._credentials.names_a_secret(name)
        return f"{name}=<SECRET>" if is_secret else parameter[0]

    def _quoting_errors(self, given: Mapping[str, Any], is_ai: bool) -> dict[str, Policy]:
        """The keys whose values quote a traced operation's error, each with that operation's policy."""
        errors, found = self._source.errors, {}
        if _STACK_TRACE in given and scopes.passed_through_ai_library(str(given[_STACK_TRACE])):
            found[_STACK_TRACE] = self._policy()
        for key, value in given.items() if errors.has_any or self._wrappers else ():
            is_prose = bool(_is_prose(key))
            if isinstance(value, (int, float, type(None))) or key == neutral.EXCEPTION_KEYS["error_type"]:
                continue
            if is_ai and not is_prose and classify(key).holds is Holds.CONTENT:
                continue  # A conversation can quote a tool's error, and has rules of its own.
            text = value if isinstance(value, str) else dumps(plain(value))
            policy = errors.find(text, self._source.trace_id, is_prose)
            if policy is None and is_prose:
                policy = next((each for message, each in self._wrappers.items() if message in text), None)
            if policy is not None:
                found[key] = policy
        # An exception that was raised from a known one may quote it in its own way.
        trace = next((key for key in found if classify(key).holds is Holds.STACK_TRACE), None)
        if trace is not None and isinstance(message := given.get(_MESSAGE), str) and message:
            found[_MESSAGE] = self._wrappers[message] = found[trace]
        return found

    def _error(self, key: str, value: Any, policy: Policy) -> Any:
        if classify(key).holds is Holds.STACK_TRACE:
            return self._credentials.text(frames_of(value), self._counts) or None
        if self._gate.store is not None:
            return None  # The operation's own span refers to the stored message.
        keys = self._filter_for(self._gate.policy_for(None, {}).narrowed(policy))
        clean = keys.anything(value)
        self._counts.add(keys.counts)
        return clean
