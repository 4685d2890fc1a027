"""Replies in the shapes of Google's GenAI APIs, and clients that receive them."""

import json
import ssl
from importlib import import_module

from tests.support.http import json_reply, sse_reply
from tests.support.openai_replies import pieces

MODEL, SERVED_MODEL = "gemini-2.5-flash", "gemini-2.5-flash"
BASE_URL = "http://llm.test"
USAGE = {"promptTokenCount": 23, "candidatesTokenCount": 7, "totalTokenCount": 30}
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def httpx_module():
    major = int(import_module("google.genai").__version__.partition(".")[0])
    return import_module("httpx2" if major >= 3 else "httpx")


def client(script, is_async=False, vertex=False, **http_options):
    """With a key for Vertex AI too, so that the client never looks for real credentials."""
    from google import genai

    httpx = httpx_module()
    options = {
        "base_url": BASE_URL,
        # Spares each client the loading of certificates.
        "client_args": {"verify": _TLS},
        "async_client_args": {"verify": _TLS, "ssl": _TLS},
        "httpx_client": script.client(httpx),
        "httpx_async_client": script.client(httpx, is_async=True),
    }
    made = genai.Client(api_key="test-key", vertexai=vertex, http_options=options | http_options)
    script.owner = made  # A client closes its connections when it is collected.
    return made.aio if is_async else made


def function_call(call_id, name, **arguments):
    return {"functionCall": {"id": call_id, "name": name, "args": arguments}}


def content(text="Sunny.", parts=None, usage=USAGE, **members):
    candidate = {"content": {"role": "model", "parts": parts or [{"text": text}]}, "finishReason": "STOP"}
    envelope = {"responseId": "gen-1", "modelVersion": SERVED_MODEL, "usageMetadata": usage}
    return envelope | {"candidates": [candidate]} | members


def chunks(whole):
    """The stream that says the same as a whole reply. Each chunk repeats the usage so far."""
    so_far = whole | {"usageMetadata": {"promptTokenCount": whole["usageMetadata"]["promptTokenCount"]}}
    events = []
    for candidate in whole["candidates"]:
        for part in candidate["content"]["parts"]:
            for piece in (
                [part | {"text": text} for text in pieces(part["text"])] if "text" in part else [part]
            ):
                fragment = {
                    "index": candidate.get("index", 0),
                    "content": {"role": "model", "parts": [piece]},
                }
                events.append(so_far | {"candidates": [fragment]})
        events[-1]["candidates"][0]["finishReason"] = candidate["finishReason"]
    events[-1]["usageMetadata"] = whole["usageMetadata"]
    return events


def generated(*args, stream=False, **kwargs):
    """The path and not the body asks for a stream, so the test says which it wants."""
    whole = content(*args, **kwargs)
    return sse_reply(chunks(whole)) if stream else json_reply(whole)


def interaction(text="Sunny.", steps=None, **members):
    steps = steps or [{"type": "model_output", "content": [{"type": "text", "text": text}]}]
    return {
        "id": "int-1",
        "model": SERVED_MODEL,
        "status": "requires_action" if steps[-1]["type"] == "function_call" else "completed",
        "steps": steps,
        "usage": {"total_input_tokens": 23, "total_output_tokens": 7, "total_tokens": 30},
    } | members


def _step_events(step):
    kind = step["type"]
    if kind == "model_output":
        return {"type": kind}, [{"type": "text", "text": p} for p in pieces(step["content"][0]["text"])]
    if kind == "thought":
        texts = [{"type": "text", "text": piece} for piece in pieces(step["summary"][0]["text"])]
        return {"type": kind}, [{"type": "thought_summary", "content": text} for text in texts]
    if kind == "function_call":
        arguments = pieces(json.dumps(step["arguments"]))
        return step | {"arguments": {}}, [{"type": "arguments_delta", "arguments": p} for p in arguments]
    return step, []


def interaction_events(whole):
    head = {"id": whole["id"], "model": whole["model"], "status": "in_progress"}
    events = [{"event_type": "interaction.created", "interaction": head}]
    for index, step in enumerate(whole["steps"]):
        start, deltas = _step_events(step)
        events.append({"event_type": "step.start", "index": index, "step": start})
        events += [{"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"event_type": "step.stop", "index": index})
    ending = head | {"status": whole["status"], "usage": whole["usage"]}
    return [*events, {"event_type": "interaction.completed", "interaction": ending}]


def interactions(*args, **kwargs):
    """An interaction, streamed if the request asks for that."""
    whole = interaction(*args, **kwargs)
    stream = sse_reply(interaction_events(whole), done=True)
    return lambda body: stream if body.get("stream") else json_reply(whole)


def embeddings(vector=(0.25, 0.5, 0.75)):
    """One vector and five tokens for each input, in the shape that suits the request."""

    def reply(body):
        values = {"values": list(vector)}
        if "instances" in body:
            prediction = {"embeddings": values | {"statistics": {"token_count": 5}}}
            return json_reply({"predictions": [prediction] * len(body["instances"])})
        if "requests" in body:
            usage = {"promptTokenCount": 5 * len(body["requests"])}
            return json_reply({"embeddings": [values] * len(body["requests"]), "usageMetadata": usage})
        return json_reply({"embedding": values, "usageMetadata": {"promptTokenCount": 5}})

    return reply


def refusal(status, message="Refused."):
    body = {"error": {"code": status, "message": message, "status": "REFUSED"}}
    return json_reply(body, status, {"retry-after-ms": "1"})
