"""What a case is, and the groups that cases come in."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.results import CALLER, IN_ALL
from benchmarks.suites import Variant

OFF, ON = Variant(content=False), Variant(content=True)

HEADLINE, START_UP, HELD_OUT, BYSTANDERS = "headline", "start-up", "held-out", "bystanders"
GROUPS = {
    HEADLINE: "Headline workloads",
    HELD_OUT: "Held-out shapes",
    BYSTANDERS: "Work that is no AI call",
    START_UP: "Start-up and first call",
    "integrations": "Other integrations",
    "modes": "Async and streamed",
    "conventions": "Conventions",
    "larger": "Ten times larger",
    "scaling": "Stream length and image size",
    "shapes": "Other shapes",
}


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    workload: str
    library: str | None
    """A peer is entered if it has an instrumentor for this library. With None, no peer is."""
    shape: dict[str, Any] = field(default_factory=dict)
    needs: tuple[str, ...] = ("model",)
    """The kinds of span without which a suite has not recorded the operation."""
    promises: tuple[str, ...] = ()
    """Further kinds that Spanloom alone is held to, so that it cannot win by recording less."""
    note: str | None = None
    """What a peer leaves out that Spanloom records."""
    group: str = HEADLINE
    variants: tuple[Variant, ...] = (OFF, ON)
    calls_spanloom: bool = False
    weight: float = 1
    """Its share of the time: a small cost on a long call needs more rounds."""

    @property
    def builder(self) -> str:
        return f"benchmarks.workloads.{self.workload}"

    @property
    def module(self) -> str:
        return self.builder.partition(":")[0]

    @property
    def targets(self) -> dict[str, float]:
        return {CALLER: 0.5, IN_ALL: 1.0} if self.library else {}

    def but(self, suffix: str, title: str, shape: dict[str, Any] | None = None, **changes: Any) -> Case:
        title = title.format(self.title)
        name, shape = f"{self.name}-{suffix}", self.shape | (shape or {})
        return replace(self, name=name, title=title, shape=shape, **changes)

    def asynchronous(self) -> Case:
        return self.but("async", "{}, async", {"is_async": True})

    def streamed(self, chunks: int = 100) -> Case:
        return self.but("stream", f"{{}}, {chunks} chunks", {"chunks": chunks})
