"""Replies in the shapes of OpenAI's APIs, and clients that receive them."""

import json

from tests.support.http import httpx_of, json_reply, sse_reply

MODEL, SERVED_MODEL = "gpt-4o-mini", "gpt-4o-mini-2024-07-18"
BASE_URL = "http://llm.test/v1"
USAGE = {"prompt_tokens": 23, "completion_tokens": 7, "total_tokens": 30}


def client(script, is_async=False, **options):
    import openai

    make = openai.AsyncOpenAI if is_async else openai.OpenAI
    options = {"base_url": BASE_URL, "api_key": "test-key", "max_retries": 0} | options
    return make(http_client=script.client(httpx_of("openai"), is_async), **options)


def tool_call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def completion(text="Sunny.", tool_calls=None, usage=USAGE, **members):
    message = {"role": "assistant", "content": None if tool_calls else text}
    if tool_calls:
        message["tool_calls"] = tool_calls
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool_calls else "stop"}
    envelope = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": SERVED_MODEL}
    return envelope | {"choices": [choice], "usage": usage} | members


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def chunks(whole):
    """The stream that says the same as a whole completion."""
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    events = []

    def add(index, delta, reason=None):
        events.append(head | {"choices": [{"index": index, "delta": delta, "finish_reason": reason}]})

    for choice in whole["choices"]:
        index, message = choice["index"], choice["message"]
        add(index, {"role": "assistant", "content": ""})
        for piece in pieces(message["content"] or ""):
            add(index, {"content": piece})
        for position, call in enumerate(message.get("tool_calls", ())):
            opening = call | {"index": position, "function": call["function"] | {"arguments": ""}}
            add(index, {"tool_calls": [opening]})
            for piece in pieces(call["function"]["arguments"]):
                add(index, {"tool_calls": [{"index": position, "function": {"arguments": piece}}]})
        add(index, {}, choice["finish_reason"])
    if whole["usage"]:
        events.append(head | {"choices": [], "usage": whole["usage"]})
    return events


def chat(*args, **kwargs):
    """A completion, streamed if the request asks for that."""
    whole = completion(*args, **kwargs)
    return lambda body: sse_reply(chunks(whole), done=True) if body.get("stream") else json_reply(whole)


def response(text="Sunny.", output=None, **members):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    usage = {
        "input_tokens": 23,
        "output_tokens": 7,
        "total_tokens": 30,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": SERVED_MODEL,
        "status": "completed",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": output or [item],
        "usage": usage,
    } | members


def response_events(whole):
    events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(whole["output"]):
        is_message = item["type"] == "message"
        opening = item | {"content": []} if is_message else item
        events.append(("output_item.added", {"output_index": index, "item": opening}))
        if is_message:
            part = item["content"][0]
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            events.append(("content_part.added", place | {"part": part | {"text": ""}}))
            events += [
                ("output_text.delta", place | {"delta": p, "logprobs": []}) for p in pieces(part["text"])
            ]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((whole["status"], {"response": whole}))
    return [
        {"type": f"response.{kind}", "sequence_number": n} | rest for n, (kind, rest) in enumerate(events)
    ]


def responses(*args, **kwargs):
    """A Responses reply, streamed if the request asks for that."""
    whole = response(*args, **kwargs)
    return lambda body: sse_reply(response_events(whole)) if body.get("stream") else json_reply(whole)


def embeddings(vector=(0.25, 0.5, 0.75)):
    """One vector and five tokens for each input."""

    def reply(body):
        inputs = body["input"] if isinstance(body["input"], list) else [body["input"]]
        data = [{"object": "embedding", "index": n, "embedding": list(vector)} for n in range(len(inputs))]
        usage = {"prompt_tokens": 5 * len(inputs), "total_tokens": 5 * len(inputs)}
        return json_reply({"object": "list", "model": body["model"], "data": data, "usage": usage})

    return reply


def refusal(status, message="Refused."):
    return json_reply({"error": {"message": message, "type": "refused"}}, status, {"retry-after-ms": "1"})
