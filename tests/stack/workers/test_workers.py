"""Celery and gevent under zero-code launch."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import reference
from tests.support.servers import serving

ASK = """
from openai import OpenAI

def ask():
    return OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}]).id
"""
TASKS = """
import celery, pathlib, spanloom

app = celery.Celery(broker="filesystem://")
app.conf.broker_transport_options = dict.fromkeys(("data_folder_in", "data_folder_out"), "queue") | {
    "polling_interval": 0.05
}
app.conf.worker_prefetch_multiplier = 20

@app.task
def job(number):
    with spanloom.tool("job"):
        pass
    pathlib.Path(f"done-{number}").touch()
"""
# Two greenlets and a count of processes, because a child that ran them would start children of its own.
GREENLETS = f"""
from gevent import monkey
monkey.patch_all()
import gevent, os, ssl, subprocess, urllib3
from opentelemetry import trace
{ASK}
parent = os.getpid()

def work(name):
    for _ in range(3):
        if os.getpid() != parent:
            os.write(1, b"a greenlet ran in a child")
            os._exit(1)
        name == "starts processes" and subprocess.run(["true"], check=True)
        gevent.sleep(0)
    ask()

ssl.create_default_context(), urllib3.util.create_urllib3_context()
gevent.joinall([gevent.spawn(work, name) for name in ("starts processes", "waits")], raise_error=True)
gevent.sleep(1)
ask()
assert gevent.wait(timeout=60)
assert trace.get_tracer_provider().force_flush()
if (child := os.fork()) == 0:
    ask()
    os._exit(0)
os.waitpid(child, 0)
print("done")
"""
WSGI = f"""{ASK}
import urllib3

def app(environ, respond):
    urllib3.util.create_urllib3_context()
    respond("200 OK", [])
    return [b'"%b"' % ask().encode()]
"""


@pytest.mark.parametrize("options", [["--max-tasks-per-child", "2"], []], ids=["recycled", "lasting"])
def test_celerys_prefork_workers_deliver_finished_work(backend, tmp_path, options):
    environment, arrived = backend
    (tmp_path / "queue").mkdir()
    (tmp_path / "tasks.py").write_text(TASKS)
    send = "import tasks; [tasks.job.delay(number) for number in range(20)]"
    subprocess.run([sys.executable, "-c", send], cwd=tmp_path, check=True, timeout=60)
    worker = subprocess.Popen(
        [reference.LAUNCHER, sys.executable, *["-m", "celery", "-A", "tasks", "worker", "-c", "2"], *options],
        cwd=tmp_path,
        env=environment | {"OTEL_BSP_SCHEDULE_DELAY": "600000"},
    )
    try:
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("done-*"))) < 20 and time.monotonic() < deadline:
            time.sleep(0.1)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(60) == 0
    finally:
        worker.kill()
    assert arrived() == {"execute_tool job": 20}


def test_script_that_patches_for_gevent(backend, tmp_path):
    environment, arrived = backend
    (tmp_path / "app.py").write_text(GREENLETS)
    command = [reference.LAUNCHER, sys.executable, "app.py"]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")
    assert arrived() == {"chat m": 4}


def test_gunicorns_gevent_worker(backend, tmp_path):
    environment, arrived = backend
    (tmp_path / "service.py").write_text(WSGI)
    with serving("gunicorn-gevent", "service:app", environment, tmp_path / "log", tmp_path) as service:
        service.post("/")
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(service.post, ["/"] * 7))
    assert arrived() == {"chat m": 8}
    assert (tmp_path / "log").read_text() == ""
