"""The OpenInference convention."""

from __future__ import annotations

from typing import Any

from openinference.semconv.trace import EvaluationAttributes as Score
from openinference.semconv.trace import OpenInferenceMimeTypeValues as Mime
from openinference.semconv.trace import OpenInferenceSpanKindValues as Kind
from openinference.semconv.trace import RerankerAttributes as Reranker
from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions.model import records
from spanloom_conventions.model.messages import Message, text_of
from spanloom_conventions.model.providers import names_of
from spanloom_conventions.model.values import dumps, loads
from spanloom_conventions.tables import neutral, provider_json
from spanloom_conventions.tables import openinference_lists as lists
from spanloom_conventions.tables.rows import (
    JSON,
    TEXT_OR_JSON,
    Codec,
    Derived,
    Flat,
    Key,
    Row,
    Table,
    decode_any,
    keys,
    renamed,
    same,
    write_only,
)

KINDS: dict[type[records.Record], str] = {
    records.Agent: Kind.AGENT.value,
    records.Workflow: Kind.CHAIN.value,
    records.Step: Kind.CHAIN.value,
    records.Attempt: Kind.CHAIN.value,
    records.Inference: Kind.LLM.value,
    records.Embeddings: Kind.EMBEDDING.value,
    records.Retrieval: Kind.RETRIEVER.value,
    records.Rerank: Kind.RERANKER.value,
    records.Tool: Kind.TOOL.value,
    records.Guardrail: Kind.GUARDRAIL.value,
    records.Evaluation: Kind.EVALUATOR.value,
    records.Prompt: Kind.PROMPT.value,
}

_TEXT_TYPE: str = Mime.TEXT.value
_JSON_TYPE: str = Mime.JSON.value

# Record field: its member of the invocation parameters.
PARAMETERS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
    "max_tokens": "max_tokens",
    "seed": "seed",
    "choice_count": "n",
    "stream": "stream",
    "reasoning_level": "reasoning_effort",
    "previous_response_id": "previous_response_id",
    "request_service_tier": "service_tier",
}

# OpenInference's `using_*` helpers keep their values in the OTel context under the attribute's name.
CONTEXT_KEYS = {
    Span.SESSION_ID: "conversation_id",
    Span.USER_ID: "user_id",
    Span.METADATA: "metadata",
    Span.TAG_TAGS: "tags",
    Span.LLM_PROMPT_TEMPLATE: "prompt_template",
    Span.LLM_PROMPT_TEMPLATE_VERSION: "prompt_version",
    Span.LLM_PROMPT_TEMPLATE_VARIABLES: "prompt_variables",
}


def _parameters(key: str, members: dict[str, str]) -> Derived:
    def compute(record: records.Record) -> str | None:
        fields = vars(record)
        found = {name: fields[field] for field, name in members.items() if fields.get(field) is not None}
        return dumps(found) if found else None

    fields_by_member = {name: field for field, name in members.items()}

    def expand(value: str) -> dict[str, Any]:
        return provider_json.settings(loads(value), fields_by_member)

    return Derived(key, compute, tuple(members), expand, is_json=True)


def _served_model(record: records.ModelCall) -> str | None:
    return record.response_model or record.request_model


def total_tokens(record: records.Metered) -> int | None:
    if record.input_tokens is None and record.output_tokens is None:
        return None
    return (record.input_tokens or 0) + (record.output_tokens or 0)


def _mime_type(value: Any) -> str:
    return _TEXT_TYPE if isinstance(value, str) else _JSON_TYPE


def _last_text(messages: list[Message]) -> str | None:
    return text_of(messages[-1]) or None if messages else None


def _decode_list(value: Any) -> Any:
    return None if isinstance(value, str) and not value.startswith("[") else decode_any(value)


# The key often holds a provider's raw payload instead, which is not worth parsing.
_MESSAGES = Codec(dumps, _decode_list)


def _host(provider: str) -> str:
    return pair[0] if (pair := names_of(provider).openinference) else provider


def _api(provider: str) -> str:
    return pair[1] if (pair := names_of(provider).openinference) else provider


def _documents(field: str, key: str) -> Flat:
    return Flat(field, key, lists.flatten_document, lists.gather_documents)


def _input(field: str, codec: Codec = TEXT_OR_JSON) -> list[Row]:
    return [Key(field, Span.INPUT_VALUE, codec), Key(field, Span.INPUT_MIME_TYPE, write_only(_mime_type))]


def _output(field: str, codec: Codec = TEXT_OR_JSON) -> list[Row]:
    return [Key(field, Span.OUTPUT_VALUE, codec), Key(field, Span.OUTPUT_MIME_TYPE, write_only(_mime_type))]


def _score(member: str) -> str:
    return f"{Span.EVALUATIONS}.0.{member}"


TABLE: Table = {
    records.Record: [
        Derived(Span.OPENINFERENCE_SPAN_KIND, lambda record: KINDS.get(type(record))),
        *keys(conversation_id=Span.SESSION_ID, user_id_hash=Span.USER_ID, tags=Span.TAG_TAGS),
        Key("metadata", Span.METADATA, JSON),
        *_input("input"),
        *_output("output"),
    ],
    records.Metered: [
        *keys(
            input_tokens=Span.LLM_TOKEN_COUNT_PROMPT,
            output_tokens=Span.LLM_TOKEN_COUNT_COMPLETION,
            cost_usd=Span.LLM_COST_TOTAL,
        ),
        Derived(Span.LLM_TOKEN_COUNT_TOTAL, total_tokens),
    ],
    records.Dialogue: keys(
        cache_read_tokens=Span.LLM_TOKEN_COUNT_PROMPT_DETAILS_CACHE_READ,
        cache_write_tokens=Span.LLM_TOKEN_COUNT_PROMPT_DETAILS_CACHE_WRITE,
    ),
    records.Templated: [
        *keys(
            prompt_name=Span.PROMPT_ID,
            prompt_version=Span.LLM_PROMPT_TEMPLATE_VERSION,
            prompt_template=Span.LLM_PROMPT_TEMPLATE,
        ),
        Key("prompt_variables", Span.LLM_PROMPT_TEMPLATE_VARIABLES, JSON),
    ],
    records.Inference: [
        Key("provider", Span.LLM_SYSTEM, Codec(_api, same)),
        Key("provider", Span.LLM_PROVIDER, write_only(_host)),
        Derived(Span.LLM_MODEL_NAME, _served_model),
        *keys(
            request_model=Span.LLM_REQUEST_MODEL_NAME,
            response_model=Span.LLM_RESPONSE_MODEL_NAME,
            reasoning_tokens=Span.LLM_TOKEN_COUNT_COMPLETION_DETAILS_REASONING,
            audio_input_tokens=Span.LLM_TOKEN_COUNT_PROMPT_DETAILS_AUDIO,
            audio_output_tokens=Span.LLM_TOKEN_COUNT_COMPLETION_DETAILS_AUDIO,
        ),
        Key(
            "finish_reasons",
            Span.LLM_FINISH_REASON,
            write_only(lambda reasons: reasons[0] if reasons else None),
        ),
        _parameters(Span.LLM_INVOCATION_PARAMETERS, PARAMETERS),
        Flat("system_instructions", Span.LLM_INPUT_MESSAGES, lists.flatten_instructions, None, single=True),
        Flat(
            "input_messages",
            Span.LLM_INPUT_MESSAGES,
            lists.flatten_message,
            lists.gather_messages,
            keep_latest=True,
            after="system_instructions",
        ),
        Flat("output_messages", Span.LLM_OUTPUT_MESSAGES, lists.flatten_message, lists.gather_messages),
        Flat("tool_definitions", Span.LLM_TOOLS, lists.flatten_tool, lists.gather_tools),
        _documents("documents", Span.RETRIEVAL_DOCUMENTS),
        *_input("input_messages", _MESSAGES),
        *_output("output_messages", _MESSAGES),
    ],
    records.Embeddings: [
        Derived(Span.EMBEDDING_MODEL_NAME, _served_model),
        _parameters(
            Span.EMBEDDING_INVOCATION_PARAMETERS, {"request_model": "model", "dimensions": "dimensions"}
        ),
        Flat("texts", Span.EMBEDDING_EMBEDDINGS, lists.flatten_text, lists.gather_texts),
    ],
    records.Retrieval: [
        Key("query", Span.INPUT_VALUE),
        _documents("documents", Span.RETRIEVAL_DOCUMENTS),
        Key("documents", Span.OUTPUT_VALUE, write_only(lists.documents_as_output)),
    ],
    records.Rerank: [
        *keys(
            request_model=Reranker.RERANKER_MODEL_NAME,
            top_n=Reranker.RERANKER_TOP_K,
            query=Reranker.RERANKER_QUERY,
        ),
        _documents("input_documents", Reranker.RERANKER_INPUT_DOCUMENTS),
        _documents("documents", Reranker.RERANKER_OUTPUT_DOCUMENTS),
        # An empty list flattens into no keys.
        Key(
            "documents",
            neutral.OWN_PREFIX + "documents",
            write_only(lambda documents: None if documents else "[]"),
        ),
    ],
    records.Run: [
        # Backends list traces by the root's input and output, so these are the question and the answer.
        Key("input_messages", Span.INPUT_VALUE, write_only(_last_text)),
        Key("output_messages", Span.OUTPUT_VALUE, write_only(_last_text)),
    ],
    records.Agent: keys(name=Span.AGENT_NAME),
    records.Step: [
        Key("name", Span.GRAPH_NODE_NAME),
        # Without its name, nothing else tells a step from a workflow.
        Derived(neutral.OWN_PREFIX + "operation", lambda step: None if step.name else step.operation),
    ],
    records.Tool: keys(
        name=Span.TOOL_NAME,
        call_id=Span.TOOL_ID,
        description=Span.TOOL_DESCRIPTION,
        agent_name=Span.AGENT_NAME,
    ),
    records.Evaluation: [
        *keys(
            name=_score(Score.EVALUATION_NAME),
            score=_score(Score.EVALUATION_SCORE),
            label=_score(Score.EVALUATION_LABEL),
            explanation=_score(Score.EVALUATION_EXPLANATION),
        ),
        Key(
            "source",
            _score(Score.EVALUATION_ANNOTATOR_KIND),
            renamed({"judge": "LLM", "heuristic": "CODE", "user": "HUMAN"}),
        ),
    ],
}
