"""An OpenAI-compatible server on loopback, whose replies a test writes."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from requests.adapters import Retry


def saying(content, **choice):
    return {"choices": [{"message": {"content": content}} | choice], "usage": {"total_tokens": 10}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(self.server.models)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.headers["Authorization"], body))
        self.server.path = self.path
        self._send(self.server.reply(body))

    def _send(self, reply):
        if reply is None:
            return
        status, content = reply if isinstance(reply, tuple) else (200, json.dumps(reply))
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(content.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(reply):
    """Answers with `reply(body)`: JSON, a status and a text, or None to hang up. Retries do not back off."""
    with (
        patch.object(Retry, "get_backoff_time", lambda _: 0),
        ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server,
    ):
        server.seen, server.reply, server.models, server.retry_after = [], reply, (404, ""), "1"
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
