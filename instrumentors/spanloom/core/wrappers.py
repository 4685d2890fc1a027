"""wrapt's function wrappers, made to copy and pickle as the functions that they wrap do."""

from __future__ import annotations

import copy
import sys
from pkgutil import resolve_name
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


class Wrapped(_FunctionWrapper):  # type: ignore[misc]
    __bound_function_wrapper__ = _Bound

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return copy.copy, (self.__wrapped__,)
