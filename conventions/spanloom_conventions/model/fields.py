"""How a record declares its fields. A field's role decides what privacy and the runtime do with it."""

from __future__ import annotations

import inspect
from enum import Enum, StrEnum, auto
from typing import Any, ClassVar, NamedTuple, dataclass_transform


class Tier(StrEnum):
    METADATA = "metadata"
    USER_CONTENT = "user_content"
    RETRIEVED_CONTENT = "retrieved_content"
    TOOL_RESULTS = "tool_results"
    SQL_RESULTS = "sql_results"


class Role(Enum):
    WORD = auto()  # the default: any text in the field gets the built-in redaction
    LABEL = auto()
    TOOL_NAME = auto()
    IDENTIFIER = auto()
    JOIN_KEY = auto()
    CONTENT = auto()
    DOCUMENTS = auto()
    USAGE = auto()
    UNSCANNED = auto()  # a value that Spanloom made or does not export


class Declaration(NamedTuple):
    role: Role
    tier: Tier = Tier.METADATA
    exported: bool = True
    inherited: bool = False


def label() -> Any:
    """Free text, to which the user's own patterns and redactors apply too."""
    return Declaration(Role.LABEL)


def tool_name() -> Any:
    """A label that a model may have made up. Prose in its place is left out."""
    return Declaration(Role.TOOL_NAME)


def identifier(*, attribute: bool = True) -> Any:
    """A name, version, host or URL. It is redacted, but its bare digits and IP addresses stay."""
    return Declaration(Role.IDENTIFIER, exported=attribute)


def join_key() -> Any:
    """An id that ties spans together. If it holds a secret, a stable pseudonym takes its place."""
    return Declaration(Role.JOIN_KEY)


def content(tier: Tier = Tier.USER_CONTENT, *, attribute: bool = True) -> Any:
    """Content, which leaves only if the policy for its tier allows."""
    return Declaration(Role.CONTENT, tier, attribute)


def document_list() -> Any:
    """Documents: their ids are identifiers, and their texts retrieved content."""
    return Declaration(Role.DOCUMENTS)


def usage(*, attribute: bool = True) -> Any:
    """A billed amount. When two libraries report the same call, only one span keeps it."""
    return Declaration(Role.USAGE, exported=attribute)


def generated() -> Any:
    """A value that only Spanloom makes, such as a hash. It is not scanned."""
    return Declaration(Role.UNSCANNED)


def no_attribute() -> Any:
    """A field that no writer turns into a span attribute."""
    return Declaration(Role.UNSCANNED, exported=False)


def inherited(declaration: Declaration) -> Any:
    """The field is handed down to every span beneath."""
    return declaration._replace(inherited=True)


@dataclass_transform(kw_only_default=True)
class Fields:
    """Keeps only the fields that were set, so the work per span follows what it holds.

    `vars(record)` is those fields. None means absent.
    """

    annotations: ClassVar[dict[str, str]] = {}
    declarations: ClassVar[dict[str, Declaration]] = {}
    # The same facts, arranged for quick look-ups.
    tiers: ClassVar[dict[str, Tier]] = {}
    content_fields: ClassVar[frozenset[str]] = frozenset()
    document_fields: ClassVar[frozenset[str]] = frozenset()
    usage_fields: ClassVar[frozenset[str]] = frozenset()
    inherited_fields: ClassVar[frozenset[str]] = frozenset()
    unexported: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        bases = [base for base in cls.__bases__ if issubclass(base, Fields)]
        cls.annotations = {name: hint for base in bases for name, hint in base.annotations.items()}
        cls.declarations = found = {name: each for base in bases for name, each in base.declarations.items()}
        for name, hint in inspect.get_annotations(cls).items():
            if hint.startswith("ClassVar"):
                continue
            cls.annotations[name] = hint
            if isinstance(default := vars(cls)[name], Declaration):
                found[name] = default
                setattr(cls, name, None)
            else:
                found.setdefault(name, Declaration(Role.WORD))
        cls.tiers = {name: each.tier for name, each in found.items()}
        cls.content_fields = cls.fields_with(Role.CONTENT)
        cls.document_fields = cls.fields_with(Role.DOCUMENTS)
        cls.usage_fields = cls.fields_with(Role.USAGE)
        cls.inherited_fields = frozenset(name for name, each in found.items() if each.inherited)
        cls.unexported = frozenset(name for name, each in found.items() if not each.exported)

    @classmethod
    def fields_with(cls, *roles: Role) -> frozenset[str]:
        return frozenset(name for name, each in cls.declarations.items() if each.role in roles)

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def present(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fields) and type(other) is type(self) and other.present() == self.present()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.present().items())
        return f"{type(self).__name__}({fields})"
