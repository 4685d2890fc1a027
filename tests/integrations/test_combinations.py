"""Frameworks inside each other, and inside the API."""

import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from llama_index.core.llms import CompletionResponse
from llama_index.core.tools import FunctionTool

import spanloom
from tests.support import langchain as lc
from tests.support import llama_index_parts as li
from tests.support import openai_replies as replies
from tests.support.http import Script


class Wrapping(BaseChatModel):
    inner: object

    @property
    def _llm_type(self):
        return "wrapping"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.inner.invoke(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        return (ChatGenerationChunk(message=chunk) for chunk in self.inner.stream(messages))


@pytest.mark.parametrize("method", lc.METHODS)
@pytest.mark.parametrize(
    ("make", "name", "tokens"), [(lc.chat_model, lc.CHAT, 23), (lc.ChatLocal, "chat local-7b", 12)]
)
async def test_chat_model_that_wraps_another(telemetry, method, make, name, tokens):
    telemetry.instrument()
    with spanloom.turn("t"):
        await lc.run(Wrapping(inner=make()), method, "Weather?")
    assert telemetry.tree() == ["invoke_agent t", f"  {name}"]
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in telemetry.spans] == [tokens] * 2


def test_embeddings_that_wrap_another_frameworks(telemetry):
    inner = li.openai_embedding(Script(replies.embeddings()))

    class Bridge(Embeddings):
        def embed_query(self, text):
            return inner.get_query_embedding(text)

        def embed_documents(self, texts):
            return [inner.get_text_embedding(text) for text in texts]

    telemetry.instrument()
    Bridge().embed_documents(["a", "b", "c"])
    found = telemetry.attributes()
    assert (found["spanloom.input_count"], found["gen_ai.usage.input_tokens"]) == (3, 15)


def test_llama_index_model_that_wraps_langchains(telemetry):
    class Bridge(li.LocalModel):
        def complete(self, prompt, formatted=False, **kwargs):
            return CompletionResponse(text=lc.chat_model().invoke(prompt).content)

    telemetry.instrument()
    Bridge().complete("Weather?")
    assert telemetry.tree() == [lc.CHAT]
    assert telemetry.attributes()["gen_ai.usage.input_tokens"] == 23


def look(city: str) -> str:
    """Look up the weather."""
    return city


def test_equal_calls_have_one_hash_in_each_framework(telemetry):
    telemetry.instrument()
    tool(look).invoke({"city": "Oslo"})
    FunctionTool.from_defaults(look).call(city="Oslo")
    spanloom.tool()(look)("Oslo")
    tool(look).invoke({"city": "Rome"})
    *same, other = (span.attributes["spanloom.arguments_hash"] for span in telemetry.spans)
    assert same == [same[0]] * 3 and other != same[0]


def test_frameworks_tools_in_a_registry_are_one_span_each(telemetry):
    telemetry.instrument()
    tools = spanloom.instrument_tools([tool(look), FunctionTool.from_defaults(look)])
    tools[0].invoke({"city": "Oslo"})
    tools[1]("Oslo")
    assert telemetry.tree() == ["execute_tool look"] * 2


def test_decorator_on_what_is_no_function(caplog):
    member = property(look)
    assert spanloom.tool()(member) is member
    assert "a property cannot be decorated" in caplog.text
