"""Anthropic's Messages API and tool runner, also on Bedrock, Vertex AI and Foundry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry.context import attach, detach, get_current
from opentelemetry.trace import NonRecordingSpan, NoOpTracer, get_current_span

from spanloom.diagnostics import guarded
from spanloom.formats.anthropic.messages import MESSAGES
from spanloom.http.model_request import ModelRequest, current_call
from spanloom.http.stainless import Stainless, body_of, options_of
from spanloom.integrations.anthropic.runner import Runners
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime

_PLATFORMS = {
    "BaseBedrockClient": "aws.bedrock",
    "BaseMantleClient": "aws.bedrock",
    "BaseVertexClient": "gcp.vertex_ai",
}


class _Anthropic(Stainless):
    package = "anthropic"
    endpoints = dict.fromkeys(("/v1/messages", "/v1/messages?beta=true"), MESSAGES)

    def provider_of(self, client: Any) -> str:
        platforms = (_PLATFORMS.get(cls.__name__) for cls in type(client).__mro__)
        return next(filter(None, platforms), "anthropic")

    def origin(self, client: Any) -> Mapping[str, Any]:
        origin = super().origin(client)
        conversation = getattr(getattr(client, "_otel", None), "conversation_id", None)
        return {**origin, "conversation_id": conversation} if conversation else origin

    def has_plain_body(self, client: Any) -> bool:
        """Newer releases expand generators and files only inside `request`."""
        return not hasattr(client, "_copy_and_prepare")

    def begin_further_request(self, client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        """Middleware can follow a reply with another request, as to a fallback model. Each is billed."""
        if not getattr(client, "_middleware", None):
            return None
        first = current_call(even_if_over=True)
        if first is not None and first.is_open:
            if not first.is_answered:
                return None
            first.returned(None)
        token = attach(get_current() if first is None else first.operation.parent_context)
        try:
            call = self.start(client, args[0], _FurtherRequest)
        finally:
            detach(token)
        if call is not None:
            call.sending(body_of(args[0]))
        return call


class _FurtherRequest(ModelRequest):
    def returned(self, result: Any) -> None:
        guarded(self.received, result[0])
        super().returned(result)


def _note_request(client: Any, args: Args, kwargs: Kwargs) -> None:
    if (call := current_call()) is not None:
        call.sending(body_of(options_of(args, kwargs)))


def _replace_native_span(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """The SDK's own span would count the tokens a second time."""
    call = current_call()
    if call is None or not call.operation.recording:
        return wrapped(*args, **kwargs)
    return guarded(_stand_in, call, args)


def _stand_in(call: ModelRequest, args: Args) -> NonRecordingSpan | None:
    """Has the ids of our span and records nothing, so the SDK sends `traceparent` when it would have."""
    tracer, operation = args[0], call.operation
    has_no_provider = isinstance(getattr(tracer, "_tracer", tracer), NoOpTracer)
    if has_no_provider and not get_current_span(operation.parent_context).get_span_context().is_valid:
        return None
    return NonRecordingSpan(operation.span_context)


def install(patcher: Patcher, runtime: Runtime) -> None:
    sdk = _Anthropic(runtime)
    sdk.install(patcher)
    for client in ("SyncAPIClient", "AsyncAPIClient"):
        base = f"anthropic._base_client:{client}"
        patcher.before(f"{base}._request", _note_request, optional=True)
        patcher.observe(f"{base}._attempt_request", sdk.begin_further_request, optional=True)
    patcher.wrap("anthropic._base_client:start_api_call_span", _replace_native_span, optional=True)
    Runners(runtime).install(patcher)


HOOKS = [install]
