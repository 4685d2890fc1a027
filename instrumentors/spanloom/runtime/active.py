"""The sets of settings and providers that are in use. The API goes by the latest."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from opentelemetry import trace

from spanloom.config.otel_providers import Providers
from spanloom.config.settings import Settings, resolve
from spanloom.patching.patcher import Patcher

if TYPE_CHECKING:
    from spanloom.runtime.runtime import Runtime

_API_SCOPE = "spanloom"


class Setup:
    """Settings and providers, shared by every integration that was given the same ones."""

    def __init__(self, settings: Settings, providers: Providers) -> None:
        self.settings = settings
        self.providers = providers
        self.users = 0
        self.patcher = Patcher()  # undone when the last user leaves
        self._runtimes: dict[str, Runtime] = {}
        choice = getattr(settings.sections.get("privacy"), "foreign_spans", None)
        self.covers_foreign_telemetry = choice is not False
        self.is_strict = bool(settings.translate if choice is None else choice)

    @property
    def tracer_provider(self) -> trace.TracerProvider:
        return self.providers.tracer_provider or trace.get_tracer_provider()

    def runtime(self, name: str = _API_SCOPE) -> Runtime:
        """Built on first use, so that a process which imports no traced library loads none of this.

        It takes no lock, which a fork could leave held. If two threads both build one, the first is kept.
        """
        if (runtime := self._runtimes.get(name)) is None:
            from spanloom.runtime.pipeline import Pipeline
            from spanloom.runtime.runtime import Runtime

            pipeline = (
                Pipeline(self.settings, self.providers) if name == _API_SCOPE else self.runtime().pipeline
            )
            runtime = self._runtimes.setdefault(name, Runtime(name, pipeline))
        return runtime

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self.patcher.undo()
            if self in _setups:
                _setups.remove(self)


class SharedPatches:
    """Patches that are applied for the first setup that needs them, and undone when the last has left."""

    def __init__(self) -> None:
        self.setups: list[Setup] = []

    def join(self, setup: Setup, install: Callable[[Patcher], object]) -> None:
        self.setups.append(setup)
        setup.patcher.on_undo(lambda: self._leave(setup))
        if len(self.setups) == 1:
            self._patcher = Patcher()
            install(self._patcher)

    def _leave(self, setup: Setup) -> None:
        self.setups.remove(setup)
        if not self.setups:
            self._patcher.undo()


_setups: list[Setup] = []


def acquire(settings: Settings, providers: Providers) -> Setup:
    """The setup for these settings and providers, with one more user. It becomes the latest."""
    same = (
        each for each in _setups if each.users and (each.settings, each.providers) == (settings, providers)
    )
    setup = next(same, None) or Setup(settings, providers)
    setup.users += 1
    _setups[:] = [*(each for each in _setups if each is not setup), setup]
    return setup


def setups() -> list[Setup]:
    """All of them, oldest first."""
    return list(_setups)


def latest() -> Setup:
    if not _setups:
        _setups.append(Setup(resolve(), Providers()))
    return _setups[-1]


def forget() -> None:
    """Drop the settings that were read from the environment because no integration was active."""
    _setups.clear()
