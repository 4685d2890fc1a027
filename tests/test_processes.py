"""Zero-code launch in the ways that programs really run. Each span must arrive once."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.support import reference
from tests.support.servers import SERVERS, environment_for, serving

SERVICE = """
from fastapi import FastAPI
from openai import OpenAI

def ask(model):
    return OpenAI().chat.completions.create(model=model, messages=[{"role": "user", "content": "Hi"}]).id

app = FastAPI()

@app.post("/{number}")
def answer(number: int):
    return ask(f"request-{number}")
"""
ASK = """
from openai import OpenAI

def ask(model):
    OpenAI().chat.completions.create(model=model, messages=[{"role": "user", "content": "Hi"}])
"""
CHILDREN = """
import multiprocessing, sys

if __name__ == "__main__":
    ask("before")
    context = multiprocessing.get_context(sys.argv[1])
    child = context.Process(target=ask, args=("child",))
    child.start()
    child.join()
    pool = context.Pool(1)
    pool.map(ask, ["pooled"])
    pool.close()
    pool.join()
    ask("after")
"""


def run(tmp_path, environment, code, *arguments):
    (tmp_path / "app.py").write_text(code)
    command = [reference.LAUNCHER, sys.executable, "app.py", *arguments]
    return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)


def once(*models):
    return {f"chat {model}": 1 for model in models}


@pytest.mark.parametrize("server", [name for name in SERVERS if "gevent" not in name])
def test_web_servers(server, backend, tmp_path):
    environment, arrived = backend
    # Spans can then leave only through the flush at exit.
    environment["OTEL_BSP_SCHEDULE_DELAY"] = "600000"
    (tmp_path / "service.py").write_text(SERVICE)
    with (
        serving(server, "service:app", environment, tmp_path / "log", tmp_path) as service,
        ThreadPoolExecutor(6) as pool,
    ):
        list(pool.map(lambda number: service.post(f"/{number}"), range(12)))
    # FastAPI has spans of its own.
    chats = {name: count for name, count in arrived().items() if name.startswith("chat")}
    assert chats == once(*(f"request-{number}" for number in range(12)))
    assert "spanloom" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_child_processes(method, backend, tmp_path):
    environment, arrived = backend
    result = run(tmp_path, environment | {"PYTHONWARNINGS": "ignore:This process"}, ASK + CHILDREN, method)
    assert (result.returncode, result.stderr) == (0, "")
    assert arrived() == once("before", "child", "pooled", "after")


def test_script_that_exits_at_once(backend, tmp_path):
    environment, arrived = backend
    result = run(tmp_path, environment, f"{ASK}\nask('only')\nraise SystemExit(3)")
    assert (result.returncode, result.stderr, arrived()) == (3, "", once("only"))


def test_signals_are_left_alone(backend, tmp_path):
    code = "import os, signal, time; os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)"
    assert run(tmp_path, backend[0], code).returncode == -signal.SIGTERM


def test_stream_still_open_at_exit(backend, tmp_path):
    environment, arrived = backend
    code = (
        ASK + "held = OpenAI().chat.completions.create(model='open', messages=[{}], stream=True); next(held)"
    )
    result = run(tmp_path, environment, code)
    assert (result.stderr, arrived()) == ("", once("open"))
    # Python 3.13.0 can crash in `datetime` as httpx closes the stream at shutdown, also with no tracing.
    assert result.returncode in (0, -signal.SIGSEGV if sys.version_info[:3] == (3, 13, 0) else 0)


OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, own = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(own))
trace.set_tracer_provider(provider)
with provider.get_tracer("app").start_as_current_span("request"):
    ask("inside")
print([span.name for span in own.get_finished_spans()])
"""


def test_application_with_its_own_provider(backend, tmp_path):
    """The launcher has already set the global provider, and OpenTelemetry refuses a second."""
    environment, arrived = backend
    result = run(tmp_path, environment, ASK + OWN_PROVIDER)
    assert (result.stdout.strip(), arrived()) == ("['request']", once("inside"))


def test_provider_that_is_set_after_instrument(backend, tmp_path):
    environment, _ = backend
    (tmp_path / "app.py").write_text(
        f"import spanloom\nspanloom.instrument()\n{ASK}\nask('early')\n{OWN_PROVIDER}"
    )
    result = subprocess.run(
        [sys.executable, "app.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("['chat inside', 'request']\n", "")


def test_launch_imports_no_traced_library(backend, tmp_path):
    heavy = "openai anthropic google.genai cohere langchain_core llama_index sqlalchemy agents mcp"
    heavy += " re2 msgspec pydantic"
    result = run(tmp_path, backend[0], f"import sys; print([m for m in {heavy.split()} if m in sys.modules])")
    assert (result.stdout, result.stderr) == ("[]\n", "")


def test_file_exporter_needs_no_collector(backend, tmp_path):
    environment = {name: value for name, value in backend[0].items() if not name.startswith("OTEL_")}
    code = "import os; print(os.environ['OTEL_METRICS_EXPORTER'], os.environ['OTEL_LOGS_EXPORTER'])"
    result = run(tmp_path, environment | {"OTEL_TRACES_EXPORTER": "spanloom"}, code)
    assert (result.stdout, result.stderr) == ("none none\n", "")


WORK = """
import multiprocessing, os, signal, sys, threading, time, spanloom

def work(name):
    with spanloom.tool(name):
        return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
"""
FORK = {"PYTHONWARNINGS": "ignore:This process"}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pool_that_is_terminated_delivers_its_finished_work(method, backend, tmp_path):
    environment, arrived = backend
    code = f"""{WORK}
if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        print(pool.map(work, ["pooled"] * 10))
"""
    result = run(tmp_path, environment | FORK | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}, code)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{[True] * 10}\n", "")
    assert arrived() == {"execute_tool pooled": 10}


def test_sigterm_loses_only_the_last_moment(backend, tmp_path):
    environment, arrived = backend
    code = f"{WORK}\nwork('done'); time.sleep(3); os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)"
    assert run(tmp_path, environment, code).returncode == -signal.SIGTERM
    assert arrived() == {"execute_tool done": 1}


def test_seeded_numbers_are_left_alone_and_work_at_exit_arrives(backend, tmp_path):
    environment, arrived = backend
    code = f"""{WORK}
import atexit, random
from opentelemetry import trace
atexit.register(work, "at exit")
random.seed(1)
work("seeded"), trace.get_tracer_provider().force_flush()
print(random.random() == random.Random(1).random())
"""
    assert run(tmp_path, environment, code).stdout == "True\n"
    only_at_exit = f"{WORK}\nimport atexit; atexit.register(work, 'at exit')"
    assert run(tmp_path, environment | {"OTEL_METRICS_EXPORTER": "console"}, only_at_exit).stderr == ""
    assert arrived() == {"execute_tool seeded": 1, "execute_tool at exit": 2}


def test_children_send_only_their_own_metrics(tmp_path):
    code = f"""{WORK}
work("parent")
for job in (None, None, "child"):
    if os.fork() == 0:
        job and work(job)
        os._exit(0)
    os.wait()
"""
    with reference.otlp_receiver() as (endpoint, bodies):
        exporters = {"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "otlp"}
        result = run(tmp_path, environment_for("", endpoint) | FORK | exporters, code)
    assert (result.returncode, result.stderr) == (0, "")
    counts = [
        sum(point.count for point in metric.histogram.data_points)
        for body in bodies
        for scope in ExportMetricsServiceRequest.FromString(body).resource_metrics[0].scope_metrics
        for metric in scope.metrics
        if metric.histogram.data_points
    ]
    assert (len(bodies), set(counts)) == (2, {1})


def test_fork_during_another_threads_first_traced_call(backend, tmp_path):
    environment, arrived = backend
    code = f"""{WORK}
importing = threading.Event()

class Slow:
    def find_spec(self, name, *_):
        if name == "spanloom.runtime.pipeline" and not importing.is_set():
            importing.set()
            time.sleep(0.5)

sys.meta_path.insert(0, Slow())
threading.Thread(target=work, args=["thread"]).start()
assert importing.wait(30)
if os.fork() == 0:
    signal.alarm(30)
    work("child")
    os._exit(0)
sys.exit(os.wait()[1])
"""
    assert run(tmp_path, environment | FORK, code).returncode == 0
    assert arrived() == {"execute_tool thread": 1, "execute_tool child": 1}
