"""What the scripted model says, and the application's one tool."""

import sqlalchemy

import spanloom
from tests.support import openai_replies as replies

QUESTION, ANSWER, INSTRUCTIONS = "MARKER-question", "The MARKER-answer", "MARKER-instructions"
USER, SESSION, TENANT = "MARKER-user", "session-7", "acme"


def answer(body):
    if body.get("tools") and body["messages"][-1]["role"] == "user":
        return replies.chat(tool_calls=[replies.tool_call("c1", "lookup", city="MARKER-argument")])(body)
    return replies.chat(ANSWER)(body)


def asking_for(*names):
    calls = [replies.tool_call(f"c{number}", name, city="MARKER") for number, name in enumerate(names)]
    return lambda body: replies.chat(tool_calls=calls if body["messages"][-1]["role"] == "user" else None)(
        body
    )


def lookup(city: str) -> str:
    """Finds the MARKER-description."""
    with (
        spanloom.retrieval("cities", query=city),
        sqlalchemy.create_engine("sqlite://").connect() as database,
    ):
        database.execute(sqlalchemy.text("SELECT :city"), {"city": city})
    return "MARKER-result"


def failing():
    def lookup(city: str) -> str:
        """Finds the MARKER-description."""
        raise LookupError(f"There is no city called {city}")

    return lookup
