import gc
import os
import tempfile

import pytest

from tests.stack.agent_frameworks.server import SERVER

_FILES = tempfile.TemporaryDirectory()
# Each library's own uploads and look-ups are off, and it writes to no real home.
os.environ.update(
    HOME=_FILES.name,
    XDG_DATA_HOME=_FILES.name,
    DSPY_CACHEDIR=_FILES.name,
    NO_PROXY="127.0.0.1",
    no_proxy="127.0.0.1",
    OPENAI_API_KEY="unused",
    OPENAI_BASE_URL=SERVER.url,
    AGNO_TELEMETRY="false",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TESTING="true",
    CREWAI_TRACING_ENABLED="false",
    HAYSTACK_TELEMETRY_ENABLED="false",
    HF_HUB_OFFLINE="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)


@pytest.fixture(autouse=True)
def server():
    gc.freeze()  # The libraries load much on first use, which would make each collection slow.
    yield SERVER
    SERVER.release()
