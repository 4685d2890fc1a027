"""Follows one call to its end, whether it is a function, a coroutine or a generator of either kind."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial
from time import time_ns
from types import AsyncGeneratorType, CoroutineType, GeneratorType, MethodType
from typing import Any, NoReturn

from opentelemetry.context import Context

from spanloom.diagnostics import contain, guarded
from spanloom.patching.context import current, enter, leave
from spanloom.patching.frames import hidden
from spanloom.patching.substitute import Substitute

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Wrapper = Callable[[Any, Any, Args, Kwargs], Any]


class CallObserver:
    """Told how a call goes. `context` is current while the call runs, and never while its caller does."""

    follows = True  # False: it covers the call alone, and not a generator that the call hands back
    follows_shared = True  # False: it leaves alone a generator that anything but the caller can reach
    asked_at = 0  # when the reader last asked for an item, in nanoseconds since the epoch

    def __init__(self, context: Context | None) -> None:
        self.context = context

    def yielded(self, item: Any) -> None:
        pass

    def returned(self, result: Any) -> None:
        """For a generator, this means that it is exhausted."""

    def raised(self, error: BaseException) -> None:
        """GeneratorExit means that the reader stopped early."""


class OnReturn(CallObserver):
    """Hands the call's result to a function."""

    def __init__(self, tell: Callable[[Any], object]) -> None:
        self.context, self._tell = None, tell

    def returned(self, result: Any) -> None:
        self._tell(result)


# Called with the instance and the arguments. None leaves the call alone.
Begin = Callable[[Any, Args, Kwargs], CallObserver | None]


def observing(begin: Begin, function: Any) -> Wrapper:
    """A wrapper for `function`. Coroutines and generators begin when they first run, as they would."""
    function = getattr(function, "__func__", function)
    if inspect.iscoroutinefunction(function):
        drive: Callable[..., Any] = _await
    elif inspect.isasyncgenfunction(function):
        drive = _iterate_async
    elif inspect.isgeneratorfunction(function) and not _makes_awaitables(function):
        drive = _iterate
    else:
        return MethodType(_call, begin)  # Unlike a partial, this is called without using the C stack.

    @hidden
    def wrapper(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        try:
            # Called at once, so that wrong arguments raise where they would without us.
            source = wrapped(*args, **kwargs)
        except TypeError as error:
            try:
                observer = guarded(begin, instance, args, kwargs)
            except Substitute as substitute:
                observer = substitute.observer
            if observer is not None:
                guarded(observer.raised, error)
            raise
        try:
            return _drive(drive, source, lambda: guarded(begin, instance, args, kwargs))
        except RecursionError:
            if drive is _await:
                source.close()  # or Python would warn that it was never awaited
            raise

    return wrapper


def _makes_awaitables(function: Any) -> bool:
    """Whether it has `types.coroutine` on it. Our generator in its place could not be awaited."""
    return hasattr(function, "__code__") and bool(function.__code__.co_flags & inspect.CO_ITERABLE_COROUTINE)


@hidden
def _call(begin: Begin, wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    try:
        observer = begin(instance, args, kwargs)
    except Exception as failure:
        contain(failure)
        observer = None
    except Substitute as substitute:
        observer, wrapped = substitute.observer, substitute.function_like(wrapped)
    if observer is None:
        return wrapped(*args, **kwargs)
    token = None if observer.context is None else enter(observer.context)
    try:
        result = wrapped(*args, **kwargs)
    except BaseException as error:
        guarded(observer.raised, error)
        raise
    finally:
        if token is not None:
            leave(token)
    if not observer.follows_shared:
        unshared = object()
        observer.follows = sys.getrefcount(result) <= sys.getrefcount(unshared) and _is_untouched(result)
    return follow(observer, result)


def _is_untouched(result: Any) -> bool:
    """Whether it is a coroutine or generator that has not started, and that nothing refers to weakly."""
    if type(result) not in _DRIVERS or weakref.getweakrefcount(result):
        return False
    if type(result) is CoroutineType:
        return inspect.getcoroutinestate(result) == inspect.CORO_CREATED
    if type(result) is GeneratorType:
        return inspect.getgeneratorstate(result) == inspect.GEN_CREATED and not inspect.isawaitable(result)
    # Python 3.11 does not tell, but there the event loop refers weakly to each one that has started.
    return not getattr(result, "ag_suspended", False)


def follow(observer: CallObserver, result: Any) -> Any:
    """A call that hands back a coroutine or a generator lasts until that has ended."""
    drive = _DRIVERS.get(type(result)) if observer.follows else None
    if drive is not None:
        return _drive(drive, result, Pending(observer).claim)
    try:
        observer.returned(result)
    except Exception as failure:
        contain(failure)
    return result


def _drive(drive: Callable[..., Any], source: Any, begin: Callable[[], CallObserver | None]) -> Any:
    driven = drive(_UnstartedCoroutine(source) if drive is _await else source, begin)
    driven.__name__, driven.__qualname__ = source.__name__, source.__qualname__
    return driven


class _UnstartedCoroutine:
    """Holds a coroutine, and closes it if ours never runs, so that Python warns no more than it would."""

    __slots__ = ("coroutine",)

    def __init__(self, coroutine: Any) -> None:
        self.coroutine = coroutine

    def __del__(self) -> None:
        if self.coroutine is not None and inspect.getcoroutinestate(self.coroutine) == inspect.CORO_CREATED:
            self.coroutine.close()


class Pending:
    """An observer whose call has handed back work. If that is dropped unfinished, the call is abandoned."""

    __slots__ = ("observer",)

    def __init__(self, observer: CallObserver) -> None:
        self.observer: CallObserver | None = observer

    def claim(self) -> CallObserver | None:
        observer, self.observer = self.observer, None
        return observer

    def __del__(self) -> None:
        if self.observer is not None:
            guarded(self.observer.raised, GeneratorExit())


@hidden
async def _await(source: _UnstartedCoroutine, begin: Callable[[], CallObserver | None]) -> Any:
    try:
        observer = begin()
        coroutine, source.coroutine = source.coroutine, None
    except Substitute as substitute:
        observer, coroutine = substitute.observer, substitute.coroutine()
    if observer is None:
        return await coroutine
    result = await _step_async(observer, coroutine, ())
    if not observer.follows_shared:
        unshared = object()
        observer.follows = sys.getrefcount(result) <= sys.getrefcount(unshared) and _is_untouched(result)
    return follow(observer, result)


@hidden
async def _step_async(observer: CallObserver, step: Awaitable[Any], normal_endings: tuple[type, ...]) -> Any:
    observer.asked_at = time_ns()
    token = None if observer.context is None else enter(observer.context)
    try:
        return await step
    except BaseException as error:
        if isinstance(error, GeneratorExit):
            token = None  # The task is being destroyed, from a context that is not its own.
        if not isinstance(error, normal_endings):
            guarded(observer.raised, error)
        raise
    finally:
        if token is not None:
            # A generator resumes in the context that it paused in, which may hold a span of its own.
            observer.context = current()
            try:
                leave(token)
            except ValueError:
                pass  # It was resumed in another context than it began in, which has nothing to undo.


@hidden
def _iterate(
    source: Generator[Any, Any, Any], begin: Callable[[], CallObserver | None]
) -> Generator[Any, Any, Any]:
    """Runs for each chunk of each layer of a stream, so it makes no call that it can avoid."""
    try:
        observer = begin()
    except Substitute as substitute:
        observer, source = substitute.observer, substitute.generator()
    if observer is None:
        return (yield from source)
    resume: Callable[[Any], Any] = source.send
    value: Any = None
    while True:
        observer.asked_at = time_ns()
        token = None if observer.context is None else enter(observer.context)
        try:
            item = resume(value)
        except StopIteration as stop:
            result = stop.value
            break
        except BaseException as error:
            guarded(observer.raised, error)
            raise
        finally:
            value = None
            if token is not None:
                observer.context = current()
                leave(token)
        try:
            observer.yielded(item)
        except Exception as failure:
            contain(failure)
        try:
            resume, value = source.send, (yield item)
        except GeneratorExit as error:
            resume, value = partial(_close, source), error
        except BaseException as error:
            resume, value = source.throw, error
    guarded(observer.returned, result)
    return result


@hidden
def _close(source: Generator[Any, Any, Any], error: GeneratorExit) -> NoReturn:
    source.close()
    raise error


@hidden
async def _iterate_async(
    source: AsyncGenerator[Any, Any], begin: Callable[[], CallObserver | None]
) -> AsyncGenerator[Any, Any]:
    try:
        observer = begin() or CallObserver(None)
    except Substitute as substitute:
        observer, source = substitute.observer or CallObserver(None), substitute.async_generator()
    resume: Callable[[Any], Any] = source.asend
    value: Any = None
    step = first_step(source)
    while True:
        try:
            item = await _step_async(observer, step, (StopAsyncIteration,))
        except StopAsyncIteration:
            guarded(observer.returned, None)
            return
        finally:
            step = value = None
        try:
            observer.yielded(item)
        except Exception as failure:
            contain(failure)
        try:
            resume, value = source.asend, (yield item)
        except GeneratorExit as error:
            await _step_async(observer, source.aclose(), ())
            guarded(observer.raised, error)
            raise
        except BaseException as error:
            resume, value = source.athrow, error
        step = resume(value)


def first_step(source: AsyncGenerator[Any, Any]) -> Any:
    """Hide the generator from the event loop, which at shutdown would close both it and its driver."""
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
