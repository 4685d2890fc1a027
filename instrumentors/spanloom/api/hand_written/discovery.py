"""Finds the tools in a registry."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence
from functools import partial
from types import MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

# Where an entry that describes a tool keeps its function.
_FUNCTION_MEMBERS = ("function", "func", "fn", "handler", "callable", "callback")
_TABLE_WORDS = ("tool", "func", "handler", "registry")
TABLES = (Mapping, MutableSequence, tuple, set, frozenset)


class Found(NamedTuple):
    name: str | None  # if the registry gives one
    function: Any
    holder: Any  # the table or object, and the key or attribute, under which it or its entry is kept
    key: Any
    family: type | None = None  # the class that it is a method of

    def replace(self, other: Any) -> bool:
        """Put another callable in this one's place, unless that is in a tuple or a set."""
        holder, key = self.holder, self.key
        if not isinstance(holder, TABLES):
            setter: Any = setattr if isinstance(holder, type) else object.__setattr__  # It may be frozen.
            setter(holder, key, other)
        elif isinstance(holder, (MutableMapping, MutableSequence)):
            if isinstance(entry := holder[key], tuple):
                other = tuple.__new__(
                    type(entry), (other if each is self.function else each for each in entry)
                )
            # A registry's own method may refuse a name that it has already.
            kind: Any = dict if isinstance(holder, dict) else type(holder)
            kind.__setitem__(holder, key, other)
        else:
            return False
        return True


def _is_tool(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _is_function(value: Any) -> bool:
    """`inspect.isroutine` alone would take a `cached_property` for one."""
    is_routine = inspect.isroutine(value) and callable(value)
    return is_routine or isinstance(value, (partial, classmethod))


def methods_of(kind: type, also: tuple[str, ...] = ()) -> dict[str, Any]:
    """The methods that the application wrote, without those of a library's base class."""
    package = kind.__module__.partition(".")[0]
    own = [cls for cls in kind.__mro__ if cls.__module__.partition(".")[0] == package]
    names = {name for cls in own for name in vars(cls) if not name.startswith("_") or name in also}
    return {name: value for name in names if _is_function(value := inspect.getattr_static(kind, name))}


def tables_of(holder: Any) -> list[Any]:
    attributes = vars(type(holder)) | vars(holder)
    return [
        value
        for name, value in attributes.items()
        if type(value) is not dict or not name.startswith("__")
        if isinstance(value, (MutableMapping, MutableSequence))
        if any(word in name.lower() for word in _TABLE_WORDS)
        or (isinstance(value, MutableMapping) and next(_table_tools(value), None) is not None)
    ]


def tools_of(registry: Any) -> Iterator[Found]:
    if isinstance(registry, TABLES):
        yield from _table_tools(registry)
    elif tables := tables_of(registry):
        for table in tables:
            yield from _table_tools(table)
    else:
        yield from _attribute_tools(registry)


def _attribute_tools(holder: Any) -> Iterator[Found]:
    """A module, class or instance whose public functions are the tools."""
    found = {name: value for name, value in vars(holder).items() if not name.startswith("_")}
    if isinstance(holder, ModuleType):
        found = {name: v for name, v in found.items() if getattr(v, "__module__", None) == holder.__name__}
    for name, value in found.items():
        if _is_function(value):
            yield Found(name, value, holder, name)
    if not isinstance(holder, (type, ModuleType)):
        kind = type(holder)
        for name, method in methods_of(kind).items():
            yield Found(name, method, kind, name, kind)


def _table_tools(table: Any) -> Iterator[Found]:
    for key, entry in list(table.items() if isinstance(table, Mapping) else enumerate(table)):
        members = _members(entry)
        name = next((each for each in (key, members.get("name")) if isinstance(each, str)), None)
        if isinstance(entry, tuple):
            if len(functions := list(filter(_is_tool, entry))) == 1:
                yield Found(name, functions[0], table, key)
        elif member := next((each for each in _FUNCTION_MEMBERS if _is_tool(members.get(each))), None):
            yield Found(name, members[member], entry, member)
        elif _is_tool(entry):
            yield Found(name, entry, table, key)


def _members(entry: Any) -> dict[str, Any]:
    """An entry's stored members. No property is run."""
    if isinstance(entry, dict):
        return entry
    if isinstance(entry, (partial, type)) or inspect.isroutine(entry):
        return {}
    if isinstance(entry, tuple):
        return dict(zip(getattr(entry, "_fields", ()), entry, strict=False))
    names = ("name", *_FUNCTION_MEMBERS)
    slotted = (name for name in names if type(getattr(type(entry), name, None)) is MemberDescriptorType)
    return {name: getattr(entry, name, None) for name in slotted} | getattr(entry, "__dict__", {})
