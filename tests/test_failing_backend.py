"""A backend that never answers neither blocks the application nor fills its memory."""

import json
import subprocess
import sys
import threading

from examples.scripted_server import scripted_server
from tests.support.failing_backend import FailingBackend
from tests.support.reference import LAUNCHER, decode
from tests.support.servers import environment_for

QUEUE, CALLS = 8, 40
APPLICATION = f"""
import gc, json
from openai import OpenAI
from opentelemetry.sdk.trace import ReadableSpan
from spanloom.runtime.operation import Operation

client = OpenAI()

def ask():
    client.chat.completions.create(model="gpt-4o-mini", messages=[{{"role": "user", "content": "Hi"}}])

from spanloom.privacy import store

def held_after_calls():
    for _ in range({CALLS}):
        ask()
    store.flush()  # It waits for the calls that have yet to be finished.
    gc.collect()
    return sum(issubclass(type(each), (ReadableSpan, Operation)) for each in gc.get_objects())

ask()
input()
print(json.dumps([held_after_calls(), held_after_calls()]), flush=True)
input()
"""


def test_hung_backend_blocks_no_call_and_holds_one_queue(tmp_path):
    bodies = []
    with scripted_server() as model, FailingBackend(bodies.append, "hung") as backend:
        environment = environment_for(model.base_url, backend.url) | {
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
            "OTEL_BSP_MAX_QUEUE_SIZE": str(QUEUE),
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
            # The first export outlasts the test, so a call that waited for it would never return.
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
        }
        command = [LAUNCHER, sys.executable, "-c", APPLICATION]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes) as process:
            watchdog = threading.Timer(120, process.kill)
            watchdog.start()
            try:
                assert backend.called.wait(120)
                print(file=process.stdin, flush=True)
                held = json.loads(process.stdout.readline())
                assert not bodies
                backend.become("healthy")
                process.communicate("\n")
            finally:
                watchdog.cancel()
                process.kill()
    assert held == [QUEUE + 1] * 2  # The queue, and the span on its way.
    assert process.returncode == 0
    assert len({span.span_id for span in decode(bodies)}) >= QUEUE


FORKED = """
import multiprocessing, spanloom
from spanloom.export import exits

exits._FLUSH_SECONDS = 0.2
child = multiprocessing.get_context("fork").Process(target=spanloom.turn("assistant")(print))
child.start()
child.join(60)
child.kill()
raise SystemExit(child.exitcode != 0)
"""


def test_forked_child_does_not_wait_for_a_hung_backend(tmp_path):
    with FailingBackend(None, "hung") as backend:
        environment = environment_for(backend.url, backend.url) | {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
        command = [LAUNCHER, sys.executable, "-c", FORKED]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0
    assert "the export was still busy" in result.stderr
