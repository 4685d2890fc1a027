"""Numbers a thread's turns from 0, without reading or writing anything more in the checkpointer."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from spanloom.integrations.langchain.objects import is_a

_MAX_REMEMBERED = 10_000
# The turn index of each run in this process, by the id of the checkpoint at which it ended.
_turns: OrderedDict[str, int] = OrderedDict()


def index_of(loop: Any) -> int | None:
    """Call it before the loop applies its input. A run that resumes a turn has that turn's index."""
    if not loop.checkpoint["channel_versions"]:
        return 0
    last = _turns.pop(loop.checkpoint["id"], None)
    last = _last_in_history(loop) if last is None else last
    is_resumed = loop.input is None or (is_a(loop.input, "Command") and loop.input.resume is not None)
    return last if last is None or is_resumed else last + 1


def remember(checkpoint_id: str, index: int) -> None:
    _turns[checkpoint_id] = index
    if len(_turns) > _MAX_REMEMBERED:
        _turns.popitem(last=False)


def _last_in_history(loop: Any) -> int | None:
    """Another process served the last turn. Each user message began one, unless some were summarised."""
    history = getattr(loop.channels.get("messages"), "value", None)
    asked = [item for item in history if is_a(item, "HumanMessage")] if isinstance(history, list) else []
    is_whole = all(item.additional_kwargs.get("lc_source") != "summarization" for item in asked)
    return len(asked) - 1 if asked and is_whole else None
