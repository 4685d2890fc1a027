"""Finds the turns in a trace that holds several, as that of a websocket or a batch job does."""

from __future__ import annotations

from bisect import bisect_right

from spanloom.cli.turns.conversation import outermost_runs
from spanloom.cli.turns.trace import Node, Trace

_TURN_FIELDS = ("user_id_hash", "tenant", "conversation_id", "turn_index")
_METHOD_KEYS = ("http.request.method", "http.method")
_SCHEME_KEYS = ("url.scheme", "http.scheme")


def split(trace: Trace) -> tuple[list[list[Node]], list[Node]]:
    """The spans of each turn, and the spans above the turns. There are none if the trace is one turn."""
    if trace.main.parent is None and len(trace.roots) == 1:
        return [], []
    runs = sorted(outermost_runs(trace), key=lambda run: run.start)
    above = {node: None for run in runs for node in _ancestors(run)}
    is_one_request = any(map(_is_request, above))
    groups: list[list[Node]] = []
    for run in runs:
        if not groups or any(_is_another_turn(run, earlier, is_one_request) for earlier in groups[-1]):
            groups.append([])
        groups[-1].append(run)
    if len(groups) < 2:
        return [], []
    places = {run: place for place, group in enumerate(groups) for run in group}
    starts = [group[0].start for group in groups]
    turns: list[list[Node]] = [[] for _ in groups]
    for node in (each for each in trace.nodes if each not in above):
        if node not in places:  # Work beside the runs goes to the turn that began last.
            beside = max(bisect_right(starts, node.start) - 1, 0)
            places[node] = beside if node.parent is None else places.get(node.parent, beside)
        turns[places[node]].append(node)
    return turns, list(above)


def _ancestors(node: Node) -> list[Node]:
    found = []
    while node.parent is not None:
        node = node.parent
        found.append(node)
    return found


def _is_request(node: Node) -> bool:
    is_websocket = any(node.attributes.get(key) in ("ws", "wss") for key in _SCHEME_KEYS)
    return not is_websocket and any(key in node.attributes for key in _METHOD_KEYS)


def _is_another_turn(run: Node, earlier: Node, is_one_request: bool) -> bool:
    """One turn may run a router and then an agent. In an HTTP request, those may even share a name."""
    pairs = ((vars(run.record).get(name), vars(earlier.record).get(name)) for name in _TURN_FIELDS)
    if any(None not in pair and pair[0] != pair[1] for pair in pairs):
        return True
    return run.name == earlier.name and not is_one_request
