"""Follows one call to its end, whether it is a function, a coroutine or a generator of either kind."""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial
from time import time_ns
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any, NoReturn

from opentelemetry.context import Context

from spanloom.core.context import current, enter, leave
from spanloom.diagnostics import contain, guarded

if TYPE_CHECKING:
    from spanloom.core.operation import Operation

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Wrapper = Callable[[Any, Any, Args, Kwargs], Any]


class Watch:
    """Told how a call goes. `context` is current while the call runs, and never while its caller does."""

    follows = True  # False: it covers the call alone, and not a generator that the call hands back
    asked_at = 0  # when the reader last asked for an item, in nanoseconds since the epoch

    def __init__(self, context: Context | None) -> None:
        self.context = context

    def yielded(self, item: Any) -> None:
        pass

    def returned(self, result: Any) -> None:
        """For a generator, this means that it is exhausted."""

    def raised(self, error: BaseException) -> None:
        """GeneratorExit means that the reader stopped early."""


class OperationWatch(Watch):
    """Ends an operation with the call. The callbacks fill in its record, if that is wanted."""

    def __init__(
        self,
        operation: Operation[Any],
        on_result: Callable[[Any, Any], None] | None = None,
        on_item: Callable[[Any, Any], None] | None = None,
    ) -> None:
        self.context = operation.context()
        self.operation = operation
        self._on_result = on_result
        self._on_item = on_item

    def yielded(self, item: Any) -> None:
        if self._on_item is not None and self.operation.observed:
            self._on_item(self.operation, item)

    def returned(self, result: Any) -> None:
        if self._on_result is not None and self.operation.observed:
            guarded(self._on_result, self.operation, result)
        self.operation.end()

    def raised(self, error: BaseException) -> None:
        self.operation.end(error)


# Called with the instance and the arguments. None leaves the call alone.
Begin = Callable[[Any, Args, Kwargs], Watch | None]


def watching(begin: Begin, function: Any) -> Wrapper:
    """A wrapt wrapper for `function`. Coroutines and generators begin when they first run, as they would."""
    function = getattr(function, "__func__", function)
    if inspect.iscoroutinefunction(function):
        drive: Callable[..., Any] = _await
    elif inspect.isasyncgenfunction(function):
        drive = _iterate_async
    elif inspect.isgeneratorfunction(function):
        drive = _iterate
    else:
        return partial(_call, begin)

    def wrapper(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        try:
            # Called at once, so that wrong arguments raise where they would without us.
            source = wrapped(*args, **kwargs)
        except TypeError as error:
            if (watch := guarded(begin, instance, args, kwargs)) is not None:
                guarded(watch.raised, error)
            raise
        return _drive(drive, source, lambda: guarded(begin, instance, args, kwargs))

    return wrapper


def _call(begin: Begin, wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    try:
        watch = begin(instance, args, kwargs)
    except Exception as failure:
        contain(failure)
        watch = None
    if watch is None:
        return wrapped(*args, **kwargs)
    token = None if watch.context is None else enter(watch.context)
    try:
        result = wrapped(*args, **kwargs)
    except BaseException as error:
        guarded(watch.raised, error)
        raise
    finally:
        if token is not None:
            leave(token)
    return follow(watch, result)


def follow(watch: Watch, result: Any) -> Any:
    """A call that hands back a coroutine or a generator lasts until that has ended."""
    drive = _DRIVERS.get(type(result)) if watch.follows else None
    if drive is not None:
        return _drive(drive, result, _Pending(watch).claim)
    try:
        watch.returned(result)
    except Exception as failure:
        contain(failure)
    return result


def _drive(drive: Callable[..., Any], source: Any, begin: Callable[[], Watch | None]) -> Any:
    driven = drive(_Source(source) if drive is _await else source, begin)
    driven.__name__, driven.__qualname__ = source.__name__, source.__qualname__
    return driven


class _Source:
    """Holds a coroutine, and closes it if ours never runs, so that Python warns no more than it would."""

    __slots__ = ("coroutine",)

    def __init__(self, coroutine: Any) -> None:
        self.coroutine = coroutine

    def __del__(self) -> None:
        if self.coroutine is not None and inspect.getcoroutinestate(self.coroutine) == inspect.CORO_CREATED:
            self.coroutine.close()


class _Pending:
    """A watch that has begun. It is abandoned if its coroutine or generator is dropped before it runs."""

    __slots__ = ("watch",)

    def __init__(self, watch: Watch) -> None:
        self.watch: Watch | None = watch

    def claim(self) -> Watch | None:
        watch, self.watch = self.watch, None
        return watch

    def __del__(self) -> None:
        if self.watch is not None:
            guarded(self.watch.raised, GeneratorExit())


async def _await(source: _Source, begin: Callable[[], Watch | None]) -> Any:
    watch = begin()
    coroutine, source.coroutine = source.coroutine, None
    if watch is None:
        return await coroutine
    return follow(watch, await _step_async(watch, coroutine, ()))


async def _step_async(watch: Watch, step: Awaitable[Any], normal_endings: tuple[type, ...]) -> Any:
    watch.asked_at = time_ns()
    token = None if watch.context is None else enter(watch.context)
    try:
        return await step
    except BaseException as error:
        if isinstance(error, GeneratorExit):
            token = None  # The task is being destroyed, from a context that is not its own.
        if not isinstance(error, normal_endings):
            guarded(watch.raised, error)
        raise
    finally:
        if token is not None:
            # A generator resumes in the context that it paused in, which may hold a span of its own.
            watch.context = current()
            try:
                leave(token)
            except ValueError:
                pass  # It was resumed in another context than it began in, which has nothing to undo.


def _iterate(source: Generator[Any, Any, Any], begin: Callable[[], Watch | None]) -> Generator[Any, Any, Any]:
    """Runs for each chunk of each layer of a stream, so it makes no call that it can avoid."""
    watch = begin()
    if watch is None:
        return (yield from source)
    resume: Callable[[Any], Any] = source.send
    value: Any = None
    while True:
        watch.asked_at = time_ns()
        token = None if watch.context is None else enter(watch.context)
        try:
            item = resume(value)
        except StopIteration as stop:
            result = stop.value
            break
        except BaseException as error:
            guarded(watch.raised, error)
            raise
        finally:
            value = None
            if token is not None:
                watch.context = current()
                leave(token)
        try:
            watch.yielded(item)
        except Exception as failure:
            contain(failure)
        try:
            resume, value = source.send, (yield item)
        except GeneratorExit as error:
            resume, value = partial(_close, source), error
        except BaseException as error:
            resume, value = source.throw, error
    guarded(watch.returned, result)
    return result


def _close(source: Generator[Any, Any, Any], error: GeneratorExit) -> NoReturn:
    source.close()
    raise error


async def _iterate_async(
    source: AsyncGenerator[Any, Any], begin: Callable[[], Watch | None]
) -> AsyncGenerator[Any, Any]:
    watch = begin() or Watch(None)
    resume: Callable[[Any], Any] = source.asend
    value: Any = None
    step = _first_step(source)
    while True:
        try:
            item = await _step_async(watch, step, (StopAsyncIteration,))
        except StopAsyncIteration:
            guarded(watch.returned, None)
            return
        finally:
            step = value = None
        try:
            watch.yielded(item)
        except Exception as failure:
            contain(failure)
        try:
            resume, value = source.asend, (yield item)
        except GeneratorExit as error:
            await _step_async(watch, source.aclose(), ())
            guarded(watch.raised, error)
            raise
        except BaseException as error:
            resume, value = source.athrow, error
        step = resume(value)


def _first_step(source: AsyncGenerator[Any, Any]) -> Any:
    """Start it unknown to the event loop, which would else close it and its driver at once, and collide."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, _leave_to_driver)
    try:
        return source.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _leave_to_driver(generator: AsyncGenerator[Any, Any]) -> None:
    pass


_DRIVERS: dict[type, Callable[..., Any]] = {
    CoroutineType: _await,
    GeneratorType: _iterate,
    AsyncGeneratorType: _iterate_async,
}
