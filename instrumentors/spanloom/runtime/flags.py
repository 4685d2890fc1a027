"""Patterns that often explain a wrong answer although nothing failed. Each is also a keep reason."""

from __future__ import annotations

from spanloom_conventions.model.records import Inference, Record, Rerank, Retrieval, Tool

CUT_OFF = "cut_off"
EMPTY_RETRIEVAL = "empty_retrieval"
ERROR_TEXT = "error_text"
REPEATED_CALL = "repeated_call"
UNAPPROVED_WRITE = "unapproved_write"

_DID_NOT_RUN = ("pending_approval", "denied", "cancelled")


def flag_of(record: Record) -> str | None:
    """The flag that one record shows by itself. A repeated call takes two, so it is not among them."""
    if isinstance(record, Inference):
        # A call that asks for one token is a classifier or a health check, and always stops at the limit.
        is_cut_off = record.finish_reasons and "length" in record.finish_reasons and record.max_tokens != 1
        return CUT_OFF if is_cut_off else None
    if isinstance(record, Tool):
        is_unapproved = record.approval_required and record.approval_status != "approved"
        if is_unapproved and record.side_effect not in ("none", "read") and record.status not in _DID_NOT_RUN:
            return UNAPPROVED_WRITE
        if record.error_text and not record.error_type:
            return ERROR_TEXT
    elif isinstance(record, Retrieval):
        if not record.error_type and (record.documents == [] or record.count_after_acl == 0):
            return EMPTY_RETRIEVAL
    elif isinstance(record, Rerank) and record.input_documents and record.documents == []:
        return EMPTY_RETRIEVAL
    return None


def can_be_repeat(record: Tool) -> bool:
    """A call that only waited for approval is made again by design."""
    return record.status != "pending_approval"
