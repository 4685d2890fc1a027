"""LiteLLM's functions and its Router, and the spans that its own `otel` callback writes."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.extend import (
    Args,
    Endpoint,
    Inference,
    Kwargs,
    Layer,
    Patcher,
    Runtime,
    load_prices,
    self_tracing,
)
from spanloom.formats.anthropic.messages import MESSAGES
from spanloom.formats.embeddings import EMBEDDINGS
from spanloom.formats.openai.chat import CHAT, COMPLETIONS
from spanloom.formats.openai.responses import RESPONSES
from spanloom.formats.rerank import RERANK
from spanloom.integrations.litellm.calls import LiteLLMCall, MessagesCall, RerankCall, Route

_ROUTER = "litellm.router_rust.core:RustCore"
# The request and the reply are read only where OpenAI's client is beneath.
_MEDIA = Endpoint(
    partial(Inference, operation="generate_content"), lambda *_: None, lambda *_: None, decode=lambda _: None
)
# By the class that follows the call: its target, its format, and the names of its first parameters.
_FUNCTIONS: dict[type[LiteLLMCall], list[tuple[str, Endpoint, tuple[str, ...]]]] = {
    LiteLLMCall: [
        ("litellm:{,a}completion", CHAT, ("model", "messages")),
        ("litellm:{,a}text_completion", COMPLETIONS, ("prompt", "model")),
        ("litellm:{,a}responses", RESPONSES, ("input", "model")),
        ("litellm:{,a}embedding", EMBEDDINGS, ("model", "input")),
        ("litellm:{,a}{transcription,speech,ocr}", _MEDIA, ("model",)),
        ("litellm:{,a}image_generation", _MEDIA, ("prompt", "model")),
        (f"{_ROUTER}.{{,a}}completion", CHAT, ("model", "messages")),
        (f"{_ROUTER}.{{,a}}text_completion", COMPLETIONS, ("model", "prompt")),
        (f"{_ROUTER}.aresponses", RESPONSES, ()),
        (f"{_ROUTER}.{{,a}}embedding", EMBEDDINGS, ("model", "input")),
        (f"{_ROUTER}.arerank", RERANK, ("model",)),
    ],
    MessagesCall: [("litellm.rust_bridge.dispatch:PublicDispatch.{,a}run", MESSAGES, ())],
    RerankCall: [("litellm:{,a}rerank", RERANK, ("model", "query", "documents"))],
}


def _trace_calls(patcher: Patcher, runtime: Runtime) -> None:
    route = partial(Route, patcher=patcher, layer=Layer.FRAMEWORK)
    for call, functions in _FUNCTIONS.items():
        for target, endpoint, parameters in functions:
            route(target, call, endpoint=endpoint, parameters=parameters)(patcher, runtime)


def _write_own_spans(patcher: Patcher, runtime: Runtime) -> None:
    """Make LiteLLM start its own spans. Otherwise it writes messages and usage over the current span."""

    def read_switch(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        return args[:1] == ("USE_OTEL_LITELLM_REQUEST_SPAN",) or wrapped(*args, **kwargs)

    patcher.wrap("litellm.integrations.opentelemetry:get_secret_bool", read_switch)


HOOKS = [_trace_calls, load_prices, self_tracing.SelfTracing("litellm", _write_own_spans)]
