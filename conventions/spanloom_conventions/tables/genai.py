"""The OpenTelemetry GenAI convention, in versions 1.41 and 0.1."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from spanloom_conventions.model import records
from spanloom_conventions.tables.rows import (
    DOUBLE,
    JSON,
    NESTED,
    SCALAR,
    TEXT_OR_JSON,
    TEXT_OR_NESTED,
    Derived,
    Key,
    Table,
    keys,
    renamed,
)

OPERATION = "gen_ai.operation.name"
DETAILS_EVENT = "gen_ai.client.inference.operation.details"
EVALUATION_EVENT = "gen_ai.evaluation.result"
SCHEMA_URLS = {
    "1.41": "https://opentelemetry.io/schemas/1.41.0",
    "0.1": "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev",
}


def _operation(value: Any) -> dict[str, Any]:
    return {"operation": value}


def table(version: str, nested: bool | None = None) -> Table:
    """Version 0.1 has nested values where 1.41 has JSON strings. `nested` overrules that, as events do."""

    def versioned(in_1_41: Any, in_0_1: Any) -> Any:
        return in_1_41 if version == "1.41" else in_0_1

    nested = version == "0.1" if nested is None else nested
    structured = NESTED if nested else JSON
    any_value = TEXT_OR_NESTED if nested else TEXT_OR_JSON
    documents = Key("documents", "gen_ai.retrieval.documents", structured)
    searched = [Key("query", "gen_ai.retrieval.query.text"), documents]
    top_k = versioned(DOUBLE, SCALAR)
    provider = Key("provider", "gen_ai.provider.name", versioned(renamed({"mistral": "mistral_ai"}), SCALAR))
    response_id = Key("response_id", "gen_ai.response.id")
    return {
        records.Record: [
            Derived(OPERATION, attrgetter("operation"), ("operation",), _operation),
            Key("conversation_id", "gen_ai.conversation.id"),
        ],
        records.Metered: keys(
            input_tokens="gen_ai.usage.input_tokens", output_tokens="gen_ai.usage.output_tokens"
        ),
        records.ModelCall: [
            provider,
            *keys(request_model="gen_ai.request.model", response_model="gen_ai.response.model"),
            response_id,
        ],
        records.Dialogue: [
            *keys(
                cache_read_tokens="gen_ai.usage.cache_read.input_tokens",
                cache_write_tokens=versioned(
                    "gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_write.input_tokens"
                ),
            ),
            *keys(
                structured,
                input_messages="gen_ai.input.messages",
                output_messages="gen_ai.output.messages",
                system_instructions="gen_ai.system_instructions",
                tool_definitions="gen_ai.tool.definitions",
            ),
        ],
        records.Templated: [
            *keys(prompt_name="gen_ai.prompt.name", prompt_version="gen_ai.prompt.version"),
            Key("prompt_variables", "gen_ai.prompt.variables", structured),
        ],
        records.Inference: [
            documents,
            Key("top_k", "gen_ai.request.top_k", top_k),
            *keys(
                temperature="gen_ai.request.temperature",
                top_p="gen_ai.request.top_p",
                frequency_penalty="gen_ai.request.frequency_penalty",
                presence_penalty="gen_ai.request.presence_penalty",
                max_tokens="gen_ai.request.max_tokens",
                seed="gen_ai.request.seed",
                choice_count="gen_ai.request.choice.count",
                stop_sequences="gen_ai.request.stop_sequences",
                stream="gen_ai.request.stream",
                reasoning_level="gen_ai.request.reasoning.level",
                previous_response_id="gen_ai.request.previous_response.id",
                output_type="gen_ai.output.type",
                finish_reasons="gen_ai.response.finish_reasons",
                time_to_first_chunk="gen_ai.response.time_to_first_chunk",
                reasoning_tokens="gen_ai.usage.reasoning.output_tokens",
                audio_input_tokens="gen_ai.usage.audio.input_tokens",
                audio_output_tokens="gen_ai.usage.audio.output_tokens",
                api_type="openai.api.type",
                request_service_tier="openai.request.service_tier",
                response_service_tier="openai.response.service_tier",
                system_fingerprint="openai.response.system_fingerprint",
            ),
        ],
        records.Embeddings: keys(
            dimensions="gen_ai.embeddings.dimension.count", encoding_formats="gen_ai.request.encoding_formats"
        ),
        records.Retrieval: [
            Key("data_source", "gen_ai.data_source.id"),
            Key("top_k", versioned("gen_ai.request.top_k", "gen_ai.retrieval.top_k"), top_k),
            *searched,
        ],
        records.Rerank: searched,
        records.Run: keys(description="gen_ai.agent.description"),
        records.Agent: [Key("name", "gen_ai.agent.name"), provider],
        records.Workflow: keys(name=versioned("gen_ai.workflow.name", "gen_ai.agent.name")),
        records.Tool: [
            *keys(
                name="gen_ai.tool.name",
                call_id="gen_ai.tool.call.id",
                tool_type="gen_ai.tool.type",
                description="gen_ai.tool.description",
                agent_name="gen_ai.agent.name",
            ),
            *keys(any_value, input="gen_ai.tool.call.arguments", output="gen_ai.tool.call.result"),
        ],
        records.Evaluation: [
            *keys(
                name="gen_ai.evaluation.name",
                score="gen_ai.evaluation.score.value",
                label="gen_ai.evaluation.score.label",
                explanation="gen_ai.evaluation.explanation",
            ),
            response_id,
        ],
    }


# The keys whose values are JSON strings in 1.41 and nested in 0.1.
STRUCTURED = frozenset(
    row.key
    for rows in table("0.1").values()
    for row in rows
    if isinstance(row, Key) and row.codec in (NESTED, TEXT_OR_NESTED)
)
