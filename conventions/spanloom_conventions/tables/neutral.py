"""Keys that are the same in both conventions: `app.*`, `db.*`, `mcp.*`, `server.*` and `error.type`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spanloom_conventions.model import records
from spanloom_conventions.model.messages import Document
from spanloom_conventions.tables.rows import TEXT_OR_JSON, Key, Spread, Table, double, keys, same, write_only

OWN_PREFIX = "spanloom."
KEEP_REASONS = "app.keep_reasons"
ERROR_TYPE = "error.type"
ATTEMPT = "app.attempt"
MCP_METHOD = "mcp.method.name"
RETURNED = "app.retrieval.returned"
# OpenInference has no keys for these members of a document.
DOCUMENT_MEMBERS = {
    "version": "app.retrieval.doc_versions",
    "source": "app.retrieval.doc_sources",
    "date": "app.retrieval.doc_dates",
}
REF_SUFFIX = "_ref"

TRUNCATED_CHARACTERS = "spanloom.truncated.characters"
TRUNCATED_ITEMS = "spanloom.truncated.items"
TRUNCATED_ATTRIBUTES = "spanloom.truncated.attributes"

ROUND_TRIP = "spanloom.translation"
UNMAPPED = "spanloom.unmapped"

EXCEPTION_EVENT = "exception"
EXCEPTION_KEYS = {
    "error_type": "exception.type",
    "error_message": "exception.message",
    "error_frames": "exception.stacktrace",
}


def _each(
    member: str, convert: Callable[[Any], Any] = same
) -> Callable[[list[dict[str, Any]]], list[Any] | None]:
    """One member of every document, unless some lack it: positions must line up."""

    def collect(documents: list[dict[str, Any]]) -> list[Any] | None:
        found = [convert(document[member]) for document in documents if member in document]
        return found if found and len(found) == len(documents) else None

    return collect


def _each_or_blank(member: str) -> Callable[[list[dict[str, Any]]], list[str] | None]:
    """An empty text holds the place of a document that lacks the member."""

    def collect(documents: list[dict[str, Any]]) -> list[str] | None:
        found = [str(document.get(member) or "") for document in documents]
        return found if any(found) else None

    return collect


def _top_score(documents: list[Document]) -> float | None:
    # The first is the best whether the store ranks by similarity or by distance.
    return double(documents[0].get("score")) if documents else None


_SERVER = keys(server_address="server.address", server_port="server.port")
_DOCUMENT_MEMBERS = [
    Key("documents", key, write_only(_each_or_blank(member))) for member, key in DOCUMENT_MEMBERS.items()
]

TABLE: Table = {
    records.Record: [
        *keys(
            error_type=ERROR_TYPE,
            tenant="app.tenant",
            user_id_hash="app.user.id_hash",
            operation_id="app.operation_id",
            attempt=ATTEMPT,
            retry_count="app.retry_count",
            fallback_used="app.fallback_used",
            env="app.env",
            deployment_ring="app.deployment_ring",
            experiment_id="app.experiment.id",
            experiment_variant="app.experiment.variant",
            agent_version="app.agent_version",
            config_hash="app.config_hash",
            keep_reasons=KEEP_REASONS,
        ),
        Spread("redactions", "spanloom.redacted"),
    ],
    records.Metered: keys(
        cost_usd="app.cost_usd", cost_partial="app.cost_partial", price_version="app.price_version"
    ),
    records.ModelCall: [*_SERVER, Key("provider_request_id", "app.provider_request_id")],
    records.Inference: [
        *keys(
            prompt_document_ids="app.prompt.doc_ids",
            max_inter_token_ms="app.max_inter_token_ms",
            tool_calls_requested="app.tool_calls_requested",
        ),
        *_DOCUMENT_MEMBERS,
    ],
    records.Step: keys(dropped_document_ids="app.step.dropped_doc_ids"),
    records.Run: keys(
        document_ids="app.documents.ids",
        document_fates="app.documents.fates",
        turn_index="app.turn_index",
        user_role="app.user.role",
        outcome="app.outcome",
        llm_calls="app.llm_calls",
        tool_calls="app.tool_calls",
        ttft_ms="app.ttft_ms",
        step_limit_hit="app.step_limit_hit",
        graph_path="app.graph.path",
        checkpoint_id="app.graph.checkpoint_id",
        stop_reason="app.graph.stop_reason",
    ),
    records.Retrieval: [
        *keys(
            store="app.retrieval.store",
            collection="app.retrieval.collection",
            score_is_distance="app.retrieval.score_is_distance",
            index_snapshot="app.index.snapshot",
            embedding_model="app.embedding.model",
            filter_keys="app.retrieval.filter_keys",
            count_before_acl="app.retrieval.count_before_acl",
            count_after_acl="app.retrieval.count_after_acl",
        ),
        Key("filter", "app.retrieval.filter", TEXT_OR_JSON),
        Key("documents", RETURNED, write_only(len)),
        Key("documents", "app.retrieval.top_score", write_only(_top_score)),
        *_DOCUMENT_MEMBERS,
    ],
    records.Rerank: [
        *keys(request_model="app.reranker.model", top_n="app.rerank.top_n", min_score="app.rerank.min_score"),
        Key("input_documents", "app.rerank.input_doc_ids", write_only(_each("id"))),
        Key("documents", "app.rerank.output_doc_ids", write_only(_each("id"))),
        Key("documents", "app.rerank.output_scores", write_only(_each("score", double))),
    ],
    records.Tool: keys(
        side_effect="app.tool.side_effect",
        tier="app.tool.tier",
        status="app.tool.status",
        error_text="app.tool.error_text",
        args_valid="app.tool.args_valid",
        authorization="app.tool.authorization",
        approval_required="app.approval.required",
        approval_status="app.approval.status",
        approver_hash="app.approval.approver_hash",
        idempotency_key="app.idempotency_key",
        mcp_method=MCP_METHOD,
        mcp_session_id="mcp.session.id",
        mcp_protocol_version="mcp.protocol.version",
    ),
    records.Guardrail: keys(
        name="app.guardrail.name",
        stage="app.guardrail.stage",
        version="app.guardrail.version",
        decision="app.guardrail.decision",
        score="app.guardrail.score",
        reason="app.guardrail.reason",
    ),
    records.Evaluation: keys(source="app.evaluation.source", evaluator_version="app.evaluation.version"),
    records.Sql: [
        *_SERVER,
        *keys(
            system="db.system.name",
            namespace="db.namespace",
            summary="db.query.summary",
            text="db.query.text",
            verb="db.operation.name",
            batch_size="db.operation.batch.size",
            status_code="db.response.status_code",
            tables="app.sql.tables",
            row_count="app.sql.row_count",
            role="app.db.role",
            schema_version="app.schema.version",
        ),
    ],
}
