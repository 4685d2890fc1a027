"""Elasticsearch and OpenSearch, which share a query language. Most of their searches are not retrieval."""

from spanloom.extend import Call, Hook, Retrieval, current_operation, retrieval
from spanloom.formats.elasticsearch import BY_MEANING, BY_WORDS, clauses_in, search_in


def _hook(target: str, store: str) -> Hook:
    def start(call: Call[Retrieval]) -> Retrieval | None:
        names = {name for name, value in clauses_in([call.kwargs, *call.args[:1]]) if value is not None}
        record = retrieval.record(call.argument("index"), call.instance, store=store)
        is_listed = record.data_source in call.runtime.settings.sections.get("indexes", ())
        is_retrieval = is_listed or names & BY_MEANING or (names & BY_WORDS and current_operation())
        return record if is_retrieval else None

    return retrieval.hook(target, start=start, request=_read_request)


def _read_request(call: Call[Retrieval]) -> None:
    retrieval.read_request(call.operation, *search_in([call.kwargs, *call.args[:1]]))


ELASTICSEARCH = [_hook("elasticsearch:{,Async}Elasticsearch.search", "elasticsearch")]
OPENSEARCH = [_hook("opensearchpy.{client:OpenSearch,_async.client:AsyncOpenSearch}.search", "opensearch")]
