"""Replies in the shapes of Anthropic's Messages API, and clients that receive them."""

import base64
import json
import struct
import zlib

from tests.support.http import Reply, httpx_of, json_reply, sse_reply
from tests.support.openai_replies import pieces

MODEL, SERVED_MODEL = "claude-haiku-4-5", "claude-haiku-4-5-20251001"
BASE_URL = "http://llm.test"
USAGE = {"input_tokens": 23, "output_tokens": 7}
# Credentials are always given, so that no client looks for real ones.
_PLATFORMS = {
    "": {"api_key": "test-key"},
    "Bedrock": {"aws_access_key": "test-id", "aws_secret_key": "test-key", "aws_region": "us-east-1"},
    "Vertex": {"access_token": "test-key", "project_id": "test-project", "region": "us-east5"},
}


def client(script, is_async=False, platform="", **options):
    import anthropic

    make = getattr(anthropic, f"{'Async' if is_async else ''}Anthropic{platform}")
    options = {"base_url": BASE_URL, "max_retries": 0} | _PLATFORMS[platform] | options
    return make(http_client=script.client(httpx_of("anthropic"), is_async), **options)


def tool_use(call_id, name, **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def message(text="Sunny.", content=None, usage=USAGE, **members):
    content = content or [{"type": "text", "text": text}]
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": SERVED_MODEL,
        "content": content,
        "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
        "stop_sequence": None,
        "usage": usage,
    } | members


def _block_events(block):
    kind = block["type"]
    if kind in ("text", "thinking"):
        return block | {kind: ""}, [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
    if "input" in block:
        arguments = pieces(json.dumps(block["input"]))
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in arguments]
    return block, []


def events(whole):
    """The stream that says the same as a whole message."""
    usage = whole["usage"]
    opening = whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    stream = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(whole["content"]):
        start, deltas = _block_events(block)
        stream.append({"type": "content_block_start", "index": index, "content_block": start})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    counts = {"input_tokens": None, "output_tokens": usage["output_tokens"]}
    return [*stream, {"type": "message_delta", "delta": ending, "usage": counts}, {"type": "message_stop"}]


def messages(*args, **kwargs):
    """A message, streamed if the request asks for that."""
    whole = message(*args, **kwargs)
    return lambda body: sse_reply(events(whole)) if body.get("stream") else json_reply(whole)


def aws_frame(payload, **headers):
    fields = b"".join(
        struct.pack(
            f"!B{len(name) + 1}sBH", len(name) + 1, f":{name}".replace("_", "-").encode(), 7, len(value)
        )
        + value.encode()
        for name, value in headers.items()
    )
    body = fields + json.dumps(payload).encode()
    frame = struct.pack("!II", len(body) + 16, len(fields))
    frame += struct.pack("!I", zlib.crc32(frame)) + body
    return frame + struct.pack("!I", zlib.crc32(frame))


def bedrock_stream(stream):
    """Events in AWS's binary framing. Bytes are a frame as they are."""

    def frame(event):
        if isinstance(event, bytes):
            return event
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
        return aws_frame(payload, message_type="event", event_type="chunk")

    headers = {"content-type": "application/vnd.amazon.eventstream", "x-amzn-requestid": "aws-1"}
    return Reply([*map(frame, stream)], 200, headers)


def refusal(status, message="Refused."):
    body = {"type": "error", "error": {"type": "api_error", "message": message}}
    return json_reply(body, status, {"retry-after-ms": "1"})
