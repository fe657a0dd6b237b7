"""Every kind of unkind caller at once, beside a steady one, on a server with few files and capped memory."""

import json
import multiprocessing
import os
import re
import secrets
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.drills.garbage import varied_models
from benchmarks.drills.harness import (
    CHANNEL_OPTIONS,
    NAME,
    PREDICT,
    WIDTH,
    Outcome,
    Served,
    SteadyLoad,
    marked_model,
    request_of,
    seconds_until,
    serving,
)
from benchmarks.drills.raw import RawCall, connect, post_head, sized_field
from svmserve.wire.requests import encode_request

_MIB = 2**20
_MEMORY_MIB, _FILES = 2560, 256  # The first is the chart's limit.
_ROUTE, _TABLE = f"/v1/models/{NAME}/predict", "table"
_HOLD_SECONDS, _PAUSE_SECONDS, _PROBE_SECONDS = 12.0, 1.0, 3.0


@dataclass(frozen=True)
class _Unkind:
    """Each public method is one caller's round."""

    grpc_address: str
    http_address: str
    token: str
    until: float

    def silent_http(self) -> None:
        self._silent(self.http_address, b"")

    def silent_grpc(self) -> None:
        self._silent(self.grpc_address, b"")

    def endless_headers(self) -> None:
        self._silent(self.http_address, b"GET /healthz HTTP/1.1\r\n" + b"Name: %s\r\n" % (b"x" * 8000) * 8)

    def tiny_chunks(self) -> None:
        head = b"POST /healthz HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
        self._silent(self.http_address, head + b"1\r\n \r\n" * 500_000, count=1)

    def unread_metrics(self) -> None:
        self._silent(self.http_address, b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 20, count=20)

    def stalled_http_uploads(self) -> None:
        start = post_head(_ROUTE, 32 * _MIB, self.token) + bytes(32 * _MIB - 1)
        self._silent(self.http_address, start, count=20)

    def stalled_grpc_uploads(self) -> None:
        with ExitStack() as stack:
            for method in (PREDICT, f"{PREDICT}Stream", "/grpc.health.v1.Health/Check") * 6:
                call = stack.enter_context(RawCall(self.grpc_address, method, self.token))
                call.upload(bytes(30 * _MIB), declared=2**30)
            self._hold()

    def unread_answers(self) -> None:
        with ExitStack() as stack:
            for _ in range(4):
                call = stack.enter_context(RawCall(self.grpc_address, PREDICT, self.token))
                call.upload(request_of(20_000).SerializeToString())
            self._hold()

    def without_a_token(self) -> None:
        self._call(PREDICT, bytes(30 * _MIB), token="none", count=30)

    def empty_tensors(self) -> None:
        self._call("/inference.GRPCInferenceService/ModelInfer", sized_field(5, b"") * 16_000_000)

    def empty_records(self) -> None:
        for count in (16_000_000, 1_000_000):  # Too heavy to parse, and nearly so.
            self._call(PREDICT, sized_field(1, _TABLE.encode()) + sized_field(4, sized_field(1, b"") * count))

    def combining_marks(self) -> None:
        text = "a" + "\u0301\u0316" * 60_000
        record = {"x": 1.0, "job": text, "day": "2024-01-31", "note": text}
        self._call(PREDICT, encode_request(_TABLE, [record, record | {"x": text}]).SerializeToString())

    def many_json_values(self) -> None:
        body = b'{"records": [%s{}]}' % (b'{"a":"bc","d":"ef","g":"hi"},' * 300_000)
        with connect(self.http_address, 60.0) as connection:
            connection.sendall(post_head(_ROUTE, len(body), self.token) + body)
            connection.recv(1)

    def _silent(self, address: str, start: bytes, count: int = 300) -> None:
        with ExitStack() as stack:
            for _ in range(count):
                with suppress(ConnectionError):
                    stack.enter_context(connect(address)).sendall(start)
            self._hold()

    def _call(self, method: str, content: bytes, token: str = "", count: int = 1) -> None:
        metadata = [("authorization", f"Bearer {token or self.token}")]
        with grpc.insecure_channel(self.grpc_address, CHANNEL_OPTIONS) as channel:
            call: Any = channel.unary_unary(method)
            for future in [call.future(content, timeout=30, metadata=metadata) for _ in range(count)]:
                future.exception()

    def _hold(self) -> None:
        time.sleep(max(0.0, min(_HOLD_SECONDS, self.until - time.monotonic())))


def _be_unkind(callers: _Unkind) -> Counter[str]:
    """In a process of its own, which gives way, so that the steady caller's times are the server's."""
    os.nice(10)
    rounds = Counter({name: 0 for name in vars(_Unkind) if not name.startswith("_")})

    def repeat(name: str) -> None:
        while time.monotonic() < callers.until:
            with suppress(OSError):
                getattr(callers, name)()
            rounds[name] += 1
            time.sleep(_PAUSE_SECONDS)

    threads = [threading.Thread(target=repeat, args=(name,)) for name in rounds]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return rounds


def _probes(served: Served, token: str) -> dict[str, Callable[[], bool]]:
    """Each on a new connection, with the time that the chart gives a probe."""

    def http(method: str, path: str, body: str | None = None) -> bool:
        connection = HTTPConnection(served.http_address, timeout=_PROBE_SECONDS)
        try:
            connection.request(method, path, body, {"Authorization": f"Bearer {token}"})
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    def grpc_health() -> bool:
        with served.channel() as channel, suppress(grpc.RpcError):
            check, request = health_pb2_grpc.HealthStub(channel).Check, health_pb2.HealthCheckRequest()
            return bool(check(request, timeout=_PROBE_SECONDS, wait_for_ready=True).status == 1)
        return False

    return {
        "/healthz": lambda: http("GET", "/healthz"),
        "gRPC health": grpc_health,
        "one row of JSON": lambda: http("POST", _ROUTE, json.dumps({"rows": [[0.0] * WIDTH]})),
    }


def _peak_mib(served: Served) -> float:
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{served.process.pid}/status").read_text())
    return int(found[1]) / 1024 if found else float("inf")


def _p99(load: SteadyLoad) -> str:
    took = np.array([seconds for _, _, seconds in load.results]) * 1e3
    return f"p99 {np.quantile(took, 0.99):.1f} ms (median {np.median(took):.1f}, longest {took.max():.0f})"


def unkind_callers(seconds: float = 300.0) -> Outcome:
    token, failed, probe_count = secrets.token_hex(), Counter[str](), 0
    with ExitStack() as stack:
        tokens = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tokens")
        tokens.write_text(token)
        flags = "--token-file", str(tokens), "--threads", "1"
        caps = "prlimit", f"--nofile={_FILES}", f"--data={_MEMORY_MIB * _MIB}"
        served = stack.enter_context(serving(marked_model(1), *flags, prefix=caps))
        served.repository.publish(_TABLE, next(m for m in varied_models().values() if m.spec.input.table))
        seconds_until(lambda: f'model="{_TABLE}"' in served.get("/metrics")[1], 180.0)
        with SteadyLoad(served, callers=1, token=token) as quiet:
            time.sleep(seconds / 10)
        quiet_mib = _peak_mib(served)
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        pool.submit(_Unkind, "", "", "", 0.0).result()  # Its imports are not part of the time.
        callers = _Unkind(served.address, served.http_address, token, time.monotonic() + seconds)
        with SteadyLoad(served, callers=1, token=token) as steady:
            unkindness = pool.submit(_be_unkind, callers)
            while not unkindness.done() and served.process.poll() is None:
                for name, probe in _probes(served, token).items():
                    failed[name] += not probe()
                    probe_count += 1
                time.sleep(0.25)
        rounds, peak_mib, errors = unkindness.result(), _peak_mib(served), served.log().count(" ERROR ")
    lost = len(steady.results) - steady.statuses()["OK"]
    return Outcome(
        not (lost or errors or failed.total()) and min(rounds.values()) > 0 and peak_mib < _MEMORY_MIB,
        f"{len(rounds)} kinds of caller, {rounds.total()} rounds in {seconds:g} s; the steady caller lost "
        f"{lost} of {len(steady.results):,}, with {_p99(steady)}, against {_p99(quiet)} when quiet; "
        f"{failed.total()} of {probe_count:,} probes failed {dict(+failed) or ''}; {errors} errors logged; "
        f"at most {peak_mib:.0f} MiB, from {quiet_mib:.0f}",
    )
