"""Reads a tool call's result or error, on either side and in either generation's spelling."""

from __future__ import annotations

from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.members import Json, obj, objs, string
from spanloom.kinds.tool import read_arguments
from spanloom.runtime.failures import PAUSED
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Operation
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Tool
from spanloom_conventions.model.values import plain

TOOLS_CALL = "tools/call"
TOOL_ERROR = "tool_error"


class CallWatch(OperationObserver):
    def __init__(self, operation: Operation[Tool], arguments: Any) -> None:
        super().__init__(operation, read_result)
        guarded(read_arguments, operation, {} if arguments is None else arguments)

    def raised(self, error: BaseException) -> None:
        self.operation.record.error_type = self.operation.record.error_type or error_code(error)
        super().raised(error)


def error_code(error: BaseException) -> str | None:
    """The JSON-RPC code, which the conventions take as the error's type."""
    code = getattr(getattr(error, "error", None), "code", None)
    return str(code) if isinstance(code, int) else None


def is_error(result: Json) -> bool:
    return bool(result.get("isError") or result.get("is_error"))


def needs_input(result: Json) -> bool:
    return (result.get("resultType") or result.get("result_type")) == "input_required"


def read_result(operation: Operation[Tool], result: Any) -> None:
    record, members = operation.record, obj(result)
    if needs_input(members):
        record.ended_early = PAUSED
        return
    if is_error(members):
        record.error_type = TOOL_ERROR
    else:
        record.declared = True
    if operation.wants_content:
        blocks = [_block(block) for block in objs(members.get("content"))]
        structured = members.get("structuredContent") or members.get("structured_content")
        record.output = plain((blocks[0] if len(blocks) == 1 else blocks) if blocks else structured)


def _block(block: Json) -> Any:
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
