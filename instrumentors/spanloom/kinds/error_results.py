"""Recognises a tool's result that only reports a failure, such as `"Error: upstream 503"`.

Only the start of a text and a few members of an object are read, so the cost does not depend on the size.
"""

from __future__ import annotations

import re
from typing import Any

from spanloom_conventions.model.values import parsed

_HEAD_LENGTH = 200
_LONGEST_PARSED = 2048
_MOST_MEMBERS = 32
_DEEPEST = 3

_NOTHING = r"(?:none|null|nil|false|no|n/a|ok|0(?:\.\d+)?)\W*$"
_ACTIONS = (
    "access|call|connect|creat|delet|download|execut|fetch|generat|gett|invok|load|look|mak|open|pars|perform"
    "|process|query|read|retriev|runn|sav|search|send|updat|upload|writ"
)
_SUBJECTS = (
    "api|authentication|client|command|connection|database|db|execution|http|internal|internal server|lookup"
    "|network|operation|query|request|runtime|search|server|sql|timeout|tool|tool call|tool execution"
    "|unexpected|unknown|upstream|validation"
)
_STATUS_PHRASES = (
    "bad gateway|bad request|forbidden|gateway time-?out|internal server error|not found|request timeout"
    "|service unavailable|too many requests|unauthori[sz]ed"
)
_OPENINGS = (
    # "Error: ...", "[ERROR] ...", "API error (503): ...", "Request failed". Not "Error rate: 2%".
    rf"(?:(?:{_SUBJECTS})[ _])?(?:error|exception|fatal|failed|failure)(?: code)?(?: ?\(?\d{{3,5}}\)?)?"
    rf"(?:\W*$|\**\s*[:!\]>]|\s+[-\u2013\u2014]\s)(?!\W*{_NOTHING})(?!\s*\d{{1,2}}\b(?! ?[a-z]))",
    rf"(?:{_SUBJECTS}) (?:failed (?:with|after|because|due|for)|timed out)\b",
    rf"error (?:while|when|during|occurred|(?:{_ACTIONS})ing)\b",
    r"(?:sorry, )?an? (?:\w+ )?(?:error|exception) (?:has )?occurred",
    r"(?:sorry, )?(?:there was an error|something went wrong)",
    r"(?:failed to|unable to|could not|couldn't) (?!find|locate)[a-z]",
    r"traceback \(most recent call last\)",
    r"(?-i:(?:\w+\.)*[A-Z]\w*(?:Error|Exception|Timeout))(?::\s|\(['\"\d)])",
    r"http(?:/[\d.]+)? [45]\d\d(?:$|:)",
    rf"(?:http(?:/[\d.]+)? )?[45]\d\d:? (?:(?:client|server) error:|(?:{_STATUS_PHRASES})\s*(?:$|[:.(\n]))",
    r"(?:connection refused|permission denied|rate limit exceeded|service unavailable)\s*(?:$|[:.])",
)
_ERROR_TEXT = re.compile(rf"[\s*\[<\u274c\u26a0\ufe0f]*(?:{'|'.join(_OPENINGS)})", re.IGNORECASE)
# For JSON that is too long to parse, and for a dict that was printed.
_ERROR_FIRST = re.compile(
    r"""\s*\{\s*["'](?:error["']:\s*(?:["'](?!none\b)\w|\{\s*["'])|status["']:\s*["']error["']|success["']:\s*false)""",
    re.IGNORECASE,
)
_NO_ERROR = re.compile(rf"\s*$|{_NOTHING}|no error|success", re.IGNORECASE)

_ERROR_MEMBERS = ("error", "err", "errormessage", "errormsg", "exception")
_PAYLOAD_MEMBERS = ("data", "result", "results", "output", "content", "text")
# An object with any other member is about something, such as a payment whose status is "failed".
_ENVELOPE_MEMBERS = frozenset((
    *_ERROR_MEMBERS, *_PAYLOAD_MEMBERS, "body", "code", "detail", "details", "errorcode", "errors",
    "headers", "message", "msg", "ok", "reason", "requestid", "retryable", "status", "statuscode", "success",
    "title", "type",
))  # fmt: skip


def is_error_result(result: Any, depth: int = 0) -> bool:
    # Tested by type, because `isinstance` would wake a lazy proxy.
    kind = type(result)
    if issubclass(kind, str):
        return _is_error_text(result, depth)
    if kind is bytes:
        return _is_error_text(result[: _LONGEST_PARSED + 1].decode(errors="replace"), depth)
    if depth > _DEEPEST:
        return False
    if kind is list or kind is tuple:
        return len(result) == 1 and is_error_result(result[0], depth + 1)
    if hasattr(kind, "__pydantic_fields__") or hasattr(kind, "__dataclass_fields__"):
        result = getattr(result, "__dict__", {})
    elif not issubclass(kind, dict):
        return issubclass(kind, Exception)
    return dict.__len__(result) <= _MOST_MEMBERS and _is_error_object(result, depth)


def _is_error_text(text: str, depth: int) -> bool:
    head = text[:_HEAD_LENGTH]
    if len(text) <= _LONGEST_PARSED and (data := parsed(text)) is not text:
        return is_error_result(data, depth + 1)
    return bool(_ERROR_TEXT.match(head) or _ERROR_FIRST.match(head))


def _is_error_object(result: dict[Any, Any], depth: int) -> bool:
    members = {
        name[:_HEAD_LENGTH].lower().replace("_", ""): value
        for name, value in dict.items(result)
        if type(name) is str and value is not None
    }
    status = members.get("status", members.get("statuscode", members.get("code")))
    word = status[:_HEAD_LENGTH].lower() if type(status) is str else None
    succeeded = members.get("success", members.get("ok"))
    if succeeded is True or word in ("ok", "success"):
        return False
    if members.get("iserror") is True or any(_says_error(members.get(name)) for name in _ERROR_MEMBERS):
        return True
    if not _ENVELOPE_MEMBERS.issuperset(members):
        return "id" not in members and (succeeded is False or word == "error")
    if succeeded is False or word in ("error", "fail", "failed", "failure") or _is_error_status(status):
        return True
    payloads = [members[name] for name in _PAYLOAD_MEMBERS if name in members]
    if not payloads and type(errors := members.get("errors")) is list and errors:
        return True
    return any(is_error_result(payload, depth + 1) for payload in payloads or [members.get("message")])


def _says_error(value: Any) -> bool:
    """A number under the name `error` is more often a measurement."""
    kind = type(value)
    if kind is str:
        return not _NO_ERROR.match(value[:_HEAD_LENGTH])
    if kind is dict or kind is list:
        return len(value) > 0
    return value is True or _is_error_status(value) or issubclass(kind, Exception)


def _is_error_status(status: Any) -> bool:
    return type(status) is int and 400 <= status < 600
