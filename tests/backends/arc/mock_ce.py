"""An HTTPS server that answers as a test tells it to, for what a real CE cannot be made to do."""

import json
import re
import socket
import ssl
import threading
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

BASE = "/arex/rest/1.0/"
HANG_UP = object()


class Request(NamedTuple):
    line: str  # as in "POST jobs?action=new"
    headers: dict
    body: bytes

    @property
    def ids(self):
        return [job["id"] for job in json.loads(self.body)["job"]]


class Reply(NamedTuple):
    """A body that is not bytes is sent piece by piece, with no length unless `headers` gives one."""

    body: bytes | Iterable[bytes] = b""
    code: int = 200
    reason: str = "OK"
    headers: tuple = ()


def as_json(value):
    return Reply(json.dumps(value).encode(), headers=[("Content-Type", "application/json")])


def item(job, code=200, **fields):
    return {"status-code": str(code), "reason": "OK", "id": job, **fields}


def for_each(code=200, **fields):
    """Says the same of every job that a request names."""
    return lambda request: as_json({"job": [item(job, code, **fields) for job in request.ids]})


def record(state, **fields):
    activity = {"State": [f"arcrest:{state}"], "SubmissionTime": "2026-01-01T00:00:00Z", **fields}
    return for_each(info_document={"ComputingActivity": activity})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        with suppress(OSError):
            super().handle()

    def answer(self):
        line = f"{self.command} {unquote(self.path).removeprefix(BASE)}"
        request = Request(line, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        reply = self.server.reply_to(request)
        if reply is HANG_UP:
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        whole = isinstance(reply.body, bytes)
        self.send_response(reply.code, reply.reason)
        framing = ("Content-Length", len(reply.body)) if whole else ("Connection", "close")
        for header in (*reply.headers, framing):
            self.send_header(*header)
        self.end_headers()
        for piece in () if self.command == "HEAD" else [reply.body] if whole else reply.body:
            self.wfile.write(piece)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


class MockCe(ThreadingHTTPServer):
    """`identity` is a file with its certificate and key. It answers a ping; the rest is 404 until told."""

    def __init__(self, identity):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(identity)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.endpoint = f"127.0.0.1:{self.server_port}"
        self.resource = f"arc {self.endpoint}"
        self.requests = []
        self.connections = 0
        self._routes = []
        self.on("action=status", for_each(state="QUEUING"))
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def on(self, pattern, reply):
        """`reply` is a Reply, HANG_UP, or a function of the request. The newest matching rule wins."""
        self._routes.insert(0, (pattern, reply))

    def reply_to(self, request):
        self.requests.append(request)
        matching = (reply for pattern, reply in self._routes if re.search(pattern, request.line))
        reply = next(matching, Reply(code=404, reason="Not found"))
        return reply(request) if callable(reply) else reply

    def seen(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.line)]
