"""The usage on our spans is what a real model server counted."""

import os
import subprocess
import sys

import anthropic
import openai
import pytest

from acceptance.backends.serving import fetch, fetch_json, free_port, program, running
from tests.support.reference import EXAMPLES

MODEL = "smol"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
LIMIT = 24


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    options = f"--host 127.0.0.1 --port {port} --alias {MODEL} --ctx-size 4096 --threads 1 --temp 0"
    options += " --n-predict 48 --offline --jinja --metrics --embeddings --pooling mean"
    command = [program("llama-server"), "--model", os.environ["MODEL_FILE"], *options.split()]
    with running(command, f"{url}/health", tmp_path_factory.mktemp("llama")):
        yield url


def counters(url):
    """The tokens that the server has read, those from its cache apart, and written."""
    lines = fetch(f"{url}/metrics").decode().splitlines()
    values = dict(line.split() for line in lines if not line.startswith("#"))
    return [int(values[f"llamacpp:{name}_total"]) for name in ("prompt_tokens", "tokens_predicted")]


def openai_client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused")


def chat(url):
    with openai_client(url) as client:
        reply = client.chat.completions.create(model=MODEL, messages=QUESTION, max_tokens=LIMIT)
    return reply.choices[0].message.content


def chat_streamed(url, include_usage=True):
    options = {"stream_options": {"include_usage": True}} if include_usage else {}
    with openai_client(url) as client:
        chunks = client.chat.completions.create(
            model=MODEL, messages=QUESTION, max_tokens=LIMIT, stream=True, **options
        )
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def responses(url):
    with openai_client(url) as client:
        return client.responses.create(model=MODEL, input=QUESTION, max_output_tokens=LIMIT).output_text


def responses_streamed(url):
    with openai_client(url) as client:
        events = client.responses.create(model=MODEL, input=QUESTION, max_output_tokens=LIMIT, stream=True)
        return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def messages(url):
    with anthropic.Anthropic(base_url=url, api_key="unused") as client:
        return client.messages.create(model=MODEL, messages=QUESTION, max_tokens=LIMIT).content[0].text


def messages_streamed(url):
    with (
        anthropic.Anthropic(base_url=url, api_key="unused") as client,
        client.messages.stream(model=MODEL, messages=QUESTION, max_tokens=LIMIT) as stream,
    ):
        return "".join(stream.text_stream)


def count_tokens(url, text):
    return len(fetch_json(f"{url}/tokenize", {"content": text})["tokens"])


CALLS = [chat, chat_streamed, responses, responses_streamed, messages, messages_streamed]


@pytest.mark.parametrize("call", CALLS)
def test_usage_is_the_servers(url, telemetry, call):
    prompt = fetch_json(f"{url}/apply-template", {"messages": QUESTION})["prompt"]
    telemetry.instrument(capture_content="SPAN_ONLY")
    for is_repeat in (False, True):
        telemetry.clear()
        before = counters(url)
        answer = call(url)
        read, written = (now - then for now, then in zip(counters(url), before, strict=True))

        span = telemetry.attributes(f"chat {MODEL}")
        cached = span.get("gen_ai.usage.cache_read.input_tokens", 0)
        assert span["gen_ai.usage.input_tokens"] == count_tokens(url, prompt) == read + cached
        assert span["gen_ai.usage.output_tokens"] == written
        assert cached or not is_repeat
        assert "Paris" in answer
        assert answer in span["gen_ai.output.messages"]
        assert ("gen_ai.response.time_to_first_chunk" in span) == call.__name__.endswith("streamed")
        assert "app.cost_usd" not in span


def test_a_stream_without_usage_gets_no_guess(url, telemetry):
    telemetry.instrument()
    assert "Paris" in chat_streamed(url, include_usage=False)
    assert not [key for key in telemetry.attributes() if key.startswith("gen_ai.usage")]


def test_embeddings(url, telemetry):
    texts = ["Revenue is below plan.", "Open a ticket."]
    telemetry.instrument()
    with openai_client(url) as client:
        reply = client.embeddings.create(model=MODEL, input=texts)
    span = telemetry.attributes(f"embeddings {MODEL}")
    assert span["gen_ai.usage.input_tokens"] == sum(count_tokens(url, text) for text in texts)
    assert span["gen_ai.embeddings.dimension.count"] == len(reply.data[0].embedding)


def test_the_example_runs(url, tmp_path):
    environment = os.environ | {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "unused"}
    environment |= {"EXAMPLE_CHAT_MODEL": MODEL, "EXAMPLE_EMBEDDING_MODEL": MODEL}
    command = [sys.executable, EXAMPLES / "run.py"]
    process = subprocess.run(
        command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    print(process.stdout)
    assert (process.returncode, process.stderr) == (0, "")
    assert "invoke_agent enterprise-assistant" in process.stdout
    assert f"chat {MODEL}" in process.stdout
