"""Records of every type, filled from their annotations so that a new field is covered at once."""

import random

from hypothesis import strategies as st

from spanloom_conventions.model import messages, records
from spanloom_conventions.model.providers import PROVIDERS

DIALECTS = [("genai", "1.41"), ("genai", "0.1"), ("openinference", "1.41"), ("both", "1.41"), ("both", "0.1")]

words = st.sampled_from(["a", "gpt-x", "Zürich", "数据", 'say "hi"\n', "7", "null", " padded "])
numbers = st.sampled_from([0.0, 0.25, -1.5, 1e-9])
objects = st.sampled_from([{"q": "é"}, {"n": 1, "deep": {"list": [1.5, None, True]}}, {"a.0.b": []}])
values = words | objects | st.just([1, "two"])
optional = st.none() | words

text_parts = st.builds(messages.text, words)
parts = st.one_of(
    text_parts,
    st.builds(messages.reasoning, words),
    st.builds(messages.tool_call, optional, words, objects),
    st.builds(messages.tool_result, optional, values),
    st.builds(messages.server_tool_call, optional, words, objects),
    st.builds(messages.server_tool_result, optional, words, objects),
    st.builds(messages.blob, st.just("image"), st.just("image/png"), st.just(b"1234")),
    st.builds(messages.media, st.sampled_from(["image", "audio"]), st.just("https://example.com/a")),
    st.builds(messages.file, st.just("document"), words),
    st.builds(messages.other, words, words),
)
roles = st.sampled_from(["user", "assistant", "tool"])
conversation = st.lists(
    st.builds(messages.message, roles, st.lists(parts, max_size=3), optional, st.just("stop"))
    | st.builds(messages.message, st.just("system"), st.lists(text_parts, min_size=1, max_size=2)),
    min_size=1,
    max_size=4,
)
documents = st.builds(
    messages.document, words, st.none() | numbers, content=optional, metadata=st.none() | objects
)
tools = st.builds(messages.tool_definition, words, optional, st.none() | st.just({"type": "object"}))

BY_ANNOTATION = {
    "str": words,
    "int": st.integers(0, 5000),
    "float": numbers,
    "bool": st.booleans(),
    "Any": values,
    "Sequence[str]": st.lists(words, min_size=1, max_size=3),
    "list[str]": st.lists(words, min_size=1, max_size=3),
    "dict[str, Any]": objects,
    "dict[str, int]": st.just({"email": 2, "api_key": 1}),
    "list[Message]": conversation,
    "list[Part]": st.lists(text_parts, min_size=1, max_size=2),
    "list[Document]": st.lists(documents, min_size=1, max_size=3),
    "list[ToolDefinition]": st.lists(tools, min_size=1, max_size=3),
}
BY_FIELD = {"provider": st.sampled_from(["groq", *PROVIDERS])}
# What tells these types from an unrelated span, since neither has an operation name.
IDENTIFYING = {records.Sql: {"system"}, records.Attempt: {"attempt"}}
# OpenInference has one key for each pair, and no integration sets both.
RIVALS = {"input_messages": "input", "output_messages": "output", "query": "input"}


@st.composite
def any_record(draw, kinds=(*[records.Inference] * 5, *records.RECORD_TYPES)):
    kind = draw(st.sampled_from(kinds))
    names = sorted(kind.annotations.keys() - kind.unexported - {"operation", "content_refs"})
    dice, share = random.Random(draw(st.integers(0, 10**6))), draw(st.sampled_from([0.1, 0.5, 0.9]))
    chosen = {name for name in names if dice.random() < share} | IDENTIFYING.get(kind, set())
    if kind.content_fields and draw(st.booleans()):
        chosen |= kind.content_fields - kind.unexported
    chosen -= {RIVALS[name] for name in chosen & RIVALS.keys()}
    if "texts" in chosen:
        chosen -= {"input", "output"}
    if kind is records.Retrieval:
        chosen -= {"input", "output"} if "documents" in chosen else {"input"}
    elif kind is records.Attempt:
        chosen.discard("name")
    elif kind is records.Workflow and "attempt" in chosen:
        chosen.add("name")
    if "system_instructions" in chosen:
        chosen = chosen - {"input"} | {"input_messages"}
    fields = {
        name: draw(BY_FIELD.get(name, BY_ANNOTATION[kind.annotations[name].removesuffix(" | None")]))
        for name in sorted(chosen)
    }
    if kind is records.Inference and draw(st.booleans()):
        fields["operation"] = draw(st.sampled_from(["text_completion", "generate_content"]))
    if draw(st.booleans()):
        fields["content_refs"] = {name: f"file:///{name}" for name in kind.content_fields - kind.unexported}
    return kind(**fields)
