"""Lets one test drive both the sync and the async form of an API."""

import asyncio
import contextlib
import gc
import inspect


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def read_all(stream):
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


async def read_one(stream):
    return await anext(aiter(stream)) if hasattr(stream, "__aiter__") else next(iter(stream))


@contextlib.asynccontextmanager
async def entered(manager):
    async with contextlib.AsyncExitStack() as stack:
        if hasattr(manager, "__aenter__"):
            yield await stack.enter_async_context(manager)
        else:
            yield stack.enter_context(manager)


async def collect_garbage(rounds=3):
    """Run finalizers, and the tasks in which asyncio closes dropped generators."""
    for _ in range(rounds):
        gc.collect()
        for _ in range(20):
            await asyncio.sleep(0)
