"""A small support assistant for a made-up shop. Its model is a script, so it needs no key or network.

`demo_traffic.py` plays an afternoon of it, and changes `conditions` on the way. To have the fault
behind the wrong answer outside that, set HELPDESK_INDEX=with-archive.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import httpx2
import openai

import spanloom

Json = dict[str, Any]


@dataclass
class Conditions:
    version: str = "1.4"
    archive_is_indexed: bool = False
    order_service_is_down: bool = False
    wait: Callable[[float], None] = lambda seconds: None  # stands for time spent on the network


conditions = Conditions(archive_is_indexed=os.environ.get("HELPDESK_INDEX") == "with-archive")

INSTRUCTIONS = "You answer questions for an online shop. Use the tools, and be brief."
# By version: the model, and its instructions.
RELEASES = {
    "1.4": ("gpt-4o-mini", INSTRUCTIONS),
    "1.5": ("gpt-4.1-mini", INSTRUCTIONS + " Apologise for any trouble, and offer more help."),
}
# Each has an id, a date and a text.
PAGES = [
    ("refund-policy", "2026-09-01", "You can ask for a refund within 14 days of delivery."),
    ("shipping-times", "2026-06-12", "Shipping takes two to four working days."),
    ("shipping-costs", "2026-06-12", "Shipping is free above 50 euros, and costs 4 euros below that."),
    ("password-reset", "2025-11-03", "To reset your password, follow the link on the sign-in page."),
    ("warranty-terms", "2026-02-20", " ".join(["The warranty covers defects for two years."] * 12)),
]
ARCHIVE = [("refund-policy-2023", "2023-01-10", "You have 60 days to return an item for a refund.")]
MAX_TOKENS = 100


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z]{4,}", text.lower()))


@spanloom.tool(side_effect="read")
def search_docs(query: str) -> str:
    pages = PAGES + ARCHIVE if conditions.archive_is_indexed else PAGES
    snapshot = "with-archive" if conditions.archive_is_indexed else "current"
    with spanloom.retrieval("help-centre", query=query, top_k=2, index_snapshot=snapshot) as search:
        conditions.wait(0.08)
        found = [
            {
                "id": name,
                "score": score,
                "text": text,
                "metadata": {"source": f"help/{name}.md", "date": date},
            }
            for name, date, text in pages
            if (score := round(len(_words(query) & _words(text)) / max(len(_words(query)), 1), 3))
        ]
        found = sorted(found, key=lambda page: -page["score"])[:2]
        search.set(documents=found)
    return found[0]["text"] if found else "I found nothing on that."


@spanloom.tool(side_effect="read")
def order_status(order: str) -> str:
    conditions.wait(9 if conditions.order_service_is_down else 0.2)
    return "Error: upstream 503" if conditions.order_service_is_down else f"Order {order} is on its way."


@spanloom.tool(side_effect="write")
def cancel_order(order: str) -> str:
    conditions.wait(0.3)
    return f"Order {order} is cancelled."


TOOLS = {"search_docs": search_docs, "order_status": order_status, "cancel_order": cancel_order}


def _decide(last: Json) -> tuple[Json, str]:
    """The model picks a tool for a question, and repeats a tool's result as its answer."""
    text = last["content"]
    if last["role"] == "tool":
        text = "Your order should arrive soon." if text.startswith("Error") else text
        return {"content": text[: 4 * MAX_TOKENS]}, "length" if len(text) > 4 * MAX_TOKENS else "stop"
    name, arguments = "search_docs", {"query": text}
    if order := re.search("A[0-9]+", text):
        name, arguments = "cancel_order" if "cancel" in text else "order_status", {"order": order[0]}
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}
    return {"tool_calls": [call]}, "tool_calls"


def _scripted_model(request: httpx2.Request) -> httpx2.Response:
    body = json.loads(request.content)
    conditions.wait(0.6)
    usage = {"prompt_tokens": len(request.content) // 4}
    if "input" in body:
        vectors = [{"index": index, "embedding": [0.6, 0.8]} for index in range(len(body["input"]))]
        return httpx2.Response(200, json={"model": body["model"], "data": vectors, "usage": usage})
    message, reason = _decide(body["messages"][-1])
    usage["completion_tokens"] = len(json.dumps(message)) // 4
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    reply = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "model": body["model"],
        "choices": [choice],
        "usage": usage,
    }
    return httpx2.Response(200, json=reply)


client = openai.OpenAI(
    api_key="unused",
    base_url="http://127.0.0.1/v1",
    http_client=httpx2.Client(transport=httpx2.MockTransport(_scripted_model)),
)


def index_pages() -> None:
    client.embeddings.create(model="text-embedding-3-small", input=[text for _, _, text in PAGES])


def answer(question: str, history: Sequence[Json] = ()) -> str:
    model, instructions = RELEASES[conditions.version]
    tools: Any = [{"type": "function", "function": {"name": name}} for name in TOOLS]
    said: Any = [{"role": "system", "content": instructions}, *history, {"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model=model, messages=said, tools=tools, max_tokens=MAX_TOKENS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        said.append(message.to_dict())
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            said.append({"role": "tool", "tool_call_id": call.id, "content": result})
