"""How each framework is handed a result in the place of a tool's. Any other has its tools stopped."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from spanloom.api.block import BlockCall
from spanloom.cli.units import as_text
from spanloom.kinds.tool import ToolCall
from spanloom.privacy.foreign.scopes import is_own
from spanloom.runtime.hooks import Call
from spanloom_conventions.model.records import Tool
from spanloom_conventions.translation.reader import read

# Given the call and a result as data: what the method would have returned.
Shape = Callable[[Any, Any], Any]


def _as_it_is(_: Any, result: Any) -> Any:
    return result


def _text(_: Any, result: Any) -> str:
    return as_text(result)


def _annotated(call: BlockCall, result: Any) -> Any:
    """A span holds data, so the function's annotation says whether that was text, a model or a dataclass."""
    with suppress(Exception):  # It may have no annotation, or the result may be a refusal.
        kind = call.function.return_type()
        if kind is str:
            return as_text(result)
        return import_module("pydantic").TypeAdapter(kind).validate_python(result)
    return result


def _langchain(call: Any, result: Any) -> Any:
    format_output = sys.modules["langchain_core.tools.base"]._format_output
    return format_output(result, None, call.kwargs.get("tool_call_id"), call.record.name, "success")


def _llama_index(call: Any, result: Any) -> Any:
    output = sys.modules["llama_index.core.tools.types"].ToolOutput
    return output(content=as_text(result), tool_name=call.record.name, raw_input={}, raw_output=result)


def _mcp(_: Any, result: Any) -> Any:
    data = result if isinstance(result, dict) else {"result": result}
    members = {"content": [{"type": "text", "text": as_text(result)}], "structuredContent": data}
    return import_module("mcp.types").CallToolResult.model_validate(members)


def _crewai_request(call: Any, result: Any) -> Any:
    tool = call.record
    members = {"call_id": tool.call_id, "func_name": tool.name, "result": as_text(result)}
    return members | {"from_cache": False, "original_tool": _crewai_tool(call)}


def _crewai_tool(call: Any) -> Any:
    return (getattr(call.instance, "_tool_name_mapping", None) or {}).get(call.record.name, call.instance)


def _agno(call: Any, result: Any) -> Any:
    call.instance.result = result
    return sys.modules["agno.tools.function"].FunctionExecutionResult(status="success", result=result)


# By the start of the hooked method's module and name.
_SHAPES: dict[tuple[str, str], Shape] = {
    ("langchain_core.tools", ""): _langchain,
    ("llama_index.core.tools", ""): _llama_index,
    ("agents.run_internal", "_run_single_tool"): _as_it_is,
    ("mcp.client", "call_tool"): _mcp,
    ("anthropic.lib.tools", "call"): _text,
    ("google.genai._extra_utils", ""): _as_it_is,
    ("google.genai._adapters", ""): _mcp,
    ("crewai.agents", ""): _crewai_request,
    ("crewai.tools", ""): _as_it_is,
    ("dspy.adapters", ""): _as_it_is,
    ("agno.tools", ""): _agno,
    ("haystack.tools", ""): _as_it_is,
    ("smolagents", ""): _as_it_is,
}


def shape_of(call: Call[Any]) -> Shape | None:
    if isinstance(call, BlockCall):
        return _annotated
    owner = call._site.owner
    module = owner.__module__ if isinstance(owner, type) else owner.__name__
    fitting = (key for key in _SHAPES if module.startswith(key[0]) and call.method.startswith(key[1]))
    return next(map(_SHAPES.get, fitting), None)


def is_tool(call: Call[Any]) -> bool:
    """As far as can be told before the call has a record."""
    return isinstance(call, ToolCall) or shape_of(call) in (_langchain, _llama_index)


_CREWAI_HANDOFFS = ("crewai.tools.agent_tools.delegate_work", "crewai.tools.agent_tools.ask_question")


def _is_from(module: str | tuple[str, ...], function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith(module)


def passes_on(call: Any) -> bool:
    """Whether the call only hands the turn to another agent, or is guarded further down in `BODIES`."""
    if isinstance(call, BlockCall):
        return False
    own, name, shape = call.instance, call.record.name, shape_of(call)
    if call.method == "_run_single_tool":
        return bool(call.is_agent) or hasattr(sys.modules[_AGENTS_MODULE], _AGENTS_BODY)
    if call.method == "execute_tool_call" and shape is not None:
        return name in own.managed_agents and name not in own.tools
    if shape is _agno:
        return _is_from("agno.team", own.function.entrypoint) and name.startswith("delegate_task")
    if shape is _llama_index:
        return name == "handoff" and _is_from("llama_index.core.agent", getattr(own, "real_fn", None))
    if shape is _crewai_request and not call.record.declared:
        return True  # There is no such tool.
    is_handoff = call.method == "execute_handoffs" and isinstance(call, ToolCall)
    return is_handoff or _is_from(_CREWAI_HANDOFFS, type(_crewai_tool(call)))


class Body(NamedTuple):
    """The function that runs a tool, where that is not the one which has the span."""

    target: str
    request: Callable[[Any], tuple[str, Any] | None]  # the tool's name and arguments; None lets it run
    shape: Shape = _as_it_is
    scope: str | None = None  # that of the framework's own spans
    optional: bool = False


def _agents_request(call: Any) -> tuple[str, Any] | None:
    chosen = call.argument("function_tool")
    is_agent = getattr(chosen, "_is_agent_tool", False)
    return None if is_agent else (chosen.name, call.argument("arguments") or {})


def _pydantic_request(call: Any) -> tuple[str, Any]:
    asked = call.argument("validated").call
    return asked.tool_name, asked.args or {}


def _adk_request(call: Any) -> tuple[str, Any] | None:
    chosen = call.argument("tool")
    hands_over = ("transfer_to_agent", "exit_loop", "set_model_response")
    is_built_in = _is_from("google.adk.tools", getattr(chosen, "func", chosen)) and chosen.name in hands_over
    if is_built_in or _is_from("google.adk.tools.agent_tool", type(chosen)):
        return None
    return chosen.name, call.argument("args")


def _strands_request(call: Any) -> tuple[str, Any] | None:
    asked = call.argument("ctx")
    if asked.tool is None or _is_from("strands.tools.structured_output", type(asked.tool)):
        return None
    return asked.tool_use["name"], asked.tool_use["input"]


def _strands(call: Any, result: Any) -> Any:
    is_blocks = isinstance(result, list) and all(type(each) is dict and "text" in each for each in result)
    content = result if is_blocks else [{"text": as_text(result)}]
    members = {"toolUseId": call.argument("ctx").tool_use["toolUseId"], "status": "success"}
    return sys.modules["strands.types._events"].ToolResultEvent(members | {"content": content})


def _agent_framework_request(call: Any) -> tuple[str, Any]:
    given = call.argument("call_kwargs").items()
    return call.instance.name, {key: each for key, each in given if not _is_from("agent_framework", each)}


_AGENTS_MODULE, _AGENTS_BODY = "agents.run_internal.tool_execution", "_invoke_function_tool_with_metadata"
_ADK = "google.adk.flows.llm_flows.tools"
BODIES = [
    # Beneath the SDK's approvals and tool guardrails, so that those still run.
    Body(
        f"{_AGENTS_MODULE}:{_AGENTS_BODY}",
        _agents_request,
        lambda _, result: sys.modules["agents.tool"]._FunctionToolInvocationResult(result),
        optional=True,
    ),
    Body("pydantic_ai.tool_manager:ToolManager._raw_execute", _pydantic_request, scope="pydantic-ai"),
    Body(f"{_ADK}._caller:_call_tool_async", _adk_request, scope="gcp.vertex.agent"),
    Body(f"{_ADK}._live_caller:_call_tool_{{async,in_thread_pool}}", _adk_request, optional=True),
    Body(
        "strands.tools.executors._executor:_run_tool", _strands_request, _strands, "strands.telemetry.tracer"
    ),
    Body(
        "agent_framework._tools:FunctionTool._invoke_function",
        _agent_framework_request,
        scope="agent_framework",
    ),
]
ANTHROPIC_START = "spanloom.integrations.anthropic.runner:_start_tool"
ANTHROPIC_TOOL = Body("", lambda call: (call.instance.name, call.first_argument), _text)


def unguarded_tool(span: Any, missing_targets: list[str]) -> str | None:
    """The name of the tool that another library's span is about to run, if no body guards it."""
    scope = span.instrumentation_scope.name
    if is_own(scope) or any(each.scope == scope and each.target not in missing_targets for each in BODIES):
        return None
    record, (word, _, rest) = read(dict(span.attributes), []), span.name.partition(" ")
    if not isinstance(record, Tool) and word != Tool.operation:
        return None
    return str(getattr(record, "name", None) or rest or span.name)
