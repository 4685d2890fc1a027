"""A scripted OpenAI-compatible server on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.http import STALL


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = self.server.next_reply(body)
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            for frame in reply.frames:
                if frame is STALL:
                    self.server.stalled.set()
                    self.server.released.wait(60)
                    return
                self.wfile.write(frame)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.script()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def script(self, *replies):
        """Answers with each reply in turn, repeating the last."""
        self._replies, self._lock = list(replies), threading.Lock()
        self.stalled, self.released = threading.Event(), threading.Event()

    def next_reply(self, body):
        with self._lock:
            self.requests.append(body)
            reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        return reply(body) if callable(reply) else reply

    def release(self):
        self.released.set()


SERVER = Server()
