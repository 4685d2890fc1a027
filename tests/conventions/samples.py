"""One model call and a few other operations, as each foreign dialect spells them."""

import json


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def comparable(attributes):
    """JSON is parsed, and tuples become lists."""

    def normal(value):
        if isinstance(value, str) and value[:1] in "[{":
            try:
                return json.loads(value, parse_constant=str)
            except (ValueError, RecursionError):
                return value
        return list(value) if isinstance(value, tuple) else value

    return {key: normal(value) for key, value in attributes.items()}


def _under(prefix, members):
    return {f"{prefix}.{key}": value for key, value in members.items()}


SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
TOOL = {"type": "function", "name": "search", "description": "Finds pages", "parameters": SCHEMA}
CALL = {"type": "tool_call", "id": "c1", "name": "search", "arguments": {"q": "EMEA"}}
HISTORY = [
    text("system", "Be brief"),
    text("user", "Revenue?"),
    {"role": "assistant", "parts": [CALL]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "4.2"}]},
]
REPLY = {
    "role": "assistant",
    "parts": [{"type": "reasoning", "content": "Look again"}, CALL],
    "finish_reason": "tool_call",
}

GENAI = {
    "server.address": "api.example.com",
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-x",
    "gen_ai.request.temperature": 0.2,
    "gen_ai.response.model": "gpt-x-0101",
    "gen_ai.response.id": "chatcmpl-1",
    "gen_ai.response.finish_reasons": ("tool_call",),
    "gen_ai.usage.input_tokens": 12,
    "gen_ai.usage.output_tokens": 7,
    "gen_ai.input.messages": json.dumps(HISTORY),
    "gen_ai.output.messages": json.dumps([REPLY]),
    "gen_ai.tool.definitions": json.dumps([TOOL]),
}
NESTED = GENAI | {
    "gen_ai.input.messages": HISTORY,
    "gen_ai.output.messages": [REPLY],
    "gen_ai.tool.definitions": [TOOL],
    "gen_ai.system_instructions": [{"type": "text", "content": "Be kind"}],
    "gen_ai.usage.cache_write.input_tokens": 2,
    "gen_ai.usage.image.input_tokens": 5,
}

_FLAT_CALL = _under(
    "tool_calls.0.tool_call", {"id": "c1", "function.name": "search", "function.arguments": '{"q": "EMEA"}'}
)
_FUNCTION = {name: value for name, value in TOOL.items() if name != "type"}
OPENINFERENCE = {
    "http.route": "/ask",
    "openinference.span.kind": "LLM",
    "session.id": "s-1",
    "user.id": "ada",
    "llm.system": "openai",
    "llm.provider": "azure",
    "llm.model_name": "gpt-x-0101",
    "llm.invocation_parameters": '{"model": "gpt-x", "temperature": 0.2, "max_completion_tokens": 50, '
    '"stop": "END"}',
    "llm.finish_reason": "tool_calls",
    "llm.cost.total": 0.01,
    **_under("llm.token_count", {"prompt": 12, "completion": 7, "total": 19}),
    "llm.token_count.completion_details.reasoning": 3,
    "input.value": '{"model": "gpt-x", "messages": []}',
    "input.mime_type": "application/json",
    "output.value": '{"id": "chatcmpl-1", "model": "gpt-x-0101"}',
    "output.mime_type": "application/json",
    **_under("llm.input_messages.0.message", {"role": "system", "content": "Be brief"}),
    **_under("llm.input_messages.1.message", {"role": "user", "content": "Revenue?"}),
    **_under("llm.input_messages.2.message", {"role": "assistant", **_FLAT_CALL}),
    **_under("llm.input_messages.3.message", {"role": "tool", "tool_call_id": "c1", "content": "4.2"}),
    **_under("llm.output_messages.0.message", {"role": "assistant", **_FLAT_CALL}),
    **_under(
        "llm.output_messages.0.message.contents.0.message_content",
        {"type": "reasoning", "text": "Look again", "signature": "sig"},
    ),
    "llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": _FUNCTION}),
}

LEGACY = {
    "gen_ai.system": "az.ai.openai",
    "gen_ai.request.model": "gpt-x",
    "gen_ai.usage.prompt_tokens": 12,
    "gen_ai.usage.completion_tokens": 7,
    "gen_ai.openai.request.seed": 1,
    "gen_ai.openai.request.response_format": "json_object",
    "gen_ai.prompt": '[{"role": "user", "content": "Revenue?"}]',
    "gen_ai.completion": "4.2 million",
}
EVENTS = [
    ("gen_ai.system.message", {"content": "Be brief"}),
    ("gen_ai.user.message", {"gen_ai.event.content": '{"content": "Revenue?"}'}),
    ("gen_ai.user.message", {"gen_ai.event.content": "{"}),
    (
        "gen_ai.assistant.message",
        {"tool_calls": [{"id": "c1", "function": {"name": "search", "arguments": '{"q": "EMEA"}'}}]},
    ),
    ("gen_ai.tool.message", {"id": "c1", "content": "4.2"}),
    ("gen_ai.choice", {"index": 1, "finish_reason": "length", "message": '{"content": "second"}'}),
    ("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": "first"}}),
    ("retry", {"attempt": 2}),
]

OPENLLMETRY = {
    "llm.request.type": "chat",
    "gen_ai.system": "OpenAI",
    "gen_ai.request.model": "gpt-x",
    "llm.is_streaming": True,
    "llm.headers": "None",
    "llm.usage.total_tokens": 19,
    **_under("gen_ai.usage", {"prompt_tokens": 12, "completion_tokens": 7, "cache_read_input_tokens": 4}),
    "traceloop.association.properties.team": "finance",
    **_under("gen_ai.prompt.0", {"role": "system", "content": "Be brief"}),
    **_under("gen_ai.prompt.1", {"role": "user", "content": "Revenue?"}),
    "gen_ai.prompt.2.role": "assistant",
    **_under("gen_ai.prompt.2.tool_calls.0", {"id": "c1", "name": "search", "arguments": '{"q": "EMEA"}'}),
    **_under("gen_ai.prompt.3", {"role": "tool", "tool_call_id": "c1", "content": "4.2"}),
    **_under("gen_ai.completion.0", {"role": "assistant", "content": "4.2 million", "finish_reason": "stop"}),
    **_under("llm.request.functions.0", _FUNCTION | {"parameters": json.dumps(SCHEMA)}),
}


def _openinference(kind, **attributes):
    return {"openinference.span.kind": kind, **attributes}, "openinference"


_DOCUMENT = {"id": 7, "score": 0.5, "content": "Plan is 4.5", "metadata": '{"page": 2}'}
# By name: the attributes, and the convention that they belong to.
ALL = {
    "genai 1.41": (GENAI, "genai"),
    "genai 0.1": (NESTED, "genai"),
    "genai legacy": (LEGACY, "genai"),
    "openllmetry chat": (OPENLLMETRY, "genai"),
    "openllmetry task": (
        _under("traceloop", {"span.kind": "task", "entity.name": "plan", "entity.input": '{"args": [1]}'}),
        "genai",
    ),
    "genai retrieval": (
        {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.request.top_k": 3.0,
            "gen_ai.retrieval.documents": '[{"id": "d", "score": 1, "rank": 1}]',
        },
        "genai",
    ),
    "conversation only": ({"gen_ai.conversation.id": "s-1", "http.route": "/ask"}, "genai"),
    "mcp client": ({"mcp.method.name": "tools/call", "jsonrpc.request.id": "1"}, "genai"),
    "openinference chat": (OPENINFERENCE, "openinference"),
    "openinference completion": _openinference(
        "LLM", **{"llm.prompts.0.prompt.text": "Once", "llm.choices.0.completion.text": " upon"}
    ),
    "openinference embeddings": _openinference(
        "EMBEDDING",
        **{"embedding.model_name": "e-1", "embedding.invocation_parameters": '{"encoding_format": "base64"}'},
        **_under("embedding.embeddings.0.embedding", {"text": "Revenue?", "vector": (0.1, 0.2)}),
    ),
    "openinference retrieval": _openinference(
        "RETRIEVER", **{"input.value": "plan"}, **_under("retrieval.documents.0.document", _DOCUMENT)
    ),
    "openinference rerank": _openinference(
        "RERANKER",
        **_under("reranker", {"query": "plan", "model_name": "r-1", "top_k": 1}),
        **_under("reranker.input_documents.0.document", _DOCUMENT),
        **_under("reranker.output_documents.0.document", _DOCUMENT),
    ),
    "openinference tool": _openinference(
        "TOOL",
        **{"tool.name": "search", "tool_call.id": "c1", "input.value": '{"q": 1}', "output.value": "4.2"},
    ),
    "openinference agent": _openinference(
        "AGENT", **{"input.value": "Revenue?", "input.mime_type": "text/plain", "metadata": '{"a": 1}'}
    ),
    "openinference decision": _openinference("DECISION", **{"decision.model_name": "d-1"}),
}
