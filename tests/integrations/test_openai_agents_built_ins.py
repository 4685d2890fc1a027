import json
from unittest.mock import create_autospec

import pytest

pytest.importorskip("agents")

import agents
from agents.testing.model import ScriptedModel, assistant_message

from tests.support import openai_replies as replies
from tests.support.http import Script


@pytest.fixture(autouse=True)
def no_uploads():
    agents.set_trace_processors([])


def computer(work):
    machine = create_autospec(agents.Computer, instance=True, environment="browser", dimensions=(800, 600))
    machine.screenshot.side_effect = lambda: work() and "QUJD" * 100
    call = {"type": "computer_call", "action": {"type": "screenshot"}, "pending_safety_checks": []}
    return agents.ComputerTool(machine), call, "<image/png, 300 bytes>"


def local_shell(work):
    call = {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"], "env": {}}}
    return agents.LocalShellTool(lambda request: work()), call, "done"


def apply_patch(work):
    class Editor:
        def delete_file(self, operation):
            return work()

    call = {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a.txt"}}
    return agents.ApplyPatchTool(Editor()), call, "done"


async def run(tool, call):
    item = call | {"id": "item_1", "call_id": "call_1", "status": "completed"}
    script = Script(replies.responses(output=[item]), replies.responses())
    model = agents.OpenAIResponsesModel(replies.MODEL, replies.client(script, True))
    await agents.Runner.run(agents.Agent("operator", model=model, tools=[tool]), "Go.")
    return script.bodies


every_tool = pytest.mark.parametrize("make", [computer, local_shell, apply_patch])


@every_tool
async def test_call(telemetry, make):
    tool, call, result = make(lambda: "done")
    untraced = await run(tool, call)
    telemetry.instrument(capture_content=True)
    assert await run(tool, call) == untraced
    found = telemetry.attributes(f"execute_tool {tool.name}")
    assert json.loads(found["gen_ai.tool.call.arguments"]) == (call.get("action") or call["operation"])
    assert (found["gen_ai.tool.call.id"], found["app.tool.status"]) == ("call_1", "ok")
    assert result in found["gen_ai.tool.call.result"] and b"QUJDQUJD" not in telemetry.otlp_bytes()


@every_tool
async def test_failure(telemetry, make):
    telemetry.instrument()
    tool, call, _ = make(lambda: 1 / 0)
    if make is apply_patch:
        await run(tool, call)
    else:
        with pytest.raises(ZeroDivisionError):
            await run(tool, call)
    assert telemetry.attributes("execute_tool")["error.type"] == "ZeroDivisionError"


@pytest.mark.parametrize(
    ("name", "provider", "model"),
    [
        ("anthropic/claude-haiku-4-5", "anthropic", "claude-haiku-4-5"),
        ("vertex_ai/gemini-2.5-pro", "gcp.vertex_ai", "gemini-2.5-pro"),
        ("azure_ai/phi-4", "azure.ai.inference", "phi-4"),
        ("ollama_chat/llama3", "ollama", "llama3"),
        ("openrouter/openai/gpt-4o", "openrouter", "openai/gpt-4o"),
        ("gpt-4o", None, "gpt-4o"),
    ],
)
async def test_router_prefixes(telemetry, name, provider, model):
    members = {"__module__": "agents.extensions.models.litellm_model", "model": name}
    routed = type("LitellmModel", (ScriptedModel,), members)([[assistant_message("Sunny.")]])
    telemetry.instrument()
    await agents.Runner.run(agents.Agent("a", model=routed), "Weather?")
    assert telemetry.attributes(f"chat {model}").get("gen_ai.provider.name") == provider
