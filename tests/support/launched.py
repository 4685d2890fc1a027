"""Runs a program under the launcher with all three signals on, against a scripted model on loopback."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support.http import STALL
from tests.support.reference import LAUNCHER, decode


@contextmanager
def loopback_server(answer):
    """Yields its URL. `answer` gets a request's path and body, and returns a `Reply` or None."""
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = answer(self.path, self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(reply.status if reply else 200)
            for name, value in reply.headers.items() if reply else ():
                self.send_header(name, value)
            self.end_headers()
            for frame in reply.frames if reply else ():
                if frame is STALL:
                    closing.wait(60)
                    return
                self.wfile.write(frame)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client may hang up early.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            closing.set()
            server.shutdown()


def run_launched(program, model, directory, **variables):
    """`model` answers the JSON of each request. Traces go to the file of the README's launch, too."""
    sent = {"/v1/traces": [], "/v1/metrics": [], "/v1/logs": []}

    def answer(path, body):
        return sent[path].append(body) if path in sent else model(json.loads(body))

    with loopback_server(answer) as url:
        environment = {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": "unused",
            "no_proxy": "127.0.0.1",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_METRICS_EXPORTER": "otlp",
            "OTEL_LOGS_EXPORTER": "otlp",
        }
        command = [LAUNCHER, "--traces_exporter", "spanloom,otlp", sys.executable, program]
        process = subprocess.run(
            command,
            cwd=directory,
            env=os.environ | environment | variables,
            capture_output=True,
            text=True,
            timeout=240,
        )
    assert process.returncode == 0, process.stderr
    assert "spanloom:" not in process.stderr, process.stderr
    signals = {path.removeprefix("/v1/"): b"".join(bodies) for path, bodies in sent.items()}
    signals["file"] = (directory / "spanloom-traces.jsonl").read_bytes()
    return SimpleNamespace(output=process.stdout, signals=signals, spans=decode(sent["/v1/traces"]))
