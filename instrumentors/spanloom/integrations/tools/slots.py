"""Finds the places in a registry that hold a tool's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, MutableMapping, MutableSequence
from functools import partial
from types import MemberDescriptorType, ModuleType
from typing import Any

from spanloom.patching.wrappers import Wrapped

# Where an entry that describes a tool keeps its function.
_FUNCTION_MEMBERS = ("function", "func", "fn", "handler", "callable", "callback")
_TABLE_WORDS = ("tool", "func", "handler", "registry")
TABLES = (MutableMapping, MutableSequence)

# A place that holds a tool: its name if the registry gives one, the function, and how to replace it.
_Slot = tuple[str | None, Any, Callable[[Any], None]]


def _is_tool(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _is_function(value: Any) -> bool:
    """`inspect.isroutine` alone would take a `cached_property` for one."""
    is_routine = inspect.isroutine(value) and callable(value)
    return is_routine or isinstance(value, (partial, classmethod))


def methods_of(kind: type, also: tuple[str, ...] = ()) -> dict[str, Any]:
    """Those that the application wrote, and not a library's base class."""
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
        if isinstance(value, TABLES)
        if any(word in name.lower() for word in _TABLE_WORDS)
        or (isinstance(value, MutableMapping) and next(_table_slots(value), None) is not None)
    ]


def slots_of(registry: Any) -> Iterator[_Slot]:
    if isinstance(registry, TABLES):
        yield from _table_slots(registry)
    elif tables := tables_of(registry):
        for table in tables:
            yield from _table_slots(table)
    else:
        yield from _attribute_slots(registry)


def _attribute_slots(holder: Any) -> Iterator[_Slot]:
    """A module, class or instance whose public functions are the tools."""
    found = {name: value for name, value in vars(holder).items() if not name.startswith("_")}
    if isinstance(holder, ModuleType):
        found = {name: v for name, v in found.items() if getattr(v, "__module__", None) == holder.__name__}
    for name, value in found.items():
        if _is_function(value):
            yield name, value, partial(setattr, holder, name)
    if not isinstance(holder, (type, ModuleType)):
        kind = type(holder)
        for name, method in methods_of(kind).items():
            yield name, method, partial(setattr, kind, name)


def _table_slots(table: Any) -> Iterator[_Slot]:
    is_mapping = isinstance(table, MutableMapping)
    # A subclass may refuse a name that it has, or announce each new entry.
    store: Any = next((kind for kind in (dict, list) if isinstance(table, kind)), type(table)).__setitem__
    for key, entry in list(table.items() if is_mapping else enumerate(table)):
        name, put = key if isinstance(key, str) else None, partial(store, table, key)
        members = _members(entry)
        inner = next((member for member in _FUNCTION_MEMBERS if _is_tool(members.get(member))), None)
        if name is None and isinstance(members.get("name"), str):
            name = members["name"]
        if isinstance(entry, tuple):
            functions = [position for position, item in enumerate(entry) if _is_tool(item)]
            if len(functions) == 1 and not hasattr(entry, "__dict__"):
                yield name, entry[functions[0]], partial(_put_in_tuple, put, entry, functions[0])
        elif inner is not None:
            assign: Any = type(entry).__setitem__ if isinstance(entry, dict) else object.__setattr__
            yield name, members[inner], partial(assign, entry, inner)
        elif _is_tool(entry) and not _is_traced_by_its_class(entry):
            yield name, entry, put


def _is_traced_by_its_class(entry: Any) -> bool:
    """As a framework's tool is."""
    return type(inspect.getattr_static(type(entry), "__call__", None)) is Wrapped


def _members(entry: Any) -> dict[str, Any]:
    """Its stored members. No property is run."""
    if isinstance(entry, dict):
        return entry
    if isinstance(entry, (partial, type)) or inspect.isroutine(entry):
        return {}
    if isinstance(entry, tuple):
        return dict(zip(getattr(entry, "_fields", ()), entry, strict=False))
    names = ("name", *_FUNCTION_MEMBERS)
    slotted = (name for name in names if type(getattr(type(entry), name, None)) is MemberDescriptorType)
    return {name: getattr(entry, name, None) for name in slotted} | getattr(entry, "__dict__", {})


def _put_in_tuple(put: Callable[[Any], None], entry: tuple[Any, ...], position: int, function: Any) -> None:
    put(tuple.__new__(type(entry), (*entry[:position], function, *entry[position + 1 :])))
