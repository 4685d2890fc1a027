"""Starts a server program on loopback, and talks to it."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    """The nox session installs each server apart from Spanloom, and says where."""
    return Path(os.environ["SERVER_PROGRAMS"], name)


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with _DIRECT.open(request, timeout=60) as response:
        return response.read()


def fetch_json(url, body=None):
    return json.loads(fetch(url, body))


def eventually(look, seconds=60):
    """The first true result."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"{look.__name__} was still false after {seconds} s"
        time.sleep(0.25)
    return found


@contextmanager
def running(command, health_url, directory, **variables):
    """The server inherits no settings, so it cannot touch the developer's own data or accounts."""
    log = directory / "server.log"
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory), **variables}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=output, stderr=output, start_new_session=True
        )

    def is_up():
        assert process.poll() is None, log.read_text()
        with suppress(OSError):
            return fetch(health_url)

    try:
        eventually(is_up, 300)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
