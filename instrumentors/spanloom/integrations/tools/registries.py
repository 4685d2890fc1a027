"""Plain tool registries: a dict or list of callables, or an object that holds them."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Iterator, MutableMapping, MutableSequence
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import wrapt

from spanloom.api.operations import tool
from spanloom.core import call_ids
from spanloom.core.patcher import Patcher
from spanloom.core.watch import Args, Kwargs
from spanloom.core.wrappers import Wrapped
from spanloom.diagnostics import guarded

T = TypeVar("T")

# Where an entry that describes a tool keeps its function.
_FUNCTION_MEMBERS = ("function", "func", "fn", "handler", "callable", "callback")
_TABLE_WORDS = ("tool", "func", "handler", "registry")
_TABLES = (MutableMapping, MutableSequence)

# A place that holds a tool: its name if the registry gives one, the function, and how to replace it.
_Slot = tuple[str | None, Any, Callable[[Any], None]]


class Registries:
    """A builtin dict cannot announce a new entry, so each registry is looked over after each model reply."""

    def __init__(self, patcher: Patcher) -> None:
        self._patcher = patcher
        self._known: dict[int, Any] = {}
        self._hooked: set[type] = set()
        call_ids.reply_listeners.append(self._refresh_all)
        patcher.on_undo(self._undo)

    def add(self, registry: Any) -> bool:
        """Whether it is something that can hold tools."""
        if isinstance(registry, tuple | str | FunctionType) or not (
            isinstance(registry, _TABLES) or hasattr(registry, "__dict__")
        ):
            return False
        self._forget_dropped()
        self._known[id(registry)] = registry
        self.refresh(registry)
        if not isinstance(registry, (*_TABLES, type, ModuleType)) and _tables_of(registry):
            self._refresh_round_methods(type(registry))
        return True

    def refresh(self, registry: Any) -> None:
        if not self._patcher.active:
            return
        for name, function, replace in _slots(registry):
            if type(function) is not Wrapped:
                replace(self._patcher.wrapped(function, tool(name).wrapper_for(function)))

    def _refresh_all(self) -> None:
        self._forget_dropped()
        for registry in list(self._known.values()):
            guarded(self.refresh, registry)

    def _forget_dropped(self) -> None:
        # Dicts and lists take no weak reference. Two are the table's own and the call's.
        for key in list(self._known):
            if sys.getrefcount(self._known.get(key)) <= 2:
                self._known.pop(key, None)

    def _refresh_round_methods(self, kind: type) -> None:
        """Such an object adds and finds tools through its methods."""

        def wrapper(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
            if id(instance) not in self._known:
                return wrapped(*args, **kwargs)
            guarded(self.refresh, instance)
            try:
                return wrapped(*args, **kwargs)
            finally:
                guarded(self.refresh, instance)

        if kind not in self._hooked:
            self._hooked.add(kind)
            for name in _methods(kind, also=("__getitem__", "__call__")):
                self._patcher.wrap_attribute(kind, name, wrapper)

    def _undo(self) -> None:
        call_ids.reply_listeners.remove(self._refresh_all)
        for registry in self._known.values():
            for _, function, replace in _slots(registry):
                if self._patcher.is_ours(function):
                    replace(function.__wrapped__)
        self._known.clear()


def _is_tool(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _methods(kind: type, also: tuple[str, ...] = ()) -> list[str]:
    """Those that the application wrote, and not a library's base class."""
    package = kind.__module__.partition(".")[0]
    own = [cls for cls in kind.__mro__ if cls.__module__.partition(".")[0] == package]
    names = {name for cls in own for name in vars(cls) if not name.startswith("_") or name in also}
    return sorted(name for name in names if inspect.isfunction(inspect.getattr_static(kind, name)))


def _tables_of(holder: Any) -> list[Any]:
    attributes = vars(type(holder)) | vars(holder)
    return [
        value
        for name, value in attributes.items()
        if type(value) is not dict or not name.startswith("__")
        if isinstance(value, _TABLES)
        if any(word in name.lower() for word in _TABLE_WORDS)
        or (isinstance(value, MutableMapping) and next(_table_slots(value), None) is not None)
    ]


def _slots(registry: Any) -> Iterator[_Slot]:
    if isinstance(registry, _TABLES):
        yield from _table_slots(registry)
    elif tables := _tables_of(registry):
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
        if inspect.isroutine(value) or isinstance(value, partial):
            yield name, value, partial(setattr, holder, name)
    if not isinstance(holder, type | ModuleType):
        kind = type(holder)
        for name in _methods(kind):
            yield name, inspect.getattr_static(kind, name), partial(setattr, kind, name)


def _table_slots(table: Any) -> Iterator[_Slot]:
    is_mapping = isinstance(table, MutableMapping)
    for key, entry in list(table.items() if is_mapping else enumerate(table)):
        name = key if isinstance(key, str) else None
        members = entry if isinstance(entry, dict) else getattr(entry, "__dict__", {})
        inner = None if isinstance(entry, partial) or inspect.isroutine(entry) else _function_member(members)
        if inner is not None:
            own_name = members.get("name")
            name = name or (own_name if isinstance(own_name, str) else None)
            yield name, members[inner], partial(members.__setitem__, inner)
        elif _is_tool(entry):
            yield name, entry, partial(table.__setitem__, key)


def _function_member(members: Any) -> str | None:
    if not isinstance(members, dict):
        return None
    return next((name for name in _FUNCTION_MEMBERS if _is_tool(members.get(name))), None)


_ObjectProxy: Any = wrapt.ObjectProxy


class LiveTable(_ObjectProxy):  # type: ignore[misc]
    """The same dict or list, through which an entry is traced as soon as it is added."""

    def __init__(self, table: Any, registries: Registries) -> None:
        super().__init__(table)
        self._self_registries = registries

    def _change(self, method: str, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self.__wrapped__, method)(*args, **kwargs)
        guarded(self._self_registries.refresh, self.__wrapped__)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        self._change("__setitem__", key, value)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        adds = name in ("append", "extend", "insert", "update", "setdefault")
        return partial(self._change, name) if adds else found

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__wrapped__.__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return self.__wrapped__.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)


_standalone: list[tuple[Patcher, Registries]] = []


def instrument_tools(registry: T) -> T:
    """Trace each tool in a dict or list of callables, or in an object that holds them, in place.

    A tool that is added to a dict or list later is traced from the next model reply on, or at once if it
    is added through the returned value.
    """
    if not _standalone:
        patcher = Patcher()
        _standalone.append((patcher, Registries(patcher)))
    registries = _standalone[0][1]
    if type(registry) is LiveTable:
        return registry
    if guarded(registries.add, registry) is False:
        raise TypeError(
            f"expected a dict, a list or an object that holds tools, not {type(registry).__name__}"
        )
    return cast(T, LiveTable(registry, registries)) if isinstance(registry, _TABLES) else registry


def uninstrument_tools() -> None:
    while _standalone:
        _standalone.pop()[0].undo()
