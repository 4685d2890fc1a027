"""The base of every instrumentor. It loads nothing more until the application imports the library."""

from __future__ import annotations

from collections.abc import Collection
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from spanloom.core import active
from spanloom.core.patcher import Patcher
from spanloom.core.providers import Providers
from spanloom.core.settings import Settings, resolve
from spanloom.diagnostics import guarded, warn_once

if TYPE_CHECKING:
    from spanloom.core.tracing import Tracing


class Library(NamedTuple):
    module: str
    distribution: str
    versions: str

    def installed_version(self) -> str | None:
        from importlib.metadata import PackageNotFoundError, version

        try:
            return version(self.distribution)
        except PackageNotFoundError:
            return None

    def supports(self, version: str) -> bool:
        from packaging.specifiers import SpecifierSet

        return SpecifierSet(self.versions).contains(version, prereleases=True)


class Instrumentor(BaseInstrumentor):
    """`spanloom.integrations.{name}` must have `install(patcher, tracing)`."""

    name: ClassVar[str]
    library: ClassVar[Library | None] = None

    patcher: Patcher | None = None
    settings: Settings | None = None

    def __new__(cls) -> Self:
        # BaseInstrumentor would hand a subclass its parent's instance.
        if "_instance" not in vars(cls):
            cls._instance = object.__new__(cls)
        return cast(Self, cls._instance)

    def instrumentation_dependencies(self) -> Collection[str]:
        return [self.library.distribution + self.library.versions] if self.library else []

    def instrument(self, **kwargs: Any) -> None:
        """Takes `tracer_provider`, `meter_provider`, `logger_provider` and any setting."""
        kwargs.pop("raise_exception_on_conflict", None)
        # Versions are checked on import instead, where a missing library costs nothing.
        super().instrument(**kwargs | {"skip_dep_check": True})

    def _instrument(self, **kwargs: Any) -> None:
        providers = Providers(*(kwargs.pop(name, None) for name in Providers._fields))
        settings = self.settings = resolve(**kwargs)
        patcher = self.patcher = Patcher()
        patcher.on_undo(active.register(settings, providers))
        self._prepare_export(settings, providers, patcher)

        def install(_: object = None) -> None:
            if self._is_supported():
                from spanloom.core.tracing import Tracing

                self._install(patcher, Tracing(f"spanloom.{self.name}", settings, providers))

        if self.library is not None:
            patcher.on_import(self.library.module, install)
        elif self._is_needed(settings):
            guarded(install)

    def _prepare_export(self, settings: Settings, providers: Providers, patcher: Patcher) -> None:
        pass

    def _is_needed(self, settings: Settings) -> bool:
        return True

    def _install(self, patcher: Patcher, tracing: Tracing) -> None:
        import_module(f"spanloom.integrations.{self.name}").install(patcher, tracing)

    def _is_supported(self) -> bool:
        if self.library is None:
            return True
        version = self.library.installed_version()
        if version is None:
            return False  # The application has a module of its own with this name.
        if not self.library.supports(version):
            distribution, versions = self.library.distribution, self.library.versions
            warn_once(f"{distribution} {version} is not traced; the supported versions are {versions}")
            return False
        return True

    def _uninstrument(self, **kwargs: Any) -> None:
        if self.patcher is not None:
            self.patcher.undo()
        self.patcher = self.settings = None
