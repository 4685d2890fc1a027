from typing import Any

import pytest
from llama_index.core.llms import CustomLLM, LLMMetadata

import spanloom
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.llama_index_parts import LocalModel, openai_model


class Router(CustomLLM):
    """Asks each model in turn, until `votes` of them have answered."""

    models: list[Any]
    votes: int = 1

    @property
    def metadata(self):
        return LLMMetadata(model_name="router")

    def complete(self, prompt, formatted=False, **kwargs):
        answers = []
        for model in self.models:
            try:
                answers.append(model.complete(prompt))
            except Exception:
                continue
            if len(answers) == self.votes:
                break
        return answers[-1]

    def stream_complete(self, prompt, formatted=False, **kwargs):
        yield from self.models[0].stream_complete(prompt)


@pytest.fixture(params=["sdk", "local"])
def inner(request):
    """A model, and the name of its span."""
    if request.param == "sdk":
        return openai_model(Script(replies.chat())), f"chat {replies.MODEL}"
    return LocalModel(), "text_completion local"


def usage(telemetry):
    return [span.attributes.get("gen_ai.usage.input_tokens") for span in telemetry.spans]


@pytest.mark.parametrize("stream", [False, True])
def test_wrapped_model_is_one_span(telemetry, inner, stream):
    telemetry.instrument(capture_content=True)
    router = Router(models=[Router(models=[inner[0]])])
    with spanloom.turn("t"):
        list(router.stream_complete("Weather?")) if stream else router.complete("Weather?")
    assert (telemetry.tree(), usage(telemetry)) == (["invoke_agent t", f"  {inner[1]}"], [23, 23])
    assert "Sunny." in telemetry.attributes(inner[1])["gen_ai.output.messages"]


def test_second_call_has_its_own_span(telemetry, inner):
    telemetry.instrument()
    with spanloom.turn("t"):
        Router(models=[inner[0]] * 2, votes=2).complete("Weather?")
    assert telemetry.tree() == ["invoke_agent t", f"  {inner[1]}", f"    {inner[1]}"]
    assert usage(telemetry) == [46, 23, 23]


def test_fallback_is_a_second_attempt(telemetry, inner):
    telemetry.instrument()
    Router(models=[openai_model(Script(replies.refusal(400))), inner[0]]).complete("Weather?")
    found = telemetry.attributes(inner[1])
    assert (found["app.retry_count"], found.get("error.type")) == (1, None)
    assert sum(filter(None, usage(telemetry))) == found["gen_ai.usage.input_tokens"] == 23


def test_stream_left_early(telemetry, inner):
    telemetry.instrument()
    next(stream := Router(models=[inner[0]]).stream_complete("Weather?"))
    stream.close()
    assert telemetry.attributes(inner[1])["spanloom.ended_early"] == "abandoned"
