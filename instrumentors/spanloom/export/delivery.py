"""Patches that keep spans from being lost on the way out. The active instrumentors share one set."""

from __future__ import annotations

from collections.abc import Callable

from spanloom.config.otel_providers import Providers
from spanloom.config.settings import Settings
from spanloom.export import batches, exits
from spanloom.patching.patcher import Patcher

_users: list[Providers] = []
_patchers: list[Patcher] = []


def attach(settings: Settings, providers: Providers) -> Callable[[], None]:
    if not _users:
        patcher = Patcher()
        _patchers.append(patcher)
        exits.install(patcher, _users)
        batches.install(patcher)
    _users.append(providers)

    def detach() -> None:
        _users.remove(providers)
        if not _users:
            _patchers.pop().undo()

    return detach
