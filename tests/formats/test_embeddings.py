"""One reader serves every embeddings API but Google's."""

import json

import pytest

from spanloom.formats.embeddings import EMBEDDINGS

VECTOR = [0.1, -0.2, 0.3]
IMAGE = "data:image/png;base64,AAAA"
TWO_TEXTS = {"input_count": 2, "texts": ["a", "b"]}
ONE_TEXT = {"input_count": 1, "texts": ["a"]}
EXCHANGES = {
    "openai": (
        {"input": ["a", "b"]},
        {"model": "m", "data": [{"embedding": VECTOR}], "usage": {"prompt_tokens": 4}},
        TWO_TEXTS | {"response_model": "m", "dimensions": 3, "input_tokens": 4},
    ),
    "tokens": ({"input": [1, 2, 3], "dimensions": 8}, {"data": []}, {"input_count": 1, "dimensions": 8}),
    "mistral": (
        {"input": "a"},
        {"id": "e1", "data": [{"embedding": VECTOR}], "usage": {"total_tokens": 2}},
        ONE_TEXT | {"dimensions": 3, "input_tokens": 2},
    ),
    "cohere binary": (
        {"texts": ["a", "b"], "embedding_types": ["binary"]},
        {"id": "c1", "embeddings": {"binary": [[1, 2]]}, "meta": {"billed_units": {"input_tokens": 5}}},
        TWO_TEXTS
        | {"encoding_formats": ["binary"], "response_id": "c1", "dimensions": 16, "input_tokens": 5},
    ),
    "cohere image": ({"images": [IMAGE]}, {"embeddings": [VECTOR]}, {"input_count": 1, "dimensions": 3}),
    "cohere mixed": (
        {"inputs": [{"content": [{"text": "a"}, {"image_url": {"url": IMAGE}}]}]},
        {},
        ONE_TEXT,
    ),
    "ollama": (
        {"input": ["a", "b"]},
        {"embeddings": [VECTOR, VECTOR], "prompt_eval_count": 6},
        TWO_TEXTS | {"dimensions": 3, "input_tokens": 6},
    ),
    "older ollama": ({"prompt": "a"}, {"embedding": VECTOR}, ONE_TEXT | {"dimensions": 3}),
    "titan": (
        {"inputText": "a"},
        {"embedding": VECTOR, "inputTextTokenCount": 7},
        ONE_TEXT | {"dimensions": 3, "input_tokens": 7},
    ),
    "hugging face": ({"inputs": ["a", "b"]}, [VECTOR, VECTOR], TWO_TEXTS),
}


@pytest.mark.parametrize("content", [True, False])
@pytest.mark.parametrize("api", EXCHANGES)
def test_each_api_gives_its_whole_record(api, content):
    body, reply, expected = EXCHANGES[api]
    record = EMBEDDINGS.new_record()

    EMBEDDINGS.read_request(record, body, content)
    if (parsed := EMBEDDINGS.parse(json.dumps(reply).encode())) is not None:
        EMBEDDINGS.read_reply(record, parsed, content)

    assert record.present() == {name: value for name, value in expected.items() if content or name != "texts"}
