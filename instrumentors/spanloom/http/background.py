"""Requests that run in the background. Their usage comes with a later fetch, and is counted once."""

from __future__ import annotations

from typing import Any

from spanloom_conventions.model.records import Inference

_MAX_REMEMBERED = 4096
# By response id, oldest first: whether this process has counted the response's usage.
_counted: dict[str, bool] = {}


def is_news(record: Inference) -> bool:
    """Whether a fetched reply is the end of a background request that has not been counted here."""
    is_finished = record.input_tokens is not None or record.error_type is not None
    # A worker that a webhook woke has not seen the request, so the reply's own word counts too.
    return is_finished and not _counted.get(record.response_id or "", not record.background)


def count_once(record: Any) -> None:
    """Remember a background reply that has been read. One that was counted before loses its usage."""
    if record.fetched and not is_news(record):
        for name in record.usage_fields.intersection(vars(record)):
            delattr(record, name)
    elif record.response_id:
        _counted[record.response_id] = record.input_tokens is not None or record.error_type is not None
        for oldest in list(_counted)[:-_MAX_REMEMBERED] if len(_counted) > 2 * _MAX_REMEMBERED else ():
            _counted.pop(oldest, None)
