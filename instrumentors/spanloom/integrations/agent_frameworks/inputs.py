"""For frameworks that pass a run's question and answer as named values."""

from __future__ import annotations

from typing import Any


def sole_text(values: Any) -> Any:
    """The text in a mapping that holds nothing else but ids. Any other value as it is."""
    if type(values) is not dict:
        return values
    rest = [value for name, value in values.items() if not str(name).endswith("_id")]
    return rest[0] if len(rest) == 1 and isinstance(rest[0], str) else values
