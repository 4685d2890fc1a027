"""The rules for a search, whichever store, framework or API made it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from numbers import Integral
from typing import Any, Final, Literal

from spanloom.kinds.documents import read_hits
from spanloom.kinds.filters import filter_keys as filter_keys
from spanloom.kinds.grading import read_step as read_step
from spanloom.kinds.hits import hits_in
from spanloom.kinds.vectors import without_printed_vectors, without_vectors
from spanloom.runtime.fates import fates_of
from spanloom.runtime.hooks import Call, Hook
from spanloom.runtime.operation import Operation
from spanloom_conventions.model.records import Retrieval

# How to find a fact in a call: a parameter's name, a path such as `query.top_k` or `self.name`, several of
# those, or a function of the call.
Finder = str | tuple[str, ...] | Callable[[Call[Retrieval]], Any]
# For a store that returns its best hit first, but does not say what its scores measure.
BY_ORDER: Final = "by order"
Distance = bool | Literal["by order"] | None


def record(data_source: object, searcher: object = None, *, store: str | None = None) -> Retrieval:
    """With no data source, the class of `searcher` stands in until a store beneath names its collection."""
    if isinstance(data_source, (list, tuple)):
        data_source = ",".join(name for name in data_source if isinstance(name, str))
    if isinstance(data_source, str) and data_source:
        return Retrieval(data_source=data_source, store=store)
    stand_in = None if searcher is None else type(searcher).__name__
    return Retrieval(data_source=stand_in, store=store, is_unnamed=True)


def read_request(
    operation: Operation[Retrieval], query: Any = None, top_k: Any = None, filters: Any = None
) -> None:
    """A query that is not text, such as a vector, is left out. What is already recorded stays."""
    search = operation.record
    if search.top_k is None and isinstance(top_k, Integral) and not isinstance(top_k, bool):
        search.top_k = int(top_k)
    if not operation.recording:
        return
    if filters is not None and search.filter_keys is None:
        read_filters(operation, filters)
    if text := query_text(query):
        fates_of(operation).searching(text, search)
        if operation.wants_content:
            search.query = search.query or text


def read_filters(operation: Operation[Retrieval], filters: Any) -> None:
    """The fields that a filter tests are always recorded, and the whole filter is content."""
    operation.record.filter_keys = filter_keys(filters)
    if operation.wants_content and not callable(filters):
        operation.record.filter = without_vectors(filters) or None


def query_text(query: Any) -> str | None:
    if isinstance(query, (list, tuple)) and query and isinstance(query[0], str):
        return "\n".join(each for each in query if isinstance(each, str))
    return query if isinstance(query, str) else None


def read_result(operation: Operation[Retrieval], result: Any, *, distance: Distance = None) -> None:
    """`result` is whatever the search returned. Pair a document with a score to state or withhold one.

    `distance` says whether a lower score is better. By default, so it is if the score is named distance.
    """
    search = operation.record
    if not operation.recording:
        search.documents = [] if hits_in(result) == [] else None  # A metric counts empty searches.
        return
    if (hits := read_hits(operation, result)) is None:
        return
    search.documents = [hit.document for hit in hits]
    scored = [hit for hit in hits if "score" in hit.document]
    if distance is None:
        distance = all(hit.is_distance for hit in scored)
    elif distance == BY_ORDER:
        steps = pairwise(hit.document["score"] for hit in scored[: search.top_k])
        distance = next((later > earlier for earlier, later in steps if later != earlier), False)
    if scored and distance:
        search.score_is_distance = True
    if operation.parent is not None:  # Outside a turn, nothing follows the documents.
        fates_of(operation).saw((hit.document, hit.text) for hit in hits)


class StoreCall(Call[Retrieval]):
    """One search of a store, however many of its client's methods it passes through."""

    def is_part_of(self, outer: Call[Any]) -> bool:
        return isinstance(outer, StoreCall) and outer.runtime is self.runtime

    def before_end(self) -> None:
        if self.record.error_message:  # It may repeat the request.
            self.record.error_message = without_printed_vectors(self.record.error_message)


def hook(
    target: str | Sequence[str],
    *,
    store: str | None = None,
    data_source: Finder = (),
    query: Finder = "query",
    top_k: Finder = ("top_k", "k", "limit"),
    filters: Finder = ("filter", "filters", "where"),
    distance: Distance | Callable[[Call[Retrieval]], Distance] = None,
    **options: Any,
) -> Hook:
    """The hook for a store's search method. `options` are those of `Hook`."""
    source_of, query_of, top_k_of, filters_of = map(_as_function, (data_source, query, top_k, filters))

    def start(call: Call[Retrieval]) -> Retrieval:
        return record(source_of(call), call.instance, store=store)

    def request(call: Call[Retrieval]) -> None:
        read_request(call.operation, query_of(call), top_k_of(call), filters_of(call))

    def result(call: Call[Retrieval], found: Any) -> None:
        read_result(call.operation, found, distance=distance(call) if callable(distance) else distance)

    return Hook(target, StoreCall, **{"start": start, "request": request, "result": result, **options})


def _as_function(finder: Finder) -> Callable[[Call[Retrieval]], Any]:
    if callable(finder):
        return finder
    names = (finder,) if isinstance(finder, str) else finder
    parameters = [name for name in names if "." not in name]
    paths = [name.split(".") for name in names if "." in name]

    def find(call: Call[Retrieval]) -> Any:
        value = call.argument(*parameters) if parameters else None
        for root, *path in paths:
            value = value or reduce(_member, path, call.instance if root == "self" else call.argument(root))
        return value

    return find


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
