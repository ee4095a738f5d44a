import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's replies in turn, and the last one for ever. None drops the connection."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server = self.server
        server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        reply = server.replies[min(len(server.requests), len(server.replies)) - 1]
        if reply is None:
            return
        status, content, *headers = reply
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in [("Content-Length", len(content)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def scripted():
    """Starts HTTP servers that misbehave in ways the real service cannot be asked to."""
    servers = []

    def start(*replies):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Scripted)
        server.replies, server.requests = replies, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
