"""A server on loopback in front of the tests' S3, which notes each request and lets a test change the reply."""

import http.client
import re
import ssl
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    def __str__(self):
        """Such as "GET /warehouse/rows/a.parquet", for patterns to match."""
        return f"{self.method} {unquote(self.path)}"

    @property
    def access_key(self):
        return re.search(r"Credential=(\w+)", self.headers["Authorization"])[1]

    @property
    def is_for_sts(self):
        return "/sts/" in self.headers["Authorization"]


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    is_cut: bool = False  # the connection closes after half of the body


def error(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode())


class Proxy(ThreadingHTTPServer):
    """A test replaces `answer`, which takes a request, and gives a reply or None to hang up without one."""

    request_queue_size = 64  # the product opens many connections at once

    def __init__(self, upstream, certificate):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.answer = self.forward
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self._upstream = urlsplit(upstream)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def forward(self, request):
        """The real server's reply. The Host header stays, since the signature covers it."""
        kind = http.client.HTTPSConnection if self._upstream.scheme == "https" else http.client.HTTPConnection
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        with closing(kind(self._upstream.netloc)) as connection:
            connection.request(request.method, request.path, request.body, headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.read(), {name.lower(): value for name, value in reply.getheaders()})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _handle(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        self.close_connection = True
        if reply is None:
            return
        headers = reply.headers | {"connection": "close"}
        headers.pop("transfer-encoding", None)
        if self.command != "HEAD":
            headers["content-length"] = str(len(reply.body))
        self.send_response_only(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: len(reply.body) // 2] if reply.is_cut else reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _handle


@contextmanager
def in_front_of(upstream, certificate=None):
    """With a certificate, it speaks TLS."""
    with Proxy(upstream, certificate) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def write_certificate(file):
    """A self-signed one for 127.0.0.1, followed by its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return file
