"""What a real Phoenix server makes of our spans. docs/backends.md states the same in words."""

import json
import uuid
from typing import NamedTuple

import pytest

from acceptance.backends.sending import CONVENTIONS, REFERENCE_TURN, REVIEWED_TURN, Usage, send
from acceptance.backends.serving import eventually, fetch_json
from examples import company
from examples.scripted_server import ANSWER, PLAN, REWRITTEN_QUERY
from tests.support.reference import BEST_DOCUMENTS, TREE, embeddings_name

PROJECTS = """{ projects(first: 50) { edges { node {
    name tokenCountPrompt tokenCountCompletion costSummary { total { cost } }
    spans(first: 50) { edges { node {
        name spanKind startTime attributes input { value } output { value } numDocuments
        cumulativeTokenCountTotal costSummary { total { cost } } spanAnnotations { name }
        trace { costSummary { total { cost } } session { sessionId } }
    } } }
} } } }"""


class Project(NamedTuple):
    billed: Usage
    totals: dict
    spans: list

    def named(self, prefix):
        return [span for span in self.spans if span["name"].startswith(prefix)]

    def one(self, prefix):
        (span,) = self.named(prefix)
        return span

    @property
    def kinds(self):
        return {span["name"].split()[0]: span["spanKind"] for span in self.spans}


def nodes(connection):
    return [edge["node"] for edge in connection["edges"]]


@pytest.fixture(scope="module")
def url(phoenix_url):
    return phoenix_url


def ingest(url, script, span_count, convention, **variables):
    name = uuid.uuid4().hex
    billed = send(script, url, convention, OTEL_EXPORTER_OTLP_HEADERS=f"x-project-name={name}", **variables)

    def stored():
        """Costs are worked out after the spans are stored."""
        projects = nodes(fetch_json(f"{url}/graphql", {"query": PROJECTS})["data"]["projects"])
        for project in (project for project in projects if project["name"] == name):
            spans = nodes(project["spans"])
            if len(spans) == span_count and all(s["costSummary"] for s in spans if s["spanKind"] == "llm"):
                return project
        return None

    project = eventually(stored)
    spans = [span | {"attributes": json.loads(span["attributes"])} for span in nodes(project["spans"])]
    return Project(billed, project, sorted(spans, key=lambda span: span["startTime"]))


@pytest.fixture(scope="module", params=CONVENTIONS)
def convention(request):
    return request.param


@pytest.fixture(scope="module")
def turn(url, convention):
    # The one span more is the indexing at start-up.
    return ingest(url, REFERENCE_TURN, len(TREE) + 1, convention)


def test_kinds(turn, convention):
    assert turn.kinds == {
        "invoke_agent": "agent",
        "chat": "llm",
        "execute_tool": "tool",
        "retrieval": "retriever",
        embeddings_name(convention): "embedding",
        "rerank": "unknown" if convention == "genai" else "reranker",
        "SELECT": "unknown",
    }


def test_the_root_has_the_question_and_the_answer(turn, convention):
    root = turn.one("invoke_agent")
    shown = (None, None) if convention == "genai" else ({"value": company.QUESTION}, {"value": ANSWER})
    assert (root["input"], root["output"]) == shown
    assert root["trace"]["session"] == {"sessionId": company.CONVERSATION_ID}


def test_messages_and_tool_calls(turn):
    llm = turn.named("chat")[-1]["attributes"]["llm"]
    system, user, plan, *results = (entry["message"] for entry in llm["input_messages"])
    assert (system["role"], system["content"]) == ("system", company.INSTRUCTIONS)
    assert (user["role"], user["content"]) == ("user", company.QUESTION)
    calls = [entry["tool_call"] for entry in plan["tool_calls"]]
    assert {call["function"]["name"]: json.loads(call["function"]["arguments"]) for call in calls} == PLAN
    assert [(result["role"], result["tool_call_id"]) for result in results] == [
        ("tool", call["id"]) for call in calls
    ]
    assert [entry["message"]["content"] for entry in llm["output_messages"]] == [ANSWER]
    assert len(llm["tools"]) == len(PLAN)


def test_a_tool_and_its_statement(turn, convention):
    tool = turn.one("execute_tool run_sql")
    arguments = tool["attributes"]["tool"]["parameters"] if convention == "genai" else tool["input"]["value"]
    assert (json.loads(arguments) if isinstance(arguments, str) else arguments) == PLAN["run_sql"]
    assert json.loads(tool["output"]["value"]) == [{"revenue": 4200000, "plan": 4500000}]
    assert turn.one("SELECT")["attributes"]["db"]["query"]["text"].endswith("region = ? AND quarter = ?")


def test_documents_and_their_scores(turn, convention):
    retrieval, rerank = turn.one("retrieval"), turn.one("rerank")
    assert (retrieval["input"], retrieval["numDocuments"]) == ({"value": REWRITTEN_QUERY}, company.TOP_K)
    found = [entry["document"] for entry in retrieval["attributes"]["retrieval"]["documents"]]
    texts = {page.id: page.text for page in company.DOCUMENTS}
    assert all(document["content"] == texts[document["id"]] for document in found)
    assert found[0]["score"] == retrieval["attributes"]["app"]["retrieval"]["top_score"]
    if convention == "genai":
        assert not rerank["numDocuments"]
    else:
        kept = [entry["document"] for entry in rerank["attributes"]["reranker"]["output_documents"]]
        assert {document["id"]: document["score"] for document in kept} == dict(
            zip(BEST_DOCUMENTS, (1.0, 0.6), strict=True)
        )


def test_tokens_are_counted_once(turn):
    """Phoenix leaves out embeddings."""
    embedded = sum(
        span["attributes"]["llm"]["token_count"]["prompt"]
        for span in turn.named(("embeddings", "CreateEmbeddings"))
    )
    expected = (turn.billed.input - embedded, turn.billed.output)
    root = turn.one("invoke_agent")
    assert root["attributes"]["llm"]["token_count"]["completion"] == turn.billed.output
    assert root["cumulativeTokenCountTotal"] == sum(expected)
    assert (turn.totals["tokenCountPrompt"], turn.totals["tokenCountCompletion"]) == expected


def test_its_cost_is_ours(turn):
    ours = pytest.approx(sum(span["attributes"]["app"]["cost_usd"] for span in turn.named("chat")))
    assert turn.one("invoke_agent")["trace"]["costSummary"]["total"]["cost"] == ours
    assert turn.totals["costSummary"]["total"]["cost"] == ours


def test_a_guardrail_and_a_score(url, convention):
    project = ingest(url, REVIEWED_TURN, 4, convention)
    kinds = ("unknown", "unknown") if convention == "genai" else ("guardrail", "evaluator")
    assert (project.kinds["apply_guardrail"], project.kinds["evaluate"]) == kinds
    assert project.one("apply_guardrail")["attributes"]["app"]["guardrail"]["decision"] == "allow"
    score = project.one("evaluate")["attributes"]
    if convention == "genai":
        assert score["gen_ai"]["evaluation"]["score"] == {"value": 0.25, "label": "poor"}
    else:
        assert score["evaluations"][0]["evaluation"]["score"] == 0.25
    assert not project.one("invoke_agent")["spanAnnotations"]


def test_documents_keep_their_ids_and_scores_with_content_off(url, convention):
    off = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "NO_CONTENT"}
    retrieval = ingest(url, REFERENCE_TURN, len(TREE) + 1, convention, **off).one("retrieval")
    found = [entry["document"] for entry in retrieval["attributes"]["retrieval"]["documents"]]
    assert [sorted(document) for document in found] == [["id", "score"]] * company.TOP_K
    assert (retrieval["input"], retrieval["output"]) == (None, None)
