"""The servers that ours is compared with."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.drills.harness import NAME, seconds_until
from benchmarks.peers import CHECKOUT
from benchmarks.serving.empty import METHOD
from benchmarks.serving.h2load import Load
from svmcore.base.arrays import Array
from svmcore.features.sentences import GRAPH, TOKENIZER, SentenceEncoder
from svmserve.server.transport.oip.messages import message_class

INFER = "/inference.GRPCInferenceService/ModelInfer"
_FIT = """
import sys, joblib, numpy, sklearn.svm
joblib.dump(sklearn.svm.SVC(C=float(sys.argv[1])).fit(**numpy.load("data.npz")), "model.joblib")
"""


def inference(address: str, rows: Array) -> Load:
    tensor = {
        "name": "x",
        "datatype": "FP64",
        "shape": rows.shape,
        "contents": {"fp64_contents": rows.ravel()},
    }
    request = message_class("ModelInferRequest")(model_name=NAME, inputs=[tensor]).SerializeToString()
    return Load(address, INFER, request)


def text_request(text: str) -> bytes:
    tensor = {
        "name": "text",
        "datatype": "BYTES",
        "shape": [1],
        "contents": {"bytes_contents": [text.encode()]},
    }
    return bytes(message_class("ModelInferRequest")(model_name=NAME, inputs=[tensor]).SerializeToString())


@contextmanager
def mlserver(python: Path, rows: Array, targets: Array) -> Iterator[str]:
    """Its gRPC address."""
    model = {"implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "model.joblib"}}
    with (
        _fitted(python, rows, targets, c=1.0) as folder,
        _mlserver(python, folder, model, partial(inference, rows=rows[:1])) as address,
    ):
        yield address


@contextmanager
def mlserver_for_texts(
    python: Path, encoder: SentenceEncoder, vectors: Array, labels: Array, settings: Mapping[str, Any]
) -> Iterator[str]:
    """Likewise, with `encoder` before an SVC of its `vectors`. `settings` are the model's."""
    with _fitted(python, vectors, labels, c=10.0) as folder:
        encoder.arrays[GRAPH].tofile(folder / "model.onnx")
        encoder.arrays[TOKENIZER].tofile(folder / "tokenizer.json")
        shutil.copy(Path(__file__).with_name("mlserver_texts.py"), folder)
        model = {"implementation": "mlserver_texts.TextModel", **settings}
        with _mlserver(python, folder, model, lambda at: Load(at, INFER, text_request("hello"))) as address:
            yield address


@contextmanager
def _fitted(python: Path, rows: Array, targets: Array, *, c: float) -> Iterator[Path]:
    """A folder with an SVC in model.joblib."""
    with tempfile.TemporaryDirectory(prefix="svmserve-benchmark-") as folder:
        np.savez(Path(folder, "data.npz"), X=rows, y=targets)
        subprocess.run([python, "-c", _FIT, str(c)], cwd=folder, check=True)
        yield Path(folder)


@contextmanager
def _mlserver(
    python: Path, folder: Path, model: Mapping[str, Any], probe: Callable[[str], Load]
) -> Iterator[str]:
    """It scores in its own process, as our one worker does, with metrics on."""
    ports = dict(zip(("grpc_port", "http_port", "metrics_port"), free_ports(3), strict=True))
    settings = {"host": "127.0.0.1", "debug": False, "parallel_workers": 0, **ports}
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps({"name": NAME, **model}))
    load = probe(f"127.0.0.1:{ports['grpc_port']}")
    with _answering([str(python.with_name("mlserver")), "start", "."], folder, load):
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
