"""LanceDB. `table.search` only builds a query, and lists and data frames are made by `to_arrow`."""

from spanloom.extend import Call, PoolJobs, Retrieval, retrieval
from spanloom.formats.members import first_string


def _read_request(call: Call[Retrieval]) -> None:
    fields = vars(call.instance)
    if (native := fields.get("_inner")) is None:
        text = first_string(fields, ("_str_query", "_text", "_query"))
        top_k, where = fields["_limit"], fields["_where"]
    else:  # An async query keeps its settings in native code.
        request = native.to_query_request()
        words = native.to_fts_query() if hasattr(native, "to_fts_query") else native
        text, top_k, where = getattr(words, "get_query", str)(), request.limit, request.filter
    retrieval.read_request(call.operation, text, top_k, where)


HOOKS = [
    retrieval.hook(
        "lancedb.query:{Lance{Vector,Fts,Hybrid}QueryBuilder,Async{Vector,FTS,Hybrid}Query}.to_arrow",
        store="lancedb",
        data_source="self._table.name",
        request=_read_request,
    ),
    PoolJobs("lancedb"),  # A hybrid search runs its two halves on threads.
]
