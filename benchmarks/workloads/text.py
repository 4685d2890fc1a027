"""Seeded business prose that does not repeat, with the figures and dates that keep a redactor busy."""

from __future__ import annotations

import json
import random
from collections import deque
from typing import Any

_ENGLISH = (
    "Revenue in {region} was ${amount:,} for the quarter ending {date}, {share:.1f}% against plan.",
    "Why did {product} bookings in {region} move by {share:.1f}% after {date}?",
    "The {product} team closed {count} renewals, and the largest came to EUR {amount:,}.",
    "Invoice INV-{amount} was issued on {date} and is now {count} days overdue.",
    'The policy says that "{product} discounts need a second approval" once they pass {share:.0f}%.',
    "Finance expects the gap in {region} to narrow as delayed {product} contracts are signed.",
    "Most of the change comes from {product}, where two large customers moved their start dates.",
    "Next steps:\n- confirm the {region} forecast\n- review {count} open {product} orders by {date}",
    "Margins held up better than the team had feared, although {product} support costs rose in {region}.",
)
_OTHER_SCRIPTS = (
    "{date}までの四半期の{region}の売上は{amount:,}円で、計画比{share:.1f}%でした。",
    "Выручка {product} в регионе {region} на {date} составила {amount} ₽, это {share:.1f}% плана.",
    "Der Umsatz für {product} stieg bis {date} um {share:.1f} % – größtenteils über {count} Verträge 📈.",
    "بلغت إيرادات {product} في {region} نحو {amount} درهم بتاريخ {date}.",
)
_CONTACT = "Send questions to {product}.desk{count}@example.com or call +1 415 555 0{count}."
_CONTACT_SHARE = 0.01
_REGIONS = ("EMEA", "APAC", "North America", "Iberia", "the Nordics", "Brazil", "Japan", "Benelux")
_PRODUCTS = ("storage", "analytics", "payments", "licensing", "consulting", "hardware", "training")


class Prose:
    def __init__(self, is_ascii: bool = True) -> None:
        self.random = random.Random(1)
        self._sentences = _ENGLISH if is_ascii else _OTHER_SCRIPTS

    def __call__(self, characters: int) -> str:
        """Whole sentences, to at least this length."""
        text = self._sentence()
        while len(text) < characters:
            text += " " + self._sentence()
        return text

    def identifier(self, prefix: str) -> str:
        return f"{prefix}{self.random.getrandbits(96):024x}"

    def pieces(self, count: int) -> list[str]:
        """Token-sized pieces of a reply."""
        text = self(count * 4)
        return [text[start : start + 4] for start in range(0, count * 4, 4)]

    def _sentence(self) -> str:
        pick = self.random
        template = _CONTACT if pick.random() < _CONTACT_SHARE else pick.choice(self._sentences)
        return template.format(
            region=pick.choice(_REGIONS),
            product=pick.choice(_PRODUCTS),
            amount=pick.randrange(10_000, 90_000_000),
            share=pick.uniform(1, 120),
            count=pick.randrange(100, 200),
            date=f"{pick.randrange(2021, 2028)}-{pick.randrange(1, 13):02}-{pick.randrange(1, 29):02}",
        )


class Conversation:
    """Gains the last answer and a new question at each turn, and forgets its oldest two to keep its size.

    Long ones average 1 KB a message. With `is_kept` false, every message is new at every turn.
    """

    def __init__(self, prose: Prose, messages: int, is_kept: bool = True) -> None:
        self._prose, self._is_kept = prose, is_kept
        self._question, self._answer = (300, 1600) if messages > 2 else (60, 200)
        self._history: deque[tuple[str, str]] = deque(maxlen=messages - 1)
        self.system = prose(self._question)
        self._restart()

    def _restart(self) -> None:
        for _ in range((self._history.maxlen or 0) // 2):
            self._history += [("user", self._prose(self._question)), ("assistant", self._prose(self._answer))]

    def turn(self) -> tuple[list[dict[str, Any]], str]:
        """The messages to send, after the system prompt, and the answer that they will get."""
        if not self._is_kept:
            self._restart()
        self._history.append(("user", self._prose(self._question)))
        messages = [{"role": role, "content": text} for role, text in self._history]
        answer = self._prose(self._answer)
        self._history.append(("assistant", answer))
        # As if read from a database, so that nothing can be recognised by its identity.
        return json.loads(json.dumps(messages)), answer


def tool_schemas(prose: Prose, count: int) -> list[dict[str, Any]]:
    def schema(number: int) -> dict[str, Any]:
        properties = {
            "query": {"type": "string", "description": prose(40)},
            "region": {"type": "string", "enum": list(_REGIONS)},
            "limit": {"type": "integer", "description": "How many rows to return."},
        }
        parameters = {"type": "object", "properties": properties, "required": ["query"]}
        return {"name": f"look_up_{number}", "description": prose(120), "parameters": parameters}

    return [schema(number) for number in range(count)]
