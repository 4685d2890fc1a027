"""A record's span name and kind."""

from __future__ import annotations

from spanloom_conventions.model.records import Attempt, Embeddings, Record, Rerank, Sql
from spanloom_conventions.model.values import encodable

MAX_NAME_LENGTH = 255
OPENINFERENCE_EMBEDDINGS = "CreateEmbeddings"  # the one span name that OpenInference requires


def span_name(record: Record, convention: str = "genai") -> str:
    if convention == "openinference" and isinstance(record, Embeddings):
        return OPENINFERENCE_EMBEDDINGS
    subject = getattr(record, record.subject)
    if isinstance(record, Sql):
        name = subject or record.system or "sql"
    else:
        verb = "attempt" if isinstance(record, Attempt) else record.operation or "operation"
        if isinstance(record, Rerank):
            subject = subject or record.name
        name = f"{verb} {subject}" if subject else verb
    return encodable(name[:MAX_NAME_LENGTH])


def is_client(record: Record) -> bool:
    """Whether the span is of kind CLIENT. All others are INTERNAL."""
    if isinstance(record, Rerank):
        return record.server_address is not None
    return "server_address" in record.annotations
