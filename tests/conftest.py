import gc
import logging
import os
import sys
import tempfile
from collections import Counter

import pytest
from hypothesis import settings

import spanloom
from spanloom import diagnostics
from spanloom.integrations import sqlalchemy as sql_tracing
from spanloom.privacy.foreign import errors as known_errors
from spanloom.runtime import active
from spanloom.runtime.lazy_span import LazySpan
from tests.support.telemetry import Telemetry

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# No test may be steered by the developer's own settings, or upload anything.
for name in [
    name for name in os.environ if name.startswith(("OTEL_", "OPENINFERENCE_", "OPENAI_", "ANTHROPIC_"))
]:
    del os.environ[name]
os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", HF_HUB_DISABLE_TELEMETRY="1")

# The default hash key is kept there.
_STATE = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = _STATE.name
# On a busy machine, any connection may be slow enough to get a span.
sql_tracing.SLOW_NANOSECONDS *= 100

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def _refuse_other_hosts(event, arguments):
    host = None
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
    if host is not None and host not in _LOOPBACK:
        raise OSError(f"tests reach only loopback, not {host}")


sys.addaudithook(_refuse_other_hosts)


def pytest_collection_finish():
    gc.freeze()  # The libraries' objects would make each of the tests' collections slow.


def pytest_generate_tests(metafunc):
    """The contracts assert whole spans, which must not depend on the thread that finishes them."""
    if "contract" in metafunc.module.__name__ and "telemetry" in metafunc.fixturenames:
        metafunc.parametrize("telemetry", [False, True], ids=["at once", "batched"], indirect=True)


@pytest.fixture(autouse=True)
def contained_errors():
    """Spanloom's own contained errors fail the test. One that expects some must clear this list."""
    errors = []
    diagnostics.forget_warnings()
    diagnostics.listeners.append(errors.append)
    yield errors
    diagnostics.listeners.remove(errors.append)
    spanloom.uninstrument()
    active.forget()
    known_errors.forget()
    if errors:
        raise errors[0]


@pytest.fixture
def telemetry(request, caplog, monkeypatch):
    """Not instrumented yet. At the end no span may be open, and OpenTelemetry must have logged nothing."""
    captured = Telemetry(batched=getattr(request, "param", "SPANLOOM_TEST_BATCHED" in os.environ))
    create = LazySpan.__init__
    monkeypatch.setattr(
        LazySpan, "__init__", lambda span, *given: create(span, *given) or captured.started.append(span)
    )
    yield captured
    captured.close()
    assert not captured.open
    logged = [record for record in caplog.get_records("call") if record.levelno >= logging.WARNING]
    assert not [record.getMessage() for record in logged if record.name.startswith("opentelemetry")]


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture
def backend():
    """The environment for a launched application, and how to count the spans that arrived."""
    from examples.scripted_server import scripted_server
    from tests.support import reference, servers

    with scripted_server() as model, reference.otlp_receiver() as (endpoint, bodies):
        environment = servers.environment_for(model.base_url, endpoint)
        yield environment, lambda: Counter(span.name for span in reference.decode(bodies))
