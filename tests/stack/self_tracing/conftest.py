import json
import os
from types import SimpleNamespace

import pytest

from tests.stack.self_tracing.script import answer
from tests.support.launched import loopback_server

os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    PYDANTIC_AI_NO_BANNER="1",
    no_proxy="127.0.0.1",
)


@pytest.fixture
def model():
    """A model on loopback. A test may replace `reply`."""
    server = SimpleNamespace(reply=answer, requests=[])

    def respond(path, body):
        server.requests.append(json.loads(body))
        return server.reply(server.requests[-1])

    with loopback_server(respond) as url:
        server.url = f"{url}/v1"
        yield server
