"""Pinecone, over HTTP or gRPC."""

import re

from spanloom.extend import PoolJobs, retrieval

# Newer releases moved the classes.
_INDEXES = (
    "pinecone.{index:Index,async_client.async_index:AsyncIndex,grpc:GrpcIndex,"
    "db_data.index:Index,db_data.index_asyncio:_IndexAsyncio,grpc.index_grpc:GRPCIndex}"
)
# A client knows only its host, which begins `{index}-{project}.svc.`
_index_in = re.compile(r"([\w-]+)-\w+\.svc\.").findall


HOOKS = [
    retrieval.hook(
        f"{_INDEXES}.{{query,query_namespaces,search,search_records}}",
        store="pinecone",
        data_source=lambda call: _index_in((getattr(call.instance, "config", None) or call.instance).host),
        query=("inputs.text", "query.inputs.text"),
        top_k=("top_k", "query.top_k"),
        filters=("filter", "query.filter"),
        distance=retrieval.BY_ORDER,
        optional=True,
    ),
    PoolJobs("pinecone"),  # `query_namespaces` runs a query for each on threads.
]
