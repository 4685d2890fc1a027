"""Traces the `finder` search client."""

from spanloom.extend import Call, Hook, Integration, Library, Retrieval, retrieval


def start(call: Call[Retrieval]) -> Retrieval:
    return retrieval.record(call.instance.name, store="finder")


def read_search(call: Call[Retrieval]) -> None:
    retrieval.read_request(call.operation, call.argument("query"), call.argument("limit"))


def read_hits(call: Call[Retrieval], hits: object) -> None:
    retrieval.read_result(call.operation, hits)


class FinderInstrumentor(Integration):
    name = "finder"
    # The module, the distribution that installs it, and the versions that were tested.
    library = Library("finder", "spanloom-finder", ">=1,<2")
    hooks = (Hook("finder:Index.{,a}search", start=start, request=read_search, result=read_hits),)
