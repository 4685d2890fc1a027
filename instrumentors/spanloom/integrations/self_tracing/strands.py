"""Strands knows the conversation from its session manager, and is told the user in an invocation's state."""

from __future__ import annotations

from spanloom.extend import Invocation, Listener, self_tracing


def _identify(call: Invocation) -> None:
    agent = call.instance
    session = {"session_id": getattr(agent._session_manager, "session_id", None)}
    self_tracing.identify(call.runtime, call.argument("invocation_state"), session, agent.state.get())


HOOKS = [
    self_tracing.SelfTracing(
        "strands.telemetry.tracer",
        Listener("strands.agent.agent:Agent._run_loop", _identify, error=self_tracing.note_error),
    )
]
