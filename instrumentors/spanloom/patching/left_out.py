"""Lets a function that is traced in place be called without a required argument, so that the call is seen.

Python refuses such a call before any code runs, unless each parameter has a default. So the required ones get
`LEFT_OUT`, in a tuple and a dict that show it to the interpreter alone: it reads them without their methods.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from spanloom.patching.calls import Args, Kwargs

LEFT_OUT = object()

_READING = (
    "__len__ __iter__ __reversed__ __getitem__ __contains__ __eq__ __ne__ __hash__ __repr__ "
    "__add__ __or__ __ror__ count index get keys values items copy"
)


def _showing(kind: type, shown: Callable[[Any], Any], **methods: Any) -> Any:
    """A subclass that reads, copies and pickles as the value that `shown` makes of it."""

    def method(name: str) -> Any:
        return lambda self, *args: getattr(shown(self), name)(*args)

    methods |= {name: method(name) for name in _READING.split() if getattr(kind, name, None)}
    return type(kind.__name__, (kind,), methods | {"__reduce__": lambda self: (kind, (shown(self),))})


_Defaults = _showing(
    tuple,
    lambda values: tuple(each for each in tuple.__iter__(values) if each is not LEFT_OUT),
    __radd__=lambda self, other: other + tuple(self),
)
_KeywordDefaults = _showing(
    dict, lambda values: {name: each for name, each in dict.items(values) if each is not LEFT_OUT}
)


def add_defaults(function: FunctionType) -> None:
    code, defaults, by_name = function.__code__, function.__defaults__ or (), function.__kwdefaults__ or {}
    if (required := code.co_argcount - len(defaults)) > 0:
        function.__defaults__ = _Defaults((LEFT_OUT,) * required + defaults)
    if code.co_kwonlyargcount > len(by_name):
        names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        function.__kwdefaults__ = _KeywordDefaults(dict.fromkeys(names, LEFT_OUT) | by_name)


def remove_defaults(function: FunctionType) -> None:
    if type(function.__defaults__) is _Defaults:
        function.__defaults__ = tuple(function.__defaults__ or ()) or None
    if type(function.__kwdefaults__) is _KeywordDefaults:
        function.__kwdefaults__ = dict(function.__kwdefaults__ or {}) or None


def without_left_out(code: CodeType, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """The call as it was made. Whatever follows a missing argument was given by name."""
    for first, argument in enumerate(args):
        if argument is LEFT_OUT:
            start = max(first, code.co_posonlyargcount)
            args, kwargs = (
                args[:first],
                dict(zip(code.co_varnames[start:], args[start:], strict=False)) | kwargs,
            )
            break
    return args, kwargs and {name: value for name, value in kwargs.items() if value is not LEFT_OUT}
