"""Sees the retries of the clients that Speakeasy generates, as Mistral's and one of Google's are."""

from __future__ import annotations

from functools import partial

from spanloom.http.model_request import ModelRequest
from spanloom.runtime.hooks import Listener


def speakeasy_retries(package: str, *, optional: bool = False) -> list[Listener]:
    listen = partial(Listener, within=ModelRequest.current, optional=optional)
    return [
        listen(
            f"{package}.utils.retries:_get_sleep_interval",
            lambda request, call: request.retrying(None, call.first_argument),
        ),
        listen(f"{package}._hooks.sdkhooks:SDKHooks.before_request", lambda request, _: request.trying()),
    ]
