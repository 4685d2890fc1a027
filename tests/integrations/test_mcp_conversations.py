import mcp
import pytest
from opentelemetry import baggage, context

import spanloom
from tests.integrations.test_mcp import connect as connect
from tests.support.mcp_server import IS_V1


@pytest.mark.parametrize(
    ("sent", "recorded"),
    [("gen_ai.conversation.id=c1", "c1"), ("session.id=c1", "c1"), ("session.id=" + "c" * 300, None)],
    ids=["genai", "openinference", "too long"],
)
async def test_server_reads_it_from_baggage(telemetry, connect, sent, recorded):
    telemetry.instrument()
    params = mcp.types.CallToolRequestParams(name="echo_meta", _meta={"baggage": sent})
    request = mcp.types.CallToolRequest(method="tools/call", params=params)
    async with connect() as session:
        await session.send_request(
            mcp.types.ClientRequest(request) if IS_V1 else request, mcp.types.CallToolResult
        )
    assert telemetry.attributes("tools/call").get("gen_ai.conversation.id") == recorded


async def test_it_is_sent_only_by_the_application(telemetry, connect):
    telemetry.instrument()
    async with connect() as session:
        with spanloom.turn("t", session="wombat7731"):
            assert "wombat7731" not in (await session.call_tool("echo_meta", {})).content[0].text
        telemetry.clear()
        token = context.attach(baggage.set_baggage("session.id", "c1"))
        await session.call_tool("weather", {"city": "Oslo"})
        context.detach(token)
    assert telemetry.attributes("tools/call")["gen_ai.conversation.id"] == "c1"
