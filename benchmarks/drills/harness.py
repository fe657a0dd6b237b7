"""A real server process, models whose answers name them, and a steady load."""

import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from svmcore.kernels.spec import Rbf
from svmcore.model.model import Model
from svmcore.model.spec import InputSpec, ModelSpec, Sigmoid, StoredBounds
from svmcore.store.repository import Repository
from svmserve.v1 import prediction_pb2 as pb

NAME, WIDTH = "drill", 64
PREDICT = "/svmserve.v1.PredictionService/Predict"
# Without its own pool, every channel to one address shares one connection, and so one worker.
CHANNEL_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0))
_START_SECONDS = 180.0  # The first start compiles.


@dataclass(frozen=True)
class Outcome:
    passed: bool
    figures: str


def marked_model(mark: int, support_vector_count: int = 2000, width: int = WIDTH) -> Model:
    """An RBF model whose every score is within a half of `mark`."""
    rng = np.random.default_rng(mark)
    spec = ModelSpec(
        task="binary",
        classes=("no", "yes"),
        input=InputSpec(feature_count=width, scale="none"),
        kernel=Rbf(gamma=1.0 / width),
        biases=(float(mark),),
        calibration=(Sigmoid(slope=1.0, intercept=0.0),),
        bounds=(StoredBounds(yes_above=0.0, no_below=0.0),),
    )
    coefficients = rng.uniform(-0.4, 0.4, (1, support_vector_count)) / support_vector_count
    return Model(
        spec,
        {"support_vectors": rng.normal(size=(support_vector_count, width)), "coefficients": coefficients},
    )


def request_of(row_count: int) -> pb.PredictRequest:
    rows = np.random.default_rng(0).normal(size=(row_count, WIDTH)).astype("<f4")
    return pb.PredictRequest(model=NAME, dense=pb.DenseRows(column_count=WIDTH, float32_bytes=rows.tobytes()))


def seconds_until(condition: Callable[[], object], patience: float = 30.0) -> float:
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > patience:
            raise TimeoutError(f"still waiting after {patience:g} s")
        time.sleep(0.02)
    return time.monotonic() - began


class Served:
    def __init__(self, repository: Repository, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self.repository, self.process, self._log = repository, process, log
        self.folder = Path(repository.location)
        seconds_until(lambda: "listening" in self.log() or process.poll() is not None, _START_SECONDS)
        if (found := re.search(r"grpc=(\S+) http=(\S+)", self.log())) is None:
            raise RuntimeError(f"the server did not start: {self.log()}")
        self.address, self.http_address = found.groups()

    def log(self) -> str:
        return self._log.read_text()

    def get(self, path: str) -> tuple[int, str]:
        connection = HTTPConnection(self.http_address, timeout=_START_SECONDS)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def samples(self) -> list[Sample]:
        return [
            s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples
        ]

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def resident_mib(self) -> float:
        return self.metric("process_resident_memory_bytes") / 2**20

    def ready_count(self) -> int:
        """How many times a process has come to serve."""
        return len(re.findall(r"INFO.* ready\b", self.log()))

    def worker_ids(self) -> list[int]:
        return [int(found) for found in re.findall(r"worker_pid=(\d+)", self.log())]

    def channel(self) -> grpc.Channel:
        return grpc.insecure_channel(self.address, CHANNEL_OPTIONS)


@contextmanager
def serving(model: Model, *flags: str, workers: int = 1, prefix: Sequence[str] = ()) -> Iterator[Served]:
    """A server on a new repository that holds `model`. `prefix` is a command that runs it."""
    with tempfile.TemporaryDirectory(prefix="svmserve-drill-") as folder:
        repository, log = Repository(Path(folder, "models")), Path(folder, "log")
        repository.publish(NAME, model)
        command = [
            *prefix,
            sys.executable,
            "-m",
            "svmserve",
            "serve",
            "--repo",
            str(repository.location),
            *flags,
        ]
        command += ["--port", "0", "--http-port", "0", "--workers", str(workers)]
        with log.open("wb") as output, subprocess.Popen(command, stderr=output) as process:
            try:
                served = Served(repository, process, log)
                seconds_until(lambda: served.ready_count() >= workers, _START_SECONDS)
                yield served
            finally:
                process.terminate()


class SteadyLoad:
    """Callers, each on its own connection, who send one request after another until the block ends."""

    def __init__(
        self, served: Served, callers: int = 2, row_count: int = 1, pause: float = 0.005, token: str = ""
    ) -> None:
        self._metadata = [("authorization", f"Bearer {token}")] if token else None
        self._request, self._pause, self._stop = (
            request_of(row_count).SerializeToString(),
            pause,
            threading.Event(),
        )
        self._threads = [threading.Thread(target=self._call, args=(served, at)) for at in range(callers)]
        self.results: list[tuple[int, str, float]] = []
        """The caller, its status, and its seconds. An answer that is not its version's is WRONG."""
        self.version = 0
        """Of the last answer."""

    def __enter__(self) -> "SteadyLoad":
        for thread in self._threads:
            thread.start()
        seconds_until(lambda: len({caller for caller, _, _ in self.results}) == len(self._threads))
        return self

    def __exit__(self, *error: Any) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def statuses(self) -> Counter[str]:
        return Counter(status for _, status, _ in self.results)

    def _call(self, served: Served, caller: int) -> None:
        with served.channel() as channel:
            predict: Any = channel.unary_unary(PREDICT, response_deserializer=pb.PredictResponse.FromString)
            while not self._stop.wait(self._pause):
                began = time.monotonic()
                try:
                    response = predict(self._request, timeout=60, metadata=self._metadata)
                    self.version = response.version
                    status = "OK" if round(response.scores[0]) == response.version else "WRONG"
                except grpc.RpcError as error:
                    status = error.code().name
                self.results.append((caller, status, time.monotonic() - began))
