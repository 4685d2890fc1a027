"""Applies patches when their module is imported, and undoes exactly those."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import wrapt

from spanloom.diagnostics import contain, guarded, warn_once
from spanloom.patching.calls import Args, Begin, Kwargs, Wrapper, observing
from spanloom.patching.imports import has_vanished, when_imported
from spanloom.patching.inspection import family_of
from spanloom.patching.wrappers import METHOD_KINDS, Patch, patch_of, stand_in

_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class Patcher:
    """A target is written `module:Class.method`. One that has vanished costs one warning, unless optional."""

    def __init__(self) -> None:
        # Emptied on undo, so that wrappers which others still hold pass each call straight through.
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

    def replace(self, owner: Any, name: str, value: object) -> None:
        """Set an attribute until `undo`, which leaves it alone if someone else has set it since."""
        was_own, before = name in vars(owner), vars(owner).get(name)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return
            if was_own:
                setattr(owner, name, before)
            else:
                delattr(owner, name)

        setattr(owner, name, value)
        self.on_undo(restore)

    def observe(self, target: str, begin: Begin, *, optional: bool = False) -> None:
        """Follow each call with the observer that `begin` returns."""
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
        """Apply a wrapper that takes what wrapt's do. It must guard its own work."""
        self.wrap_with(target, lambda _: wrapper, optional=optional)

    def wrap_with(
        self, target: str, wrapper_for: Callable[[Any], Wrapper], *, optional: bool = False
    ) -> None:
        """As `wrap`, for a wrapper that depends on the function."""

        def apply(owner: Any, name: str) -> None:
            self.wrap_attribute(owner, name, wrapper_for(inspect.getattr_static(owner, name)))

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
        self.wrap_attribute(owner, name, observing(begin, inspect.getattr_static(owner, name)))

    def wrap_attribute(self, owner: Any, name: str, wrapper: Wrapper) -> None:
        """`owner` is a class or a module."""
        self._wrap_where_defined(owner, name, wrapper, owner)

    def _wrap_where_defined(self, owner: Any, name: str, wrapper: Wrapper, family: Any) -> None:
        """Patch an inherited method in its own class, so that `Sub.method is Base.method` stays true.

        There it is wrapped only for instances of `family`.
        """
        value, is_class = inspect.getattr_static(owner, name), isinstance(owner, type)
        home = _home(owner, name) if is_class else owner
        if home is not owner and (home.__flags__ & _IMMUTABLE_TYPE or not isinstance(value, FunctionType)):
            home = owner
        only_for = family if is_class and family not in home.__mro__ else None
        self._patched.setdefault(home, {}).setdefault(name, name in vars(home))

        def wrapped(value: Any, is_method: bool) -> Any:
            if type(value) in METHOD_KINDS:
                return type(value)(wrapped(value.__func__, type(value) is classmethod))
            if _is_foreign_proxy(value) and name in vars(home):
                # Ours goes beneath, because another suite undoes its patch by taking off the top one.
                value.__wrapped__ = wrapped(value.__wrapped__, is_method)
                return value
            return stand_in(Patch(value, wrapper, self._switch, only_for), is_method=is_method)

        setattr(home, name, wrapped(value, is_class))

    def wrapped(self, function: Any, wrapper: Wrapper) -> Any:
        """A wrapper that goes inert on `undo`, for the caller to put in place."""
        return stand_in(Patch(function, wrapper, self._switch, None), is_method=False)

    def is_ours(self, function: Any) -> bool:
        return any(self._patches_in(function))

    def _patches_in(self, value: Any) -> Iterator[Patch]:
        while (patch := patch_of(value)) or type(value) in METHOD_KINDS or _is_foreign_proxy(value):
            if patch is not None and patch.switch is self._switch:
                yield patch
            value = value.__wrapped__

    def observe_subclasses(self, base: type, methods: Mapping[str, Begin]) -> None:
        """Observe these methods on `base` and every subclass, also later ones.

        An override that calls `super()` is observed twice, so `begin` must recognise re-entry.
        """

        def adopt(cls: type) -> None:
            for name, begin in methods.items():
                method = inspect.getattr_static(cls, name, None)
                is_method = callable(method) and hasattr(type(method), "__get__")  # which a mock is not
                is_covered = any(each.only_for in (None, *cls.__mro__) for each in self._patches_in(method))
                if is_method and not is_covered and not getattr(method, "__isabstractmethod__", False):
                    self._wrap_where_defined(cls, name, observing(begin, method), base)

        previous = vars(base).get("__init_subclass__")

        def init_subclass(cls: type, /, **kwargs: Any) -> None:
            if previous is None:
                super(base, cls).__init_subclass__(**kwargs)  # type: ignore[arg-type]
            else:
                previous.__get__(None, cls)(**kwargs)
            if self.active:
                guarded(adopt, cls)

        self.replace(base, "__init_subclass__", classmethod(init_subclass))
        for cls in family_of(base):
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
        value = vars(owner).get(name)
        if (original := self._without_ours(value)) is not value:
            if was_own or patch_of(original):
                setattr(owner, name, original)
            else:
                delattr(owner, name)

    def _without_ours(self, value: Any) -> Any:
        """Beneath someone's plain function, which cannot be re-pointed, ours stays and is inert."""
        if not self.is_ours(value):
            return value
        inner = self._without_ours(value.__wrapped__)
        if type(value) in METHOD_KINDS:
            return type(value)(inner)
        if (patch := patch_of(value)) is not None:
            if patch.switch is self._switch:
                return inner
            patch.function = inner
        value.__wrapped__ = inner
        return value


def _is_foreign_proxy(value: Any) -> bool:
    return issubclass(type(value), wrapt.FunctionWrapper) and patch_of(value) is None


def _home(cls: type, name: str) -> type:
    return next((base for base in cls.__mro__ if name in vars(base)), cls)
