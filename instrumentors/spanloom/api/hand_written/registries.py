"""Plain tool registries: a dict or list of callables, or an object that holds them."""

from __future__ import annotations

import copy
import sys
from collections.abc import MutableMapping, MutableSequence
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, Self, TypeVar, cast
from weakref import WeakValueDictionary

import wrapt

from spanloom.api.hand_written.discovery import TABLES, methods_of, tables_of, tools_of
from spanloom.api.hand_written.tracing import FunctionTracer
from spanloom.api.operations import tool
from spanloom.diagnostics import guarded, warn_once
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime import call_ids

T = TypeVar("T")

_KEPT_TABLES = 32


class Registries:
    """A builtin dict cannot announce a new entry, so each registry is looked over after each model reply."""

    def __init__(self, patcher: Patcher) -> None:
        self._patcher = patcher
        self.tracer = FunctionTracer(patcher)
        self._holders: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._tables: dict[int, Any] = {}  # registries that take no weak reference
        self._hooked: set[type] = set()
        call_ids.reply_listeners.append(self._refresh_all)
        patcher.on_undo(self._undo)

    def add(self, registry: Any) -> bool:
        """Trace the registry's tools. False if it is nothing that can hold any."""
        if isinstance(registry, (str, FunctionType)) or not (
            isinstance(registry, TABLES) or hasattr(registry, "__dict__")
        ):
            return False
        self._remember(registry)
        self.refresh(registry)
        if isinstance(registry, TABLES) and registry and next(tools_of(registry), None) is None:
            warn_once(
                "a tool registry is not traced, because no function was found in its entries; "
                "decorate the tools' methods, or list them under `tools` in [trace]"
            )
        if not isinstance(registry, (*TABLES, type, ModuleType)) and tables_of(registry):
            self._refresh_around_methods(type(registry))
        return True

    def refresh(self, registry: Any) -> None:
        if not self._patcher.active:
            return
        for found in tools_of(registry):
            if guarded(self.tracer.trace, found, tool(found.name)) is False:
                label = found.name or getattr(found.function, "__name__", type(found.function).__name__)
                warn_once(f"the tool {label} is not traced, because this builtin cannot safely be replaced")

    def _remember(self, registry: Any) -> None:
        try:
            self._holders[id(registry)] = registry
        except TypeError:
            self._forget_dropped()
            self._tables[id(registry)] = registry
            # A table of its owner's methods never looks dropped, so keep only the oldest and the newest.
            for key in list(self._tables)[_KEPT_TABLES:-_KEPT_TABLES]:
                self._tables.pop(key, None)

    def _known(self) -> list[Any]:
        holders = [ref() for ref in self._holders.valuerefs()]
        return [*(holder for holder in holders if holder is not None), *list(self._tables.values())]

    def _refresh_all(self) -> None:
        self._forget_dropped()
        for registry in self._known():
            guarded(self.refresh, registry)

    def _forget_dropped(self) -> None:
        for key in list(self._tables):
            if sys.getrefcount(self._tables.get(key)) <= 2:  # ours and the call's
                self._tables.pop(key, None)

    def _refresh_around_methods(self, kind: type) -> None:
        """Look a registry object over before and after each of its methods, which may add or call a tool."""

        def wrapper(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
            if id(instance) not in self._holders and id(instance) not in self._tables:
                return wrapped(*args, **kwargs)
            guarded(self.refresh, instance)
            try:
                return wrapped(*args, **kwargs)
            finally:
                guarded(self.refresh, instance)

        if kind not in self._hooked:
            self._hooked.add(kind)
            for name, method in methods_of(kind, also=("__getitem__", "__call__")).items():
                if isinstance(method, FunctionType):
                    self._patcher.wrap_attribute(kind, name, wrapper)

    def _undo(self) -> None:
        call_ids.reply_listeners.remove(self._refresh_all)
        for registry in self._known():
            for found in tools_of(registry):
                self.tracer.put_back(found)
        self._holders.clear()
        self._tables.clear()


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

    def __iadd__(self, entries: Any) -> Self:
        self._change("__iadd__", entries)
        return self

    def __ior__(self, entries: Any) -> Self:
        self._change("__ior__", entries)
        return self

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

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
    can_grow = isinstance(registry, (MutableMapping, MutableSequence))
    return cast(T, LiveTable(registry, registries)) if can_grow else registry


def uninstrument_tools() -> None:
    while _standalone:
        _standalone.pop()[0].undo()
