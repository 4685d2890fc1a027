"""Gives a recursive function back the frames that tracing takes, when it would otherwise overflow.

The recursion limit belongs to the whole process. So it moves only in that case, by the largest loan and not
by their sum, and a limit that the application sets in the meantime is kept.
"""

from __future__ import annotations

import sys
import threading

from spanloom.diagnostics import FRAMES_FOR_A_SPAN

_FRAMES_PER_CALL = 3


class _Limit:
    def __init__(self) -> None:
        self._loans: dict[object, int] = {}
        self._lock = threading.Lock()  # never waited for, so neither a signal nor a fork can hang on it
        self._lent = self._last_set = 0

    def borrow(self, borrower: object, nested_calls: int) -> None:
        """Endless recursion gets nothing, once it is as deep as the application's own limit."""
        if nested_calls < sys.getrecursionlimit() - self._lent:
            self._loans[borrower] = 2 * FRAMES_FOR_A_SPAN + _FRAMES_PER_CALL * nested_calls
            self._adjust()

    def repay(self, borrower: object) -> None:
        if self._loans.pop(borrower, None) or self._lent:
            self._adjust()

    def _adjust(self) -> None:
        while (wanted := max([0, *self._loans.values()])) != self._lent and self._lock.acquire(False):
            try:
                limit = sys.getrecursionlimit()
                own = limit - self._lent if limit == self._last_set else limit
                sys.setrecursionlimit(own + wanted)
                self._lent, self._last_set = wanted, own + wanted
            except RecursionError:
                return  # This thread is still deeper than that. A call further out will try again.
            finally:
                self._lock.release()


limit = _Limit()
