"""However a server slices a reply into events, the record is that of the plain reply."""

import json
import random

import msgspec
import pytest

from spanloom.formats.anthropic.messages import MESSAGES
from spanloom.formats.bedrock.converse import CONVERSE
from spanloom.formats.bedrock.invoke import TEXT
from spanloom.formats.cohere.chat import CHAT_V1, CHAT_V2
from spanloom.formats.gemini.generate import GENERATE_STREAM
from spanloom.formats.gemini.interactions import INTERACTIONS
from spanloom.formats.ollama import CHAT as OLLAMA
from spanloom.formats.openai.chat import CHAT
from spanloom.formats.openai.responses import RESPONSES
from tests.support import (
    anthropic_replies,
    bedrock_replies,
    cohere_replies,
    google_replies,
    ollama_replies,
    openai_replies,
)
from tests.support.variants import variants

WORDS = ("Do", " not", " refund", " it.", "\n", " ", "é漢😀", '"', "{")


class Draw(random.Random):
    """Remembers each text that it makes, since the record must hold them all."""

    def __init__(self, seed):
        super().__init__(seed)
        self.texts = []

    def text(self):
        self.texts.append("t" + "".join(self.choices(WORDS, k=self.randint(1, 5))))
        return self.texts[-1]

    def maybe(self):
        return self.random() < 0.5

    def pieces(self, text):
        edges = [0, *sorted(self.choices(range(len(text) + 1), k=self.randint(0, 4))), len(text)]
        return [text[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007

    def calls(self):
        """Ids, names and arguments. Two calls may have the same name."""
        return [
            (f"c{n}", self.choice("fg"), {"q": self.text(), "n": [n, True]})
            for n in range(self.randint(0, 3))
        ]

    def citations(self):
        return [{"url": f"http://a.test/{n}", "title": self.text()} for n in range(self.randint(0, 2))]

    def interleaved(self, streams):
        """Keeps each stream's order, and the order of their first events."""
        streams, started, result = [list(each) for each in streams], 0, []
        while any(streams):
            at = self.choice([n for n, each in enumerate(streams[: started + 1]) if each])
            started = max(started, at + 1)
            result.append(streams[at].pop(0))
        return result


def chat_choice(draw, index):
    text, deltas = draw.text(), [{"role": "assistant"}]
    message = {"role": "assistant", "content": text}
    if (
        style := draw.choice([None, "reasoning", "reasoning_content", "reasoning_details", "blocks"])
    ) is not None:

        def thinking(thought):
            if style == "blocks":
                return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]}
            return {style: [{"type": "reasoning.text", "text": thought}] if "details" in style else thought}

        message |= thinking(thought := draw.text())
        deltas += map(thinking, draw.pieces(thought))
        if style == "blocks":
            message["content"].append({"type": "text", "text": text})
    deltas += [{"content": [{"type": "text", "text": p}] if draw.maybe() else p} for p in draw.pieces(text)]
    message["annotations"] = [{"type": "url_citation", "url_citation": each} for each in draw.citations()]
    deltas += [{"annotations": [each]} for each in message["annotations"]]
    message["tool_calls"] = [openai_replies.tool_call(at, name, **given) for at, name, given in draw.calls()]
    numbering, repeats_id = draw.choice([lambda n: n, lambda n: 0, lambda n: None]), draw.maybe()
    streams = []
    for n, call in enumerate(message["tool_calls"]):
        head = {"index": numbering(n), "id": call["id"] if repeats_id else ""}
        rest = [head | {"function": {"arguments": p}} for p in draw.pieces(call["function"]["arguments"])]
        streams.append([head | call | {"function": {"name": call["function"]["name"]}}, *rest])
    can_mix = repeats_id or numbering(1) == 1
    pieces = draw.interleaved(streams) if can_mix else [piece for each in streams for piece in each]
    deltas += [{"tool_calls": [piece]} for piece in pieces]
    reason = draw.choice(["stop", "tool_calls", "length", ""])
    empty = {"refusal": "", "function_call": {"name": "", "arguments": ""}, "audio": {"id": "", "data": ""}}
    filler = empty if draw.maybe() else {}
    events = [{"index": index, "delta": filler | delta, "finish_reason": None} for delta in deltas]
    events.append({"index": index, "delta": {}, "finish_reason": reason})
    return {"index": index, "message": filler | message, "finish_reason": reason}, events


def chat(draw):
    choices, streams = zip(*(chat_choice(draw, index) for index in range(draw.randint(1, 2))), strict=True)
    whole = openai_replies.completion(choices=list(choices))
    events = [whole | {"choices": [piece], "usage": None} for piece in draw.interleaved(streams)]
    return whole, [*events, whole | {"choices": []}]


def responses(draw):
    summary = [{"type": "summary_text", "text": draw.text()}]
    cited = [{"type": "url_citation"} | each for each in draw.citations()]
    items = [
        {"type": "reasoning", "summary": summary},
        {"type": "message", "content": [{"type": "output_text", "text": draw.text(), "annotations": cited}]},
        {"type": "mcp_call", "id": "m", "arguments": json.dumps({"q": draw.text()}), "error": draw.text()},
        *(
            {"type": "function_call", "call_id": at, "name": name, "arguments": json.dumps(given)}
            for at, name, given in draw.calls()
        ),
    ]
    whole = openai_replies.response(output=items)
    streams = [
        [
            {"type": "response.output_item.added", "output_index": n, "item": {"type": item["type"]}},
            {"type": "response.output_text.delta", "output_index": n, "delta": "Do"},
            {"type": "response.output_item.done", "output_index": n, "item": item},
        ]
        for n, item in enumerate(items)
    ]
    # Some servers leave the items out of the last event.
    last = {"type": "response.completed", "response": whole | {"output": []} if draw.maybe() else whole}
    return whole, [*draw.interleaved(streams), last]


def anthropic(draw):
    found = [{"type": "web_search_result"} | each for each in draw.citations()]
    blocks = [
        {"type": "thinking", "thinking": draw.text()},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": draw.text()}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": found},
        {"type": "text", "text": draw.text(), "citations": draw.citations()},
        *(anthropic_replies.tool_use(at, name, **given) for at, name, given in draw.calls()),
    ]
    whole, streams = anthropic_replies.message(content=blocks), []
    for index, block in enumerate(blocks):
        kind, start, deltas = block["type"], block, []
        if kind in ("text", "thinking"):
            start = {"type": kind, kind: ""}
            deltas = [{"type": "citations_delta", "citation": each} for each in block.get("citations", ())]
            deltas += [{"type": f"{kind}_delta", kind: piece} for piece in draw.pieces(block[kind])]
        elif "input" in block:
            start = block | {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": p}
                for p in draw.pieces(json.dumps(block["input"]))
            ]
        streams.append([{"type": "content_block_start", "index": index, "content_block": start}])
        streams[-1] += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
    first, *_, ending, last = anthropic_replies.events(whole)
    return whole, [first, *draw.interleaved(streams), ending, last]


def gemini(draw):
    parts = [
        {"text": draw.text(), "thought": True},
        {"toolCall": {"id": "s", "args": {"q": draw.text()}}},
        {"text": draw.text()},
    ]
    pieces = []
    for part in parts:
        pieces += [part | {"text": p} for p in draw.pieces(part["text"])] if "text" in part else [part]
    for at, name, given in draw.calls():
        parts.append(google_replies.function_call(at, name, **given))
        paths = [{"jsonPath": "$.q", "stringValue": piece} for piece in draw.pieces(given["q"])]
        paths += [
            {"jsonPath": "$.n[0]", "numberValue": given["n"][0]},
            {"jsonPath": "$['n'][1]", "boolValue": True},
        ]
        in_pieces = [{"id": at, "name": name}, *({"partialArgs": [path]} for path in paths), {}]
        pieces += [{"functionCall": each} for each in in_pieces] if draw.maybe() else [parts[-1]]
    chunks = [{"web": {"uri": each["url"], "title": each["title"]}} for each in draw.citations()]
    whole = google_replies.content(parts=parts)
    whole["candidates"][0]["groundingMetadata"] = {"groundingChunks": chunks}
    candidates = [{"content": {"parts": [piece]}} for piece in pieces]
    candidates += [
        {"groundingMetadata": {"groundingChunks": chunks[n * draw.maybe() : n + 1]}}
        for n in range(len(chunks))
    ]
    events = [
        whole | {"candidates": [each], "usageMetadata": {"trafficType": "ON_DEMAND"}} for each in candidates
    ]
    return whole, [*events, whole | {"candidates": [{"finishReason": "STOP"}]}]


def interactions(draw):
    answer = {"type": "text", "text": draw.text(), "annotations": draw.citations()}
    image = {"type": "image", "mime_type": "image/png", "data": "AAAA"}
    content = draw.choice([[answer], [image, answer], [answer, image]])
    steps = [
        {"type": "thought", "summary": [{"type": "text", "text": draw.text()}]},
        {"type": "model_output", "content": content},
        *(
            {"type": "function_call", "id": at, "name": name, "arguments": given}
            for at, name, given in draw.calls()
        ),
    ]
    whole = google_replies.interaction(
        steps=[steps[0], {"type": "model_output", "content": [answer]}, *steps[2:]]
    )
    events = [e for e in google_replies.interaction_events(whole) if e.get("index") != 1 or "step" in e]
    texts = [{"type": "text", "text": piece} for piece in draw.pieces(answer["text"])]
    notes = [{"type": "text_annotation_delta", "annotations": [each]} for each in answer["annotations"]]
    said = draw.interleaved([texts, notes] if notes else [texts])
    deltas = [delta for item in content for delta in (said if item is answer else [item])]
    events[-1:-1] = [{"event_type": "step.delta", "index": 1, "delta": delta} for delta in deltas]
    return whole | {"steps": steps}, events


def cohere_v2(draw):
    calls = [openai_replies.tool_call(at, name, **given) for at, name, given in draw.calls()]
    whole = cohere_replies.message(draw.text(), calls)
    said = whole["message"]
    if not calls:
        said["content"].insert(0, {"type": "thinking", "thinking": draw.text()})
    said["citations"] = [{"sources": [{"id": "doc:0", "document": each}]} for each in draw.citations()]
    events = cohere_replies.events(whole)
    events[-1:-1] = [
        {"type": "citation-start", "index": n, "delta": {"message": {"citations": each}}}
        for n, each in enumerate(said["citations"])
    ]
    return whole, events


def cohere_v1(draw):
    calls = [{"name": name, "parameters": given} for _, name, given in draw.calls()]
    whole = cohere_replies.message_v1(draw.text(), tool_calls=calls, citations=[{"text": draw.text()}])
    return whole, cohere_replies.events_v1(whole)


def ollama(draw):
    calls = [{"function": {"name": name, "arguments": arguments}} for _, name, arguments in draw.calls()]
    whole = ollama_replies.message(
        draw.text(), thinking=draw.text() if draw.maybe() else "", tool_calls=calls
    )
    return whole, ollama_replies.events(whole, draw.pieces)


def converse(draw):
    blocks = [{"reasoningContent": {"reasoningText": {"text": draw.text()}}}] if draw.maybe() else []
    blocks.append({"text": draw.text()})
    if draw.maybe():
        citation = {"source": "a.md", "sourceContent": [{"text": draw.text()}]}
        blocks.append({"citationsContent": {"content": [{"text": draw.text()}], "citations": [citation]}})
    blocks += [
        {"toolUse": {"toolUseId": id, "name": name, "input": given}} for id, name, given in draw.calls()
    ]
    cached = draw.randint(0, 2)
    usage = bedrock_replies.USAGE | {"cacheWriteInputTokens": cached, "totalTokens": 30 + cached}
    usage["cacheDetails"] = [{"ttl": draw.choice(["5m", "1h"]), "inputTokens": cached}]
    whole = bedrock_replies.message(blocks=blocks, usage=usage, serviceTier={"type": "flex"})
    return whole, bedrock_replies.events(whole, draw.pieces)


def bedrock_text(draw):
    member, reason = draw.choice([("generation", "stop_reason"), ("outputText", "completionReason")])
    text, ending = draw.text(), {reason: draw.choice(["stop", "LENGTH"])}
    choices = [{member: text} | ending, *({member: piece} for piece in draw.pieces(text)), ending]
    whole, *events = [{"outputs": [each]} for each in choices] if draw.maybe() else choices
    return whole, events


FORMATS = {
    ollama: OLLAMA,
    converse: CONVERSE,
    bedrock_text: TEXT,
    chat: CHAT,
    responses: RESPONSES,
    anthropic: MESSAGES,
    gemini: GENERATE_STREAM,
    interactions: INTERACTIONS,
    cohere_v1: CHAT_V1,
    cohere_v2: CHAT_V2,
}


@pytest.mark.parametrize("content", [False, True], ids=["metadata", "content"])
@pytest.mark.parametrize("make", FORMATS, ids=lambda make: make.__name__)
def test_a_stream_gives_the_record_of_the_plain_reply(make, content):
    endpoint = FORMATS[make]
    for seed in range(100):
        draw = Draw(seed)
        whole, events = make(draw)
        plain, streamed, assembler = (
            endpoint.new_record(),
            endpoint.new_record(),
            endpoint.new_assembler(content),
        )
        endpoint.read_reply(plain, whole, content)
        decoded = msgspec.json.decode(json.dumps(events), type=list[assembler.event_type])
        while decoded:
            size = draw.randint(1, 20)
            assembler.add(decoded[:size])
            del decoded[:size]
        endpoint.read_reply(streamed, assembler.reply(), content)
        assert streamed.present() == plain.present(), seed
        recorded = json.dumps(plain.present())
        assert [json.dumps(text) in recorded for text in draw.texts] == [content] * len(draw.texts), seed


@pytest.mark.parametrize("make", FORMATS, ids=lambda make: make.__name__)
def test_an_odd_value_in_any_place_raises_nothing(make):
    endpoint, (whole, events) = FORMATS[make], make(Draw(5))
    odd_values = ("x", -1, [[]], {"type": []})
    for reply in variants(whole, odd_values):
        endpoint.read_reply(record := endpoint.new_record(), reply, True)
        assert all(type(each["id"]) is str for each in record.documents or ())
    for changed in variants(events, odd_values[-2:]):
        assembler = endpoint.new_assembler(True)
        assembler.add([msgspec.convert(each, assembler.event_type) for each in changed if type(each) is dict])
        endpoint.read_reply(endpoint.new_record(), assembler.reply(), True)
