"""An OTLP/HTTP receiver on loopback that can be told how to fail."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SLOW_SECONDS = 8  # Just inside the exporter's timeout of ten.


class FailingBackend:
    """Hands each request that it accepts to `accept`. It is in one of these states:

    healthy   answers at once
    slow      answers after SLOW_SECONDS
    hung      reads the request and never answers
    refusing  answers 503
    down      refuses the connection
    """

    def __init__(self, accept, state="healthy"):
        self.accept = accept
        self.called = threading.Event()
        self._changed = threading.Condition()
        self._server = None
        # Holds the port while nothing listens, so that no other program can be sent our spans.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._holder.getsockname()[1]}"
        self.become(state)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.become("down")
        self._holder.close()

    def become(self, state):
        with self._changed:
            self.state = state
            self._changed.notify_all()
        if state == "down" and self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        elif state != "down" and not self._server:
            self._server = _Server(self._holder.getsockname(), _Handler)
            self._server.backend = self
            threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def status_for(self, body):
        """None means that the connection is dropped."""
        state = self.state
        self.called.set()
        if state in ("slow", "hung"):
            with self._changed:
                self._changed.wait_for(lambda: self.state != state, SLOW_SECONDS if state == "slow" else None)
        if state in ("healthy", "slow"):
            self.accept(body)
            return 200
        return 503 if state == "refusing" else None


class _Server(ThreadingHTTPServer):
    allow_reuse_port = True


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.backend.status_for(self.rfile.read(int(self.headers["Content-Length"])))
        if status:
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *arguments):
        pass
