"""Sets up all that stands between the providers and their exporters."""

from __future__ import annotations

from spanloom.config.otel_providers import Providers
from spanloom.config.settings import Settings
from spanloom.diagnostics import guarded
from spanloom.export import delivery, foreign
from spanloom.patching.patcher import Patcher


def attach(settings: Settings, providers: Providers, patcher: Patcher) -> None:
    stages = [delivery.attach, foreign.attach]
    if (sampling := settings.sections.get("sampling")) is not None and sampling.keep_share is not None:
        from spanloom.export import tail

        stages.append(tail.attach)
    for stage in stages:
        if (undo := guarded(stage, settings, providers)) is not None:
            patcher.on_undo(undo)
