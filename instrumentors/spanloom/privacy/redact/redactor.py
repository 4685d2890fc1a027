"""Redacts JSON data. Nothing is changed in place, and a value with no secret is returned as it came."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from spanloom.privacy.redact import credentials, secret_names
from spanloom.privacy.redact.cache import RedactionCache
from spanloom.privacy.redact.detectors import SECRET
from spanloom.privacy.redact.personal import PERSONAL
from spanloom.privacy.redact.phones import PHONES
from spanloom.privacy.redact.rules import MAX_REDACTED_NODES, Counts
from spanloom.privacy.redact.scanner import MAX_CANDIDATES, Scanner
from spanloom_conventions.model.values import dumps, loads, parsed, plain, replaced

_encode = msgspec.json.Encoder().encode
_encode_lines = msgspec.json.Encoder().encode_lines
_ONLY_TEXT = frozenset((str,))
_SHORTEST_CARD = 10**11
# In a JSON schema a secret's name describes a parameter, and only these members can hold its value.
_SCHEMA_VALUES = frozenset(("default", "const", "enum", "example", "examples"))
_USER_NAMES = frozenset(("user", "username", "login"))
_HEADER_NAME = re.compile(r"(?i)(proxy-)?authorization|(set-)?cookie|[\w-]{1,40}-(key|token|secret)")
# A text, or list of texts, is scanned together with its member's name only up to this size.
_LONGEST_LABELLED, _MOST_LABELLED = 200, 8


class Redactor:
    """Removes credentials, and the personal data of the given types."""

    def __init__(
        self,
        personal_types: frozenset[str],
        secret_keys: tuple[str, ...] = (),
        *,
        patterns: dict[str, str] | None = None,
        functions: Sequence[Callable[[str], str]] = (),
        for_identifiers: bool = False,
    ) -> None:
        """`secret_keys`, `patterns` and `functions` are the user's own rules."""
        secret_name = secret_names.member_names(secret_keys)
        self._is_secret_name = re.compile(rf"{secret_name}\Z").search
        chosen = [
            *credentials.CREDENTIALS,
            *secret_names.assignments(secret_keys),
            *(each for each in (*PERSONAL, *PHONES) if each.type in personal_types),
            *credentials.BLOBS,
        ]
        # In JSON, a name may give away a secret that is a number, a list or another member's value.
        hints = rf'(?:{secret_name}|(?i:key))\\{{0,15}}"[:,}}]'
        if for_identifiers:
            chosen = [each for each in chosen if each.in_identifiers]
            chosen += [credentials.TOKEN_IN_LINK, credentials.TEXT_IN_LINK]
        self._scanner = Scanner(chosen, patterns or {}, hints)
        self._functions = functions
        self._sees_all_text = bool(patterns or functions)
        self._cache = RedactionCache()

    def suspects(self, items: Sequence[Any]) -> Iterable[int]:
        """The positions of the items that may hold a secret, found in one pass over them all."""
        if not self._sees_all_text:
            try:
                return self._scanner.suspect_lines(_encode_lines(items))
            except (TypeError, ValueError, RecursionError):
                pass  # Such as half a surrogate pair. Each item is then looked at by itself.
        return range(len(items))

    def names_a_secret(self, name: str) -> bool:
        return bool(self._is_secret_name(name[-80:])) and not secret_names.is_harmless(name[-80:])

    def text(self, text: str, counts: Counts) -> str:
        return self.changed_texts((text,), counts).get(0, text)

    def changed_texts(self, texts: Sequence[str], counts: Counts) -> dict[int, str]:
        """By position, what redaction makes of the texts that it changes. The new ones share one scan."""

        def scan(positions: list[int]) -> dict[int, int]:
            return self._scanner.suspect_texts([texts[position] for position in positions])

        def redact(position: int, counts: Counts, start: int) -> str | None:
            return (
                None if (clean := self._redact(texts[position], counts, start)) is texts[position] else clean
            )

        if self._functions:  # A user's function may answer differently the next time.
            return {at: clean for at in range(len(texts)) if (clean := redact(at, counts, 0)) is not None}
        return self._cache.changes([hash(text) ^ len(text) for text in texts], scan, redact, counts)

    def changed_items(
        self, items: Sequence[Any], admit: Callable[[Any, Counts], Any], shape: str, counts: Counts
    ) -> dict[int, Any]:
        """As `changed_texts`, for JSON data that `admit` redacts. `shape` names that function."""
        try:
            lines = [] if self._functions else [_encode(item) for item in items]
        except (TypeError, ValueError, RecursionError):
            lines = []
        if not lines:
            return {position: admit(item, counts) for position, item in enumerate(items)}

        def scan(positions: list[int]) -> dict[int, int]:
            if self._sees_all_text:
                return dict.fromkeys(range(len(positions)), 0)
            data = b"".join([lines[position] + b"\n" for position in positions])
            return dict.fromkeys(self._scanner.suspect_lines(data), 0)

        def redact(position: int, counts: Counts, start: int) -> str | None:
            # Kept as text, which shares nothing with the application's objects.
            return None if (clean := admit(items[position], counts)) == items[position] else dumps(clean)

        keys = [hash(line) ^ len(line) ^ hash(shape) for line in lines]
        return {at: loads(text) for at, text in self._cache.changes(keys, scan, redact, counts).items()}

    def _redact(self, text: str, counts: Counts, start: int, label: str = "") -> str:
        # JSON is redacted as data, so that it is still JSON afterwards.
        if counts.candidates < MAX_CANDIDATES and (data := parsed(text)) is not text:
            data = plain(data, MAX_REDACTED_NODES)
            if (clean := self.value(data, counts)) is not data:
                return dumps(clean)
        text = self._scanner.redact(text, counts, start, label)
        for function in self._functions:
            changed = function(text)
            if not isinstance(changed, str):
                raise TypeError("a redactor must return text")
            if changed != text:
                counts["CUSTOM"] += 1
                text = changed
        return text

    def value(self, value: Any, counts: Counts, is_schema: bool = False) -> Any:
        if isinstance(value, str):
            return self.text(value, counts)
        if isinstance(value, dict):
            return self._mapping(value, counts, is_schema)
        if isinstance(value, (list, tuple)):
            return self._sequence(value, counts, is_schema)
        if isinstance(value, (int, float)) and _SHORTEST_CARD <= value < 10**19 and value == int(value):
            digits = str(int(value))
            return value if (clean := self.text(digits, counts)) == digits else clean
        return value

    def _sequence(self, items: Sequence[Any], counts: Counts, is_schema: bool) -> Any:
        if not is_schema and _is_secret_header(items):
            return [items[0], _masked(items[1], counts)]
        if _ONLY_TEXT.issuperset(map(type, items)):
            options = {
                position: _masked(items[position], counts)
                for position, flag in enumerate(items[:-1], 1)
                if flag.startswith("--") and self.names_a_secret(flag) and items[position][:1] != "-"
            }
            return replaced(items, self.changed_texts(items, counts) | options)
        changed = {}
        for position in self.suspects(items):
            if (clean := self.value(items[position], counts, is_schema)) is not items[position]:
                changed[position] = clean
        return replaced(items, changed)

    def _mapping(self, members: dict[Any, Any], counts: Counts, is_schema: bool) -> Any:
        entries, aliases = list(members.items()), _aliases(members)
        changed = False
        for position in self.suspects([{aliases.get(key, key): item} for key, item in entries]):
            key, item = entries[position]
            clean_key = self.value(key, counts)
            clean = self.member(str(aliases.get(key, key)), item, counts, is_schema)
            if clean_key is not key or clean is not item:
                changed = True
                # Two addresses must not collapse into one member.
                entries[position] = (key if clean_key is key else f"{clean_key} {position}", clean)
        return dict(entries) if changed else members

    def member(self, name: str, item: Any, counts: Counts, is_schema: bool = False) -> Any:
        """Redact the value of a mapping's member, whose name may say what it is."""
        name = name[-80:]
        if self.names_a_secret(name):
            if not (is_schema and isinstance(item, dict)):
                return _masked(item, counts)
            if not _SCHEMA_VALUES.isdisjoint(item):
                item = item | {key: _masked(item[key], counts) for key in _SCHEMA_VALUES & item.keys()}
        elif type(item) is int or (type(item) is str and len(item) <= _LONGEST_LABELLED):
            # The name tells a phone number or a key from an order number or a version.
            text = str(item)
            return item if (clean := self._redact(text, counts, 0, f"{name}: ")) == text else clean
        elif _is_short_list(item) and not _is_secret_header(item):
            items = [self.member(name, each, counts) for each in self._sequence(item, counts, False)]
            if len(items) == 2 and name.lower().endswith("auth"):
                items[1] = _masked(items[1], counts)
            return item if items == list(item) else items
        return self.value(item, counts, is_schema)


def _aliases(members: dict[Any, Any]) -> dict[str, str]:
    """The true names of members that their neighbours explain, as in `{"name": "DB_PASS", "value": ...}`."""
    if "value" in members and isinstance(name := members.get("name", members.get("key")), str):
        return {"value": name}
    return {} if _USER_NAMES.isdisjoint(members) else {"pass": "password"}


def _is_short_list(value: Any) -> bool:
    is_short = isinstance(value, (list, tuple)) and len(value) <= _MOST_LABELLED
    return is_short and _ONLY_TEXT.issuperset(map(type, value))


def _is_secret_header(items: Sequence[Any]) -> bool:
    return len(items) == 2 and _is_short_list(items) and bool(_HEADER_NAME.fullmatch(items[0]))


def _masked(value: Any, counts: Counts) -> Any:
    if value is None or isinstance(value, bool) or value in ("", f"<{SECRET}>"):
        return value
    if isinstance(value, str) and re.fullmatch(r"<HASH:[0-9a-f]{32}>", value):
        return value
    counts[SECRET] += 1
    return f"<{SECRET}>"
