"""An agent's loop as its model sees it: a history of tool calls, and of their results as JSON text."""

from __future__ import annotations

import json
from collections import deque
from typing import Any, NamedTuple

from benchmarks.workloads.text import Prose, tool_schemas

TOOL = "look_up_0"


class Exchange(NamedTuple):
    id: str
    arguments: dict[str, Any]
    result: str


class Loop:
    """Gains one exchange at each step, and forgets its oldest."""

    def __init__(self, prose: Prose, exchanges: int) -> None:
        self._prose = prose
        self.task, self.tools = prose(300), tool_schemas(prose, 4)
        self._history = deque((self._exchange() for _ in range(exchanges)), exchanges)

    def _exchange(self) -> Exchange:
        prose = self._prose
        rows = [
            {"id": prose.random.randrange(10**6), "score": prose.random.random(), "note": prose(120)}
            for _ in range(6)
        ]
        arguments = {"query": prose(60), "region": "EMEA", "limit": len(rows)}
        return Exchange(prose.identifier("call_"), arguments, json.dumps({"rows": rows}))

    def step(self) -> list[Exchange]:
        self._history.append(self._exchange())
        # As if read from a database, so that nothing can be recognised by its identity.
        return [Exchange(*each) for each in json.loads(json.dumps(list(self._history)))]
