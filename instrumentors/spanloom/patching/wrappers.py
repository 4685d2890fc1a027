"""wrapt's function wrappers, made to copy and pickle as the functions that they wrap do."""

from __future__ import annotations

import copy
import operator
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from types import MethodType
from typing import Any

import wrapt

_FunctionWrapper: Any = wrapt.FunctionWrapper
_BoundFunctionWrapper: Any = wrapt.BoundFunctionWrapper


class _Bound(_BoundFunctionWrapper):  # type: ignore[misc]
    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        owner = getattr(self.__wrapped__, "__self__", type)
        if isinstance(owner, type):
            return self
        owner = copy.deepcopy(owner, memo)
        return self._self_parent.__get__(owner, type(owner))

    def __reduce_ex__(self, protocol: Any) -> Any:
        wrapped = self.__wrapped__
        if hasattr(wrapped, "__self__"):
            return wrapped.__reduce_ex__(protocol)
        return resolve_name, (f"{wrapped.__module__}:{wrapped.__qualname__}",)


class _PublicBound(_Bound):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # `weakref.WeakMethod` rebuilds a method by calling its type with the function and the object.
        return MethodType(*args) if len(args) == 2 and not kwargs else _BoundFunctionWrapper.__new__(cls)


class Wrapped(_FunctionWrapper):  # type: ignore[misc]
    # No annotations in these classes: they would hide those of the wrapped function.
    __bound_function_wrapper__ = _PublicBound

    def __copy__(self) -> Any:
        return self._copied(copy.copy)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._copied(lambda wrapped: copy.deepcopy(wrapped, memo))

    def _copied(self, copier: Callable[[Any], Any]) -> Any:
        """A function is its own copy, but a callable object or a bound method has state."""
        wrapped = self.__wrapped__
        if isinstance(wrapped, (staticmethod, classmethod)) or (other := copier(wrapped)) is wrapped:
            return self
        return Wrapped(other, self._self_wrapper, self._self_enabled)

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = getattr(self, "__qualname__", "")
        found = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (operator.getitem, ((self.__wrapped__,), 0))


class Internal(Wrapped):
    """For a library's private method. No application holds one weakly, so binding it runs no Python."""

    __bound_function_wrapper__ = _Bound
