"""The tables of the config file other than the privacy policy."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec

_Amount = Annotated[float, msgspec.Meta(ge=0)]
_Rate = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Positive = Annotated[int, msgspec.Meta(gt=0)]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Price(_Table, frozen=True):
    """US dollars for a million tokens. A missing rate is that of plain input or output."""

    input: _Rate
    output: _Rate = 0
    cache_read: _Rate | None = None
    cache_write: _Rate | None = None
    reasoning: _Rate | None = None
    searches: _Rate | None = None  # for a thousand: of the web, of files, or a reranker's search units


class Prices(_Table, frozen=True):
    version: str = "custom"
    models: dict[str, Price] = {}


class ToolTraits(_Table, frozen=True):
    side_effect: Literal["none", "read", "write"] | None = None
    tier: str | int | None = None
    approval_required: bool | None = None


class Sampling(_Table, frozen=True):
    slow_seconds: _Amount = 30
    costly_usd: _Amount = 1
    # Setting a share switches the tail sampler on.
    keep_share: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    hold_seconds: _Amount = 300
    max_spans: _Positive = 20_000
    max_megabytes: _Positive = 64


class Traced(_Table, frozen=True):
    """Paths of the form `module:name`."""

    agents: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    tool_registries: tuple[str, ...] = ()
    retrievers: tuple[str, ...] = ()
    rerankers: tuple[str, ...] = ()
    guardrails: tuple[str, ...] = ()
    detectors: tuple[str, ...] = ()  # guardrails that return True to block


class IdentityKeys(_Table, frozen=True):
    """The application's own names for these facts. They are looked for before the usual names."""

    user: str | tuple[str, ...] = ()
    tenant: str | tuple[str, ...] = ()
    conversation: str | tuple[str, ...] = ()
    labels: str | tuple[str, ...] = ()  # keys of a run's metadata whose values are not content


_TYPES: dict[str, Any] = {
    "prices": Prices,
    "tools": dict[str, ToolTraits],
    "indexes": dict[str, str],
    "sampling": Sampling,
    "trace": Traced,
    "identity": IdentityKeys,
}


def parse_table(name: str, table: Any) -> Any:
    try:
        return msgspec.convert(table, _TYPES[name])
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
