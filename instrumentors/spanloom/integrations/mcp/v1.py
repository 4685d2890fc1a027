"""mcp 1 knows nothing of tracing, so the context is put into `_meta` and taken out again here."""

from __future__ import annotations

from functools import partial
from typing import Any

from opentelemetry import propagate
from opentelemetry.context import get_current

from spanloom.diagnostics import guarded
from spanloom.formats.members import obj
from spanloom.integrations.mcp import server
from spanloom.integrations.mcp.calls import TOOLS_CALL, read_result
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.context import is_suppressed
from spanloom.runtime.failures import CANCELLED
from spanloom.runtime.runtime import Runtime

# The requests that run the application's code on the server.
_PROPAGATED = (TOOLS_CALL, "resources/read", "prompts/get")


def install(patcher: Patcher, runtime: Runtime) -> None:
    patcher.wrap("mcp.client.session:ClientSession.send_request", _send_with_context)
    patcher.observe("mcp.server.lowlevel.server:Server._handle_request", partial(_begin_request, runtime))
    patcher.before("mcp.shared.session:RequestResponder.respond", _note_response)
    patcher.observe("mcp.server.fastmcp.tools.base:Tool.run", server.begin_function)


def _send_with_context(wrapped: Any, session: Any, args: Args, kwargs: Kwargs) -> Any:
    if args:
        args = (guarded(_with_context, args[0]) or args[0], *args[1:])
    elif "request" in kwargs:
        kwargs = kwargs | {"request": guarded(_with_context, kwargs["request"]) or kwargs["request"]}
    return wrapped(*args, **kwargs)


def _with_context(envelope: Any) -> Any:
    """A copy of the request. Entries that the caller put in `_meta` win."""
    request = getattr(envelope, "root", envelope)
    if getattr(request, "method", None) not in _PROPAGATED or is_suppressed(get_current()):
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


def _begin_request(runtime: Runtime, _: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    responder, request, session = args[:3]
    method, meta = getattr(request, "method", None), _entries(responder.request_meta)
    if method != TOOLS_CALL:
        return CallObserver(server.callers_context(meta)) if method in _PROPAGATED else None
    version = getattr(session.client_params, "protocolVersion", None)
    http_request = getattr(responder.message_metadata, "request_context", None)
    observer = server.begin_serving(runtime, obj(request.params), meta, version, http_request)
    if observer is not None:
        operation = observer.operation
        operation.call = responder

        def note_cancellation() -> None:
            if responder.cancelled:
                operation.record.ended_early = CANCELLED

        operation.before_end = note_cancellation
    return observer


def _note_response(responder: Any, args: Args, kwargs: Kwargs) -> None:
    """The handler's result is sent, and not returned."""
    operation = server.serving()
    if operation is None or operation.call is not responder:
        return
    response = args[0] if args else kwargs["response"]
    if isinstance(code := getattr(response, "code", None), int):
        operation.record.error_type, operation.record.error_message = str(code), response.message
    elif operation.observed:
        read_result(operation, getattr(response, "root", response))
    operation.end()
