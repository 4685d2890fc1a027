"""What stands in for a patched function. It binds, copies, pickles and compares as the function does."""

from __future__ import annotations

import copy
import operator
import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import wrapt

from spanloom.patching.calls import Wrapper
from spanloom.patching.frames import hidden, standing_in

METHOD_KINDS = (staticmethod, classmethod)
_PATCH = "__spanloom_patch__"
_FunctionWrapper: Any = wrapt.FunctionWrapper


class Patch:
    """The state of one stand-in. Calls go straight through once `switch` is empty."""

    __slots__ = ("function", "only_for", "stand_in", "switch", "wrapper")

    def __init__(self, function: Any, wrapper: Wrapper, switch: list[bool], only_for: type | None) -> None:
        self.function, self.wrapper, self.switch, self.only_for = function, wrapper, switch, only_for
        self.stand_in: Any = None

    def __reduce__(self) -> Any:
        # cloudpickle sends a script's classes by value, and the receiver may not have Spanloom.
        return partial(SimpleNamespace, function=self.function, switch=()), ()


def stand_in(patch: Patch, *, is_method: bool) -> Any:
    """A plain function for a plain function, so that `Class.method is Class.method`. Otherwise a proxy."""
    function, inner = patch.function, patch.wrapper
    while isinstance(inner, (partial, MethodType)):
        inner = inner.func if isinstance(inner, partial) else inner.__func__
    if isinstance(inner, FunctionType) and inner.__module__.startswith("spanloom."):
        hidden(inner)
    if type(function) is not FunctionType:
        patch.stand_in = _FunctionProxy(function, patch.wrapper, patch.switch)
        patch.stand_in._self_patch = patch
        return patch.stand_in

    # These two use no global, which cloudpickle would have to send along.
    def call(*args: Any, **kwargs: Any) -> Any:
        if patch.switch:
            return patch.wrapper(patch.function, None, args, kwargs)
        return patch.function(*args, **kwargs)

    def call_method(*args: Any, **kwargs: Any) -> Any:
        if patch.switch and args and (patch.only_for is None or patch.only_for in type(args[0]).__mro__):
            return patch.wrapper(patch.function.__get__(args[0]), args[0], args[1:], kwargs)
        return patch.function(*args, **kwargs)

    template = call_method if is_method else call
    code = standing_in(template.__code__, function.__code__)
    patch.stand_in = update_wrapper(FunctionType(code, globals(), closure=template.__closure__), function)
    vars(patch.stand_in)[_PATCH] = patch
    return patch.stand_in


def patch_of(function: Any) -> Patch | None:
    """The patch for which this very object stands. `functools.wraps` copies the mark to others."""
    if type(function) is _FunctionProxy:
        return getattr(function, "_self_patch", None)
    patch = vars(function).get(_PATCH) if type(function) is FunctionType else None
    return patch if type(patch) is Patch and patch.stand_in is function else None


class _FunctionProxy(_FunctionWrapper):  # type: ignore[misc]
    # No annotations or docstrings in these classes: they would hide those of the wrapped function.

    def __copy__(self) -> Any:
        return self._copied(copy.copy)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._copied(lambda wrapped: copy.deepcopy(wrapped, memo))

    def _copied(self, copier: Callable[[Any], Any]) -> Any:
        """A function is its own copy, but a callable object or a bound method has state."""
        other = copier(self.__wrapped__)
        return (
            self if other is self.__wrapped__ else type(self)(other, self._self_wrapper, self._self_enabled)
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = getattr(self, "__qualname__", "")
        found = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (operator.getitem, ((self.__wrapped__,), 0))


class Decorated(_FunctionProxy):
    # What the API's decorators return. Unlike a plain wrapper, it shows the function's own `__code__`.

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        wrapped = self.__wrapped__
        binds = hasattr(type(wrapped), "__get__") and not isinstance(wrapped, (MethodType, partial))
        return MethodType(self, instance) if binds and instance is not None else self
