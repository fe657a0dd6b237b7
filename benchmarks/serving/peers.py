"""The servers that ours is compared with."""

import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np

from benchmarks.drills.harness import NAME, seconds_until
from benchmarks.peers import CHECKOUT
from benchmarks.serving.empty import METHOD
from benchmarks.serving.h2load import Load
from svmcore.base.arrays import Array
from svmserve.server.transport.oip.messages import message_class

_FIT = """
import joblib, numpy, sklearn.svm
joblib.dump(sklearn.svm.SVC().fit(**numpy.load("data.npz")), "model.joblib")
"""


def inference(address: str, rows: Array) -> Load:
    tensor = {
        "name": "x",
        "datatype": "FP64",
        "shape": rows.shape,
        "contents": {"fp64_contents": rows.ravel()},
    }
    request = message_class("ModelInferRequest")(model_name=NAME, inputs=[tensor]).SerializeToString()
    return Load(address, "/inference.GRPCInferenceService/ModelInfer", request)


@contextmanager
def mlserver(python: Path, rows: Array, targets: Array) -> Iterator[str]:
    """Its gRPC address. It scores in its own process, as our one worker does, with metrics on."""
    ports = dict(zip(("grpc_port", "http_port", "metrics_port"), free_ports(3), strict=True))
    settings = {"host": "127.0.0.1", "debug": False, "parallel_workers": 0, **ports}
    model = {
        "name": NAME,
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "model.joblib"},
    }
    with tempfile.TemporaryDirectory(prefix="svmserve-benchmark-") as folder:
        Path(folder, "settings.json").write_text(json.dumps(settings))
        Path(folder, "model-settings.json").write_text(json.dumps(model))
        np.savez(Path(folder, "data.npz"), X=rows, y=targets)
        subprocess.run([python, "-c", _FIT], cwd=folder, check=True)
        load = inference(f"127.0.0.1:{ports['grpc_port']}", rows[:1])
        with _answering([str(python.with_name("mlserver")), "start", "."], Path(folder), load):
            yield load.address


@contextmanager
def empty_handler(request: bytes) -> Iterator[Load]:
    (port,) = free_ports(1)
    load = Load(f"127.0.0.1:{port}", METHOD, request)
    with _answering([sys.executable, "-m", "benchmarks.serving.empty", str(port)], CHECKOUT, load):
        yield load


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


@contextmanager
def _answering(command: list[str], folder: Path, load: Load) -> Iterator[None]:
    def answers() -> bool:
        if process.poll() is not None:
            sys.exit(f"{command[0]} ended; see its message above")
        with suppress(grpc.RpcError):
            return bool(load.reply())
        return False

    with subprocess.Popen(command, cwd=folder, stdout=sys.stderr) as process:
        try:
            seconds_until(answers, 180)
            yield
        finally:
            process.kill()
