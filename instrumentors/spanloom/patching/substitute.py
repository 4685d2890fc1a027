"""Puts a result in the place of a call, which then never runs. Only a replay does so."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any


class Substitute(BaseException):
    """Raised as a call begins. It is no `Exception`, so that an error guard cannot let the call go on."""

    def __init__(self, result: Callable[[], Any], observer: Any = None) -> None:
        self.result = result  # gives the result, or raises
        self.observer = observer

    def function_like(self, original: Any) -> Callable[..., Any]:
        """A plain function may be a decorator round a coroutine or a generator."""
        inner = inspect.unwrap(original)
        kinds = {
            inspect.iscoroutinefunction: self.coroutine,
            inspect.isasyncgenfunction: self.async_generator,
            inspect.isgeneratorfunction: self.generator,
        }
        targets = (inner, type(inner).__call__)
        make = next((each for is_kind, each in kinds.items() if any(map(is_kind, targets))), self.result)
        return lambda *args, **kwargs: make()

    async def coroutine(self) -> Any:
        return self.result()

    def generator(self) -> Generator[Any, Any, None]:
        result = self.result()
        yield from result if isinstance(result, list) else [result]

    async def async_generator(self) -> AsyncGenerator[Any, Any]:
        for item in self.generator():
            yield item
