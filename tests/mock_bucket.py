"""Enough of S3, on loopback, to have the faults and quirks of real stores."""

import hashlib
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest
from s3fs import S3FileSystem

from svmcore.base import urls

CODES = {
    400: "ExpiredToken",
    403: "AccessDenied",
    404: "NoSuchKey",
    409: "ConditionalRequestConflict",
    412: "PreconditionFailed",
    501: "NotImplemented",
    503: "ServiceUnavailable",
}


def tag_of(content):
    return f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def as_amazon(wanted, tag):
    """The status of a write with If-Match. `tag` is None if the object is absent."""
    return 404 if tag is None else 200 if wanted.strip('"') == tag.strip('"') else 412


class Bucket:
    def __init__(self, address):
        self.address, self.lock = address, threading.Lock()
        self.reset()

    def reset(self, objects=()):
        self.objects, self.requests, self.if_match = dict(objects), [], as_amazon
        # Each takes a method and a key, and may give a status: in place of the work, or of its answer.
        self.before = self.after = lambda method, key: None

    def add_folder(self, prefix, folder):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.objects[f"{prefix}/{file.relative_to(folder).as_posix()}"] = file.read_bytes()

    def answer(self, method, key, query, headers, body):
        self.requests.append((method, key))
        if status := self.before(method, key):
            return status, b""
        with self.lock:
            result = self._work(method, key, query, headers, body)
        return (status, b"") if (status := self.after(method, key)) else result

    def _work(self, method, key, query, headers, body):
        held = self.objects.get(key)
        if not key:
            return 200, self._listing(query.get("prefix", [""])[0], "delimiter" in query)
        if method == "DELETE":
            self.objects.pop(key, None)
            return 204, b""
        if held is not None and method == "GET" and "Range" in headers:
            first, last = map(int, headers["Range"].removeprefix("bytes=").split("-"))
            return 206, held[first : last + 1]
        if method != "PUT":
            return (404, b"") if held is None else (200, held)
        status = 412 if "If-None-Match" in headers and held is not None else 200
        if "If-Match" in headers:
            status = self.if_match(headers["If-Match"], None if held is None else tag_of(held))
        if status == 200:
            self.objects[key] = body
        return status, b""

    def _listing(self, prefix, delimited):
        parts = {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            first, slash, _ = key.removeprefix(prefix).partition("/")
            if delimited and slash:
                parts[first] = f"<CommonPrefixes><Prefix>{escape(prefix + first)}/</Prefix></CommonPrefixes>"
                continue
            parts[key] = (
                f"<Contents><Key>{escape(key)}</Key><ETag>{tag_of(self.objects[key])}</ETag>"
                f"<Size>{len(self.objects[key])}</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
                "</Contents>"
            )
        count = f"<KeyCount>{len(parts)}</KeyCount>"
        return f"<ListBucketResult>{count}{''.join(parts.values())}</ListBucketResult>".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def respond(self):
        address, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key = unquote(address.path).removeprefix("/bucket").removeprefix("/")
        status, content = self.server.bucket.answer(
            self.command, key, parse_qs(address.query), self.headers, body
        )
        if status in CODES:
            content = f"<Error><Code>{CODES[status]}</Code><Message>No</Message></Error>".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", tag_of(content))
        self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass


@contextmanager
def mock_bucket():
    """s3://bucket, for this process. The client gets made-up keys, no other address, and no pauses."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server, pytest.MonkeyPatch.context() as patch:
        server.bucket = bucket = Bucket(f"http://127.0.0.1:{server.server_port}")
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        variables = {
            "AWS_ENDPOINT_URL": bucket.address,
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "*",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(urls, "_ATTEMPTS", 1)
        patch.setattr(urls, "_PAUSES_SECONDS", (0, 0))
        S3FileSystem.clear_instance_cache()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield bucket
        finally:
            S3FileSystem.clear_instance_cache()
            server.shutdown()
