"""One call of a Bedrock client. botocore hands it plain data, and gets plain data or an unread body back."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.extend import (
    Args,
    Call,
    CallObserver,
    Kwargs,
    ModelRequest,
    OnReturn,
    Patcher,
    Runtime,
    note_unmetered,
    origin_of,
    retrieval,
)
from spanloom.formats.bedrock import invoke
from spanloom.formats.bedrock.converse import CONVERSE, model_named
from spanloom.formats.billing import note_units
from spanloom.formats.members import Json, obj, objs
from spanloom.formats.rerank import RERANK
from spanloom.integrations.bedrock.replies import BedrockRequest

_BILLED_BUT_NOT_TRACED = frozenset((
    "ApplyGuardrail", "InvokeGuardrailChecks", "StartAsyncInvoke", "InvokeAgent", "InvokeInlineAgent",
    "InvokeFlow", "StartFlowExecution", "RetrieveAndGenerate", "RetrieveAndGenerateStream",
    "AgenticRetrieveStream", "GenerateQuery", "OptimizePrompt",
))  # fmt: skip


def _at(value: Any, *path: str) -> Any:
    for name in path:
        value = obj(value).get(name)
    return value


def _search_options(call: Call[Any]) -> Json:
    """The configuration has one member, which names the kind of search."""
    return obj(next(iter(obj(_at(call.args[1], "retrievalConfiguration")).values()), None))


_RETRIEVE = retrieval.hook(
    (),
    store="bedrock",
    data_source=lambda call: _at(call.args[1], "knowledgeBaseId"),
    query=lambda call: _at(call.args[1], "retrievalQuery", "text"),
    top_k=lambda call: _search_options(call).get("numberOfResults"),
    filters=lambda call: _search_options(call).get("filter"),
)


def begin(runtime: Runtime, patcher: Patcher, client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    name, given = args
    model = model_named(given.get("modelId"))
    if name == "Retrieve":
        return _RETRIEVE.begin_at(runtime, type(client), "_make_api_call")(client, args, kwargs)
    if name in ("Converse", "ConverseStream"):
        endpoint, body = CONVERSE, given
    elif name in ("InvokeModel", "InvokeModelWithResponseStream"):
        # A body that is a file is left unread.
        body = (isinstance(sent := given.get("body"), (str, bytes, bytearray)) and CONVERSE.parse(sent)) or {}  # type: ignore[arg-type]
        endpoint = invoke.endpoint_for(model or "", body)
    elif name == "Rerank":
        config = _at(given, "rerankingConfiguration", "bedrockRerankingConfiguration")
        model = model_named(_at(config, "modelConfiguration", "modelArn"))
        endpoint, body = RERANK, _rerank_body(given, _at(config, "numberOfResults"))
    else:
        if name in _BILLED_BUT_NOT_TRACED:
            note_unmetered()
        return None
    origin = origin_of(client.meta.endpoint_url, "aws.bedrock")
    identity = {"metadata": given.get("requestMetadata") or body.get("metadata")}
    if (request := BedrockRequest.start(runtime, endpoint, origin, model, identity)) is not None:
        request.patcher = patcher
        request.sending(body)
        if name.endswith("Stream"):
            request.operation.record.stream = True
        note_units(request.operation.record, guardrails=int("guardrailIdentifier" in given))
    return request


def _rerank_body(given: Json, top_n: Any) -> Json:
    sources = (obj(source.get("inlineDocumentSource")) for source in objs(given.get("sources")))
    return {
        "query": _at(next(iter(objs(given.get("queries"))), None), "textQuery", "text"),
        "documents": [
            source.get("jsonDocument") or _at(source, "textDocument", "text") for source in sources
        ],
        "top_n": top_n,
    }


def begin_try(
    runtime: Runtime, patcher: Patcher, endpoint: Any, args: Args, kwargs: Kwargs
) -> OnReturn | None:
    if not isinstance(request := ModelRequest.current(), BedrockRequest):
        return None
    request.trying()
    return OnReturn(partial(_end_try, request))


def _end_try(request: ModelRequest, result: Any) -> None:
    answer, error = result
    request.try_failed(error, answer and answer[0])  # It counts only if another try follows.
