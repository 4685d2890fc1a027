"""The redactors and pseudonyms of one configuration, and how each role of metadata is cleaned."""

from __future__ import annotations

import hmac
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from spanloom.diagnostics import contain
from spanloom.privacy.policy.config import PrivacyConfig
from spanloom.privacy.policy.documents import DOCUMENT_NAMES
from spanloom.privacy.policy.hiding import Hiding
from spanloom.privacy.policy.policy import Treatment
from spanloom.privacy.redact.rules import PERSONAL_TYPES, Counts
from spanloom_conventions.model.fields import Role
from spanloom_conventions.model.records import RECORD_TYPES, Record, Tool
from spanloom_conventions.model.values import canonical, plain

if TYPE_CHECKING:
    from spanloom.privacy.redact.redactor import Redactor

WITHHELD = "<WITHHELD>"
INVALID_NAME = "<INVALID_NAME>"

_MAX_KNOWN_TEXTS = 4096
_LONGEST_KNOWN_TEXT = 1024
# Numbers, UUIDs and providers' ids are new with each call and hold no secret, so they skip the scan.
_is_generated_id = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]++|[0-9a-f]{32,}+"
    r"|(?:chatcmpl-|(?:resp|msg|req|call|toolu)_)[A-Za-z0-9]{1,64}+"
).fullmatch
_is_one_word = re.compile(r"[A-Za-z0-9_-]+").fullmatch
_is_tool_name = re.compile(r"[A-Za-z0-9_.:/-]{1,128}").fullmatch
_is_short_phrase = re.compile(r"[\w-]+(?: [\w-]+){0,2}").fullmatch
_LONGEST_PHRASE = 32  # bytes
_NUMBERS = frozenset((int, float, bool, type(None)))

Cleaner = Callable[[Any, Counts], Any]


class Scrubber:
    def __init__(self, config: PrivacyConfig, hash_key: str | None) -> None:
        self.config = config
        self.hiding = Hiding()
        self._hash_key = hash_key
        self._signer: hmac.HMAC | None = None
        self._redactors: dict[Role | None, Redactor] = {}
        # Each takes a value of metadata and the span's counts, and gives the same object if it is clean.
        self.word, self.label, self.identifier = map(self._cleaner, (Role.WORD, Role.LABEL, Role.IDENTIFIER))
        self._by_role: dict[Role, Cleaner] = {
            Role.WORD: self.word,
            Role.LABEL: self.label,
            Role.IDENTIFIER: self.identifier,
            Role.JOIN_KEY: _remembering(self._join_key),
            Role.TOOL_NAME: _remembering(self._tool_name),
        }
        self._by_field: dict[type[Record], dict[str, Cleaner]] = {}

    def pseudonym(self, value: object) -> str:
        return self._sign(str(value).encode("utf-8", "replace"))

    def digest(self, value: Any) -> str:
        """What stands for hashed content. A hashed user id is that user's pseudonym."""
        text = value if isinstance(value, str) else canonical(plain(value))
        return f"<HASH:{self.pseudonym(text)}>"

    @property
    def key_id(self) -> str:
        """Tells one hash key from another, without revealing it."""
        return self._sign(b"\xffkey id")

    def _sign(self, data: bytes) -> str:
        if self._signer is None:
            from spanloom.privacy.store.keys import machine_key

            key = self._hash_key or machine_key()
            self._signer = hmac.new(key.encode("utf-8", "replace"), digestmod="sha256")
        signature = self._signer.copy()  # Setting up a key costs several times what signing does.
        signature.update(data)
        return signature.hexdigest()[:32]

    def exported_id(self, plain_id: str) -> str:
        """A conversation id, tenant or call id as spans carry it: a pseudonym if it holds a secret."""
        exported: str = self._by_role[Role.JOIN_KEY](plain_id, Counts())
        return exported

    def changed_metadata(self, record: Record, names: Iterable[str], counts: Counts) -> dict[str, Any]:
        """The cleaned value of each of these fields that may not leave as it is."""
        cleaners = self._by_field.get(type(record)) or self._learn_fields(type(record))
        fields, changed = vars(record), {}
        for name in names:
            if type(value := fields.get(name)) not in _NUMBERS and (clean := cleaners.get(name)):
                if name == "name" and isinstance(record, Tool) and _is_named_by_application(record):
                    clean = self.label
                if (result := clean(value, counts)) is not value:
                    changed[name] = result
        return changed

    def _learn_fields(self, kind: type[Record]) -> dict[str, Cleaner]:
        roles = {name: declaration.role for name, declaration in kind.declarations.items()}
        cleaners = {name: self._by_role[role] for name, role in roles.items() if role in self._by_role}
        return self._by_field.setdefault(kind, cleaners)

    def metric_label(self, field: str, value: Any) -> Any:
        """Metrics are measured before a record is admitted, and for spans that are not sampled."""
        record = next(kind for kind in RECORD_TYPES if field in kind.declarations)(**{field: value})
        return self.changed_metadata(record, (field,), Counts()).get(field, value)

    def document_ids(self, documents: list[Any], counts: Counts) -> list[Any]:
        """The documents, with their ids, versions and sources cleaned as identifiers."""
        result = documents
        for position, document in enumerate(documents):
            for member in DOCUMENT_NAMES:
                if (name := document.get(member)) is None or (type(name) is str and _is_generated_id(name)):
                    continue
                if (clean := self.identifier(name, counts)) is not name:
                    result = list(result) if result is documents else result
                    result[position] = result[position] | {member: clean}
        return result

    def _cleaner(self, role: Role) -> Cleaner:
        return _remembering(lambda value, counts: self._redactor_for(role).value(value, counts))

    def _join_key(self, value: Any, counts: Counts) -> Any:
        if _is_generated_id(text := str(value)):
            return value
        found = Counts()
        self._redactor_for(Role.IDENTIFIER).text(text, found)
        # An IP address is personal here, but a long number is an id even if it could be a card or phone.
        if not _is_one_word(text):
            self._redactor_for(Role.WORD).text(re.sub(r"[0-9]{9,}", "0", text), found)
        return self.digest(text) if found else value

    def _tool_name(self, value: Any, counts: Counts) -> Any:
        """Anything that no provider would take as a tool's name may be prose from the conversation."""
        return self.label(value, counts) if _is_tool_name(str(value)) else INVALID_NAME

    def redactor(self, treatment: Treatment) -> Redactor:
        return self._redactor_for(None if treatment is Treatment.KEEP else Role.LABEL)

    def _redactor_for(self, role: Role | None) -> Redactor:
        """With no role, the redactor removes only credentials and binary data."""
        if (redactor := self._redactors.get(role)) is not None:
            return redactor
        from spanloom.privacy.redact.redactor import Redactor

        config = self.config
        types = frozenset() if role is None else PERSONAL_TYPES - config.allow
        if role is not Role.LABEL:
            redactor = Redactor(types, config.secret_keys, for_identifiers=role is Role.IDENTIFIER)
        elif config.patterns or config.redactors:
            redactor = Redactor(
                types, config.secret_keys, patterns=config.patterns, functions=config.redactors
            )
        else:
            redactor = self._redactor_for(Role.WORD)
        return self._redactors.setdefault(role, redactor)


def _is_named_by_application(tool: Tool) -> bool:
    """Whether the application named the tool, and not the model. In doubt, a short phrase is trusted."""
    if tool.declared is not None:
        return tool.declared
    name = str(tool.name)
    return bool(_is_short_phrase(name)) and len(name.encode()) <= _LONGEST_PHRASE


def _remembering(clean: Cleaner) -> Cleaner:
    """Most metadata repeats with every call, so the texts that were found clean are not scanned again."""
    known: set[str] = set()

    def cleaner(value: Any, counts: Counts) -> Any:
        if type(value) is str and value in known:
            return value
        if isinstance(value, (list, tuple)):
            items = [cleaner(item, counts) for item in value]
            return value if items == list(value) else items if isinstance(value, list) else tuple(items)
        try:
            result = clean(value if type(value) is str else plain(value), counts)
            if result != value:
                return result
        except Exception as error:
            contain(error)
            return None if isinstance(value, dict) else WITHHELD
        if type(value) is str and len(value) <= _LONGEST_KNOWN_TEXT:
            if len(known) >= _MAX_KNOWN_TEXTS:
                known.clear()
            known.add(value)
        return value

    return cleaner
