"""Load from h2load, since a Python client would saturate before the server does."""

import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.drills.harness import CHANNEL_OPTIONS

_CONNECTIONS, _RUN_SECONDS = 4, 1.5


@dataclass(frozen=True)
class Load:
    """One gRPC request, to be sent over and over to a server on loopback."""

    address: str
    method: str
    request: bytes

    def reply(self) -> bytes:
        with grpc.insecure_channel(self.address, CHANNEL_OPTIONS) as channel:
            call: Any = channel.unary_unary(self.method)
            return bytes(call(self.request, timeout=60))

    def seconds_each(self, repeats: int, streams: int = 4) -> list[float]:
        """The inverse of the throughput, with `streams` calls open on each connection."""
        trial = self._run(16 * streams, f"-m{streams}")[0]
        trial = self._run(max(16, int(0.5 / trial)), f"-m{streams}")[0]
        return [self._run(max(16, int(_RUN_SECONDS / trial)), f"-m{streams}")[0] for _ in range(repeats)]

    def p99(self, rate: float, repeats: int) -> list[float]:
        flags = "-m8", f"--rps={rate / _CONNECTIONS}"
        return [self._run(int(2 * _RUN_SECONDS * rate), *flags)[1] for _ in range(repeats)]

    def _run(self, count: int, *flags: str) -> tuple[float, float]:
        """Seconds per request, and the p99 of their latency."""
        program = shutil.which("h2load") or sys.exit("h2load is missing; install Debian's nghttp2-client")
        reply = self.reply()
        with tempfile.TemporaryDirectory() as folder:
            body, log = Path(folder, "body"), Path(folder, "log")
            body.write_bytes(len(self.request).to_bytes(5, "big") + self.request)
            command = [program, f"-n{count}", f"-c{_CONNECTIONS}", *flags, f"-d{body}", f"--log-file={log}"]
            command += [
                "-Hcontent-type: application/grpc",
                "-Hte: trailers",
                f"http://{self.address}{self.method}",
            ]
            printed = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
            latencies = np.loadtxt(log, usecols=2) * 1e-6
        found = re.search(r"([\d.]+) req/s.*\((\d+)\) data", printed, re.DOTALL)
        # A failed gRPC call is HTTP 200 too, but it has no message.
        if found is None or int(found[2]) != count * (5 + len(reply)):
            sys.exit(f"some calls to {self.method} failed:\n{printed}")
        return 1.0 / float(found[1]), float(np.quantile(latencies, 0.99))
