"""The settings that the API uses: those of the latest instrumentor that is still active."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from spanloom.core.providers import Providers
from spanloom.core.settings import Settings, resolve

if TYPE_CHECKING:
    from spanloom.core.tracing import Tracing


class _Setup:
    def __init__(self, settings: Settings, providers: Providers) -> None:
        self.settings = settings
        self.providers = providers

    @cached_property
    def tracing(self) -> Tracing:
        from spanloom.core.tracing import Tracing

        return Tracing("spanloom", self.settings, self.providers)


_setups: list[_Setup] = []


def register(settings: Settings, providers: Providers) -> Callable[[], None]:
    """Returns the function that withdraws it."""
    setup = _Setup(settings, providers)
    _setups.append(setup)
    return lambda: _setups.remove(setup) if setup in _setups else None


def _latest() -> _Setup:
    if not _setups:
        register(resolve(), Providers())
    return _setups[-1]


def settings() -> Settings:
    return _latest().settings


def tracing() -> Tracing:
    return _latest().tracing


def forget() -> None:
    """Drop the settings that were read from the environment because no instrumentor was active."""
    _setups.clear()
