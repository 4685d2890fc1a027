"""Hears of the calls on one object, such as a stream, which stays the library's own and is not proxied."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from functools import partial
from types import FunctionType
from typing import Any, Protocol

from spanloom.diagnostics import guarded
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher


class ObjectObserver(Protocol):
    """It must not hold the object, which could then never be dropped."""

    def called(self, method: str, args: Args, kwargs: Kwargs) -> CallObserver | None: ...

    def dropped(self) -> None: ...


_observers: dict[int, ObjectObserver] = {}
_patched: weakref.WeakKeyDictionary[Patcher, dict[tuple[type, str], object]] = weakref.WeakKeyDictionary()


def observe_object(patcher: Patcher, target: Any, methods: Iterable[str], observer: ObjectObserver) -> bool:
    """False if the object has none of the methods in Python. Its class is patched when it is first seen."""
    patched, is_observable = _patched.setdefault(patcher, {}), False
    for name in methods:
        owner = next((cls for cls in type(target).__mro__ if name in vars(cls)), None)
        if owner is not None and isinstance(vars(owner)[name], FunctionType):
            is_observable, claim = True, object()
            if patched.setdefault((owner, name), claim) is claim:  # atomic, so that one thread patches it
                patcher.observe_attribute(owner, name, partial(_begin, name))
    if is_observable:
        weakref.finalize(target, _drop, id(target))
        _observers[id(target)] = observer
    return is_observable


def observer_of(target: object) -> ObjectObserver | None:
    return _observers.get(id(target))


def _begin(method: str, target: object, args: Args, kwargs: Kwargs) -> CallObserver | None:
    observer = _observers.get(id(target))
    return None if observer is None else observer.called(method, args, kwargs)


def _drop(key: int) -> None:
    if (observer := _observers.pop(key, None)) is not None:
        guarded(observer.dropped)
