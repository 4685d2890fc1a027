"""Keys that repeat others, because a backend looks nowhere else."""

import json

import pytest

import spanloom
from tests.support import openai_replies as replies
from tests.support.http import Script

PAGE = {"id": "plan", "score": 0.5, "version": "3"}


def retrieved(telemetry, **settings):
    telemetry.instrument(convention="openinference", **settings)
    with spanloom.retrieval("docs", documents=[PAGE | {"text": "Below plan."}]):
        pass
    return telemetry.attributes()


def test_documents_are_also_a_retrievals_output(telemetry):
    output = retrieved(telemetry, capture_content=True)["output.value"]
    assert json.loads(output) == [{"page_content": "Below plan.", "metadata": PAGE}]


def test_a_retrieval_has_no_output_without_content(telemetry):
    assert "output.value" not in retrieved(telemetry)


@pytest.mark.parametrize(("cached", "total"), [(8, 16), (0, None)])
def test_the_root_sums_cached_tokens(telemetry, cached, total):
    usage = replies.USAGE | {"prompt_tokens_details": {"cached_tokens": cached}}
    telemetry.instrument(convention="both")
    with spanloom.turn("assistant"):
        for _ in range(2):
            client = replies.client(Script(replies.chat(usage=usage)))
            client.chat.completions.create(model=replies.MODEL, messages=[])
    root = telemetry.attributes("invoke_agent")
    assert root.get("gen_ai.usage.cache_read.input_tokens") == total
    assert root.get("llm.token_count.prompt_details.cache_read") == total
