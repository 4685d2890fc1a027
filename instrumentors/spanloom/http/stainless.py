"""Traces the clients that Stainless generates, as OpenAI's and Anthropic's are, at their narrowest point."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from spanloom.formats.members import Endpoint
from spanloom.http.hosts import origin_of
from spanloom.http.model_request import FIRST_UNSUCCESSFUL, ModelRequest, load_prices
from spanloom.patching.calls import Args, CallObserver, Kwargs, OnReturn
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime

_MAX_ORIGINS = 256


class Stainless:
    """An entry of `hooks` that traces a whole SDK: sync and async, streams, raw responses and retries.

    `package` is the one that holds `_base_client`. `endpoints` are keyed by path, less `prefix` and with `*`
    for an id. `provider` is for a host that does not tell, and is by default the package's name.
    """

    def __init__(
        self, package: str, endpoints: Mapping[str, Endpoint], *, prefix: str = "", provider: str = ""
    ) -> None:
        self.package = package
        self.endpoints = {prefix + path: endpoint for path, endpoint in endpoints.items()}
        self._patterns = [
            (re.compile(re.escape(path).replace(r"\*", "[^/]+")), endpoint)
            for path, endpoint in self.endpoints.items()
            if "*" in path
        ]
        self.provider = provider or package
        self._origins: dict[tuple[type, int], tuple[Any, Mapping[str, Any]]] = {}

    def __call__(self, patcher: Patcher, runtime: Runtime) -> None:
        for client in ("SyncAPIClient", "AsyncAPIClient"):
            base = f"{self.package}._base_client:{client}"
            patcher.observe(f"{base}.request", partial(self._begin, runtime))
            patcher.before(f"{base}._process_response", partial(self._note_response, runtime))
            patcher.observe(f"{base}._sleep_for_retry", _note_retry, optional=True)
            # In older releases. It also makes the next try, so only its start is of use.
            patcher.before(f"{base}._retry_request", _note_retry, optional=True)
        load_prices(patcher, runtime)

    def endpoint_at(self, path: str) -> Endpoint | None:
        path = path.partition("?")[0]
        return self.endpoints.get(path) or next(
            (each for at, each in self._patterns if at.fullmatch(path)), None
        )

    def provider_of(self, client: Any) -> str:
        """The provider when the host does not tell."""
        return self.provider

    def has_plain_body(self, client: Any) -> bool:
        """Whether the body is plain data by the time of `request`. If not, pass it to `sending` later."""
        return True

    def _begin(self, runtime: Runtime, client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        options = args[1] if len(args) > 1 else kwargs["options"]
        return self.start(runtime, client, options) or ModelRequest.hide_current()

    def start(
        self, runtime: Runtime, client: Any, options: Any, kind: type[ModelRequest] = ModelRequest
    ) -> ModelRequest | None:
        endpoint = self.endpoint_at(options.url)
        if endpoint is None or endpoint.is_fetch or not isinstance(options.json_data, dict):
            return None
        body = self.body_of(options)
        request = kind.start(runtime, endpoint, self.origin(client), body.get("model"), body)
        if request is not None and self.has_plain_body(client):
            request.sending(body)
        return request

    def _note_response(self, runtime: Runtime, client: Any, args: Args, kwargs: Kwargs) -> None:
        response = kwargs["response"]
        if (request := ModelRequest.current()) is not None:
            # Middleware is shown failed responses too. The SDK raises for those, or tries again.
            if response.status_code < FIRST_UNSUCCESSFUL:
                request.received(response)
        elif (endpoint := self.endpoint_at(kwargs["options"].url)) is not None and endpoint.is_fetch:
            ModelRequest.fetched(runtime, endpoint, self.origin(client), response)

    def origin(self, client: Any) -> Mapping[str, Any]:
        url = client._base_url
        key = type(client), id(url)
        if (known := self._origins.get(key)) is None:
            if len(self._origins) >= _MAX_ORIGINS:
                self._origins.clear()
            # The URL is kept so that no other can take its id.
            known = self._origins[key] = url, origin_of(str(url), self.provider_of(client))
        return known[1]

    @staticmethod
    def body_of(options: Any) -> Any:
        extra = options.extra_json
        return {**options.json_data, **extra} if extra and isinstance(extra, Mapping) else options.json_data


def _note_retry(client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    """The SDK sleeps while it handles the failure, so this hook costs a call that succeeds nothing."""
    if (request := ModelRequest.current()) is None:
        return None
    request.retrying(kwargs.get("response"), sys.exception())
    return OnReturn(lambda _: request.trying())
