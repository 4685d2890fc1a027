import copy
import inspect
import json
import pickle
from dataclasses import dataclass
from unittest.mock import ANY

import pytest

import spanloom
from tests.api.test_turn import ask
from tests.support.modes import done, read_all


def test_tool_facts(telemetry):
    telemetry.instrument(
        tools={"create_ticket": {"side_effect": "write", "tier": 2, "approval_required": True}}
    )
    with spanloom.tool("create_ticket", call_id="c1", idempotency_key="k-1") as call:
        call.set(authorization="allowed", approval_status="approved", approver="boss-7", args_valid=True)
        call.set(input={"title": "hidden-title"})
    assert telemetry.attributes() == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "create_ticket",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "c1",
        "app.tool.side_effect": "write",
        "app.tool.tier": "2",
        "app.tool.status": "ok",
        "app.tool.args_valid": True,
        "app.tool.authorization": "allowed",
        "app.approval.required": True,
        "app.approval.status": "approved",
        "app.approval.approver_hash": ANY,
        "app.idempotency_key": "k-1",
        "spanloom.arguments_hash": ANY,
    }
    assert b"boss-7" not in telemetry.otlp_bytes()


@pytest.mark.parametrize(
    ("facts", "status"),
    [
        ({"authorization": "denied"}, "denied"),
        ({"approval_status": "rejected"}, "denied"),
        ({"approval_status": "pending"}, "pending_approval"),
    ],
)
def test_tool_status(telemetry, facts, status):
    telemetry.instrument()
    with spanloom.tool("t", **facts):
        pass
    assert telemetry.attributes()["app.tool.status"] == status


@spanloom.tool()
def add(a, b=2):
    """Adds."""
    return a + b


@spanloom.tool("add")
async def add_async(a, b=2):
    """Adds."""
    return a + b


async def test_decorated_tool(telemetry, is_async):
    telemetry.instrument(capture_content=True)
    assert await done((add_async if is_async else add)(1, b=5)) == 6
    assert telemetry.attributes() == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "add",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "Adds.",
        "gen_ai.tool.call.arguments": '{"a":1,"b":5}',
        "gen_ai.tool.call.result": "6",
        "spanloom.arguments_hash": ANY,
        "app.tool.status": "ok",
    }


def test_identical_calls_can_be_told_with_content_off(telemetry):
    telemetry.instrument()
    assert [add(1), add(a=1), add(2)] == [3, 3, 4]
    first, second, third = (span.attributes["spanloom.arguments_hash"] for span in telemetry.spans)
    assert first == second != third


def test_decorated_function_looks_the_same():
    assert (str(inspect.signature(add)), add.__doc__, add.__name__) == ("(a, b=2)", "Adds.", "add")
    assert [inspect.iscoroutinefunction(each) for each in (add, add_async)] == [False, True]
    assert pickle.loads(pickle.dumps(add)) is copy.deepcopy(add) is add


async def test_wrong_arguments_are_recorded(telemetry, is_async):
    telemetry.instrument()
    with pytest.raises(TypeError):
        await done((add_async if is_async else add)(c=1))
    attributes = telemetry.attributes()
    assert (attributes["app.tool.args_valid"], attributes["error.type"]) == (False, "TypeError")


def test_type_error_inside_a_tool_says_nothing_of_its_arguments(telemetry):
    telemetry.instrument()
    with pytest.raises(TypeError):
        add("a", 1)
    assert "app.tool.args_valid" not in telemetry.attributes()


def test_failed_sql_puts_no_parameter_on_the_tool_above(telemetry):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    telemetry.instrument(capture_content=True)
    with (
        sqlalchemy.create_engine("sqlite://").connect() as connection,
        pytest.raises(sqlalchemy.exc.OperationalError, match="private-text"),
        spanloom.tool("query"),
    ):
        connection.execute(sqlalchemy.text("SELECT :a FROM nowhere"), {"a": "private-text"})
    assert "no such table" in telemetry.one("execute_tool").status.description
    assert b"private-text" not in telemetry.otlp_bytes()


class Desk:
    @spanloom.tool()
    def method(self, x):
        return x

    @spanloom.tool()
    @classmethod
    def of_class(cls, x):
        return x

    @spanloom.tool()
    @staticmethod
    def static(x):
        return x


@pytest.mark.parametrize("name", ["method", "of_class", "static"])
def test_methods_record_no_self(telemetry, name):
    telemetry.instrument(capture_content=True)
    method = getattr(Desk(), name)
    assert pickle.loads(pickle.dumps(copy.deepcopy(method)))(4) == 4
    assert telemetry.attributes()["gen_ai.tool.call.arguments"] == '{"x":4}'


def test_tool_inside_the_same_tool_is_one_span_but_recursion_is_not(telemetry):
    telemetry.instrument()

    @spanloom.tool(side_effect="read")
    def descend(depth):
        return depth and descend(depth - 1)

    with spanloom.tool("descend"):
        descend(0)
    assert telemetry.attributes()["app.tool.side_effect"] == "read"
    telemetry.clear()
    descend(1)
    assert telemetry.tree() == ["execute_tool descend", "  execute_tool descend"]


async def test_generator_lasts_until_it_is_read(telemetry, is_async):
    telemetry.instrument(convention="openinference", capture_content=True)

    def words():
        yield "a"
        ask()
        yield "b"

    async def words_async():
        for word in words():
            yield word

    stream = spanloom.step("speak")(words_async if is_async else words)()
    assert await read_all(stream) == ["a", "b"]
    assert telemetry.tree() == ["execute_step speak", "  chat gpt-4o-mini"]
    assert telemetry.attributes("execute_step")["output.value"] == "ab"


@dataclass
class Hit:
    text: str
    metadata: dict


@pytest.mark.parametrize(
    "found",
    [
        [{"id": "d1", "score": 0.5, "text": "private-text", "version": 3}],
        [(Hit("private-text", {"id": "d1", "version": 3}), 0.5)],
        [(0.5, Hit("private-text", {"doc_id": "d1", "version": "3"}))],
        {"matches": [{"id": "d1", "score": 0.5, "metadata": {"version": 3, "text": "private-text"}}]},
    ],
)
def test_retrieval(telemetry, found):
    telemetry.instrument(indexes={"docs": "2027-01"})

    @spanloom.retrieval("docs")
    def search(query, k, filters):
        spanloom.current_retrieval().set(count_before_acl=4, count_after_acl=1)
        return found

    assert search("private-text", 4, {"region": "private-text"}) is found
    attributes = telemetry.attributes("retrieval docs")
    assert json.loads(attributes.pop("gen_ai.retrieval.documents")) == [
        {"id": "d1", "score": 0.5, "version": "3"}
    ]
    assert attributes == {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.data_source.id": "docs",
        "gen_ai.request.top_k": 4,
        "app.index.snapshot": "2027-01",
        "app.retrieval.filter_keys": ("region",),
        "app.retrieval.returned": 1,
        "app.retrieval.top_score": 0.5,
        "app.retrieval.doc_versions": ("3",),
        "app.retrieval.count_before_acl": 4,
        "app.retrieval.count_after_acl": 1,
    }


def test_bare_strings_are_content_and_never_ids(telemetry):
    telemetry.instrument()
    spanloom.retrieval()(lambda query: ["private-text", ("private-text", 0.5)])("q")
    assert telemetry.attributes()["app.retrieval.returned"] == 2
    assert b"private-text" not in telemetry.otlp_bytes()


def test_rerank(telemetry):
    telemetry.instrument(convention="openinference")

    @spanloom.rerank("mini-ranker", min_score=0.2)
    def best(query, documents, top_n):
        return [(documents[1], 0.9)]

    best("q", [{"id": "a", "score": 0.6}, {"id": "b", "score": 0.5}], top_n=1)
    assert telemetry.attributes("rerank mini-ranker") == {
        "openinference.span.kind": "RERANKER",
        "reranker.model_name": "mini-ranker",
        "reranker.top_k": 1,
        "reranker.input_documents.0.document.id": "a",
        "reranker.input_documents.0.document.score": 0.6,
        "reranker.input_documents.1.document.id": "b",
        "reranker.input_documents.1.document.score": 0.5,
        "reranker.output_documents.0.document.id": "b",
        "reranker.output_documents.0.document.score": 0.9,
        "app.reranker.model": "mini-ranker",
        "app.rerank.top_n": 1,
        "app.rerank.min_score": 0.2,
        "app.rerank.input_doc_ids": ("a", "b"),
        "app.rerank.output_doc_ids": ("b",),
        "app.rerank.output_scores": (0.9,),
    }


@pytest.mark.parametrize(
    ("result", "options", "decision"),
    [
        (True, {}, "allow"),
        (False, {}, "block"),
        (True, {"detects": True}, "block"),
        ((False, "why"), {}, "block"),
        ("Blocked", {}, "block"),
        ({"flagged": False}, {}, "allow"),
        ({"decision": "redact"}, {}, "redact"),
        ("the user's own words", {}, None),
        (None, {}, None),
    ],
)
def test_guardrail_decision(telemetry, result, options, decision):
    telemetry.instrument()
    spanloom.guardrail("topic", **options)(lambda text: result)("hello")
    assert telemetry.attributes("apply_guardrail topic").get("app.guardrail.decision") == decision


def test_guardrail_that_blocks_by_raising_has_not_failed(telemetry):
    telemetry.instrument(capture_content=True)
    with pytest.raises(PermissionError), spanloom.guardrail("sql", stage="sql", version="3") as check:
        check.set(decision="block", score=0.9, reason="writes")
        raise PermissionError
    assert telemetry.attributes() == {
        "gen_ai.operation.name": "apply_guardrail",
        "app.guardrail.name": "sql",
        "app.guardrail.stage": "sql",
        "app.guardrail.version": "3",
        "app.guardrail.decision": "block",
        "app.guardrail.score": 0.9,
        "app.guardrail.reason": "writes",
        "app.keep_reasons": ("guardrail_block",),
    }


def test_prompt_names_the_model_calls_inside(telemetry):
    telemetry.instrument()
    with spanloom.prompt("answer", template="private-text {q}"):
        ask()
    ask()
    inside, outside = telemetry.named("chat")
    version = telemetry.attributes("render_prompt answer")["gen_ai.prompt.version"]
    assert (inside.attributes["gen_ai.prompt.name"], inside.attributes["gen_ai.prompt.version"]) == (
        "answer",
        version,
    )
    assert "gen_ai.prompt.name" not in outside.attributes
    assert b"private-text" not in telemetry.otlp_bytes()


def test_attempts_share_an_operation_id(telemetry):
    telemetry.instrument()
    with spanloom.turn(), spanloom.tool("pay"):
        for _ in range(2):
            with pytest.raises(TimeoutError), spanloom.attempt():
                raise TimeoutError
        with spanloom.attempt():
            pass
    tool = telemetry.attributes("execute_tool")
    assert tool["app.retry_count"] == 2
    assert [dict(span.attributes) for span in telemetry.named("attempt")] == [
        {"app.operation_id": tool["app.operation_id"], "app.attempt": 1, "error.type": "TimeoutError"},
        {"app.operation_id": tool["app.operation_id"], "app.attempt": 2, "error.type": "TimeoutError"},
        {"app.operation_id": tool["app.operation_id"], "app.attempt": 3},
    ]
    assert "app.keep_reasons" not in telemetry.attributes("invoke_agent")
