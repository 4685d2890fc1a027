"""Applies patches when their module is imported, and undoes exactly those."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import wrapt

from spanloom.diagnostics import contain, guarded, warn_once
from spanloom.patching.calls import Args, Begin, Kwargs, Wrapper, observing
from spanloom.patching.imports import has_vanished, when_imported
from spanloom.patching.wrappers import Internal, Wrapped

_MAX_WRAPPER_DEPTH = 64


class Patcher:
    """A target is written `module:Class.method`. One that has vanished costs one warning, unless optional."""

    def __init__(self) -> None:
        # wrapt passes a call straight through once this is empty, so wrappers that others hold go inert.
        self._switch = [True]
        self._patched: WeakKeyDictionary[Any, dict[str, bool]] = WeakKeyDictionary()
        self._undo_steps: list[Callable[[], object]] = []
        self.missing: list[str] = []
        self.awaited: set[str] = set()  # modules that patches wait for, which `spanloom doctor` imports

    @property
    def active(self) -> bool:
        return bool(self._switch)

    def on_import(self, module: str, callback: Callable[[ModuleType], object]) -> None:
        """Call back once the application has imported the module, which may be now."""
        self.awaited.add(module)
        pending = [callback]
        self.on_undo(pending.clear)  # wrapt cannot withdraw a hook

        def hook(imported: ModuleType) -> None:
            if pending:
                guarded(pending.pop(), imported)

        when_imported(module, hook)

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo_steps.append(step)

    def observe(self, target: str, begin: Begin, *, optional: bool = False) -> None:
        """Follow each call with the `Watch` that `begin` returns."""
        self.wrap_with(target, partial(observing, begin), optional=optional)

    def before(
        self, target: str, hook: Callable[[Any, Args, Kwargs], object], *, optional: bool = False
    ) -> None:
        """Tell `hook` of each call, before it runs."""

        def wrapper(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
            try:
                hook(instance, args, kwargs)
            except Exception as error:
                contain(error)
            return wrapped(*args, **kwargs)

        self.wrap(target, wrapper, optional=optional)

    def wrap(self, target: str, wrapper: Wrapper, *, optional: bool = False) -> None:
        """Apply a raw wrapt wrapper, which must guard its own work."""
        self.wrap_with(target, lambda _: wrapper, optional=optional)

    def wrap_with(
        self, target: str, wrapper_for: Callable[[Any], Wrapper], *, optional: bool = False
    ) -> None:
        """As `wrap`, for a wrapper that depends on the function."""

        def apply(owner: Any, name: str) -> None:
            self.wrap_attribute(
                owner, name, wrapper_for(inspect.getattr_static(owner, name)), _kind_for(name)
            )

        self.resolve(target, apply, optional=optional)

    def resolve(self, target: str, apply: Callable[[Any, str], object], *, optional: bool = False) -> None:
        """Call `apply` with the target's owner and name, once its module is imported."""
        module, _, path = target.partition(":")
        *parents, name = path.split(".")

        def found(owner: Any) -> None:
            for parent in parents:
                owner = getattr(owner, parent, None)
            if hasattr(owner, name):
                apply(owner, name)
            elif not optional:
                self.report_missing(target)

        if has_vanished(module):
            found(None)
        else:
            self.on_import(module, found)

    def report_missing(self, target: str) -> None:
        self.missing.append(target)
        warn_once(f"{target} was not found, so what depends on it is not traced")

    def observe_attribute(self, owner: Any, name: str, begin: Begin) -> None:
        self.wrap_attribute(
            owner, name, observing(begin, inspect.getattr_static(owner, name)), _kind_for(name)
        )

    def wrap_attribute(self, owner: Any, name: str, wrapper: Wrapper, kind: type = Wrapped) -> None:
        """`owner` is a class or a module."""
        self._patched.setdefault(owner, {}).setdefault(name, name in vars(owner))
        setattr(owner, name, kind(inspect.getattr_static(owner, name), wrapper, self._switch))

    def wrapped(self, function: Any, wrapper: Wrapper) -> Any:
        """A wrapper that goes inert on `undo`, for the caller to put in place."""
        return Wrapped(function, wrapper, self._switch)

    def is_ours(self, function: Any) -> bool:
        return type(function) in (Wrapped, Internal) and function._self_enabled is self._switch

    def observe_subclasses(self, base: type, methods: Mapping[str, Begin]) -> None:
        """Watch these methods on `base` and every subclass, also later ones.

        An override that calls `super()` is watched twice, so `begin` must recognise re-entry.
        """

        def adopt(cls: type) -> None:
            for name, begin in methods.items():
                method = inspect.getattr_static(cls, name, None)
                is_concrete = callable(method) and not getattr(method, "__isabstractmethod__", False)
                if is_concrete and not any(map(self.is_ours, _chain(method, overrides=False))):
                    wrapper = observing(begin, method) if name in vars(cls) else _inheriting(cls, name, begin)
                    self.wrap_attribute(cls, name, wrapper)

        previous = vars(base).get("__init_subclass__")

        def init_subclass(cls: type, /, **kwargs: Any) -> None:
            if previous is None:
                super(base, cls).__init_subclass__(**kwargs)  # type: ignore[arg-type]
            else:
                previous.__get__(None, cls)(**kwargs)
            if self.active:
                guarded(adopt, cls)

        def undo() -> None:
            if vars(base).get("__init_subclass__") is hook:
                _restore(base, "__init_subclass__", previous, previous is not None)

        hook: Any = classmethod(init_subclass)
        base.__init_subclass__ = hook  # type: ignore[method-assign]
        self.on_undo(undo)
        for cls in _family(base):
            guarded(adopt, cls)

    def undo(self) -> None:
        for owner, names in list(self._patched.items()):
            for name, was_own in names.items():
                guarded(self._unwrap, owner, name, was_own)
        self._patched.clear()
        self._switch.clear()
        while self._undo_steps:
            guarded(self._undo_steps.pop())

    def _unwrap(self, owner: Any, name: str, was_own: bool) -> None:
        """Take ours out of the chain. Beneath a wrapper that cannot be re-pointed it stays, inert."""
        above = None
        for link in list(_chain(vars(owner).get(name), overrides=True)):
            if not self.is_ours(link):
                above = link
            elif above is None:
                _restore(owner, name, link.__wrapped__, was_own or self.is_ours(link.__wrapped__))
            elif issubclass(type(above), wrapt.FunctionWrapper):
                above.__wrapped__ = link.__wrapped__


def _kind_for(name: str) -> type:
    return Internal if name.startswith("_") and not name.endswith("__") else Wrapped


def _inheriting(cls: type, name: str, begin: Begin) -> Wrapper:
    """Watches a mixin's method from `cls`, without hiding a mock of it or an override later in the MRO."""
    first = inspect.getattr_static(cls, name)
    usual = observing(begin, first)

    def wrapper(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        bases = type(instance).__mro__
        later = bases[bases.index(cls) + 1 :] if cls in bases else ()
        method = next((vars(base)[name] for base in later if name in vars(base)), first)
        if method is first:
            return usual(wrapped, instance, args, kwargs)
        return observing(begin, method)(getattr(super(cls, instance), name), instance, args, kwargs)

    return wrapper


def _restore(owner: Any, name: str, original: Any, was_own: bool) -> None:
    if was_own:
        setattr(owner, name, original)
    else:
        delattr(owner, name)


def _chain(function: Any, *, overrides: bool) -> Iterator[Any]:
    """A function and what it wraps. Plain functions are looked through only with `overrides`."""
    for _ in range(_MAX_WRAPPER_DEPTH):
        if function is None:
            return
        yield function
        if not overrides and not issubclass(type(function), wrapt.FunctionWrapper):
            return
        function = getattr(function, "__wrapped__", None)


def _family(base: type) -> Iterator[type]:
    yield base
    children: list[type] = type.__subclasses__(base)
    for child in children:
        yield from _family(child)
