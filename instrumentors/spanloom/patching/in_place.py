"""Wraps an application's function while it stays the same object, by giving it other code.

The new code has the same parameters and closure, and passes each call on to a copy of the function. It also
takes calls that do not fit the signature, so that they are seen before the copy refuses them.
"""

from __future__ import annotations

import inspect
import operator
import weakref
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from spanloom.patching import left_out
from spanloom.patching.calls import Wrapper
from spanloom.patching.frames import hidden, standing_in
from spanloom.patching.wrappers import Decorated

_STATE = "__spanloom__"
_PLACEHOLDER = "link"
# The last line of `forward` never runs. It gives the code as many closure cells as the function has.
_TEMPLATE = """
def outer({free}):
    def forward({declared}):
        return "link".__call__().call({passed})
        [{free}]
    return forward
"""


class InPlace:
    """One rewritten function. `layers` is for its users; `wrap` takes their wrappers, innermost first."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.layers: dict[object, Any] = {}
        left_out.remove_defaults(function)  # A reloader may have replaced our code and left them.
        code = function.__code__
        self.original = FunctionType(
            code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
        )
        for name in ("__qualname__", "__module__", "__doc__", "__kwdefaults__", "__annotations__"):
            setattr(self.original, name, getattr(function, name))
        vars(self.original).update(vars(function))
        self.call = _entrance(self.original, [])
        self._link: Any = _Link(self)
        forwarder = standing_in(_forwarder(code), code)
        constants = tuple(self._link if each == _PLACEHOLDER else each for each in forwarder.co_consts)
        self.code: Any = forwarder.replace(co_consts=constants, co_firstlineno=code.co_firstlineno)
        vars(function)[_STATE] = self
        vars(function).setdefault("__wrapped__", self.original)  # for `inspect.getsource`
        _show_original_signatures()
        function.__code__ = self.code
        left_out.add_defaults(function)

    def wrap(self, wrappers: list[Wrapper]) -> None:
        """With no wrapper, the function is put back as it was."""
        self.call = _entrance(self.original, wrappers)
        if not wrappers and self.function.__code__ is self.code:
            self._link.keeps = self  # Another thread may be about to follow the link.
            left_out.remove_defaults(self.function)
            self.function.__code__, attributes = self.original.__code__, vars(self.function)
            attributes.pop(_STATE, None)
            if attributes.get("__wrapped__") is self.original:
                del attributes["__wrapped__"]
            self.code = self._link = None  # or they would be a cycle that is never collected

    def __reduce__(self) -> Any:
        # cloudpickle sends a script's functions by value, and the receiver may not have Spanloom.
        return SimpleNamespace, (), {"call": self.original}


class Redecorated:
    """The same for a function under one of our decorators, whose proxy can take another wrapper."""

    def __init__(self, decorated: Any) -> None:
        self._decorated, self._wrapper = decorated, decorated._self_wrapper
        self.layers: dict[object, Any] = {}
        self.original = Decorated(decorated.__wrapped__, self._wrapper)
        decorated._self_state = self

    def wrap(self, wrappers: list[Wrapper]) -> None:
        call = _layered(self.original, wrappers)
        wrapper = hidden(lambda _, __, args, kwargs: call(*args, **kwargs)) if wrappers else self._wrapper
        type(self._decorated).__init__(self._decorated, self._decorated.__wrapped__, wrapper)


def rewritable(function: Any) -> InPlace | Redecorated:
    if type(function) is Decorated:
        return getattr(function, "_self_state", None) or Redecorated(function)
    return _state_of(function) or InPlace(function)


def _state_of(function: Any) -> InPlace | None:
    state = vars(function).get(_STATE) if type(function) is FunctionType else None
    # `functools.wraps` copies the state to other functions, and a reloader replaces the code.
    return state if type(state) is InPlace and state.code is function.__code__ else None


@cache
def _show_original_signatures() -> None:
    """`getfullargspec` ignores `__wrapped__`, and a `__signature__` would switch off `eval_str`."""
    read = vars(inspect)["_signature_from_function"]

    def read_original(cls: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        return read(cls, state.original if (state := _state_of(func)) else func, *args, **kwargs)

    vars(inspect)["_signature_from_function"] = read_original


class _Link(weakref.ref[InPlace]):
    """The new code's way to its state. It is weak, because the collector finds no cycle through code."""

    keeps: InPlace

    def __reduce__(self) -> Any:
        return partial, (operator.getitem, (self(),), 0)


def _entrance(original: FunctionType, wrappers: list[Wrapper]) -> Any:
    """What the new code calls. It is the outermost layer too, which saves a frame."""
    code, inner, outermost = original.__code__, _layered(original, wrappers[:-1]), wrappers[-1:]

    @hidden
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = left_out.without_left_out(code, args, kwargs)
        if len(args) > code.co_argcount and (defaults := original.__kwdefaults__):
            # The error for too many arguments counts the keyword-only ones that were given.
            kwargs = {k: v for k, v in kwargs.items() if defaults.get(k, left_out.LEFT_OUT) is not v}
        return outermost[0](inner, None, args, kwargs) if outermost else inner(*args, **kwargs)

    return call


def _layered(call: Any, wrappers: list[Wrapper]) -> Any:
    for wrapper in wrappers:
        call = MethodType(_through, (wrapper, call))  # Unlike a partial, this does not use the C stack.
    return call


@hidden
def _through(layer: tuple[Wrapper, Any], /, *args: Any, **kwargs: Any) -> Any:
    return layer[0](layer[1], None, args, kwargs)


@lru_cache(maxsize=256)
def _forwarder(code: CodeType) -> CodeType:
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = f"*{next(names) if code.co_flags & inspect.CO_VARARGS else '_extra_args_'}"
    options = f"**{next(names) if code.co_flags & inspect.CO_VARKEYWORDS else '_extra_kwargs_'}"
    declared = [*positional, rest, *keywords, options]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    passed = [*positional, rest, *(f"{name}={name}" for name in keywords), options]
    free = ", ".join(f"_free_{position}" for position in range(len(code.co_freevars)))
    source = _TEMPLATE.format(free=free, declared=", ".join(declared), passed=", ".join(passed))
    namespace: dict[str, Any] = {}
    exec(source, namespace)  # The text holds nothing but parameter names.
    forward: CodeType = namespace["outer"](*code.co_freevars).__code__
    return forward.replace(co_freevars=code.co_freevars)
