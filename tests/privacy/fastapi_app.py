"""A service with a LangGraph agent and no tracing code, and requests with a marker in every input."""

import sqlalchemy
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from langchain_core.output_parsers import JsonOutputParser
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

engine = sqlalchemy.create_engine(
    "sqlite://", poolclass=sqlalchemy.StaticPool, connect_args={"check_same_thread": False}
)
with engine.begin() as setup:
    setup.execute(sqlalchemy.text("CREATE TABLE notes (text TEXT UNIQUE)"))


def save_note(text: str) -> str:
    """Saves a MARKER-description."""
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text("INSERT INTO notes VALUES (:text)"), {"text": text})
    return "MARKER-result"


model = ChatOpenAI(model="gpt-4o-mini")
agent = create_agent(model, [save_note], system_prompt="MARKER-instructions", name="assistant")
app = FastAPI()


class Question(BaseModel):
    text: str
    user: str


@app.post("/ask")
async def ask(question: Question):
    config = {
        "configurable": {"user_id": question.user, "thread_id": question.user},
        "metadata": {"topic": question.text},
    }
    state = await agent.ainvoke({"messages": [("user", question.text)]}, config)
    return state["messages"][-1].content


@app.post("/parse")
def parse(question: Question):
    return (model | JsonOutputParser()).invoke(question.text)


@app.post("/wrap")
def wrap(question: Question):
    try:
        return parse(question)
    except ValueError as error:
        raise RuntimeError(f"Unusable: {error.llm_output[-20:]}") from error


@app.post("/refuse")
def refuse(question: Question):
    try:
        return parse(question)
    except ValueError as error:
        raise HTTPException(502, str(error)) from None


@app.post("/unrelated")
def unrelated():
    raise OSError("The disk is full")


if __name__ == "__main__":
    client = TestClient(app, raise_server_exceptions=False)
    body = {"text": "MARKER-question", "user": "MARKER@example.com"}
    # The second note is the same as the first, so the database refuses it.
    for path in ("ask", "ask", "parse", "wrap", "refuse", "unrelated"):
        print(client.post(f"/{path}?page=2&api_key=MARKER-key", json=body).status_code)
    print(client.post("/ask", json={"text": ["MARKER-invalid"]}).status_code)
