"""The metrics of each GenAI version, and Spanloom's own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from spanloom_conventions.model import records

_SECONDS = tuple(0.01 * 2**step for step in range(14))
_TOKENS = tuple(4**step for step in range(14))
_AGENT_SECONDS = tuple(0.1 * 2**step for step in range(13))
_CALLS = tuple(2**step for step in range(8))
_DB_SECONDS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10)

# What an instrument measures when that is not a record's field.
DURATION, OCCURRENCE, EMPTY_RESULT = "<duration>", "<occurrence>", "<empty result>"


class Instrument(NamedTuple):
    name: str
    unit: str
    measures: str
    labels: tuple[str, ...]  # record fields, which take the keys that they have on a span
    buckets: tuple[float, ...] | None = None  # None: a counter
    fixed: Mapping[str, str] = {}
    zero_if_absent: bool = False
    by_agent: bool = False  # also labelled with the agent that made the call, and its version


_MODEL = ("operation", "provider", "request_model", "response_model", "server_address", "server_port")
_MODEL_ERROR = (*_MODEL, "error_type")
_NAMED = ("operation", "name")
_NAMED_ERROR = (*_NAMED, "error_type")

TRUNCATIONS = Instrument("spanloom.truncations", "{span}", OCCURRENCE, ("operation",))
INTERNAL_ERRORS = Instrument("spanloom.internal_errors", "{error}", OCCURRENCE, ("error_type",))

Instruments = Mapping[type[records.Record], tuple[Instrument, ...]]

_COMMON: Instruments = {
    records.ModelCall: (Instrument("app.cost", "USD", "cost_usd", _MODEL, by_agent=True),),
    records.Retrieval: (Instrument("app.retrieval.empty", "{retrieval}", EMPTY_RESULT, ("data_source",)),),
    records.Guardrail: (
        Instrument("app.guardrail.decisions", "{decision}", OCCURRENCE, ("name", "stage", "decision")),
    ),
    records.Sql: (
        Instrument(
            "db.client.operation.duration",
            "s",
            DURATION,
            ("system", "namespace", "verb", "server_address", "server_port", "status_code", "error_type"),
            _DB_SECONDS,
        ),
    ),
}


def _duration(name: str, labels: tuple[str, ...], buckets: tuple[float, ...] = _SECONDS) -> Instrument:
    return Instrument(name, "s", DURATION, labels, buckets)


def _chunk_timings(prefix: str) -> tuple[Instrument, ...]:
    return (
        Instrument(f"{prefix}.time_to_first_chunk", "s", "time_to_first_chunk", _MODEL, _SECONDS),
        Instrument(f"{prefix}.time_per_output_chunk", "s", "mean_chunk_seconds", _MODEL, _SECONDS),
    )


def _token_usage(kind: str) -> Instrument:
    fixed = {"gen_ai.token.type": kind}
    return Instrument("gen_ai.client.token.usage", "{token}", f"{kind}_tokens", _MODEL, _TOKENS, fixed)


def _tokens_per_call(operation: str, field: str) -> Instrument:
    name = f"gen_ai.client.{operation}.operation.{field}"
    return Instrument(name, "{token}", field, _MODEL_ERROR, _TOKENS, zero_if_absent=True)


def _tokens_used(name: str, field: str) -> Instrument:
    fixed = {} if field == "reasoning_tokens" else {"gen_ai.token.modality": "unknown"}
    return Instrument(f"gen_ai.client.inference.usage.{name}", "{token}", field, _MODEL, None, fixed)


_OPERATION_DURATION = "gen_ai.client.operation.duration"
_RETRIEVAL_LABELS = ("operation", "data_source", "error_type")

_BY_VERSION: Mapping[str, Instruments] = {
    "1.41": {
        records.ModelCall: (
            _duration(_OPERATION_DURATION, _MODEL_ERROR),
            _token_usage("input"),
            _token_usage("output"),
        ),
        records.Inference: _chunk_timings("gen_ai.client.operation"),
        records.Retrieval: (_duration(_OPERATION_DURATION, _RETRIEVAL_LABELS),),
        records.Tool: (_duration(_OPERATION_DURATION, _NAMED_ERROR),),
        records.Agent: (_duration(_OPERATION_DURATION, (*_NAMED_ERROR, "provider")),),
        records.Workflow: (_duration(_OPERATION_DURATION, _NAMED_ERROR),),
    },
    "0.1": {
        records.Inference: (
            _duration("gen_ai.client.inference.duration", _MODEL_ERROR),
            *_chunk_timings("gen_ai.client.inference"),
            _tokens_per_call("inference", "input_tokens"),
            _tokens_per_call("inference", "output_tokens"),
            _tokens_used("input_tokens", "input_tokens"),
            _tokens_used("output_tokens", "output_tokens"),
            _tokens_used("cache_read.input_tokens", "cache_read_tokens"),
            _tokens_used("cache_write.input_tokens", "cache_write_tokens"),
            _tokens_used("reasoning.output_tokens", "reasoning_tokens"),
        ),
        records.Embeddings: (
            _duration("gen_ai.client.embeddings.duration", _MODEL_ERROR),
            _tokens_per_call("embeddings", "input_tokens"),
        ),
        records.Rerank: (_duration(_OPERATION_DURATION, _MODEL_ERROR),),
        records.Retrieval: (_duration("gen_ai.retrieval.duration", _RETRIEVAL_LABELS),),
        records.Tool: (
            _duration("gen_ai.execute_tool.duration", (*_NAMED_ERROR, "tool_type", "agent_name")),
        ),
        records.Run: (
            _duration("gen_ai.invoke_agent.duration", _NAMED_ERROR, _AGENT_SECONDS),
            Instrument(
                "gen_ai.invoke_agent.inference_calls", "{inference_call}", "own_llm_calls", _NAMED, _CALLS
            ),
            Instrument("gen_ai.invoke_agent.tool_calls", "{tool_call}", "own_tool_calls", _NAMED, _CALLS),
        ),
    },
}


def instruments_for(kind: type[records.Record], genai_version: str) -> list[Instrument]:
    return [
        instrument
        for table in (_BY_VERSION[genai_version], _COMMON)
        for owner, instruments in table.items()
        if issubclass(kind, owner)
        for instrument in instruments
    ]
