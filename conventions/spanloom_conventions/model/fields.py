"""How a record declares its fields and their data tiers."""

from __future__ import annotations

import inspect
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, dataclass_transform


class Tier(StrEnum):
    METADATA = "metadata"
    USER_CONTENT = "user_content"
    RETRIEVED_CONTENT = "retrieved_content"
    TOOL_RESULTS = "tool_results"
    SQL_RESULTS = "sql_results"


class _Declaration(NamedTuple):
    tier: Tier
    exported: bool


def content(tier: Tier = Tier.USER_CONTENT, *, attribute: bool = True) -> Any:
    """Declare a field that holds content. Any other field is metadata."""
    return _Declaration(tier, attribute)


def no_attribute() -> Any:
    """Declare a metadata field that no writer turns into a span attribute."""
    return _Declaration(Tier.METADATA, False)


@dataclass_transform(kw_only_default=True)
class Fields:
    """Keeps only the fields that were set, so the work per span follows what it holds.

    `vars(record)` is those fields. None means absent.
    """

    annotations: ClassVar[dict[str, str]] = {}
    tiers: ClassVar[dict[str, Tier]] = {}
    content_fields: ClassVar[frozenset[str]] = frozenset()
    unexported: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        declared = {
            name: annotation
            for name, annotation in inspect.get_annotations(cls).items()
            if not annotation.startswith("ClassVar")
        }
        bases = [base for base in cls.__bases__ if issubclass(base, Fields)]
        cls.annotations = {name: hint for base in bases for name, hint in base.annotations.items()} | declared
        cls.tiers = dict.fromkeys(cls.annotations, Tier.METADATA)
        for base in bases:
            cls.tiers.update({name: base.tiers[name] for name in base.content_fields})
            cls.unexported |= base.unexported
        for name in declared:
            default = vars(cls)[name]
            if isinstance(default, _Declaration):
                setattr(cls, name, None)
                cls.tiers[name] = default.tier
                if not default.exported:
                    cls.unexported |= {name}
        cls.content_fields = frozenset(name for name, tier in cls.tiers.items() if tier is not Tier.METADATA)

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def present(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fields) and type(other) is type(self) and other.present() == self.present()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.present().items())
        return f"{type(self).__name__}({fields})"
