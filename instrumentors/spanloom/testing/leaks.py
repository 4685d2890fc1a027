"""Looks for secrets and markers everywhere in telemetry."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote_plus

from opentelemetry.sdk.trace import ReadableSpan

from spanloom.diagnostics import printable
from spanloom.privacy.policy.config import PrivacyConfig, parse_privacy
from spanloom.privacy.redact.detectors import BINARY
from spanloom.privacy.redact.redactor import Redactor
from spanloom.privacy.redact.rules import PERSONAL_TYPES, Counts
from spanloom_conventions.model.values import parsed
from spanloom_conventions.tables.key_classes import REDACTED_PREFIX, Holds, classify

_MAX_REPORTED = 20
_Place = tuple[str, str, Any]  # whose it is, its key, its value


def assert_no_leaks(
    spans: Iterable[ReadableSpan],
    *markers: str,
    allow: Iterable[str] = (),
    logs: Iterable[Any] = (),
    metrics: Iterable[Any] = (),
) -> None:
    """Fail if anything that redaction looks for, or one of the markers, is anywhere in the telemetry.

    `allow` lists types of personal data, such as `IP_ADDRESS`, that are no leak. The failure says where
    each leak is, and does not repeat it. Having no span to check is a failure too.
    """
    __tracebackhide__ = True
    if not all(isinstance(marker, str) and marker for marker in markers):
        raise ValueError("each marker must be text that is not empty")
    policy = parse_privacy({"allow": [allow] if isinstance(allow, str) else list(allow)})
    finder = _Finder(markers, policy)
    if not (spans := list(spans)):
        raise AssertionError("no span was captured, so nothing was checked")
    found = [
        f"{', '.join(kinds)} in {finder.shown(key)} of {finder.shown(owner)}"
        for owner, key, value in _places(spans, logs, metrics)
        if (kinds := finder.kinds(key, value))
    ]
    if lines := list(dict.fromkeys(found)):
        raise AssertionError("\n  ".join([f"{len(lines)} leak(s):", *lines[:_MAX_REPORTED]]))


class _Finder:
    def __init__(self, markers: tuple[str, ...], policy: PrivacyConfig) -> None:
        self._markers = markers
        self._strict = Redactor(PERSONAL_TYPES - policy.allow)
        # A server's address and a document's number are no one's personal data.
        self._for_names = Redactor(PERSONAL_TYPES - policy.allow, for_identifiers=True)

    def kinds(self, key: str, value: Any) -> list[str]:
        counts = Counts()
        found = classify(key)
        is_name = found.holds in (Holds.NAME, Holds.JOIN_KEY, Holds.STATEMENT) or found.member == "id"
        redactor = self._for_names if is_name or key.startswith("resource ") else self._strict
        redactor.text(key, counts)
        if not key.startswith(REDACTED_PREFIX):
            redactor.member(key, _data(value), counts, found.field == "tool_definitions")
        counts.pop(BINARY, None)
        texts = [key, *_texts(_data(value))]
        present = [
            f"marker {number}"
            for number, marker in enumerate(self._markers, 1)
            if any(form in text for form in (marker, json.dumps(marker)[1:-1]) for text in texts)
        ]
        return [*sorted(counts), *present]

    def shown(self, text: str) -> str:
        for marker in self._markers:
            text = text.replace(marker, "<MARKER>")
        return printable(self._strict.text(text, Counts())[:120])


def _data(value: Any) -> Any:
    """Unlike `plain`, this cuts nothing: a leak may be anywhere."""
    if isinstance(value, Mapping):
        return {str(key): _data(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_data(item) for item in value]
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, (dict, list)):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield from (str(value), unquote_plus(str(value)))
        if (data := parsed(value)) is not value:
            yield from _texts(data)


def _entries(owner: str, attributes: Mapping[str, Any] | None, prefix: str = "") -> Iterator[_Place]:
    return ((owner, prefix + key, value) for key, value in (attributes or {}).items())


def _places(spans: list[ReadableSpan], logs: Iterable[Any], metrics: Iterable[Any]) -> Iterator[_Place]:
    for span in spans:
        owner = f"span '{span.name}'"
        yield owner, "the name", span.name
        yield owner, "the status", span.status.description
        yield from _entries(owner, span.attributes)
        yield from _entries(owner, span.resource.attributes, "resource ")
        for event in span.events:
            yield owner, "an event's name", event.name
            yield from _entries(f"event '{event.name}' of {owner}", event.attributes)
        for link in span.links:
            yield from _entries(f"a link of {owner}", link.attributes)
    for record in logs:
        owner = f"log '{record.event_name or ''}'"
        yield owner, "the body", record.body
        yield from _entries(owner, record.attributes)
    for metric in metrics:
        for point in metric.data.data_points:
            yield from _entries(f"metric '{metric.name}'", point.attributes)
