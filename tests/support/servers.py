"""Starts a real web server under zero-code launch, on a loopback socket that the test opened."""

import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

from tests.support.reference import EXAMPLES, LAUNCHER

SERVERS = {
    "uvicorn": "uvicorn --fd {fd} --log-level warning",
    "uvicorn-workers": "uvicorn --fd {fd} --log-level warning --workers 2",
    "gunicorn": "gunicorn --bind fd://{fd} --log-level warning -w 2 -k uvicorn.workers.UvicornWorker",
}
SERVERS["gunicorn-preload"] = SERVERS["gunicorn"] + " --preload"
SERVERS["gunicorn-gevent"] = "gunicorn --bind fd://{fd} --log-level warning -w 2 -k gevent"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment_for(model_url, otlp_url):
    return os.environ | {
        "OPENAI_BASE_URL": model_url,
        "OPENAI_API_KEY": "unused",
        "no_proxy": "127.0.0.1",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_ENDPOINT": otlp_url,
    }


class Service:
    def __init__(self, port, process):
        self.url, self.process = f"http://127.0.0.1:{port}", process

    def post(self, path, **body):
        """The reply's JSON and headers."""
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with _DIRECT.open(request, timeout=120) as response:
            return json.loads(response.read() or "null"), response.headers


@contextmanager
def serving(server, application, environment, log, directory=EXAMPLES):
    """On leaving, the server is stopped with SIGTERM, as an orchestrator stops it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = SERVERS[server].format(fd=listener.fileno()).split()
        with open(log, "w") as output:
            process = subprocess.Popen(
                [LAUNCHER, sys.executable, "-m", *words, application],
                cwd=directory,
                env=environment | {"HOME": str(log.parent)},
                pass_fds=[listener.fileno()],
                stdout=output,
                stderr=output,
            )
        port = listener.getsockname()[1]
    try:
        yield Service(port, process)
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(90)
        finally:
            process.kill()
