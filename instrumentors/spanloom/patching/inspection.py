"""Looks at a library's classes without importing it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache


class Framework:
    """Knows its classes by name, because they move between releases, and some exist only in a few."""

    def __init__(self, *packages: str) -> None:
        self._packages = packages
        self.lineage: Callable[[type], frozenset[str]] = lru_cache(maxsize=512)(self._lineage)

    def _lineage(self, kind: type) -> frozenset[str]:
        """The names of the framework's own classes among this class and its bases."""
        return frozenset(base.__name__ for base in kind.__mro__ if self.defines(base))

    def is_a(self, value: object, class_name: str) -> bool:
        return class_name in self.lineage(type(value))

    def defines(self, definition: object) -> bool:
        return str(getattr(definition, "__module__", "")).partition(".")[0] in self._packages


def family_of(base: type) -> Iterator[type]:
    """The class and all its subclasses."""
    yield base
    children: list[type] = type.__subclasses__(base)
    for child in children:
        yield from family_of(child)
