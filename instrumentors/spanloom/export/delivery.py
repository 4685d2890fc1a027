"""Sets up all that stands between the providers and their exporters."""

from __future__ import annotations

import os

from spanloom import finishing
from spanloom.diagnostics import guarded
from spanloom.export import batches, exits, foreign, forks, sdk, under_gevent
from spanloom.patching.patcher import Patcher
from spanloom.runtime import random_numbers
from spanloom.runtime.active import Setup, SharedPatches

_shared = SharedPatches()


def attach(setup: Setup) -> None:
    guarded(_shared.join, setup, _install)
    for provider in sdk.providers_in([setup]):
        guarded(exits.export_often, getattr(provider, "_active_span_processor", None))
    guarded(foreign.attach, setup)
    if getattr(setup.settings.sections.get("sampling"), "keep_share", None) is not None:
        from spanloom.export import tail

        guarded(tail.attach, setup)


def _install(patcher: Patcher) -> None:
    """These patches keep spans from being lost or repeated on the way out."""
    exits.install(patcher, _shared.setups)
    for part in (batches, finishing, random_numbers, under_gevent):
        part.install(patcher)


def _in_child() -> None:
    if _shared.setups:
        guarded(forks.forget_parents_metrics, _shared.setups)
        guarded(forks.forget_parents_connections, _shared.setups)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: guarded(forks.wait_for_our_imports),
        after_in_child=_in_child,
    )
