"""What a real MLflow server makes of our spans. docs/backends.md states the same in words."""

import json
import uuid
from typing import NamedTuple

import pytest

from acceptance.backends.sending import CACHED_TURN, CONVENTIONS, REFERENCE_TURN, REVIEWED_TURN, send
from acceptance.backends.serving import fetch_json, free_port, program, running
from examples import company
from examples.scripted_server import ANSWER, PLAN, REWRITTEN_QUERY
from tests.support.reference import TREE, embeddings_name


class Trace(NamedTuple):
    info: dict
    spans: list

    def named(self, prefix):
        """The attributes of these spans."""
        return [members(span["attributes"]) for span in self.spans if span["name"].startswith(prefix)]

    def one(self, prefix):
        (attributes,) = self.named(prefix)
        return attributes

    def total(self, name):
        return json.loads(self.info["trace_metadata"][f"mlflow.trace.{name}"])


def members(pairs):
    return {pair["key"]: plain(pair["value"]) for pair in pairs}


def plain(value):
    ((kind, held),) = value.items()
    if kind == "kvlist_value":
        return members(held.get("values", ()))
    return [plain(item) for item in held.get("values", ())] if kind == "array_value" else held


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    options = f"server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
    settings = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    with running(
        [program("mlflow"), *options.split()], f"{url}/health", tmp_path_factory.mktemp("mlflow"), **settings
    ):
        yield url


def ingest(url, script, convention, **variables):
    """What the model server billed, and the traces by the first word of their root's name."""
    created = fetch_json(f"{url}/api/2.0/mlflow/experiments/create", {"name": uuid.uuid4().hex})
    header = f"x-mlflow-experiment-id={created['experiment_id']}"
    billed = send(script, url, convention, OTEL_EXPORTER_OTLP_HEADERS=header, **variables)
    api = f"{url}/api/3.0/mlflow/traces"
    search = {"locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": created}]}
    traces = {}
    for info in fetch_json(f"{api}/search", search)["traces"]:
        spans = fetch_json(f"{api}/get?trace_id={info['trace_id']}")["trace"]["spans"]
        spans.sort(key=lambda span: int(span["start_time_unix_nano"]))
        traces[spans[0]["name"].split()[0]] = Trace(info, spans)
    return billed, traces


@pytest.fixture(scope="module", params=CONVENTIONS)
def convention(request):
    return request.param


@pytest.fixture(scope="module")
def sent(url, convention):
    return ingest(url, REFERENCE_TURN, convention)


@pytest.fixture
def turn(sent):
    return sent[1]["invoke_agent"]


def test_kinds(turn, convention):
    kinds = {
        "invoke_agent": "AGENT",
        "execute_tool": "TOOL",
        embeddings_name(convention): "EMBEDDING",
        "SELECT": None,
    }
    if convention == "genai":
        kinds |= {"chat": "CHAT_MODEL", "retrieval": None, "rerank": "LLM"}
    else:
        kinds |= {"chat": "LLM", "retrieval": "RETRIEVER", "rerank": "RERANKER"}
    assert len(turn.spans) == len(TREE)
    assert {name: turn.named(name)[0].get("mlflow.spanType") for name in kinds} == kinds


def test_the_trace_has_the_question_the_answer_and_the_conversation(turn, convention):
    question, answer = (json.loads(turn.info[f"{side}_preview"]) for side in ("request", "response"))
    if convention == "genai":
        question, answer = (messages[-1]["parts"][0]["content"] for messages in (question, answer))
    assert (question, answer) == (company.QUESTION, ANSWER)
    assert turn.info["trace_metadata"]["mlflow.trace.session"] == company.CONVERSATION_ID


def test_messages_and_tool_calls(turn):
    chat = turn.named("chat")[-1]
    sent = chat["mlflow.spanInputs"]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool", "tool", "tool"]
    assert {part["name"]: part["arguments"] for part in sent[2]["parts"]} == PLAN
    assert chat["mlflow.spanOutputs"][0]["parts"] == [{"type": "text", "content": ANSWER}]
    tool = turn.one("execute_tool create_ticket")
    assert (tool["mlflow.spanInputs"], tool["mlflow.spanOutputs"]) == (
        PLAN["create_ticket"],
        "Opened FIN-1001.",
    )


def test_documents_and_their_scores(turn, convention):
    retrieval = turn.one("retrieval")
    if convention == "genai":
        assert not {"mlflow.spanInputs", "mlflow.spanOutputs"} & retrieval.keys()
        return
    found, texts = retrieval["mlflow.spanOutputs"], {page.id: page.text for page in company.DOCUMENTS}
    assert (retrieval["mlflow.spanInputs"], len(found)) == (REWRITTEN_QUERY, company.TOP_K)
    assert all(document["page_content"] == texts[document["metadata"]["id"]] for document in found)
    assert found[0]["metadata"]["score"] == pytest.approx(retrieval["app.retrieval.top_score"])


def assert_counted_once(billed, traces):
    turn, indexing = traces["invoke_agent"], traces.get("embeddings") or traces["CreateEmbeddings"]
    used = turn.total("tokenUsage")
    assert (
        used["input_tokens"] + indexing.total("tokenUsage")["input_tokens"],
        used["output_tokens"],
    ) == billed
    # With no provider to go by, MLflow prices the embedding a little differently.
    assert turn.total("cost")["total_cost"] == pytest.approx(
        turn.one("invoke_agent")["app.cost_usd"], rel=1e-3
    )


def test_tokens_and_cost_are_counted_once(sent):
    assert_counted_once(*sent)


def test_also_when_the_root_arrives_in_a_later_request(url, convention):
    assert_counted_once(*ingest(url, REFERENCE_TURN, convention, OTEL_BSP_MAX_EXPORT_BATCH_SIZE="1"))


def test_cached_tokens_reach_the_total(url, convention):
    _, traces = ingest(url, CACHED_TURN, convention)
    assert traces["invoke_agent"].total("tokenUsage")["cache_read_input_tokens"] == 8


def test_a_guardrail_and_a_score(url, convention):
    _, traces = ingest(url, REVIEWED_TURN, convention)
    turn, judgement = traces["invoke_agent"], traces["evaluate"]
    guardrail, score = turn.one("apply_guardrail"), judgement.one("evaluate")
    kinds = (None, None) if convention == "genai" else ("GUARDRAIL", "EVALUATOR")
    assert (guardrail.get("mlflow.spanType"), score.get("mlflow.spanType")) == kinds
    assert guardrail["app.guardrail.decision"] == "allow"
    assert (
        score["gen_ai.evaluation.score.value" if convention == "genai" else "evaluations.0.evaluation.score"]
        == 0.25
    )
    assert [link["span_id"] for link in judgement.spans[0]["links"]] == [turn.spans[0]["span_id"]]
    assert "assessments" not in turn.info
    assert ("mlflow.trace.user" in turn.info["trace_metadata"]) == (convention != "genai")
