"""Reaches the functions of the script that Python was started with, which no import hook sees.

It follows the script's top-level lines, as a debugger would, until the last wanted name is defined. If a real
debugger or a coverage tool already does that, it leaves a placeholder under each name instead.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from types import FrameType, SimpleNamespace
from typing import Any

from spanloom.diagnostics import guarded

# A module, a name in it, and what to call with the module's namespace once that name is defined.
Wanted = list[tuple[str, str, Callable[[object], None]]]

# These are `__main__` themselves before they run the application's script.
_RUNNERS = {"coverage", "pdb", "ipdb", "pudb", "debugpy", "pydevd", "cProfile", "profile", "trace"}


def _is_file_of(module: str, path: str) -> bool:
    parts = tuple(module.split("."))
    found = PurePath(path.removesuffix(".py")).parts
    return module == "__main__" or found[-len(parts) :] == parts


def may_be_the_script(module: str) -> bool:
    return module == "__main__" or any(word == module or _is_file_of(module, word) for word in sys.orig_argv)


def when_script_defines(wanted: Wanted) -> Callable[[], None]:
    """Call each callback once its name exists, or at once if it never will. Returns how to stop."""
    follower = _Follower(wanted)
    follower.start()
    return follower.stop


def _is_script(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name != "<module>" or frame.f_globals.get("__name__") != "__main__":
        return False
    if code.co_filename.startswith("<"):
        return frame.f_back is None  # `python -c`, and not the statement with which pdb starts a script
    path = PurePath(code.co_filename)
    return (path.parent.name if path.stem == "__main__" else path.stem) not in _RUNNERS


class _Follower:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._assigned: set[str] | None = None  # the names that the script's top level gives a value

    def start(self) -> None:
        frame: FrameType | None = sys._getframe()
        while frame is not None and not _is_script(frame):
            frame = frame.f_back
        if frame is not None:
            self._follow(frame)
            return
        # Both are set, since a debugger would replace the trace function and a profiler the other.
        if sys.gettrace() is None:
            sys.settrace(self._on_call)
        if sys.getprofile() is None:
            sys.setprofile(self._on_call)

    def stop(self) -> None:
        self._wanted = []
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
        if sys.getprofile() == self._on_call:
            sys.setprofile(None)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._assigned is None and event == "call" and _is_script(frame):
            guarded(self._follow, frame)
            return frame.f_trace
        return None

    def _follow(self, frame: FrameType) -> None:
        steps = dis.get_instructions(frame.f_code)
        self._assigned = {step.argval for step in steps if step.opname in ("STORE_NAME", "STORE_GLOBAL")}
        wanted = [entry for entry in self._wanted if _is_file_of(entry[0], frame.f_code.co_filename)]
        self.stop()
        self._wanted, names = wanted, frame.f_globals
        self._visit(names)
        if self._wanted and sys.gettrace() is None:
            sys.settrace(self._on_call)
            frame.f_trace = self._on_line
            return
        for name in {name for _, name, _ in self._wanted}:
            names[name] = _Placeholder(partial(self._on_replaced, names, name))

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        guarded(self._visit, frame.f_globals)
        if not self._wanted or event == "return":
            frame.f_trace = None
            self.stop()
            return None
        return self._on_line

    def _on_replaced(self, names: dict[str, Any], name: str) -> None:
        if name in names and not sys.is_finalizing():
            names[name] = names.pop(name)  # The names keep the order in which the script defined them.
            guarded(self._visit, names)

    def _visit(self, names: dict[str, Any]) -> None:
        for entry in list(self._wanted):
            _, name, callback = entry
            is_defined = name in names and type(names[name]) is not _Placeholder
            if is_defined or name not in (self._assigned or ()):
                self._wanted.remove(entry)
                callback(SimpleNamespace(**names))


class _Placeholder:
    """Python drops it as soon as the script has stored its own value under the name."""

    def __init__(self, on_replaced: Callable[[], None]) -> None:
        self._on_replaced = on_replaced

    def __del__(self) -> None:
        self._on_replaced()
