import dspy
import pytest

from tests.stack.agent_frameworks.contract import (
    ANSWER,
    CHAT,
    QUESTION,
    WHO,
    App,
    RunContract,
    asks,
    lookup,
    said,
    turn,
)
from tests.stack.agent_frameworks.server import SERVER
from tests.support import openai_replies as replies
from tests.support.replay_contract import ReplayContract
from tests.support.telemetry import PRICED
from tests.support.tool_contract import MARKER, Framework, ToolContract, root_of

SIGNATURE = "question, user_id, tenant_id, session_id -> answer"
FIELDS = replies.chat(f"[[ ## answer ## ]]\n{ANSWER}\n\n[[ ## completed ## ]]")


@pytest.fixture(autouse=True)
def adapter():
    dspy.configure(adapter=dspy.ChatAdapter(use_native_function_calling=True))


def model(**options):
    options = {"cache": False, "num_retries": 0, "model_type": "chat"} | options
    return dspy.LM(f"openai/{replies.MODEL}", api_base=SERVER.url, api_key="unused", **options)


def answers(text):
    return asks("submit", {"answer": text}, "call_2")


def using(module, **options):
    module.set_lm(model(**options))
    return module


def plain(function):
    return using(dspy.ReAct(SIGNATURE, [function]))(question=QUESTION, **WHO).answer


async def awaited(function):
    return (await using(dspy.ReAct(SIGNATURE, [function])).acall(question=QUESTION, **WHO)).answer


def streamed(function):
    program = dspy.streamify(using(dspy.ReAct(SIGNATURE, [function])), async_streaming=False)
    *_, last = program(question=QUESTION, **WHO)
    return last.answer


class TestContracts(RunContract, ToolContract, ReplayContract):
    @pytest.fixture(params=[plain, awaited, streamed])
    def app(self, request):
        return App(request.param, turn("invoke_agent ReAct"), answers)

    @pytest.fixture(params=[plain, awaited])
    def framework(self, request):
        return Framework(App(request.param, [], answers).tool_driver())


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_model_call(telemetry, server, api):
    telemetry.instrument()
    if api == "chat":
        server.script(
            replies.chat(usage=replies.USAGE | {"prompt_tokens_details": {"cached_tokens": 20}}, id="r1")
        )
    else:
        usage = replies.response()["usage"] | {"input_tokens_details": {"cached_tokens": 20}}
        server.script(replies.responses(usage=usage, id="r1"))
    model(model_type=api, temperature=0.5, max_tokens=50)(MARKER)
    assert telemetry.attributes(CHAT) == PRICED | {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": replies.MODEL,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.id": "r1",
        "gen_ai.response.model": replies.SERVED_MODEL,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 23,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "server.address": "127.0.0.1",
        "server.port": server.server_port,
    }


def test_a_retry_and_then_the_cache(telemetry, server):
    telemetry.instrument()
    server.script(replies.refusal(503), replies.chat())
    cached = model(cache=True, num_retries=1)
    assert cached(QUESTION) == cached(QUESTION)
    assert telemetry.tree() == [CHAT, "  attempt 1", "  attempt 2", CHAT]
    assert [span.attributes.get("gen_ai.usage.input_tokens") for span in telemetry.named("chat")] == [
        23,
        None,
    ]


def test_a_program_with_parallel_modules(telemetry, server):
    class Panel(dspy.Module):
        def __init__(self):
            self.ask = dspy.Predict("question -> answer")

        def forward(self, question):
            parallel = dspy.Parallel(num_threads=2, disable_progress_bar=True)
            return parallel([(self.ask, {"question": question})] * 2)[0]

    telemetry.instrument(capture_content=True)
    server.script(FIELDS)
    using(Panel())(QUESTION)
    assert telemetry.tree() == ["invoke_workflow Panel", f"  {CHAT}", f"  {CHAT}"]
    assert (said(root_of(telemetry), "input"), said(root_of(telemetry), "output")) == (QUESTION, ANSWER)


def test_step_limit(telemetry, server):
    telemetry.instrument()
    server.script(asks(), answers(ANSWER))
    using(dspy.ReAct("question -> answer", [lookup], max_iters=1))(question=QUESTION)
    assert root_of(telemetry).attributes["app.outcome"] == "step_limit"
