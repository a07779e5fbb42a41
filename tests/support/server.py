"""A scriptable HTTP server on loopback that records its requests.

with Server() as server:
    url = server.serve("/model.tar.gz", body)
    url = server.serve("/flaky.bin", Reply(status=503), Reply(body, drop_after=10), body)
    assert server.count("/flaky.bin") == 3
"""

import contextlib
import threading
import time
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    ranges: bool = True  # False: ignore a Range header, and send everything.
    drop_after: int | None = None  # Hang up after this many bytes of the body.
    stall_after: int | None = None  # Go quiet after this many, until `Server.release()`.
    seconds_per_byte: float = 0
    announce_length: bool = True


@dataclass
class Request:
    path: str
    target: str  # As sent: with the query, and the whole URL when the server is used as a proxy.
    headers: Message
    time: float


class Server:
    def __init__(self, tls=None):
        """`tls` is an `ssl.SSLContext`, for https."""
        self.requests = []
        self._scripts = {}
        self._guard = threading.Lock()
        self._released = threading.Event()
        self._http = _BusyServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._http.shutdown()
        self._http.server_close()

    def serve(self, path, *replies):
        """Answer `path` with each reply (or bytes) in turn, the last for ever. Returns its URL."""
        self._scripts[path] = [it if isinstance(it, Reply) else Reply(it) for it in replies]
        return self.url + path

    def count(self, path=None):
        return sum(path in (None, request.path) for request in self.requests)

    def wait_for_request(self, path=None, count=1):
        wait_until(lambda: self.count(path) >= count)

    def release(self):
        """Let stalled replies go on."""
        self._released.set()

    def _reply_to(self, request):
        with self._guard:
            self.requests.append(request)
            script = self._scripts.get(request.path, [Reply(status=404)])
            return script.pop(0) if len(script) > 1 else script[0]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


class _BusyServer(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        request = Request(urlsplit(self.path).path, self.path, self.headers, time.monotonic())
        with contextlib.suppress(ConnectionError):
            self._send(self.server.owner._reply_to(request))

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def _send(self, reply):
        status, headers, body = reply.status, dict(reply.headers), memoryview(reply.body)
        if status == 200 and reply.ranges and "Range" in self.headers:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            status = 206 if start < len(body) else 416
            headers.setdefault("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            body = body[start:]
        if reply.announce_length:
            headers.setdefault("Content-Length", len(body))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if reply.stall_after is not None:
            self.wfile.write(body[: reply.stall_after])
            self.server.owner._released.wait()
            body = body[reply.stall_after :]
        if reply.seconds_per_byte:
            for byte in body:
                self.wfile.write(bytes([byte]))
                time.sleep(reply.seconds_per_byte)
        else:
            self.wfile.write(body[: reply.drop_after])

    def log_message(self, *_):
        pass
