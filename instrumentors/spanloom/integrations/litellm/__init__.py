"""LiteLLM writes spans of its own if the application has added its `otel` callback."""

from __future__ import annotations

from typing import Any

from spanloom.extend import Args, Kwargs, Patcher, Runtime, self_tracing


def _write_own_spans(patcher: Patcher, runtime: Runtime) -> None:
    """Otherwise it writes each call's messages and usage over the current span, which may be the turn's."""

    def read_switch(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        return args[:1] == ("USE_OTEL_LITELLM_REQUEST_SPAN",) or wrapped(*args, **kwargs)

    patcher.wrap("litellm.integrations.opentelemetry:get_secret_bool", read_switch)


HOOKS = [self_tracing.SelfTracing("litellm", _write_own_spans)]
