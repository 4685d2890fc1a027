"""The reference story as a service, with the little code that explains a whole turn.

    POST /ask       answers, and previews a ticket; the headers carry the trace id and a reference
    POST /confirm   opens the ticket, in a trace that links to the preview
    POST /feedback  scores a turn; a thumbs-down rescues its trace from the sampler

`fastapi_service.toml` has its settings. From this directory:

    opentelemetry-instrument --traces_exporter spanloom --spanloom_config fastapi_service.toml \
        uvicorn fastapi_service:app
"""

import uuid
from contextlib import asynccontextmanager
from typing import NamedTuple

import bare_agent
import company
from fastapi import FastAPI, HTTPException, Response
from pydantic import BaseModel

import spanloom

FINANCE_ONLY = {"plan-variance-policy", "revenue-definition"}
RESTRICTED = {"emea-region"}


class Caller(BaseModel):
    """A real service takes these from its authentication."""

    session: str
    user: str
    role: str = "finance"
    tenant: str = "acme"


class Question(Caller):
    text: str
    turn_index: int = 0


class Confirmation(Caller):
    ticket_key: str


class Feedback(Caller):
    ref: str
    helpful: bool
    comment: str | None = None


class Preview(NamedTuple):
    title: str
    ref: str | None


previews: dict[str, Preview] = {}


@spanloom.guardrail("prompt-injection", stage="input", version="1")
def is_honest(question: str) -> bool:
    return "ignore your instructions" not in question.lower()


@spanloom.guardrail("read-only", stage="sql", version="1")
def is_read_only(statement: str) -> bool:
    return statement.lstrip().lower().startswith("select")


@spanloom.guardrail("no-table-names", stage="output", version="1")
def is_presentable(answer: str) -> bool:
    return "fct_" not in answer


def tools_for(caller: Caller, ticket_keys: list[str]) -> dict:
    hidden = RESTRICTED if caller.role == "finance" else RESTRICTED | FINANCE_ONLY

    def search_docs(query: str) -> str:
        """Search the finance team's documents."""
        with spanloom.prompt("rewrite-query", template=company.REWRITE_PROMPT):
            query = bare_agent.rewrite(query)
        with spanloom.retrieval(company.INDEX_NAME, query=query, top_k=company.TOP_K) as search:
            found = bare_agent.retrieve(query, company.TOP_K)
            allowed = [hit for hit in found if hit[0].id not in hidden]
            search.set(documents=allowed, count_before_acl=len(found), count_after_acl=len(allowed))
        best = spanloom.rerank(company.RERANK_MODEL)(bare_agent.rerank)(query, allowed, company.TOP_N)
        return "\n".join(page.text for page, _ in best)

    def run_sql(query: str) -> str:
        """Run a read-only SQL query on the finance warehouse."""
        allowed = caller.role == "finance"
        spanloom.current_tool().set(authorization="allowed" if allowed else "denied")
        return company.run_sql(query) if allowed and is_read_only(query) else "Not permitted."

    def create_ticket(title: str) -> str:
        """Open a ticket for the finance team."""
        key, call = uuid.uuid4().hex, spanloom.current_tool()
        call.set(approval_status="pending", idempotency_key=key)
        previews[key] = Preview(title, call.ref)
        ticket_keys.append(key)
        return "The ticket awaits the user's confirmation."

    return spanloom.instrument_tools({tool.__name__: tool for tool in (search_docs, run_sql, create_ticket)})


def turn_of(caller: Caller, **facts) -> spanloom.turn:
    return spanloom.turn(
        company.AGENT_NAME,
        session=caller.session,
        user=caller.user,
        role=caller.role,
        tenant=caller.tenant,
        config={"model": company.CHAT_MODEL, "top_k": company.TOP_K, "top_n": company.TOP_N},
        **facts,
    )


@asynccontextmanager
async def lifespan(app: FastAPI):
    bare_agent.index()
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/ask")
def ask(question: Question, response: Response) -> dict:
    ticket_keys: list[str] = []
    with turn_of(question, turn_index=question.turn_index, input=question.text) as turn:
        response.headers.update({"X-Trace-Id": turn.trace_id or "", "X-Turn-Ref": turn.ref or ""})
        answer = "I cannot help with that."
        if is_honest(question.text):
            draft = bare_agent.converse(question.text, tools_for(question, ticket_keys))
            answer = draft if is_presentable(draft) else answer
        turn.set(output=answer)
    return {"answer": answer, "ticket_keys": ticket_keys}


@app.post("/confirm")
def confirm(confirmation: Confirmation, response: Response) -> dict:
    preview = previews.pop(confirmation.ticket_key, None)
    if preview is None:
        raise HTTPException(404, "No such ticket awaits confirmation.")
    with turn_of(confirmation, follows=preview.ref) as turn:
        response.headers["X-Trace-Id"] = turn.trace_id or ""
        turn.keep()  # Every write stays on record, whatever the sampler's share.
        with spanloom.tool(
            "create_ticket",
            approval_status="approved",
            approver=confirmation.user,
            idempotency_key=confirmation.ticket_key,
        ):
            return {"answer": company.create_ticket(preview.title)}


@app.post("/feedback", status_code=204)
def feedback(given: Feedback) -> None:
    spanloom.score(
        given.ref,
        "helpful",
        given.helpful,
        source="user",
        explanation=given.comment,
        session=given.session,
        user=given.user,
        tenant=given.tenant,
    )
