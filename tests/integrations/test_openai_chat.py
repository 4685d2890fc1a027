import json
import sys
from unittest.mock import ANY

import pytest

from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.modes import done, read_all
from tests.support.telemetry import PRICED, TIMED
from tests.support.unchanged import assert_unchanged

QUESTION = [{"role": "user", "content": "Weather?"}]
METADATA = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": replies.MODEL,
    "server.address": "llm.test",
    "server.port": 80,
    "openai.api.type": "chat_completions",
    "gen_ai.response.id": "chatcmpl-1",
    "gen_ai.response.model": replies.SERVED_MODEL,
    "gen_ai.response.finish_reasons": ("stop",),
    "gen_ai.usage.input_tokens": 23,
    "gen_ai.usage.output_tokens": 7,
    **PRICED,
}
STREAMED = {"gen_ai.request.stream": True, **TIMED}


async def ask(script, is_async=False, **arguments):
    arguments = {"model": replies.MODEL, "messages": QUESTION} | arguments
    result = await done(replies.client(script, is_async).chat.completions.create(**arguments))
    return await read_all(result) if arguments.get("stream") else result


@pytest.mark.parametrize("stream", [False, True])
async def test_default_span_holds_only_metadata(telemetry, is_async, stream):
    telemetry.instrument()
    await ask(Script(replies.chat()), is_async, stream=stream)
    span = telemetry.one()
    assert (span.name, span.kind.name, span.status.status_code.name) == (
        "chat gpt-4o-mini",
        "CLIENT",
        "UNSET",
    )
    assert dict(span.attributes) == METADATA | (STREAMED if stream else {})


@pytest.mark.parametrize("stream", [False, True])
async def test_content(telemetry, is_async, stream):
    telemetry.instrument(capture_content=True)
    await ask(Script(replies.chat()), is_async, stream=stream)
    attributes = telemetry.attributes()
    assert json.loads(attributes.pop("gen_ai.input.messages")) == [
        {"role": "user", "parts": [{"type": "text", "content": "Weather?"}]}
    ]
    assert json.loads(attributes.pop("gen_ai.output.messages")) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Sunny."}], "finish_reason": "stop"}
    ]
    assert attributes == METADATA | (STREAMED if stream else {})


async def test_openinference(telemetry):
    telemetry.instrument(convention="openinference", capture_content=True)
    await ask(Script(replies.chat()), temperature=0.5)
    assert telemetry.attributes() == {
        "openinference.span.kind": "LLM",
        "llm.system": "openai",
        "llm.provider": "openai",
        "llm.model_name": replies.SERVED_MODEL,
        "llm.request.model_name": replies.MODEL,
        "llm.response.model_name": replies.SERVED_MODEL,
        "llm.invocation_parameters": '{"temperature":0.5}',
        "llm.finish_reason": "stop",
        "llm.token_count.prompt": 23,
        "llm.token_count.completion": 7,
        "llm.token_count.total": 30,
        "llm.cost.total": pytest.approx((23 * 0.15 + 7 * 0.6) / 1e6),
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Weather?",
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.content": "Sunny.",
        "input.value": ANY,
        "input.mime_type": "application/json",
        "output.value": ANY,
        "output.mime_type": "application/json",
        "server.address": "llm.test",
        "server.port": 80,
        "spanloom.api_type": "chat_completions",
        "spanloom.response_id": "chatcmpl-1",
        "spanloom.finish_reasons": ("stop",),
        **PRICED,
    }


def test_event_loop_closes_no_more_generators_for_a_dropped_stream(telemetry):
    """It closes them all at once, so one that another is closing gets an error in the log."""

    async def program():
        known, hooks = [], sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(lambda generator: (known.append(generator), hooks.firstiter(generator)))
        client = replies.client(Script(replies.chat()), True)
        await anext(await client.chat.completions.create(model=replies.MODEL, messages=[], stream=True))
        return len(known)

    assert assert_unchanged(telemetry, program) > 0
