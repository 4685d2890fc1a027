"""Replies in the shapes of Cohere's APIs, and clients that receive them."""

import json

from tests.support.http import Reply, json_reply, sse_reply
from tests.support.openai_replies import pieces

MODEL, EMBED_MODEL, RERANK_MODEL = "command-a-03-2025", "embed-v4.0", "rerank-v3.5"
BASE_URL = "http://llm.test"
USAGE = {
    "billed_units": {"input_tokens": 23, "output_tokens": 7},
    "tokens": {"input_tokens": 223, "output_tokens": 9},
}


def httpx_module():
    from cohere.core import http_client

    return http_client.httpx


def client(script, is_async=False, version=2, **options):
    import cohere

    make = getattr(cohere, f"{'Async' if is_async else ''}Client{'V2' if version == 2 else ''}")
    options = {"api_key": "test-key", "base_url": BASE_URL} | options
    return make(httpx_client=script.client(httpx_module(), is_async), **options)


def message(text="Sunny.", tool_calls=None, **members):
    """Make the calls with `openai_replies.tool_call`."""
    said = {"tool_plan": text, "tool_calls": tool_calls} if tool_calls else {"content": [_text(text)]}
    reason = "TOOL_CALL" if tool_calls else "COMPLETE"
    return {
        "id": "co-1",
        "finish_reason": reason,
        "message": {"role": "assistant", **said},
        "usage": USAGE,
    } | members


def _text(text):
    return {"type": "text", "text": text}


def events(whole):
    """The stream that says the same as a whole message."""
    said = whole["message"]
    stream = [{"type": "message-start", "id": whole["id"], "delta": {"message": {"role": "assistant"}}}]

    def add(kind, index, **delta):
        stream.append({"type": kind, "index": index, "delta": {"message": delta}})

    for index, block in enumerate(said.get("content", ())):
        kind = block["type"]
        add("content-start", index, content=block | {kind: ""})
        for piece in pieces(block[kind]):
            add("content-delta", index, content={kind: piece})
        stream.append({"type": "content-end", "index": index})
    for piece in pieces(said.get("tool_plan", "")):
        add("tool-plan-delta", None, tool_plan=piece)
    for index, call in enumerate(said.get("tool_calls", ())):
        add("tool-call-start", index, tool_calls=call | {"function": call["function"] | {"arguments": ""}})
        for piece in pieces(call["function"]["arguments"]):
            add("tool-call-delta", index, tool_calls={"function": {"arguments": piece}})
        stream.append({"type": "tool-call-end", "index": index})
    ending = {"finish_reason": whole["finish_reason"], "usage": whole["usage"]}
    return [*stream, {"type": "message-end", "delta": ending}]


def chat(*args, **kwargs):
    """A message of version 2, streamed if the request asks for that."""
    whole = message(*args, **kwargs)
    return lambda body: sse_reply(events(whole), done=True) if body.get("stream") else json_reply(whole)


def message_v1(text="Sunny.", **members):
    return {"generation_id": "co-1", "text": text, "finish_reason": "COMPLETE", "meta": USAGE} | members


def events_v1(whole):
    return [
        {"event_type": "stream-start", "generation_id": whole["generation_id"]},
        *({"event_type": "text-generation", "text": piece} for piece in pieces(whole["text"])),
        {"event_type": "stream-end", "finish_reason": whole["finish_reason"], "response": whole},
    ]


def lines_reply(stream, headers=None):
    """Dicts become lines of JSON. Anything else is a frame as it is."""
    frames = [f"{json.dumps(event)}\n".encode() if isinstance(event, dict) else event for event in stream]
    return Reply(frames, 200, {"content-type": "application/stream+json", **(headers or {})})


def chat_v1(*args, **kwargs):
    whole = message_v1(*args, **kwargs)
    return lambda body: lines_reply(events_v1(whole)) if body.get("stream") else json_reply(whole)


def rerank(*ranking, billed=None):
    """`ranking` holds the position and the score of each document that is returned."""
    results = [{"index": index, "relevance_score": score} for index, score in ranking]
    return json_reply(
        {"id": "rr-1", "results": results, "meta": {"billed_units": billed or {"search_units": 1}}}
    )


def embeddings(vector=(0.25, 0.5, 0.75)):
    """One vector and five tokens for each text."""

    def reply(body):
        texts, types = body["texts"], body.get("embedding_types")
        vectors = [list(vector)] * len(texts)
        return json_reply(
            {
                "id": "em-1",
                "response_type": "embeddings_by_type" if types else "embeddings_floats",
                "embeddings": dict.fromkeys(types, vectors) if types else vectors,
                "texts": texts,
                "meta": {"api_version": {"version": "1"}, "billed_units": {"input_tokens": 5 * len(texts)}},
            }
        )

    return reply


def refusal(status, message="Refused."):
    return json_reply({"message": message}, status, {"retry-after-ms": "1", "retry-after": "0"})
