"""LangChain's own account of a reply, for a model with no traced client beneath it."""

import json
import random

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from tests.support import langchain as lc

STREAM_ONLY = ("gen_ai.request.stream", "gen_ai.response.time_to_first_chunk", "app.max_inter_token_ms")


class Scripted(lc.ChatLocal):
    whole: object = None
    chunks: list = []  # noqa: RUF012
    llm_output: dict = {}  # noqa: RUF012

    def _generate(self, *arguments, **options):
        return ChatResult(generations=[ChatGeneration(message=self.whole)], llm_output=self.llm_output)

    def _stream(self, *arguments, **options):
        return (ChatGenerationChunk(message=chunk) for chunk in self.chunks)


def cut(text, dice):
    ends = sorted(dice.sample(range(1, len(text)), min(len(text) - 1, dice.randint(0, 3))))
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]


def scripted(dice):
    """One reply, whole and in chunks that are numbered and labelled in any of the providers' ways."""
    text, has_ids = "Do not refund it.", dice.random() < 0.8
    calls = [
        {"id": f"c{n}" if has_ids else None, "name": dice.choice("fg"), "args": dice.choice([{}, {"n": n}])}
        for n in range(dice.randint(0, 3))
    ]
    number = dice.choice([lambda n: n, lambda n: 0, lambda n: None])
    repeated = dice.choice([(), ("id",), ("id", "name")])
    chunks = [
        AIMessageChunk(dice.choice([piece, [{"type": "text", "text": piece}]])) for piece in cut(text, dice)
    ]
    for n, call in enumerate(calls):
        for position, piece in enumerate(cut(json.dumps(call["args"]), dice)):
            labels = {key: call[key] for key in (repeated if position else ("id", "name"))}
            chunks.append(
                AIMessageChunk("", tool_call_chunks=[{"index": number(n), "args": piece, **labels}])
            )
    ending = Scripted()._ending()
    return Scripted(
        whole=AIMessage(text, tool_calls=calls, **ending), chunks=[*chunks, AIMessageChunk("", **ending)]
    )


def test_a_stream_gives_the_same_span_as_the_plain_reply(telemetry):
    telemetry.instrument(capture_content=True)
    for seed in range(120):
        model = scripted(random.Random(seed))
        telemetry.clear()
        model.invoke("Refund?")
        list(model.stream("Refund?"))
        plain, streamed = (
            {key: value for key, value in span.attributes.items() if key not in STREAM_ONLY}
            for span in telemetry.spans
        )
        assert streamed == plain, seed


def own(input_details=None, output_details=None, total=120):
    details = {"input_token_details": input_details or {}, "output_token_details": output_details or {}}
    return {"usage_metadata": {"input_tokens": 100, "output_tokens": 20, "total_tokens": total, **details}}


def beside(**members):
    return {"response_metadata": members}


OPENAI = {"prompt_tokens": 100, "completion_tokens": 20}


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (own({"priority_cache_read": 60, "priority": 40}, {"priority_reasoning": 5}), (100, 20, 60, None, 5)),
        (own({"cache_creation": 0, "ephemeral_5m_input_tokens": 30}), (100, 20, None, 30, None)),
        (own({"cache_creation": 30, "ephemeral_5m_input_tokens": 30}), (100, 20, None, 30, None)),
        (own(None, {"reasoning": 900}, total=1020), (100, 920, None, None, 900)),
        (
            beside(token_usage=OPENAI | {"prompt_tokens_details": {"cached_tokens": 60}}),
            (100, 20, 60, None, None),
        ),
        (beside(x_groq={"usage": OPENAI}), (100, 20, None, None, None)),
        (
            beside(usage={"inputTokens": 40, "outputTokens": 20, "cacheReadInputTokens": 60}),
            (100, 20, 60, None, None),
        ),
        (beside(prompt_eval_count=100, eval_count=20), (100, 20, None, None, None)),
        (beside(token_count={"input_tokens": 100.0, "output_tokens": 20.0}), (100, 20, None, None, None)),
        (
            beside(
                usage_metadata={
                    "prompt_token_count": 100,
                    "candidates_token_count": 15,
                    "thoughts_token_count": 5,
                }
            ),
            (100, 20, None, None, 5),
        ),
        ({"additional_kwargs": {"usage": OPENAI}}, (100, 20, None, None, None)),
        (beside(usage="none", token_usage={"prompt_tokens": -1}), (None,) * 5),
    ],
)
def test_usage_is_found_wherever_a_model_class_puts_it(telemetry, members, expected):
    telemetry.instrument()
    model = Scripted(whole=AIMessage("Hi", **members), chunks=[AIMessageChunk("Hi", **members)])
    model.invoke("Hi")
    list(model.stream("Hi"))
    names = (
        "input_tokens",
        "output_tokens",
        "cache_read.input_tokens",
        "cache_creation.input_tokens",
        "reasoning.output_tokens",
    )
    found = [tuple(span.attributes.get(f"gen_ai.usage.{name}") for name in names) for span in telemetry.spans]
    assert found == [expected] * 2


def test_instructions_version_the_prompt_with_content_off(telemetry):
    telemetry.instrument()
    for instructions, question in (("Be brief.", "A?"), ("Be brief.", "B?"), ("Be kind.", "A?")):
        lc.ChatLocal().invoke([("system", instructions), ("user", question)])
    first, second, third = (span.attributes["gen_ai.prompt.version"] for span in telemetry.spans)
    assert first == second != third


BLOCKS = [
    {"type": "server_tool_call", "id": "s", "name": "web_search", "args": {"query": "TEXT-1"}},
    {"type": "server_tool_result", "tool_call_id": "s", "status": "success", "output": [{"title": "TEXT-2"}]},
    {"type": "non_standard", "value": {"type": "novel", "body": {"words": "TEXT-3"}}},
    {"type": "refusal", "refusal": "TEXT-4"},
    {"type": "reasoning_content", "reasoning_content": {"text": "TEXT-5", "signature": "OPAQUE"}},
    {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "TEXT-6"}},
    {"type": "text", "text": "Yes.", "annotations": [{"type": "citation", "cited_text": "TEXT-7"}]},
    {"type": "thinking", "thinking": [{"type": "text", "text": "TEXT-8"}]},
]


@pytest.mark.parametrize("capture_content", [True, False])
def test_a_block_of_any_type_keeps_its_text(telemetry, capture_content):
    telemetry.instrument(capture_content=capture_content)
    Scripted(whole=AIMessage(BLOCKS, additional_kwargs={"refusal": "TEXT-9"})).invoke("Hi")
    sent = telemetry.otlp_bytes().decode("latin-1")
    assert [n for n in range(1, 10) if f"TEXT-{n}" in sent] == list(range(1, 10)) * capture_content
    assert "OPAQUE" not in sent


class Claude(Scripted):
    def _get_ls_params(self, *arguments, **options):
        return {"ls_provider": "anthropic"}


def test_what_the_provider_charged_or_prices_apart_reaches_the_cost(telemetry):
    telemetry.instrument()
    Scripted(whole=AIMessage("Hi", **own(), **beside(token_usage=OPENAI | {"cost": 0.25}))).invoke("Hi")
    for lifetime in ("5m", "1h"):
        usage = own({f"ephemeral_{lifetime}_input_tokens": 90})
        Claude(model="claude-sonnet-4-5", whole=AIMessage("Hi", **usage)).invoke("Hi")
    charged, short_lived, long_lived = (span.attributes["app.cost_usd"] for span in telemetry.spans)
    assert charged == 0.25
    assert long_lived - short_lived == pytest.approx(90 * (6 - 3.75) / 1e6)
