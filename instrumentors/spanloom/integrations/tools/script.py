"""Reaches the functions of the script that Python was started with, which no import hook sees.

It follows the script's top-level lines, as a debugger would, until the last wanted name is defined.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from pathlib import PurePath
from types import FrameType, ModuleType
from typing import Any

from spanloom.diagnostics import guarded, warn_once

Wanted = list[tuple[str, Callable[[ModuleType], None]]]


def is_the_script(module: str) -> bool:
    words = iter(sys.orig_argv[1:])
    for word in words:
        if word in ("-W", "-X"):
            next(words, None)
        elif word == "-m":
            return module in ("__main__", next(words, None))
        elif not word.startswith("-"):
            script = PurePath(word).with_suffix("").parts
            return module == "__main__" or script[-module.count(".") - 1 :] == tuple(module.split("."))
    return module == "__main__"


def when_script_defines(wanted: Wanted) -> Callable[[], None]:
    """Call each callback once its name exists, or at once if it never will. Returns how to stop."""
    follower = _Follower(wanted)
    follower.start()
    return follower.stop


class _Follower:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._main = sys.modules["__main__"]
        self._assigned: set[str] | None = None

    def start(self) -> None:
        frame: FrameType | None = sys._getframe()
        while frame is not None and not self._is_script(frame):
            frame = frame.f_back
        if frame is not None:
            self._visit(frame)
        if not self._wanted:
            return
        if sys.gettrace() is not None:
            names = ", ".join(name for name, _ in self._wanted)
            warn_once(f"{names} in the main script cannot be traced under a debugger or coverage tool")
            return
        sys.settrace(self._on_call)
        if frame is not None:
            frame.f_trace = self._on_line

    def stop(self) -> None:
        self._wanted = []
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _is_script(self, frame: FrameType) -> bool:
        return frame.f_code.co_name == "<module>" and frame.f_globals is vars(self._main)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        return self._on_line if self._assigned is None and self._is_script(frame) else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        guarded(self._visit, frame)
        if not self._wanted or event == "return":
            frame.f_trace = None
            self.stop()
            return None
        return self._on_line

    def _visit(self, frame: FrameType) -> None:
        if self._assigned is None:
            steps = dis.get_instructions(frame.f_code)
            self._assigned = {step.argval for step in steps if step.opname in ("STORE_NAME", "STORE_GLOBAL")}
        for entry in list(self._wanted):
            name, callback = entry
            if name in frame.f_globals or name not in self._assigned:
                self._wanted.remove(entry)
                callback(self._main)
