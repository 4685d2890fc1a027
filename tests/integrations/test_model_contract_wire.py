"""Whatever a server sends, and however the network cuts it, the span is right and the caller unharmed."""

import json
import zlib
from itertools import pairwise

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanloom.http import streams
from spanloom.http.model_request import ModelRequest
from tests.support import anthropic_replies, cohere_replies, google_replies, openai_replies
from tests.support.http import Reply, Script, json_reply
from tests.support.model_apis import APIS, Anthropic
from tests.support.variants import variants

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # legacy completions
every_api = pytest.mark.parametrize("api", APIS, ids=[type(api).__name__ for api in APIS])
some_examples = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
TIMING = ("gen_ai.request.stream", "gen_ai.response.time_to_first_chunk", "app.max_inter_token_ms")
ODD_VALUES = (None, "x", "", -1, 1.5, float("inf"), True, [], [None], [[]], {}, {"type": []})


def call(api, client, stream):
    result = api.create(client, stream, "Weather?")
    return list(result) if stream else result


def last_attributes(telemetry):
    return {key: value for key, value in telemetry.spans[-1].attributes.items() if key not in TIMING}


def cut(data, places):
    edges = sorted({0, len(data), *(place % len(data) for place in places)})
    return [data[start:end] for start, end in pairwise(edges)]


def unescaped(frame):
    """The frame with its text in UTF-8, so that a cut can fall inside a character."""
    head, brace, rest = frame.partition(b"{")
    if not brace:
        return frame
    document = json.dumps(json.loads(brace + rest), ensure_ascii=False).encode()
    return head + document + rest[len(rest.rstrip()) :]


@every_api
@some_examples
@given(
    text=st.text('aя漢😀"\\\n\r:{} ', min_size=1, max_size=20) | st.just("\n\ndata: [DONE]\n\n"),
    places=st.lists(st.integers(0, 10_000), max_size=40),
    crlf=st.booleans(),
    comments=st.booleans(),
    gzip=st.booleans(),
    batch_bytes=st.sampled_from([1, 100, 65_536]),
)
def test_a_stream_cut_anywhere_says_the_same_as_the_plain_reply(
    telemetry, monkeypatch, api, text, places, crlf, comments, gzip, batch_bytes
):
    telemetry.instrument(convention="both", capture_content=True).clear()
    monkeypatch.setattr(streams, "_BATCH_BYTES", batch_bytes)
    reply = api.reply(True, text)
    data = (b": data: {}\n" if comments and api.takes_comments else b"").join(map(unescaped, reply.frames))
    data = data.replace(b"\n", b"\r\n") if crlf else data
    headers = reply.headers | ({"content-encoding": "gzip"} if gzip else {})
    frames = cut(zlib.compress(data, wbits=31) if gzip else data, places)
    client = api.client(Script(api.reply(False, text), Reply(frames, 200, headers)))
    call(api, client, stream=False)
    plain = last_attributes(telemetry)
    call(api, client, stream=True)
    streamed = last_attributes(telemetry)
    for attributes in (plain, streamed):
        attributes.pop("llm.invocation_parameters", None)
    assert streamed == plain


@some_examples
@given(places=st.lists(st.integers(0, 10_000), max_size=40))
def test_binary_frames_cut_anywhere(telemetry, monkeypatch, places):
    """Newer clients turn Bedrock's frames into server-sent events, so this reads them through a plain one."""
    telemetry.instrument(capture_content=True).clear()
    monkeypatch.setattr(streams, "_BATCH_BYTES", 1)
    api = Anthropic()
    reply = anthropic_replies.bedrock_stream(api.events(api.whole("Sunny.")))
    reply.frames = cut(b"".join(reply.frames), places)
    client = api.client(Script(api.reply(False), reply))
    call(api, client, stream=False)
    plain = last_attributes(telemetry)
    api.create(client, True, "Weather?").response.read()
    assert last_attributes(telemetry) == plain | {"app.provider_request_id": "aws-1"}


def test_event_over_several_lines_beside_a_damaged_one(telemetry):
    telemetry.instrument()
    api = APIS[0]
    frames = [
        b"".join(b"data: %b\n" % line.encode() for line in json.dumps(event, indent=1).split("\n")) + b"\n"
        for event in api.events(api.whole("Sunny."))
    ]
    api.create(api.client(Script(api.streamed([b"data: {oops\n\n", *frames]))), True, "Hi").response.read()
    assert last_attributes(telemetry) == api.attributes()


def outcome(api, client, stream):
    try:
        return repr(call(api, client, stream))
    except Exception as error:
        return type(error)


@every_api
@pytest.mark.filterwarnings("ignore")
def test_null_members_reach_the_caller_as_without_tracing(telemetry, api):
    whole = api.whole("Sun")
    cases = [(False, json_reply(variant)) for variant in variants(whole, [None])]
    cases += [
        (True, api.streamed(variant)) for variant in variants(api.events(whole), [None]) if all(variant)
    ][::3]
    script = Script(*[reply for _, reply in cases] * 2)
    client = api.client(script)
    untraced = [outcome(api, client, stream) for stream, _ in cases]
    telemetry.instrument(convention="both", capture_content=True)
    assert [outcome(api, client, stream) for stream, _ in cases] == untraced
    assert len(telemetry.spans) == len(cases)


def with_tool_calls(api):
    asked = openai_replies.tool_call("t1", "f", a=1)
    step = {"type": "function_call", "id": "t1", "call_id": "t1", "name": "f"}
    makers = {
        "OpenAIChat": lambda: api.whole(tool_calls=[asked]),
        "OpenAIResponses": lambda: api.whole(output=[step | {"arguments": "{}"}]),
        "Anthropic": lambda: api.whole(content=[anthropic_replies.tool_use("t1", "f", a=1)]),
        "GoogleGenerate": lambda: api.whole(parts=[google_replies.function_call("t1", "f", a=1)]),
        "GoogleInteractions": lambda: api.whole(steps=[step | {"arguments": {"a": 1}}]),
        "CohereV1": lambda: cohere_replies.message_v1(tool_calls=[{"name": "f", "parameters": {}}]),
        "CohereV2": lambda: api.whole("So", [asked]),
    }
    return makers.get(type(api).__name__, lambda: api.whole("So"))()


@every_api
def test_readers_take_any_value_in_any_place(telemetry, monkeypatch, api):
    """Too many cases to send, so the functions that read them are called directly."""
    telemetry.instrument()
    endpoints, sending = [], ModelRequest.sending
    monkeypatch.setattr(
        ModelRequest, "sending", lambda call, body: endpoints.append(call.endpoint) or sending(call, body)
    )
    script = Script(api.reply(True))
    list(api.create(api.client(script), True, api.image("AAAA") or "Weather?"))
    endpoint = endpoints[0]

    def read(reader, value):
        record = endpoint.new_record()
        reader(record, value, True)
        for name, found in record.present().items():
            hint = record.annotations[name].removesuffix(" | None")
            assert hint not in ("int", "str") or type(found).__name__ == hint, (name, value)
            assert not name.endswith("_tokens") or name == "max_tokens" or found >= 0, (name, value)

    for body in variants(script.bodies[0], ODD_VALUES):
        read(endpoint.read_request, body)
    for whole in (api.whole("Sun"), with_tool_calls(api)):
        for reply in variants(whole, ODD_VALUES):
            read(endpoint.read_reply, reply)
        for events in variants([*api.events(whole), api.error_event], ODD_VALUES):
            assembler = endpoint.new_assembler(True)
            assembler.add([msgspec.convert(e, assembler.event_type) for e in events if type(e) is dict])
            read(endpoint.read_reply, assembler.reply())
