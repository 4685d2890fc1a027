"""Patches that keep spans from being lost or repeated on the way out. All setups share one set."""

from __future__ import annotations

import os
from collections.abc import Callable

from spanloom import finishing
from spanloom.config.otel_providers import Providers
from spanloom.config.settings import Settings
from spanloom.diagnostics import guarded
from spanloom.export import batches, exits, forks, sdk, under_gevent
from spanloom.patching.patcher import Patcher
from spanloom.runtime import random_numbers

_users: list[Providers] = []
_patchers: list[Patcher] = []


def attach(settings: Settings, providers: Providers) -> Callable[[], None]:
    if not _users:
        patcher = Patcher()
        _patchers.append(patcher)
        exits.install(patcher, _users)
        batches.install(patcher)
        finishing.install(patcher)
        random_numbers.install(patcher)
        under_gevent.install(patcher)
    _users.append(providers)
    for provider in sdk.providers_in([providers]):
        exits.export_often(getattr(provider, "_active_span_processor", None))

    def detach() -> None:
        _users.remove(providers)
        if not _users:
            _patchers.pop().undo()

    return detach


def _in_child() -> None:
    if _users:
        guarded(forks.forget_parents_metrics, _users)
        guarded(forks.forget_parents_connections, _users)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: guarded(forks.wait_for_our_imports),
        after_in_child=_in_child,
    )
