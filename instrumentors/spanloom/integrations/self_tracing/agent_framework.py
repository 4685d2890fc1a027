"""Microsoft's Agent Framework names a conversation on its spans only if the model's service keeps it."""

from __future__ import annotations

from spanloom.extend import Invocation, Listener, self_tracing


def _identify(call: Invocation) -> None:
    session = call.argument("session")
    ids = {"session_id": getattr(session, "session_id", None)}
    given = call.argument("function_invocation_kwargs")
    self_tracing.identify(call.runtime, given, ids, getattr(session, "state", None))


HOOKS = [
    self_tracing.SelfTracing(
        "agent_framework",
        Listener("agent_framework._agents:RawAgent.run", _identify, error=self_tracing.note_error),
    )
]
