"""JSON bodies and tensors, sent over loopback to a server in this process. An input begins with its route."""

import asyncio
import json
import queue
import random
import struct
import threading
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import grpc

from benchmarks.fuzz.harness import Parser
from benchmarks.fuzz.models import JOINT, RELEASED
from benchmarks.fuzz.mutations import mutated, mutated_json
from svmcore.errors import InputError
from svmcore.rows.table import Table
from svmcore.store.format import read_model
from svmcore.store.repository import Repository
from svmserve.server.process.server import Server
from svmserve.server.process.setup import run
from svmserve.server.settings import Settings
from svmserve.server.transport.oip.messages import SERVICE_NAME, message_class
from svmserve.server.transport.oip.rest import JSON_LENGTH_HEADER
from svmserve.server.transport.oip.tensors import DATATYPES

_MODELS = ("multiclass", "numeric", "table", "multilabel")
_WAIT_SECONDS = 120
_REFUSALS = {HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.REQUEST_ENTITY_TOO_LARGE}
_GRPC_REFUSALS = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_WORDS = (
    *'{}[],:"',
    *DATATYPES,
    *(
        "rows",
        "records",
        "t",
        "yes_above",
        "no_below",
        "routing_key",
        "request_id",
        "id",
        "parameters",
        "data",
    ),
    *(
        "binary_data",
        "binary_data_size",
        "binary_data_output",
        "outputs",
        "label",
        "null",
        "NaN",
        "\\ud800",
        "A ",
    ),
    *("12,34,567", "1.234,5 €", "31/02/2024", "\x1f1711843200", "inf"),
)


class _Served:
    def __init__(self, folder: Path) -> None:
        self.rows = {}
        for name in _MODELS:
            Repository(folder).publish(name, model := read_model(RELEASED / name / "1"))
            self.rows[name] = model.probe_rows()
        started, self._finished = queue.Queue[Server](), threading.Event()

        async def serve() -> None:
            settings = Settings(repo=str(folder), host="127.0.0.1", port=0, http_port=0, grace_seconds=1)
            async with Server(settings).running() as server:
                started.put(server)
                await asyncio.to_thread(self._finished.wait)

        self._thread = threading.Thread(target=run, args=(serve(),), daemon=True)
        self._thread.start()
        server = started.get(timeout=5 * _WAIT_SECONDS)
        self._http = HTTPConnection(server.http_address, timeout=_WAIT_SECONDS)
        self._channel = grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)])

    def close(self) -> None:
        self._http.close()
        self._channel.close()
        self._finished.set()
        self._thread.join()

    def send(self, content: bytes) -> None:
        """The server's log has the traceback behind any other status than a refusal's."""
        route, _, body = content.partition(b"\n")
        if route == b"grpc":
            return self._call(body)
        version, name = (b"v2", b"infer") if b"v2" in route else (b"v1", b"predict")
        model = next((one for one in _MODELS if one.encode() in route), _MODELS[0])
        text, joint, tensors = body.partition(JOINT)
        path, headers = (
            f"/{version.decode()}/models/{model}/{name.decode()}",
            {JSON_LENGTH_HEADER: str(len(text))},
        )
        try:
            self._http.request("POST", path, text + tensors, headers if joint else {})
            answer = (response := self._http.getresponse()).read()
        except BaseException:
            self._http.close()
            raise
        if response.status in _REFUSALS:
            raise InputError(json.loads(answer)["error"])
        if response.status != HTTPStatus.OK:
            raise RuntimeError(answer)
        return None

    def _call(self, message: bytes) -> None:
        infer: Any = self._channel.unary_unary(f"/{SERVICE_NAME}/ModelInfer")
        try:
            infer(message, timeout=_WAIT_SECONDS)
        except grpc.RpcError as error:
            raise (InputError if error.code() in _GRPC_REFUSALS else RuntimeError)(error.details()) from None


def json_bodies(folder: Path) -> Parser:
    def generate(rng: random.Random) -> bytes:
        rows = served.rows[name := rng.choice(_MODELS)]
        body: dict[str, Any] = {"t": 0.5, "request_id": "a", "routing_key": 1} if rng.random() < 0.3 else {}
        if isinstance(rows, Table):
            body["records"] = [{key: cells[at] for key, cells in rows.columns.items()} for at in (0, 1)]
        else:
            body["rows"] = rows.toarray().tolist()
        return f"v1 {name}\n".encode() + _spoilt(body, rng)

    served, top = _Served(folder), "v1 multilabel\n"
    patterns = (
        *(top + '{"records":«[»«]»}', top + '«{"t":»1«}»', top + '{"records":[{«"k§":1,»"body":"a"}]}'),
        *(top + '{"records":[«{"Body ":"a","k§":1},»{}]}', top + '{"records":[{"body":"«w§ »"}]}'),
        *(top + '{"records":[{"body":"a«\u0301\u0316»"}]}', top + '{"records":[{"a«\u0301\u0316»":"a"}]}'),
        *(
            top + '{"t":"«1»x","records":[{}]}',
            top + '{"t":«1»}',
            'v1 numeric\n{"rows":[«[1,2,null],»[1,2,3]]}',
        ),
        top + '{"records":[{«"k§":1,»"body":"a"}«,{"body":"a"}»]}',
    )
    return Parser(read=served.send, generate=generate, words=_WORDS, patterns=patterns, close=served.close)


def tensors(folder: Path) -> Parser:
    def generate(rng: random.Random) -> bytes:
        rows, way = (
            served.rows[name := rng.choice(_MODELS)],
            rng.choice(("json", "binary", "grpc", "raw grpc")),
        )
        if isinstance(rows, Table):
            inputs = [_tensor(key, [2], list(cells[:2]), rng) for key, cells in rows.columns.items()]
        else:
            inputs = [_tensor("input", list(rows.shape), rows.toarray().ravel().tolist(), rng)]
        if "grpc" in way:
            return b"grpc\n" + mutated(_message(name, inputs, rng, raw=way != "grpc"), _WORDS, rng)
        raw = [_packed(one, rng) for one in inputs] if way == "binary" else []
        for one, content in zip(inputs, raw, strict=False):
            del one["data"]
            one["parameters"] = {"binary_data_size": len(content)}
        body: dict[str, Any] = {
            "id": "a",
            "inputs": inputs,
            "outputs": [{"name": "decision", "parameters": {"binary_data": True}}],
        }
        body = (
            body
            if rng.random() < 0.3
            else {"inputs": inputs, "parameters": {"binary_data_output": bool(raw)}}
        )
        return f"v2 {name}\n".encode() + _spoilt(body, rng) + (JOINT + b"".join(raw) if raw else b"")

    served, top = _Served(folder), 'v2 multilabel\n{"inputs":['
    one = '{"name":"body","datatype":"BYTES","shape":[1],"data":["a"]}'
    patterns = (
        *(f"{top}«{one.replace('body', 'k§')},»{one}]}}", f"{top}{one.replace('[1]', '[«1,»1]')}]}}"),
        *(top + one.replace('["a"]', '«[»"a"«]»') + "]}", top + one + '],"outputs":[«{"name":"score"},»{}]}'),
    )
    return Parser(read=served.send, generate=generate, words=_WORDS, patterns=patterns, close=served.close)


def _spoilt(body: dict[str, Any], rng: random.Random) -> bytes:
    if rng.random() < 0.6:
        return json.dumps(mutated_json(body, _WORDS, rng)).encode()
    return mutated(json.dumps(body).encode(), _WORDS, rng)


def _tensor(name: str, shape: list[int], values: list[Any], rng: random.Random) -> dict[str, Any]:
    datatype = "BYTES" if any(isinstance(value, str) for value in values) else "FP64"
    if rng.random() < 0.15:
        datatype = rng.choice(list(DATATYPES))
    if rng.random() < 0.05:
        shape[rng.randrange(len(shape))] = rng.choice((0, -1, 1, 10**5, 2**31, 2**62))
    return {"name": name, "datatype": datatype, "shape": shape, "data": values}


def _packed(tensor: dict[str, Any], rng: random.Random) -> bytes:
    values, packed = tensor["data"], DATATYPES[tensor["datatype"]].packed
    if packed:
        return rng.randbytes(len(values) * int(packed[-1]))
    texts = [
        mutated(str(value).encode(), _WORDS, rng) if rng.random() < 0.2 else str(value).encode()
        for value in values
    ]
    return b"".join(
        struct.pack("<I", len(text) if rng.random() < 0.98 else 2**32 - 1) + text for text in texts
    )


def _message(model: str, inputs: list[dict[str, Any]], rng: random.Random, *, raw: bool) -> bytes:
    message = message_class("ModelInferRequest")(model_name=model)
    for one in inputs:
        contents = message.inputs.add(name=one["name"], datatype=one["datatype"], shape=one["shape"]).contents
        if raw:
            message.raw_input_contents.append(_packed(one, rng))
        elif field := DATATYPES[one["datatype"]].contents:
            text = field == "bytes_contents"
            getattr(contents, field).extend(
                str(cell).encode() if text else rng.randrange(99) for cell in one["data"]
            )
    return bytes(message.SerializeToString())
