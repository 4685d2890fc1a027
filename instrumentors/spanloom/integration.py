"""An integration: a library, its versions and its hooks. It loads nothing until the library is imported."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from spanloom.config.otel_providers import Providers
from spanloom.config.settings import Settings, resolve
from spanloom.diagnostics import contain, guarded, warn_once
from spanloom.export import delivery
from spanloom.patching.calls import Args, Kwargs, Wrapper, observing
from spanloom.patching.patcher import Patcher
from spanloom.runtime import active

if TYPE_CHECKING:
    from spanloom.runtime.runtime import Runtime

# A `Hook`, a `Listener`, an HTTP client, or a function that patches by hand.
Installer = Callable[[Patcher, "Runtime"], object]


def after_import(module: str, *hooks: Installer) -> Installer:
    """Hooks for a module that only some versions have. Unlike with `optional`, a missing target warns."""
    return lambda patcher, runtime: patcher.on_import(
        module, lambda _: [hook(patcher, runtime) for hook in hooks]
    )


ENTRY_POINT_PREFIX = "spanloom_"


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


def configuration(keywords: dict[str, Any]) -> tuple[Settings, Providers]:
    """Reads the keywords of `instrument`, with the environment and the config file."""
    settings = {name: value for name, value in keywords.items() if name not in Providers._fields}
    return resolve(**settings), Providers(*map(keywords.get, Providers._fields))


class Integration(BaseInstrumentor):
    """Subclass it, and set `name`, `library` and `hooks`. Defining the class registers it."""

    name: ClassVar[str]
    library: ClassVar[Library | None] = None
    # A list, or its `module:name`, which is then imported only when the library is.
    hooks: ClassVar[Sequence[Installer] | str] = ()

    registered: ClassVar[dict[str, type[Integration]]] = {}
    patcher: Patcher | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            Integration.registered[cls.name] = cls

    def __new__(cls) -> Self:
        # BaseInstrumentor would hand a subclass its parent's instance.
        if "_instance" not in vars(cls):
            cls._instance = object.__new__(cls)
        return cast(Self, cls._instance)

    def instrumentation_dependencies(self) -> Collection[str]:
        return [self.library.distribution + self.library.versions] if self.library else []

    def instrument(self, **kwargs: Any) -> None:
        """Takes `tracer_provider`, `meter_provider`, `logger_provider` and any setting."""
        for launcher_option in ("raise_exception_on_conflict", "skip_dep_check"):
            kwargs.pop(launcher_option, None)
        self.instrument_with(*configuration(kwargs))

    def instrument_with(self, settings: Settings, providers: Providers) -> None:
        # Versions are checked on import instead, where a missing library costs nothing.
        super().instrument(skip_dep_check=True, settings=settings, providers=providers)

    def _instrument(self, **kwargs: Any) -> None:
        setup = active.acquire(kwargs["settings"], kwargs["providers"])
        if setup.users == 1:
            delivery.attach(setup)
        patcher = self.patcher = Patcher()
        patcher.on_undo(setup.release)

        def install(_: object = None) -> None:
            self._install(patcher, setup)

        if self.library is not None:
            patcher.on_import(self.library.module, install)
        elif self.is_needed(setup.settings):
            guarded(install)

    def _install(self, patcher: Patcher, setup: active.Setup) -> None:
        if self._is_supported():
            runtime = setup.runtime(f"spanloom.{self.name}")
            for hook in resolve_name(self.hooks) if isinstance(self.hooks, str) else self.hooks:
                guarded(hook, patcher, runtime)

    def is_needed(self, settings: Settings) -> bool:
        """For an integration with no library: whether to install its hooks at once."""
        return True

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
        self.patcher = None


class SelectiveIntegration(Integration):
    """For a library that mostly does other work. Nothing more is loaded until a call passes a quick test.

    `hooks` names a list. Each entry has a target, a test of `(instance, args, kwargs)`, and the
    `module:function` that takes `(runtime, patcher, instance, args, kwargs)` and returns the call's observer.
    """

    hooks: ClassVar[str]

    def _install(self, patcher: Patcher, setup: active.Setup) -> None:
        @cache
        def loaded(name: str) -> Any:
            if not self._is_supported():
                return lambda *_: None
            return partial(resolve_name(name), setup.runtime(f"spanloom.{self.name}"), patcher)

        def wrapper_for(is_candidate: Callable[..., bool], name: str, function: Any) -> Wrapper:
            observed = observing(lambda *call: loaded(name)(*call), function)

            def wrapper(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
                try:
                    is_observed = is_candidate(instance, args, kwargs)
                except Exception as error:
                    contain(error)
                    is_observed = False
                return observed(wrapped, instance, args, kwargs) if is_observed else wrapped(*args, **kwargs)

            return wrapper

        for target, is_candidate, name in resolve_name(self.hooks):
            # The application may have a module of its own with the library's name.
            patcher.wrap_with(target, partial(wrapper_for, is_candidate, name), optional=True)
