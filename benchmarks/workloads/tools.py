"""Plain functions, traced through Spanloom's own API. No peer is entered for these."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Prose


def search_docs(query: str) -> str:
    """Search the company's documents."""
    return f"Three documents mention this. {query} " * 4


async def search_docs_async(query: str) -> str:
    """Search the company's documents."""
    return search_docs(query)


def registry(is_traced: bool, is_async: bool = False) -> Workload:
    prose = Prose()
    tools: dict[str, Callable[..., Any]] = {"search_docs": search_docs_async if is_async else search_docs}
    if is_traced:
        import spanloom

        spanloom.instrument_tools(tools)
    return Workload(lambda: prose(60), lambda query: tools["search_docs"](query=query), is_async)


def turn(is_traced: bool) -> Workload:
    prose = Prose()

    def prepare() -> tuple[str, str]:
        return prose.identifier("session-"), prose.identifier("user-")

    if not is_traced:
        return Workload(prepare, lambda sent: search_docs(sent[0]))
    import spanloom

    def call(sent: tuple[str, str]) -> str:
        with spanloom.turn("assistant", session=sent[0], user=sent[1], tenant="acme"):
            return search_docs(sent[0])

    return Workload(prepare, call)
