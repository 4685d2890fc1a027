"""Gives a recursive function back the frames that tracing takes, when it would otherwise overflow.

The recursion limit belongs to the whole process, so it rises only in that case, and by one fixed step. It
falls only once no thread is deep, because Python 3.11 aborts in a thread that is far beyond the limit.
"""

from __future__ import annotations

import sys
from types import FrameType

from spanloom.diagnostics import has_room

_EXTRA_FRAMES = 3200  # Tracing adds three frames to each call, and the default limit allows 1,000 calls.


def _is_deeper(frame: FrameType | None, depth: int) -> bool:
    while frame is not None and depth:
        frame, depth = frame.f_back, depth - 1
    return frame is not None


class _Limit:
    """It needs no lock, because threads that race all set the same value."""

    def __init__(self) -> None:
        self._deep_calls: set[object] = set()
        self._raised_to = 0

    def enter(self, call: object) -> bool:
        """Whether there is room for the call's span. At the end of an endless recursion there is none."""
        self._deep_calls.add(call)
        if has_room():
            return True
        if (current := sys.getrecursionlimit()) != self._raised_to:
            self._raised_to = current + _EXTRA_FRAMES
            sys.setrecursionlimit(current + _EXTRA_FRAMES)
        return has_room()

    def leave(self, call: object) -> None:
        self._deep_calls.discard(call)
        if self._deep_calls or not (raised_to := self._raised_to):
            return
        own = raised_to - _EXTRA_FRAMES
        # Calls through C count towards the limit too, and have no frame.
        if not any(_is_deeper(frame, own // 3) for frame in sys._current_frames().values()):
            is_ours = sys.getrecursionlimit() == raised_to  # or the application has set it since
            if not self._deep_calls:
                self._raised_to = 0
                if is_ours:
                    sys.setrecursionlimit(own)


limit = _Limit()
