"""One call of LiteLLM or of its Router. The request beneath fills in the span, where its format is known.

Each try of a Router is a call too, which shares the Router's span as one of its attempts.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from time import time_ns
from typing import Any

from spanloom.extend import (
    ABANDONED,
    Args,
    Call,
    CallObserver,
    Endpoint,
    Hook,
    Inference,
    Kwargs,
    Layer,
    ModelRequest,
    Patcher,
    Record,
    guarded,
    observe_object,
    observer_of,
    provider_named,
    was_billed,
)
from spanloom.formats import any_provider
from spanloom.formats.members import Json, members_of, obj, string

_READS = ("__next__", "__anext__")
_CLOSES = ("close", "aclose")
# LiteLLM's own steps between the provider and the model's name.
_ROUTE_PREFIXES = ("converse/", "invoke/", "responses/", "chat_completions/")


@dataclass(frozen=True, kw_only=True)
class Route(Hook):
    """`parameters` are the first of the function's, in order. `endpoint` reads LiteLLM's view of the call."""

    endpoint: Endpoint
    parameters: tuple[str, ...]
    patcher: Patcher


class LiteLLMCall(Call[Any]):
    knows_provider = True
    _stand_in: ModelRequest | None = None
    _is_reading = _is_cached = False

    def arguments(self) -> Json:
        return dict(zip(self.hook.parameters, self.args, strict=False)) | self.kwargs

    def start(self) -> Record | None:
        self._body = body = self.arguments()
        provider, model = string(body.get("custom_llm_provider")), string(body.get("model")) or ""
        prefix, _, rest = model.partition("/")
        if rest and provider in (None, prefix) and prefix in sys.modules["litellm"].provider_list:
            provider, model = prefix, rest.split("/", 1)[1] if rest.startswith(_ROUTE_PREFIXES) else rest
        record: Record = self.hook.endpoint.new_record(
            provider=provider and provider_named(provider), request_model=model or None
        )
        vars(record).pop("api_type", None)  # Only the request shows which API is used.
        record.fallback_used = bool(body.get("fallback_depth")) or None
        self.runtime.identities.read(record, body.get("litellm_metadata"))
        self.runtime.identities.read_request(record, body)
        return record

    def is_part_of(self, outer: Call[Any]) -> bool:
        return False

    def started(self) -> None:
        self._followers: list[LiteLLMCall] = []
        above = self.operation.parent
        if above is not None and self.operation.is_merged and isinstance(self.record, Inference):
            self.record.cost_partial = was_billed(above) or None  # A try that broke off was billed too.

    def returned(self, result: Any) -> None:
        self.args, self.kwargs, self._last_read = (), {}, time_ns()
        if self.operation.observed:
            guarded(self._read_routing, obj(getattr(result, "_hidden_params", None)))
        if not any(hasattr(type(result), name) for name in _READS):
            if result is not None and self.operation.observed and not was_billed(self.operation):
                guarded(self._read_whole, result)
            self.end()
        elif isinstance(inner := observer_of(result), LiteLLMCall) and not inner.operation.ended:
            inner._followers.append(self)
        elif observe_object(self.hook.patcher, result, _READS + _CLOSES, self):
            # The application may add to its history before it has read the stream.
            kept = ((name, value) for name, value in self._body.items() if not name.startswith("litellm_"))
            self._body = {name: list(value) if type(value) is list else value for name, value in kept}
        else:
            self.record.cost_partial = True
            self.end()

    def _read_routing(self, facts: Json) -> None:
        self._is_cached = facts.get("cache_hit") is True
        if provider := string(facts.get("custom_llm_provider")):
            self._is_cached = self._is_cached or provider == "cached_response"
            self.record.provider = self.record.provider if self._is_cached else provider_named(provider)
        if obj(facts.get("additional_headers")).get("x-litellm-attempted-fallbacks"):
            self.record.fallback_used = True

    def _client_stand_in(self) -> ModelRequest | None:
        """A request made from LiteLLM's own data, for a route whose HTTP request we do not see."""
        if self._stand_in is None and not self.operation.is_filled_in:
            record = self.hook.endpoint.new_record(request_model=self.record.request_model)
            if isinstance(record, Inference):
                record.api_type, record.cache_hit = None, self._is_cached or None
            operation = self.operation
            if operation.layer is Layer.FRAMEWORK:
                beneath = self.runtime.start(
                    record, operation.context(), layer=Layer.CLIENT, start_time=operation.started
                )
                operation = beneath or operation
            self._stand_in = ModelRequest(operation, self.hook.endpoint)
            self._stand_in.sending(self._body)
        return self._stand_in

    def _read_whole(self, result: Any) -> None:
        if (request := self._client_stand_in()) is not None:
            request.received_document(self._json(result))
            if request.operation.record.input_tokens is None and not request.operation.record.billed_units:
                self.record.cost_partial = not self._is_cached or None
        elif isinstance(self.record, Inference):  # The request showed no counts, so these may be estimates.
            any_provider.read_usage(self.record, result)
            self.record.cost_partial = True

    def _json(self, reply: Any) -> str:
        members = dict(reply if isinstance(reply, Mapping) else members_of(reply))
        if self._is_cached:
            members.pop("usage", None)
        if isinstance(members.get("data"), list):
            # One vector is enough to give the length.
            members["data"] = [members_of(each) for each in members["data"][:1]]
        if str(members.get("model")).endswith(f"/{self.record.request_model}"):
            members["model"] = self.record.request_model  # without LiteLLM's prefix
        return json.dumps(members, default=members_of)

    def read_item(self, item: Any) -> None:
        self._last_read = time_ns()
        if (request := self._client_stand_in()) is None:
            return
        request.asked_at = self.asked_at
        if isinstance(item, bytes):  # Anthropic's format is passed on as server-sent events.
            request.received_bytes(item)
        else:
            request.received_event(self._json(item).encode())
            # Where the provider gives no counts, LiteLLM makes its own, and does not say so.
            self.record.cost_partial = not self._is_cached or None

    def read_error(self, error: BaseException) -> None:
        self._client_stand_in()

    def called(self, method: str, args: Args, kwargs: Kwargs) -> CallObserver | None:
        if self.operation.ended or self._is_reading:
            return None  # The stream closes itself in its last read, which knows how it ended.
        if method in _READS:
            return _Read(self)
        self.end(GeneratorExit())
        return None

    def dropped(self) -> None:
        for call in (self, *self._followers):
            call.operation.end(early=ABANDONED, end_time=self._last_read)

    def end(self, error: BaseException | None = None) -> None:
        self._body = {}
        for call in (self, *self._followers):
            call.operation.end(error)


class _Read(CallObserver):
    """One read of a stream. Some routes send their request only now, and a Router may fall back."""

    def __init__(self, call: LiteLLMCall) -> None:
        super().__init__(call.operation.context())
        self._call = call
        call._is_reading, call.asked_at = True, time_ns()

    def returned(self, result: Any) -> None:
        self._call._is_reading = False
        self._call.yielded(result)

    def raised(self, error: BaseException) -> None:
        self._call._is_reading = False
        if isinstance(error, (StopIteration, StopAsyncIteration)):
            self._call.end()
        else:
            self._call.raised(error)


class MessagesCall(LiteLLMCall):
    """Anthropic's format has many names in LiteLLM, which meet only in the dispatcher of all its routes."""

    def arguments(self) -> Json:
        return dict(self.args[1])

    def start(self) -> Record | None:
        return super().start() if self.instance.route.name == "MESSAGES" else None


class RerankCall(LiteLLMCall):
    """A rerank counts as the client, to fill in a framework's span. Its HTTP request is not read."""

    layer = Layer.CLIENT

    def started(self) -> None:
        super().started()
        if (request := self._client_stand_in()) is not None:
            self.context = request.context
