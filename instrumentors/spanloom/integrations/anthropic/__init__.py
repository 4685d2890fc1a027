"""Anthropic's Messages API and tool runner, also on Bedrock, Vertex AI and Foundry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry.context import get_current
from opentelemetry.trace import NonRecordingSpan, NoOpTracer, get_current_span

from spanloom.extend import (
    Args,
    Installer,
    Invocation,
    Kwargs,
    Listener,
    ModelRequest,
    Patcher,
    Runtime,
    Stainless,
    guarded,
    run_in,
)
from spanloom.formats.anthropic.messages import MESSAGES
from spanloom.formats.members import UNMETERED
from spanloom.integrations.anthropic import runner

_CLIENTS = "anthropic._base_client:{Sync,Async}APIClient"
_PLATFORMS = {
    "BaseBedrockClient": "aws.bedrock",
    "BaseMantleClient": "aws.bedrock",
    "BaseVertexClient": "gcp.vertex_ai",
}


class _Anthropic(Stainless):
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


_BILLED_BUT_NOT_TRACED = ("/v1/messages/batches", "/v1/complete", "/v1/sessions/*/events")
_SDK = _Anthropic("anthropic", {"/v1/messages": MESSAGES, **dict.fromkeys(_BILLED_BUT_NOT_TRACED, UNMETERED)})


def _note_body(request: ModelRequest, call: Invocation) -> None:
    request.sending(_SDK.body_of(call.argument("options", "input_options")))


def _begin_further_request(call: Invocation) -> ModelRequest | None:
    """Middleware can follow a reply with another request, as to a fallback model. Each is billed."""
    if not getattr(call.instance, "_middleware", None):
        return None
    first = ModelRequest.current(even_if_over=True)
    if first is not None and first.is_open:
        if not first.is_answered:
            return None
        first.returned(None)
    context = get_current() if first is None else first.operation.parent_context
    request: ModelRequest | None = run_in(
        context, _SDK.start, call.runtime, call.instance, call.args[0], _FurtherRequest
    )
    if request is not None:
        request.sending(_SDK.body_of(call.args[0]))
    return request


class _FurtherRequest(ModelRequest):
    def returned(self, result: Any) -> None:
        guarded(self.received, result[0])
        super().returned(result)


def _replace_native_spans(patcher: Patcher, runtime: Runtime) -> None:
    """The SDK's own span would count the tokens a second time."""

    def start_span(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        request = ModelRequest.current()
        if request is None or not request.operation.recording:
            return wrapped(*args, **kwargs)
        return guarded(_placeholder_span, request, args[0])

    patcher.wrap("anthropic._base_client:start_api_call_span", start_span, optional=True)


def _placeholder_span(request: ModelRequest, tracer: Any) -> NonRecordingSpan | None:
    """A span with our ids that records nothing, so the SDK sends `traceparent` when it would have."""
    operation = request.operation
    has_no_provider = isinstance(getattr(tracer, "_tracer", tracer), NoOpTracer)
    if has_no_provider and not get_current_span(operation.parent_context).get_span_context().is_valid:
        return None
    return NonRecordingSpan(operation.span_context)


HOOKS: list[Installer] = [
    _SDK,
    Listener(f"{_CLIENTS}._request", _note_body, within=ModelRequest.current, optional=True),
    Listener(f"{_CLIENTS}._attempt_request", _begin_further_request, optional=True),
    _replace_native_spans,
    *runner.HOOKS,
]
