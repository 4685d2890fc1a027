"""The client's side of a tool call, of reading a resource and of getting a prompt."""

from __future__ import annotations

from typing import Any

from spanloom.extend import Call, Hook, Installer, Layer, Prompt, Retrieval, Tool, as_text, messages, plain
from spanloom.formats.members import obj, objs, string
from spanloom.integrations.mcp.calls import TOOLS_CALL, McpToolCall, read_block


class _ToolRequest(McpToolCall):
    layer = Layer.CLIENT

    def start(self) -> Tool:
        record = self.calling(self.argument("name"), self.argument("arguments") or {})
        record.tool_type, record.mcp_method = "extension", TOOLS_CALL
        record.mcp_protocol_version = string(getattr(self.instance, "_negotiated_version", None))
        record.declared = record.name in getattr(self.instance, "_tool_output_schemas", ())
        return record


class _ResourceRequest(Call[Retrieval]):
    """A URI is content, since a template's variables are filled into it. Its keyed hash is the id."""

    def start(self) -> Retrieval:
        return Retrieval(data_source="mcp")

    def read_request(self) -> None:
        if self.wants_content:
            self.record.query = str(self.argument("uri"))

    def read_result(self, result: Any) -> None:
        self.record.documents = []
        for resource in objs(obj(result).get("contents")):
            document: messages.Document = {"id": self.runtime.pseudonym(str(resource.get("uri")))[:16]}
            if self.wants_content and (text := as_text(read_block(resource))):
                document["content"] = text
            self.record.documents.append(document)


class _PromptRequest(Call[Prompt]):
    def start(self) -> Prompt:
        return Prompt(prompt_name=string(self.argument("name")))

    def read_request(self) -> None:
        if self.wants_content:
            self.record.prompt_variables = plain(self.argument("arguments"))

    def read_result(self, result: Any) -> None:
        if self.wants_content:
            said = objs(obj(result).get("messages"))
            self.record.output = plain(
                [each | {"content": read_block(obj(each["content"]))} for each in said]
            )


_SESSION = "mcp.client.session:ClientSession"
HOOKS: list[Installer] = [
    Hook(f"{_SESSION}.call_tool", _ToolRequest),
    Hook(f"{_SESSION}.read_resource", _ResourceRequest),
    Hook(f"{_SESSION}.get_prompt", _PromptRequest),
]
# The traced requests, by the protocol's name for each.
REQUESTS: dict[str, type[Call[Any]]] = {
    TOOLS_CALL: _ToolRequest,
    "resources/read": _ResourceRequest,
    "prompts/get": _PromptRequest,
}
