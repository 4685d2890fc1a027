"""Anthropic's Messages API and tool runner, also on Bedrock, Vertex AI and Foundry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import NonRecordingSpan, NoOpTracer, get_current_span

from spanloom.core.http_calls import Call, current_call
from spanloom.core.patcher import Patcher
from spanloom.core.stainless import Stainless, body_of, options_of
from spanloom.core.tracing import Tracing
from spanloom.core.watch import Args, Kwargs
from spanloom.diagnostics import guarded
from spanloom.integrations.anthropic.messages import MESSAGES
from spanloom.integrations.anthropic.runner import Runners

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

    def begin(self, client: Any, args: Args, kwargs: Kwargs) -> Call | None:
        if hasattr(client, "_copy_and_prepare"):
            # The body may still hold generators and files. It is read once the SDK has expanded them.
            return self.start(client, options_of(args, kwargs))
        return super().begin(client, args, kwargs)


def _note_request(client: Any, args: Args, kwargs: Kwargs) -> None:
    if (call := current_call()) is not None:
        call.sending(body_of(options_of(args, kwargs)))


def _replace_native_span(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """The SDK's own span would count the tokens a second time."""
    call = current_call()
    if call is None or not call.operation.recording:
        return wrapped(*args, **kwargs)
    return guarded(_stand_in, call, args)


def _stand_in(call: Call, args: Args) -> NonRecordingSpan | None:
    """Has the ids of our span and records nothing, so the SDK sends `traceparent` when it would have."""
    tracer, operation = args[0], call.operation
    has_no_provider = isinstance(getattr(tracer, "_tracer", tracer), NoOpTracer)
    if has_no_provider and not get_current_span(operation.parent_context).get_span_context().is_valid:
        return None
    return NonRecordingSpan(operation.span.get_span_context())


def install(patcher: Patcher, tracing: Tracing) -> None:
    _Anthropic(tracing).install(patcher)
    for client in ("SyncAPIClient", "AsyncAPIClient"):
        patcher.before(f"anthropic._base_client:{client}._request", _note_request, optional=True)
    patcher.wrap("anthropic._base_client:start_api_call_span", _replace_native_span, optional=True)
    Runners(tracing).install(patcher)
