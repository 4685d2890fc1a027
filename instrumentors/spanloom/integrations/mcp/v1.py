"""mcp 1 knows nothing of tracing, so the context is put into `_meta` and taken out again here."""

from __future__ import annotations

from typing import Any

from opentelemetry import propagate
from opentelemetry.context import get_current

from spanloom import extend
from spanloom.extend import Args, CallObserver, Hook, Invocation, Kwargs, Listener, guarded, is_suppressed
from spanloom.formats.members import obj
from spanloom.integrations.mcp import server
from spanloom.integrations.mcp.calls import TOOLS_CALL
from spanloom.integrations.mcp.client import REQUESTS


def _send_with_context(wrapped: Any, session: Any, args: Args, kwargs: Kwargs) -> Any:
    if args:
        args = (guarded(_with_context, args[0]) or args[0], *args[1:])
    elif "request" in kwargs:
        kwargs = kwargs | {"request": guarded(_with_context, kwargs["request"]) or kwargs["request"]}
    return wrapped(*args, **kwargs)


def _with_context(envelope: Any) -> Any:
    """A copy of the request. Entries that the caller put in `_meta` win."""
    request = getattr(envelope, "root", envelope)
    if getattr(request, "method", None) not in REQUESTS or is_suppressed(get_current()):
        return None
    entries: dict[str, str] = {}
    propagate.inject(entries)
    params = request.params
    if not entries or not hasattr(params, "Meta"):
        return None
    meta = params.Meta(**entries | _entries(params.meta))
    request = request.model_copy(update={"params": params.model_copy(update={"meta": meta})})
    return envelope.model_copy(update={"root": request}) if hasattr(envelope, "root") else request


def _entries(meta: Any) -> dict[str, Any]:
    return {} if meta is None else dict(meta)


class _Request(server.ServedCall):
    def start(self) -> Any:
        self.responder, request, session = self.args[:3]
        method, meta = getattr(request, "method", None), _entries(self.responder.request_meta)
        if method != TOOLS_CALL:
            return CallObserver(server.callers_context(meta)) if method in REQUESTS else None
        version = getattr(session.client_params, "protocolVersion", None)
        http_request = getattr(self.responder.message_metadata, "request_context", None)
        return self.serving(obj(request.params), meta, version, http_request)

    def returned(self, result: Any) -> None:
        self.end()  # The handler's result is sent, and not returned.

    def before_end(self) -> None:
        if self.responder.cancelled:
            self.record.ended_early = extend.CANCELLED


def _note_response(call: Invocation) -> None:
    served, response = _Request.current(), call.argument("response")
    if served is None or served.responder is not call.instance:
        return
    if isinstance(code := getattr(response, "code", None), int):
        served.record.error_type, served.record.error_message = str(code), response.message
    elif served.operation.observed:
        served.read_result(getattr(response, "root", response))
    served.end()


HOOKS: list[extend.Installer] = [
    lambda patcher, _: patcher.wrap("mcp.client.session:ClientSession.send_request", _send_with_context),
    Hook("mcp.server.lowlevel.server:Server._handle_request", _Request),
    Listener("mcp.shared.session:RequestResponder.respond", _note_response),
    server.function_listener("mcp.server.fastmcp.tools.base:Tool.run"),
]
