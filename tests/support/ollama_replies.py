"""Replies in the shape of Ollama's API."""

import json

from tests.support.http import Reply
from tests.support.openai_replies import pieces

MODEL = "llama3.2"


def message(text="Sunny.", **said):
    ending = {"done": True, "done_reason": "stop", "prompt_eval_count": 23, "eval_count": 7}
    return {"model": MODEL, "message": {"role": "assistant", "content": text, **said}, **ending}


def events(whole, pieces=pieces):
    said = whole["message"]
    deltas = [{name: piece} for name in ("thinking", "content") for piece in pieces(said.get(name, ""))]
    deltas += [{"tool_calls": [call]} for call in said.get("tool_calls", ())]
    empty = {"role": "assistant", "content": ""}
    return [
        *({"model": MODEL, "message": empty | each, "done": False} for each in deltas),
        whole | {"message": empty},
    ]


def streamed(events):
    frames = [json.dumps(each).encode() + b"\n" if isinstance(each, dict) else each for each in events]
    return Reply(frames, 200, {"content-type": "application/x-ndjson"})
