"""The HTTPS proxy. It ends each tunnel itself, reads the calls inside and forwards nothing."""

import contextlib
import json
import socket
import ssl
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import trustme

PROJECT, PROJECT_NUMBER = "acme-lab", "123456789012"
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    429: "RESOURCE_EXHAUSTED",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
}


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@dataclass
class Reply:
    body: dict | bytes
    status: int = 200
    headers: dict = field(default_factory=dict)


class ApiError(Exception):
    def __init__(self, status, message, **more):
        error = {"code": status, "message": message, "status": STATUSES.get(status, "INTERNAL")}
        self.reply = Reply({"error": error | more}, status)


@dataclass
class Call:
    method: str
    url: str
    headers: dict = field(repr=False)
    content: bytes = field(repr=False)
    by: str = "controller"
    operation: str = "Unknown"
    region: str | None = None

    def __post_init__(self):
        parts = urlsplit(self.url)
        self.api, self.path, self.lists = parts.hostname, parts.path, parse_qs(parts.query)
        self.query = {name: values[-1] for name, values in self.lists.items()}
        self.headers = {name.lower(): value for name, value in self.headers.items()}

    @property
    def body(self):
        if "urlencoded" in self.headers.get("content-type", ""):
            return {name: values[-1] for name, values in parse_qs(self.content.decode()).items()}
        return json.loads(self.content or b"{}")


class Handler(BaseHTTPRequestHandler):
    """Keeps connections alive, and gives each request to `serve`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.serve()

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def handle(self):
        self.server.connections.add(self)
        with contextlib.suppress(OSError):  # a client may hang up at any time
            super().handle()
        self.server.connections.discard(self)

    def content(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def send(self, reply):
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        usual = {"content-type": "application/json", "content-length": len(body)}
        for name, value in (usual | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Port(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url, self.connections = f"http://127.0.0.1:{self.server_port}", set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        for handler in list(self.connections):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(handler.connection, socket.SHUT_RDWR)


@cache
def authority():
    issuer, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert("*.googleapis.com").configure_cert(context)
    return issuer.cert_pem.bytes(), context


class Tunnel(Handler):
    host = None

    def do_CONNECT(self):
        if not self.path.endswith(".googleapis.com:443"):
            self.send(Reply(b"Only Google Cloud is behind this proxy.", 403))
            return
        self.host = self.path.removesuffix(":443")
        self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self.finish()
        self.request = authority()[1].wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def serve(self):
        url = f"https://{self.host}{self.path}"
        if reply := self.server.answer(Call(self.command, url, self.headers, self.content())):
            self.send(reply)
        else:
            self.close_connection = True

    def handle(self):
        super().handle()
        self.request.close()  # the server knows only the socket from before TLS


class Door(Port):
    """Serves `answer(call)`, which returns a Reply, or None to drop the connection."""

    def __init__(self, answer):
        self.answer = answer
        super().__init__(Tunnel)


ROUTES = []


def route(operation, method, url, permission=None):
    """Serves `url`, a pattern, with `function(gcp, call, **its named groups)`."""

    def register(function):
        ROUTES.append((operation, method, url, permission, function))
        return function

    return register


def page(gcp, asked, key, items):
    start = int(asked.get("pageToken") or 0)
    end = start + min(int(asked.get("pageSize") or gcp.page_size), gcp.page_size)
    found = {key: items[start:end]} if items[start:end] else {}
    return found | ({"nextPageToken": str(end)} if end < len(items) else {})
