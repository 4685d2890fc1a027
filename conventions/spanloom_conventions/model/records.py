"""One record type for each kind of operation. Records know no attribute names.

Each field has a role, from `fields`. A text that declares none is redacted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from spanloom_conventions.model.fields import (
    Fields,
    Tier,
    content,
    document_list,
    generated,
    identifier,
    inherited,
    join_key,
    label,
    no_attribute,
    tool_name,
    usage,
)
from spanloom_conventions.model.messages import Document, Message, Part, ToolDefinition


class Record(Fields):
    """What any span can say."""

    # The field that completes the span's name.
    subject: ClassVar[str] = "name"
    # Fields that samplers see when the span starts. Their values must be hashable.
    start_fields: ClassVar[tuple[str, ...]] = ("operation", "name")

    operation: str | None = None
    name: str | None = label()
    input: Any = content()
    output: Any = content()
    run_metadata: dict[str, Any] | None = content()  # what the application gave its framework

    conversation_id: str | None = inherited(join_key())
    tenant: str | None = inherited(join_key())
    user_id: str | None = inherited(no_attribute())  # only its hash is exported
    user_id_hash: str | None = generated()
    metadata: dict[str, Any] | None = inherited(label())
    tags: Sequence[str] | None = inherited(label())

    error_type: str | None = None
    error_message: str | None = content(attribute=False)
    error_frames: str | None = identifier(attribute=False)
    ended_early: str | None = None  # cancelled, abandoned or paused

    operation_id: str | None = generated()
    attempt: int | None = None
    retry_count: int | None = None
    fallback_used: bool | None = None

    # Set on the outermost span.
    env: str | None = None
    deployment_ring: str | None = None
    experiment_id: str | None = identifier()
    experiment_variant: str | None = None
    agent_version: str | None = identifier()
    config_hash: str | None = identifier()
    keep_reasons: Sequence[str] | None = None

    # Set by the privacy gate.
    redactions: dict[str, int] | None = generated()  # by type of secret
    content_refs: dict[str, str] | None = generated()  # by field: where its content is stored


class Metered(Record):
    """An operation that uses tokens. Input includes cached tokens, and output includes reasoning."""

    input_tokens: int | None = usage()
    output_tokens: int | None = usage()
    cost_usd: float | None = None
    cost_partial: bool | None = None  # something that was billed is unknown, or has no price
    price_version: str | None = identifier()


class ModelCall(Metered):
    subject = "request_model"
    start_fields: ClassVar[tuple[str, ...]] = (
        "operation",
        "provider",
        "request_model",
        "server_address",
        "server_port",
    )

    provider: str | None = None  # as GenAI names it
    request_model: str | None = identifier()
    response_model: str | None = identifier()
    response_id: str | None = join_key()
    provider_request_id: str | None = join_key()
    server_address: str | None = identifier()
    server_port: int | None = None
    billed_usd: float | None = usage(attribute=False)  # what a gateway says it charged
    # What else decides the price. `formats.billing` says how units are named.
    billed_units: dict[str, float] | None = usage(attribute=False)
    further_calls: Sequence[ModelCall] | None = usage(attribute=False)  # to other models, by the server
    price_terms: dict[str, str] | None = no_attribute()  # an unusual speed or region
    server_path: str | None = no_attribute()
    background: bool | None = no_attribute()  # the reply may be fetched later
    fetched: bool | None = no_attribute()  # this call fetched such a reply


class Dialogue(Metered):
    cache_read_tokens: int | None = usage()
    cache_write_tokens: int | None = usage()
    input_messages: list[Message] | None = content()
    output_messages: list[Message] | None = content()
    system_instructions: list[Part] | None = content()
    tool_definitions: list[ToolDefinition] | None = content()


class Templated(Record):
    prompt_name: str | None = identifier()
    prompt_version: str | None = identifier()
    prompt_template: str | None = content()
    prompt_variables: dict[str, Any] | None = content()


class Inference(ModelCall, Dialogue, Templated):
    operation: str | None = "chat"  # or text_completion, generate_content
    api_type: str | None = None  # OpenAI's: chat_completions or responses

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    choice_count: int | None = None
    stop_sequences: Sequence[str] | None = content()
    stream: bool | None = None
    reasoning_level: str | None = None
    previous_response_id: str | None = join_key()
    output_type: str | None = None
    request_service_tier: str | None = None

    finish_reasons: Sequence[str] | None = None
    response_service_tier: str | None = None
    system_fingerprint: str | None = identifier()
    reasoning_tokens: int | None = usage()
    audio_input_tokens: int | None = usage()
    audio_output_tokens: int | None = usage()
    time_to_first_chunk: float | None = None  # seconds
    prompt_document_ids: Sequence[str] | None = identifier()  # of the turn's documents that it quotes
    max_inter_token_ms: float | None = None
    cache_hit: bool | None = None  # a framework answered from its cache, and no provider was called
    unhashed_instructions: str | None = no_attribute()  # becomes the prompt version, unless one is stated
    mean_chunk_seconds: float | None = no_attribute()
    tool_calls_requested: Sequence[str] | None = tool_name()  # tool names, in order
    tool_call_ids: Sequence[str | None] | None = no_attribute()  # their call ids
    documents: list[Document] | None = document_list()  # what the provider searched, was given or cited


class Embeddings(ModelCall):
    operation: str | None = "embeddings"
    dimensions: int | None = None
    encoding_formats: Sequence[str] | None = None
    input_count: int | None = None
    texts: list[str] | None = content()


class Rerank(ModelCall):
    start_fields = (*ModelCall.start_fields, "name")

    operation: str | None = "rerank"
    top_n: int | None = None
    min_score: float | None = None
    query: str | None = content()
    input_documents: list[Document] | None = document_list()
    documents: list[Document] | None = document_list()


class Retrieval(Record):
    subject = "data_source"
    start_fields = ("operation", "data_source")

    operation: str | None = "retrieval"
    data_source: str | None = identifier()
    is_unnamed: bool | None = no_attribute()  # a class name stands in for the data source
    store: str | None = identifier()  # the product, such as qdrant
    collection: str | None = identifier()  # the store's own name for a data source that has another
    score_is_distance: bool | None = None  # a lower score is better
    filter: Any = content()
    top_k: int | None = None
    query: str | None = content()
    documents: list[Document] | None = document_list()
    index_snapshot: str | None = identifier()
    embedding_model: str | None = identifier()
    filter_keys: Sequence[str] | None = label()
    count_before_acl: int | None = None
    count_after_acl: int | None = None


class Run(Dialogue):
    """An agent or workflow. The outermost one is the turn, and carries its totals."""

    description: str | None = label()
    turn_index: int | None = None
    user_role: str | None = label()
    outcome: str | None = label()
    llm_calls: int | None = None
    tool_calls: int | None = None
    own_llm_calls: int | None = no_attribute()  # without those of agents beneath; for metrics
    own_tool_calls: int | None = no_attribute()
    ttft_ms: float | None = None
    document_ids: Sequence[str] | None = identifier()  # all that the turn retrieved
    document_fates: Sequence[str] | None = generated()  # one for each id; see `runtime.fates`
    step_limit_hit: bool | None = None
    graph_path: Sequence[str] | None = label()
    checkpoint_id: str | None = join_key()
    stop_reason: str | None = label()


class Agent(Run):
    operation: str | None = "invoke_agent"
    provider: str | None = None  # that of its first model call


class Workflow(Run):
    operation: str | None = "invoke_workflow"


class Step(Record):
    operation: str | None = "execute_step"
    dropped_document_ids: Sequence[str] | None = identifier()  # given to it, and not passed on


class Attempt(Record):
    """One try of an operation that was retried. It carries no usage."""

    subject = "attempt"
    start_fields = ("operation", "attempt")


class Tool(Record):
    """`input` holds the arguments and `output` the result."""

    start_fields = ("operation", "name", "tool_type")

    operation: str | None = "execute_tool"
    name: str | None = tool_name()
    output: Any = content(Tier.TOOL_RESULTS)
    call_id: str | None = join_key()
    tool_type: str | None = None
    description: str | None = content()
    agent_name: str | None = label()
    side_effect: str | None = None  # none, read or write
    tier: str | None = None
    status: str | None = None  # ok, error, pending_approval, denied, cancelled
    error_text: bool | None = None  # it did not fail, but its result reads as an error
    arguments_hash: str | None = generated()  # keyed, to tell repeated calls apart with content off
    args_valid: bool | None = None
    authorization: str | None = None  # allowed or denied
    approval_required: bool | None = None
    approval_status: str | None = None  # pending, approved or rejected
    approver_hash: str | None = generated()
    idempotency_key: str | None = join_key()
    served: bool | None = no_attribute()  # the server's side of a call that its client also records
    declared: bool | None = no_attribute()  # the name is that of a real tool, and not the model's word
    result_tiers: frozenset[Tier] | None = no_attribute()  # of the SQL and retrievals that it ran
    mcp_method: str | None = None
    mcp_session_id: str | None = join_key()
    mcp_protocol_version: str | None = identifier()


class Guardrail(Record):
    operation: str | None = "apply_guardrail"
    stage: str | None = None
    version: str | None = identifier()
    decision: str | None = label()  # allow, block, or another word such as redact
    score: float | None = None
    reason: str | None = content()


class Evaluation(Record):
    operation: str | None = "evaluate"
    score: float | None = None
    label: str | None = label()
    explanation: str | None = content()
    source: str | None = None  # judge, heuristic or user
    evaluator_version: str | None = identifier()
    judged_trace_id: str | None = no_attribute()  # so that erasing that trace erases the score
    response_id: str | None = join_key()


class Prompt(Templated):
    subject = "prompt_name"
    start_fields = ("operation", "prompt_name")

    operation: str | None = "render_prompt"


class Sql(Record):
    subject = "summary"
    start_fields = (
        "system",
        "namespace",
        "server_address",
        "server_port",
        "summary",
        "text",
        "tables",
        "role",
    )

    system: str | None = None
    namespace: str | None = identifier()
    server_address: str | None = identifier()
    server_port: int | None = None
    summary: str | None = identifier()
    text: str | None = identifier()  # without literals or comments
    refused_text: str | None = content()  # replaces `text` if the database could not parse it
    verb: str | None = None
    tables: Sequence[str] | None = identifier()
    role: str | None = label()
    schema_version: str | None = identifier()
    row_count: int | None = None
    batch_size: int | None = None
    status_code: str | None = None


RECORD_TYPES: tuple[type[Record], ...] = (
    Agent,
    Workflow,
    Step,
    Attempt,
    Inference,
    Embeddings,
    Retrieval,
    Rerank,
    Tool,
    Guardrail,
    Evaluation,
    Prompt,
    Sql,
)
