"""A turn with what the reference turn lacks: a guardrail and a score."""

from openai import OpenAI

import spanloom


@spanloom.guardrail("topic", stage="input")
def is_on_topic(question):
    return "revenue" in question


question = "What was EMEA revenue last quarter?"
with spanloom.turn("reviewed", session="conversation-7", user="u-42") as turn:
    is_on_topic(question)
    OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": question}])
spanloom.score(turn.ref, "helpful", 0.25, label="poor", explanation="No source.", source="user")
