"""Traces the clients that Stainless generates, as OpenAI's and Anthropic's are, at their narrowest point."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from spanloom.formats.members import Endpoint
from spanloom.http.hosts import origin_of
from spanloom.http.model_request import (
    FIRST_UNSUCCESSFUL,
    ModelRequest,
    apart_from_current_call,
    current_call,
)
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.cost import load_price_list
from spanloom.runtime.runtime import Runtime

_MAX_ORIGINS = 256


class Stainless:
    """Subclass it for an SDK, with its endpoints and its provider."""

    package: str
    endpoints: Mapping[str, Endpoint]  # by the path that the SDK posts to

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._origins: dict[tuple[type, int], tuple[Any, Mapping[str, Any]]] = {}

    def endpoint_at(self, path: str) -> Endpoint | None:
        return self.endpoints.get(path)

    def provider_of(self, client: Any) -> str:
        """The provider when the host does not tell."""
        return self.package

    def has_plain_body(self, client: Any) -> bool:
        """Whether the body is plain data by the time of `request`. If not, pass it to the call later."""
        return True

    def install(self, patcher: Patcher) -> None:
        for client in ("SyncAPIClient", "AsyncAPIClient"):
            base = f"{self.package}._base_client:{client}"
            patcher.observe(f"{base}.request", self.begin)
            patcher.before(f"{base}._process_response", _note_response)
            patcher.observe(f"{base}._sleep_for_retry", _note_retry, optional=True)
            # In older releases. It also makes the next try, so only its start is of use.
            patcher.before(f"{base}._retry_request", _note_retry, optional=True)
        load_price_list()

    def begin(self, client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        return self.start(client, options_of(args, kwargs)) or apart_from_current_call()

    def start(
        self, client: Any, options: Any, kind: type[ModelRequest] = ModelRequest
    ) -> ModelRequest | None:
        endpoint = self.endpoint_at(options.url)
        if endpoint is None or not isinstance(options.json_data, dict):
            return None
        body = body_of(options)
        call = kind.start(self.runtime, endpoint, self.origin(client), body.get("model"), body)
        if call is not None and self.has_plain_body(client):
            call.sending(body)
        return call

    def origin(self, client: Any) -> Mapping[str, Any]:
        url = client._base_url
        key = type(client), id(url)
        if (known := self._origins.get(key)) is None:
            if len(self._origins) >= _MAX_ORIGINS:
                self._origins.clear()
            # The URL is kept so that no other can take its id.
            known = self._origins[key] = url, origin_of(str(url), self.provider_of(client))
        return known[1]


def options_of(args: Args, kwargs: Kwargs) -> Any:
    return args[1] if len(args) > 1 else kwargs["options"]


def body_of(options: Any) -> Any:
    extra = options.extra_json
    return {**options.json_data, **extra} if extra and isinstance(extra, Mapping) else options.json_data


def _note_response(client: Any, args: Args, kwargs: Kwargs) -> None:
    # Middleware is shown failed responses too. The SDK raises for those, or tries again.
    if (call := current_call()) is not None and kwargs["response"].status_code < FIRST_UNSUCCESSFUL:
        call.received(kwargs["response"])


class _Pause(CallObserver):
    def __init__(self, call: ModelRequest) -> None:
        super().__init__(None)
        self._call = call

    def returned(self, result: Any) -> None:
        self._call.trying()


def _note_retry(client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    """The SDK sleeps while it handles the failure, so this hook costs a call that succeeds nothing."""
    if (call := current_call()) is None:
        return None
    call.retrying(kwargs.get("response"), sys.exception())
    return _Pause(call)
