import pytest

import spanloom
from tests.support import openai_replies as replies
from tests.support.http import Script, json_reply


def ask(system=None, model=replies.MODEL, finish_reason="stop", **arguments):
    reply = replies.completion()
    reply["choices"][0]["finish_reason"] = finish_reason
    said = [{"role": "system", "content": system}] if system else []
    said.append({"role": "user", "content": "Hello"})
    replies.client(Script(json_reply(reply))).chat.completions.create(model=model, messages=said, **arguments)


def call_tool(name="lookup", **facts):
    with spanloom.tool(name, **facts):
        pass


def retried():
    for _ in range(2):
        call_tool(input={"q": 1}, approval_required=True, approval_status="pending")


def retrieve(documents):
    with spanloom.retrieval("docs", documents=documents):
        pass


@pytest.mark.parametrize(
    ("work", "reasons"),
    [
        (ask, None),
        (lambda: ask(finish_reason="length"), ("cut_off",)),
        (lambda: ask(finish_reason="length", max_tokens=1), None),
        (lambda: retrieve([]), ("empty_retrieval",)),
        (lambda: retrieve([{"id": "a"}]), None),
        (lambda: [call_tool(input={"q": 1}) for _ in range(2)], ("repeated_call",)),
        (lambda: [call_tool(input={"q": number}) for number in range(3)], None),
        (retried, None),
        (lambda: call_tool(approval_required=True), ("unapproved_write",)),
        (lambda: call_tool(approval_required=True, approval_status="approved"), None),
    ],
)
def test_a_flag_is_a_keep_reason_with_content_off(telemetry, work, reasons):
    telemetry.instrument()
    with spanloom.turn("assistant"):
        work()
    root = telemetry.attributes("invoke_agent")
    assert (root.get("app.keep_reasons"), root["app.outcome"]) == (reasons, "success")


def test_a_prompt_version_follows_the_system_instructions_alone(telemetry):
    def version(system, **settings):
        telemetry.instrument(**{"hash_key": "k", **settings}).clear()
        ask(system)
        return telemetry.attributes("chat").get("gen_ai.prompt.version")

    first = version("Be brief.")
    assert len(first) == 12
    assert first == version([{"type": "text", "text": "Be brief."}], capture_content="true")
    assert first not in (version("Be thorough."), version("Be brief.", hash_key="other"))
    assert version(None) is None
    with spanloom.prompt("support", version="7"):
        ask("Be brief.")
    assert telemetry.named("chat")[-1].attributes["gen_ai.prompt.version"] == "7"


def test_a_root_has_a_hash_of_the_models_prompts_and_tools_that_it_used(telemetry):
    def config_hash(system="Be brief.", model="gpt-4o", tools="ab", **facts):
        telemetry.clear()
        with spanloom.turn("assistant", **facts):
            ask(system, model)
            for name in tools:
                spanloom.tool(name)(lambda: None)()
        return telemetry.attributes("invoke_agent")["app.config_hash"]

    telemetry.instrument()
    assert config_hash() == config_hash(tools="bab")
    others = [config_hash(system="Be kind."), config_hash(model="gpt-5"), config_hash(tools="a")]
    assert len({config_hash(), *others}) == 4
    assert config_hash(config_hash="mine") == "mine"


def test_cost_is_labelled_with_a_bounded_agent_and_version(telemetry):
    telemetry.instrument(agent_version="1")
    with spanloom.turn("router", agent_version="2"):
        ask()
        with spanloom.turn("billing"):
            spanloom.tool("lookup")(ask)()
    ask()
    with spanloom.turn("n" * 101, agent_version="v" * 101):
        ask()
    metrics = telemetry.metrics()
    labels = [
        (p.attributes.get("gen_ai.agent.name"), p.attributes["app.agent_version"])
        for p in metrics["app.cost"]
    ]
    assert labels == [("router", "2"), ("billing", "2"), (None, "1"), ("_OTHER", "_OTHER")]
    assert {p.attributes["gen_ai.operation.name"] for p in metrics["app.cost"]} == {"chat"}
    assert not any("app.agent_version" in p.attributes for p in metrics["gen_ai.client.token.usage"])
