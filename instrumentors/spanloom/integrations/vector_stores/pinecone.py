"""Pinecone, over HTTP or gRPC."""

import re
from typing import Any

from spanloom.extend import Call, PoolJobs, Retrieval, retrieval
from spanloom.formats.members import obj

# Newer releases moved the classes.
_INDEXES = (
    "pinecone.{index:Index,async_client.async_index:AsyncIndex,grpc:GrpcIndex,"
    "db_data.index:Index,db_data.index_asyncio:_IndexAsyncio,grpc.index_grpc:GRPCIndex}"
)
# A client knows only its host, which begins `{index}-{project}.svc.`
_NAME_IN_HOST = re.compile(r"([\w-]+)-\w+\.svc\.").findall


def _argument(call: Call[Retrieval], name: str) -> Any:
    return call.argument(name) or obj(call.argument("query")).get(name)


HOOKS = [
    retrieval.hook(
        f"{_INDEXES}.{{query,query_namespaces,search,search_records}}",
        store="pinecone",
        data_source=lambda call: _NAME_IN_HOST(
            (getattr(call.instance, "config", None) or call.instance).host
        ),
        query=lambda call: obj(_argument(call, "inputs")).get("text"),
        top_k=lambda call: _argument(call, "top_k"),
        filters=lambda call: _argument(call, "filter"),
        distance=retrieval.BY_ORDER,
        optional=True,
    ),
    PoolJobs("pinecone"),  # `query_namespaces` runs a query for each on threads.
]
