"""Replies in the shapes of Bedrock's APIs."""

import base64
import json
import struct
import zlib

from tests.support.http import Reply, json_reply
from tests.support.openai_replies import pieces

MODEL = "amazon.nova-lite-v1:0"
USAGE = {"inputTokens": 23, "outputTokens": 7, "totalTokens": 30}


def frame(kind, payload):
    is_error = kind.endswith("Exception")
    headers = {":message-type": "exception" if is_error else "event", ":content-type": "application/json"}
    headers[":exception-type" if is_error else ":event-type"] = kind
    head = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def chunk(event):
    """An event of InvokeModel's stream."""
    return {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}


def streamed(events):
    frames = [frame(*next(iter(each.items()))) if isinstance(each, dict) else each for each in events]
    return Reply(frames, 200, {"content-type": "application/vnd.amazon.eventstream"})


def message(text="Sunny.", blocks=None, **members):
    output = {"message": {"role": "assistant", "content": blocks or [{"text": text}]}}
    return {"output": output, "stopReason": "end_turn", "usage": USAGE, "metrics": {"latencyMs": 5}} | members


def events(whole, pieces=pieces):
    found = [{"messageStart": {"role": "assistant"}}]
    for index, block in enumerate(whole["output"]["message"]["content"]):
        place, ((kind, value),) = {"contentBlockIndex": index}, block.items()
        if kind == "toolUse":
            start = {name: value[name] for name in ("toolUseId", "name")}
            found.append({"contentBlockStart": place | {"start": {kind: start}}})
            deltas = [{kind: {"input": piece}} for piece in pieces(json.dumps(value["input"]))]
        elif kind == "reasoningContent":
            deltas = [{kind: {"text": piece}} for piece in pieces(value["reasoningText"]["text"])]
            deltas.append({kind: {"signature": "c2ln"}})
        elif kind == "citationsContent":
            deltas = [{"citation": each} for each in value["citations"]]
            deltas += [{"text": piece} for piece in pieces(value["content"][0]["text"])]
        else:
            deltas = [{kind: piece} for piece in pieces(value)]
        found += [{"contentBlockDelta": place | {"delta": delta}} for delta in deltas]
        found.append({"contentBlockStop": place})
    metadata = {name: value for name, value in whole.items() if name not in ("output", "stopReason")}
    return [*found, {"messageStop": {"stopReason": whole["stopReason"]}}, {"metadata": metadata}]


def refusal(status, text="Refused."):
    kind = "ThrottlingException" if status == 429 else "ValidationException"
    return json_reply({"message": text}, status, {"x-amzn-errortype": kind})
