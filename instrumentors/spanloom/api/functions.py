"""What can be learned of an application's function without calling it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, get_type_hints

from spanloom.patching.calls import Args, Kwargs


class Function:
    def __init__(self, target: Any) -> None:
        self._named = named = getattr(target, "func", target)  # a partial has no name of its own
        self.name: str = getattr(named, "__name__", type(named).__name__)
        self.description = named.__doc__ and inspect.cleandoc(named.__doc__)
        self._class_name = str(getattr(target, "__qualname__", "")).rpartition(".")[0].rpartition(".")[2]
        try:
            self._signature: inspect.Signature | None = inspect.signature(target)
        except (TypeError, ValueError, NameError):
            self._signature = None
        self.parameters: Mapping[str, inspect.Parameter] = getattr(self._signature, "parameters", {})
        self._positions = [name for name, each in self.parameters.items() if each.kind < each.VAR_POSITIONAL]

    def arguments(self, args: Args, kwargs: Kwargs, bound: int = 0) -> dict[str, Any]:
        """The arguments by name, without `self` and without the first `bound` ones."""
        first = bound or int(bool(args) and self._is_self(args[0]))
        names, args = self._positions[first:], args[first:]
        named = dict(zip(names, args, strict=False))
        if len(args) > len(names):
            named["args"] = args[len(names) :]
        return named | kwargs

    def _is_self(self, value: object) -> bool:
        if self._positions[:1] in (["self"], ["cls"]):
            return True
        return any(base.__name__ == self._class_name for base in type(value).__mro__)

    def return_type(self) -> Any:
        """Raises if there is no annotation, or it cannot be resolved."""
        return get_type_hints(self._named)["return"]

    def accepts(self, args: Args, kwargs: Kwargs) -> bool:
        try:
            if self._signature is not None:
                self._signature.bind(*args, **kwargs)
        except TypeError:
            return False
        return True
