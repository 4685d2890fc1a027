"""Hooks: a library's methods, and the functions that read their arguments and results into a record."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from spanloom.diagnostics import guarded
from spanloom.patching.calls import Args, Begin, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import Layer, Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Record

R = TypeVar("R", bound=Record)

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _Site(NamedTuple):
    """One patched method or function."""

    hook: Any
    runtime: Runtime
    owner: Any  # its class or module
    name: str


class _Signature(NamedTuple):
    positions: dict[str, int]
    defaults: dict[str, Any]


def _read_signature(owner: Any, name: str) -> _Signature:
    """The parameters as a caller sees them, without `self`."""
    try:
        parameters = list(inspect.signature(getattr(owner, name)).parameters.values())
    except (AttributeError, TypeError, ValueError):
        return _Signature({}, {})
    is_bound = isinstance(inspect.getattr_static(owner, name, None), (staticmethod, classmethod))
    if isinstance(owner, type) and not is_bound and parameters and parameters[0].kind in _POSITIONAL:
        del parameters[0]
    return _Signature(
        {each.name: position for position, each in enumerate(parameters) if each.kind in _POSITIONAL},
        {each.name: each.default for each in parameters if each.default is not each.empty},
    )


_signature: Callable[[Any, str], _Signature] = lru_cache(maxsize=1024)(_read_signature)


@lru_cache(maxsize=2048)
def _parameters(
    owner: Any, kind: type, method: str, names: tuple[str, ...]
) -> tuple[list[int], list[tuple[str, Any]]]:
    """The positions and the defaults that these parameters have, on an object of that kind."""
    positions, defaults = _signature(owner, method)
    if kind is not owner and isinstance(owner, type) and issubclass(kind, owner):
        override, defaults = _signature(kind, method)  # It may name them as it likes.
        positions = positions | override
    return (
        [positions[name] for name in names if name in positions],
        [(name, defaults[name]) for name in names if defaults.get(name) is not None],
    )


class Invocation(CallObserver):
    """One call of a patched method: the object that it was called on, and its arguments."""

    def __init__(self, site: _Site, instance: Any, args: Args, kwargs: Kwargs) -> None:
        self.context = None
        self._site = site
        self.runtime = site.runtime
        self.instance = instance  # None for a function
        self.args = args
        self.kwargs = kwargs

    @property
    def hook(self) -> Any:
        """The `Hook` or `Listener` that patched the method."""
        return self._site.hook

    @property
    def method(self) -> str:
        return self._site.name

    @property
    def first_argument(self) -> Any:
        """For a method whose overrides name it as they like."""
        if self.args or not self.kwargs:
            return self.args[0] if self.args else None
        names = _signature(type(self.instance), self.method).positions
        return self.argument(*list(names or self.kwargs)[:1])

    def argument(self, *names: str) -> Any:
        """The first of these parameters that has a value: by keyword, by position, or else by default."""
        for name in names:
            if (value := self.kwargs.get(name)) is not None:
                return value
        _, _, owner, method = self._site
        kind: type = type(self.instance)
        positions, defaults = _parameters(owner, kind, method, names)
        for position in positions:
            if position < len(self.args) and self.args[position] is not None:
                return self.args[position]
        for name, default in defaults:
            if name not in self.kwargs:
                return default
        return None


class Call(Invocation, Generic[R]):
    """A call that has a span. A hook's functions are given one.

    For a call that keeps state, subclass it and override the methods from `start` to `before_end`. Errors in
    them are contained, and those named `read_` run only if a span or a metric will use the record.
    """

    layer: ClassVar[Layer | None] = None  # by default, the hook's

    operation: Operation[R]
    record: R
    wants_content: bool

    def start(self) -> R | CallObserver | None:
        """A record with the fields that name the span. For no span, None or an observer of the call."""
        record: R | None = self._site.hook.start(self)
        return record

    def is_part_of(self, outer: Call[Any]) -> bool:
        """Whether this is the outer call again, as through `super()` or a sync twin. It then gets no span."""
        return self.instance is not None and outer.instance is self.instance

    def open(self, record: R) -> Operation[R] | None:
        return self.runtime.start(record, layer=self.layer or self._site.hook.layer)

    def started(self) -> None:
        """The span has begun, whether or not it is sampled."""

    def read_request(self) -> None:
        if (read := self._site.hook.request) is not None:
            read(self)

    def read_item(self, item: Any) -> None:
        if (read := self._site.hook.item) is not None:
            read(self, item)

    def read_result(self, result: Any) -> None:
        """For a generator, the result is None."""
        if (read := self._site.hook.result) is not None:
            read(self, result)

    def read_error(self, error: BaseException) -> None:
        if (read := self._site.hook.error) is not None:
            read(self, error)

    def before_end(self) -> None:
        """Complete the record, however the call ends."""

    def end(self, error: BaseException | None = None) -> None:
        self.operation.end(error)

    @classmethod
    def current(cls) -> Self | None:
        """The innermost operation's call, if it is of this class."""
        operation = current_operation()
        return operation.call if operation is not None and isinstance(operation.call, cls) else None

    @classmethod
    def enclosing(cls) -> Self | None:
        """The nearest running call of this class, however far above."""
        operation = current_operation()
        while operation is not None and (not isinstance(operation.call, cls) or operation.is_over):
            operation = operation.parent
        return None if operation is None else operation.call  # type: ignore[return-value]

    def with_arguments(self, **kwargs: Any) -> Self:
        """The same method called with other arguments, as for each input of a batch. It has not begun."""
        return type(self)(self._site, self.instance, (), kwargs)

    def begin(self) -> CallObserver | None:
        record = self.start()
        if not isinstance(record, Record):
            return record
        outer: Call[Any] | None = Call.current()
        if outer is not None and type(outer.record) is type(record) and self.is_part_of(outer):
            return None
        if (operation := self.open(record)) is None:
            return None
        return self.attach(operation)

    def attach(self, operation: Operation[R]) -> Self:
        """Make the operation this call's own, to fill in and to end."""
        operation.call = self
        self.operation, self.record, self.wants_content = operation, operation.record, operation.wants_content
        self.context = operation.context()
        guarded(self.started)
        if operation.observed:
            operation.before_end = self.before_end
            guarded(self.read_request)
        return self

    def yielded(self, item: Any) -> None:
        if self.operation.observed:
            self.read_item(item)

    def returned(self, result: Any) -> None:
        if self.operation.observed:
            guarded(self.read_result, result)
        self.end()

    def raised(self, error: BaseException) -> None:
        if self.operation.observed:
            guarded(self.read_error, error)
        self.end(error)


@dataclass(frozen=True)
class _Patch:
    """`target` is `module:Class.method` or `module:function`, or a list of them. Braces give alternatives,
    as in a shell: `finder:{Index,AsyncIndex}.{,a}search`.
    """

    target: str | Sequence[str]
    _: KW_ONLY
    subclasses: bool = False  # also patch each override, in subclasses that exist or are defined later
    optional: bool = False  # some supported versions lack the target, so its absence is no news

    def _begin(self, site: _Site, instance: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        raise NotImplementedError

    def begin_at(self, runtime: Runtime, owner: Any, name: str) -> Begin:
        """What begins each call of one method. For a method that is found, or patched, by hand."""
        return partial(self._begin, _Site(self, runtime, owner, name))

    def __call__(self, patcher: Patcher, runtime: Runtime) -> None:
        begin_at = partial(self.begin_at, runtime)

        def patch_one(owner: Any, name: str) -> None:
            patcher.observe_attribute(owner, name, begin_at(owner, name))

        def patch_family(methods: list[str], module: Any, name: str) -> None:
            base = getattr(module, name)
            patcher.observe_subclasses(base, {method: begin_at(base, method) for method in methods})

        families: dict[str, list[str]] = {}
        for pattern in [self.target] if isinstance(self.target, str) else self.target:
            for target in _expanded(pattern):
                if self.subclasses:
                    base, _, method = target.rpartition(".")
                    families.setdefault(base, []).append(method)
                else:
                    patcher.resolve(target, patch_one, optional=self.optional)
        for base, methods in families.items():
            patcher.resolve(base, partial(patch_family, methods), optional=self.optional)


def _expanded(pattern: str) -> Iterator[str]:
    if (braces := _ALTERNATIVES.search(pattern)) is None:
        yield pattern
        return
    for alternative in braces[1].split(","):
        yield from _expanded(pattern[: braces.start()] + alternative + pattern[braces.end() :])


@dataclass(frozen=True)
class Hook(_Patch):
    """Gives each call of the target a span. Pass functions that take the `Call`, or a subclass of `Call`.

    The same hook serves a function, a coroutine and both kinds of generator.
    """

    call: type[Call[Any]] = Call
    _: KW_ONLY
    start: Callable[[Call[Any]], Record | None] | None = None
    request: Callable[[Call[Any]], object] | None = None
    item: Callable[[Call[Any], Any], object] | None = None
    result: Callable[[Call[Any], Any], object] | None = None
    error: Callable[[Call[Any], BaseException], object] | None = None
    layer: Layer | None = Layer.CLIENT

    def __post_init__(self) -> None:
        if self.call is Call and self.start is None:
            raise TypeError("a Hook needs `start`, or a subclass of Call")

    def _begin(self, site: _Site, instance: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        return self.call(site, instance, args, kwargs).begin()


@dataclass(frozen=True)
class Listener(_Patch):
    """Hears of calls that get no span, but say something about another operation.

    `before` may return a `CallObserver` of its own, which then follows the call. `within` is a function such
    as `MyCall.current`. With it, only calls made while it finds something are heard, and each function is
    given that first.
    """

    before: Callable[..., CallObserver | None] | None = None
    _: KW_ONLY
    result: Callable[..., object] | None = None
    error: Callable[..., object] | None = None
    within: Callable[[], object] | None = None

    def _begin(self, site: _Site, instance: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        outer = () if self.within is None else (self.within(),)
        if outer and outer[0] is None:
            return None
        heard = _HeardCall(site, instance, args, kwargs)
        heard.outer = outer
        if self.before is not None and (observer := self.before(*outer, heard)) is not None:
            return observer
        return heard if self.result or self.error else None


class _HeardCall(Invocation):
    outer: tuple[object, ...]

    def returned(self, result: Any) -> None:
        if (tell := self._site.hook.result) is not None:
            tell(*self.outer, self, result)

    def raised(self, error: BaseException) -> None:
        if (tell := self._site.hook.error) is not None:
            tell(*self.outer, self, error)
