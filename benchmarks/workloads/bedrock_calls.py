"""Bedrock's Converse API through boto3."""

from __future__ import annotations

import io
from collections import deque
from typing import Any

import boto3
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Conversation, Prose
from benchmarks.workloads.wire import whole

_MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


def converse(messages: int = 2) -> Workload:
    prose, bodies = Prose(), deque[bytes]()
    conversation = Conversation(prose, messages)
    session = boto3.Session("unused", "unused", region_name="us-east-1")
    client = session.client("bedrock-runtime")
    options = {"modelId": _MODEL, "system": [{"text": conversation.system}]}

    def respond(request: Any, **_: object) -> AWSResponse:
        headers = {"content-type": "application/json", "x-amzn-requestid": "req_1"}
        body = HTTPResponse(io.BytesIO(bodies.popleft()), preload_content=False)
        return AWSResponse(request.url, 200, headers, body)

    client.meta.events.register("before-send", respond)  # botocore sends nothing once it has an answer.

    def prepare() -> list[dict[str, Any]]:
        sent, answer = conversation.turn()
        read, written = prose.random.randrange(20, 9000), prose.random.randrange(10, 900)
        reply = {
            "output": {"message": _message("assistant", answer)},
            "stopReason": "end_turn",
            "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
            "metrics": {"latencyMs": written},
        }
        bodies.extend(whole(reply).frames)
        return [_message(each["role"], each["content"]) for each in sent]

    return Workload(prepare, lambda sent: client.converse(messages=sent, **options))


def _message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "content": [{"text": text}]}
