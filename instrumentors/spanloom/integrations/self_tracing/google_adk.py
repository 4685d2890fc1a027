"""Google's Agent Development Kit keeps the user in the session."""

from __future__ import annotations

from spanloom.extend import Invocation, Listener, self_tracing


def _identify(call: Invocation) -> None:
    invocation = call.argument("ctx")
    session, metadata = invocation.session, getattr(invocation.run_config, "custom_metadata", None)
    ids = {"user_id": session.user_id, "session_id": session.id}
    self_tracing.identify(call.runtime, ids, metadata, session.state, span=call.argument("span"))


HOOKS = [
    self_tracing.SelfTracing(
        "gcp.vertex.agent",
        Listener("google.adk.telemetry.tracing:trace_agent_invocation", _identify),
        # After parallel tool calls, it writes one more tool span for its debugging view.
        Listener(
            "google.adk.flows.llm_flows.tools._batch_executor:trace_merged_tool_calls", self_tracing.leave_out
        ),
        Listener("google.adk.agents.base_agent:BaseAgent.run_async", error=self_tracing.note_error),
    )
]
