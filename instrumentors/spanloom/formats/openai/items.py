"""The items of the Responses API: messages, thoughts, calls of tools and their results."""

from __future__ import annotations

from typing import Any

from spanloom.formats import evidence
from spanloom.formats.members import Json, obj, objs, string
from spanloom.formats.openai import common
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part
from spanloom_conventions.model.values import parsed

_FUNCTIONS = ("function_call", "custom_tool_call")
_FUNCTION_RESULTS = ("function_call_output", "custom_tool_call_output")
_ALWAYS_CLIENT_CALLS = (*_FUNCTIONS, "computer_call", "local_shell_call", "apply_patch_call")
_SERVER_ITEMS = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "program")
_IDENTITY = ("type", "id", "call_id")
_RESULTS = ("output", "outputs", "results", "result", "tools")
_FEES = {
    "file_search_call": "storage_searches",
    # The reply does not say for how long a container ran, nor which model made an image.
    "code_interpreter_call": "containers",
    "shell_call": "containers",
    "image_generation_call": "images",
}


def history(items: Any) -> list[Message] | None:
    result: list[Message] = []
    for message in (
        messages.history([{"content": items}] if isinstance(items, str) else items, _message) or ()
    ):
        # The model's reasoning, text and calls are separate items of one reply.
        if message["role"] == "assistant" and result and result[-1]["role"] == "assistant":
            result[-1]["parts"].extend(message["parts"])
        else:
            result.append(message)
    return result or None


def _message(given: Any) -> Message:
    item = obj(given)
    kind = _kind(item)
    role = string(item.get("role")) or (
        "user" if kind in ("message", "mcp_approval_response") else "assistant"
    )
    return messages.message("tool" if kind.endswith("_output") else role, parts(item))


def _kind(item: Json) -> str:
    return string(item.get("type")) or "message"


def name_of(call: Json) -> str | None:
    return string(call.get("name")) if _kind(call) in _FUNCTIONS else _kind(call).removesuffix("_call")


def is_client_call(item: Json) -> bool:
    """Whether the item is a call that the application must run."""
    kind = _kind(item)
    if kind == "shell_call":
        return not str(obj(item.get("environment")).get("type")).startswith("container")
    return kind in _ALWAYS_CLIENT_CALLS or (item.get("execution") == "client" and kind.endswith("_call"))


def fee_of(item: Json) -> str | None:
    """The unit by which a server's call of a tool is billed. Opening a page that was found is free."""
    kind = _kind(item)
    if kind == "web_search_call":
        return "web_searches" if obj(item.get("action")).get("type") in (None, "search") else None
    return _FEES[kind] if kind in _FEES and not is_client_call(item) else None


def sources(item: Json) -> list[Json]:
    """What a search found, or a message cites."""
    if item.get("type") in ("file_search_call", "web_search_call"):
        return objs(item.get("results")) + objs(obj(item.get("action")).get("sources"))
    return [citation for block in objs(item.get("content")) for citation in objs(block.get("annotations"))]


def parts(item: Json) -> list[Part]:
    kind, call_id = _kind(item), string(item.get("call_id")) or string(item.get("id"))
    if kind == "message":
        return common.content_parts(item.get("content")) + evidence.citation_parts(sources(item))
    if kind == "reasoning":
        blocks = common.blocks(item.get("summary")) + common.blocks(item.get("content"))
        return [messages.reasoning(text) for block in blocks if (text := string(block.get("text")))]
    if is_client_call(item):
        arguments = next((item[name] for name in ("arguments", "input") if item.get(name) is not None), None)
        if arguments is None:
            arguments = evidence.readable(item.get("action") or item.get("actions") or item.get("operation"))
        return [messages.tool_call(call_id, name_of(item), arguments)]
    if kind in _FUNCTION_RESULTS:
        return [messages.tool_result(call_id, common.tool_output(item.get("output")))]
    if kind.endswith("_output"):
        if item.get("execution") == "server" or kind == "program_output":
            return [messages.server_tool_result(call_id, kind.removesuffix("_output"), _outcome(item))]
        return [messages.tool_result(call_id, _outcome(item).get("output"))]
    if kind.endswith("_result"):
        return [messages.server_tool_result(call_id, kind.removesuffix("_result"), evidence.readable(item))]
    if kind == "image_generation_call":
        told = {name: item.get(name) for name in ("type", "revised_prompt", "error")}
        image = [messages.blob("image", None, item.get("result"))]
        return _server_call(call_id, told) + image if told["revised_prompt"] or told["error"] else image
    if kind.endswith("_call") or kind in _SERVER_ITEMS:
        return _server_call(call_id, item)
    return [evidence.unknown_part("openai", kind, item)]


def _server_call(call_id: str | None, item: Json) -> list[Part]:
    name = _kind(item).removesuffix("_call")
    asked = {key: value for key, value in item.items() if key not in (*_IDENTITY, *_RESULTS, "error")}
    details = evidence.readable(asked | {"arguments": parsed(item.get("arguments"))})
    found = [messages.server_tool_call(call_id, name, details)]
    if outcome := _outcome(item):
        found.append(messages.server_tool_result(call_id, name, outcome))
    return found


def _outcome(item: Json) -> Json:
    result = next((item[name] for name in _RESULTS if item.get(name)), None)
    outcome: Json = evidence.readable({"output": result, "error": item.get("error")})
    return outcome
