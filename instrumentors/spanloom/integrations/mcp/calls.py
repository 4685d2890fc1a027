"""Reads a tool call's result or error, on either side and in either generation's spelling."""

from __future__ import annotations

from typing import Any

from spanloom.extend import PAUSED, messages, plain, tool
from spanloom.formats.members import Json, obj, objs, string

TOOLS_CALL = "tools/call"


class McpToolCall(tool.ToolCall):
    def read_result(self, result: Any) -> None:
        members = obj(result)
        if needs_input(members):
            self.record.ended_early = PAUSED
            return
        blocks = members.get("content") or []
        text = string(obj(blocks[0]).get("text")) if len(blocks) == 1 else None
        structured = members.get("structuredContent") or members.get("structured_content")
        if not (members.get("isError") or members.get("is_error")):
            self.record.declared = True
        elif text and text.startswith("Unknown tool"):
            self.record.error_type = tool.NOT_FOUND
        else:
            tool.failed(self.operation)
        output = text or blocks or structured
        tool.read_result(self.operation, output, _read_blocks if output is blocks else plain)

    def read_error(self, error: BaseException) -> None:
        """The conventions take the JSON-RPC code as the error's type."""
        if isinstance(code := getattr(getattr(error, "error", None), "code", None), int):
            self.record.error_type = self.record.error_type or str(code)


def needs_input(result: Json) -> bool:
    return (result.get("resultType") or result.get("result_type")) == "input_required"


def _read_blocks(blocks: Any) -> Any:
    read = [read_block(block) for block in objs(blocks)]
    return plain(read[0] if len(read) == 1 else read)


def read_block(block: Json) -> Any:
    """Text as it is, and a short description of anything binary."""
    kind = string(block.get("type")) or "document"
    block = obj(block.get("resource")) or block
    if isinstance(text := block.get("text"), str):
        return text
    modality = kind if kind in ("image", "audio") else "document"
    mime_type = string(block.get("mimeType") or block.get("mime_type"))
    if kind == "resource_link":
        return messages.media(modality, str(block.get("uri")), mime_type)
    return messages.blob(modality, mime_type, block.get("data") or block.get("blob"))
