"""`inference.GRPCInferenceService` on the predictor."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import grpc

from svmcore.base.arrays import Array
from svmcore.errors import DamagedModelError, InvalidFieldError, ModelNotFoundError, RepositoryError
from svmserve.server.engine.predictor import Call, Predictor
from svmserve.server.transport.grpc.calls import GrpcCalls
from svmserve.server.transport.grpc.exchanges import Exchange
from svmserve.server.transport.oip import inference
from svmserve.server.transport.oip.messages import SERVICE_NAME, message_class
from svmserve.server.transport.oip.tensors import DATATYPES, Tensor, datatype_of, input_field, packed
from svmserve.wire.requests import PIECE

_InferResponse = message_class("ModelInferResponse")


class InferenceService:
    def __init__(self, predictor: Predictor, calls: GrpcCalls) -> None:
        self._predictor, self._calls = predictor, calls

    def handler(self) -> grpc.GenericRpcHandler:
        guarded = {
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelInfer": self._infer,
        }
        methods = {
            method: self._calls.unary(method, message_class(f"{method}Request"), answer)
            for method, answer in guarded.items()
        }
        # Like gRPC's own health service, these two need no token and are not counted.
        for method, probe in (("ServerLive", self._live), ("ServerReady", self._ready)):
            handle = self._calls.unguarded(message_class(f"{method}Request"), probe)
            methods[method] = grpc.stream_unary_rpc_method_handler(handle)
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def _live(self, exchange: Exchange, request: Any) -> bytes:
        return exchange.sending(message_class("ServerLiveResponse")(live=True).SerializeToString())

    async def _ready(self, exchange: Exchange, request: Any) -> bytes:
        ready = not self._predictor.why_not_ready()
        return exchange.sending(message_class("ServerReadyResponse")(ready=ready).SerializeToString())

    async def _server_metadata(self, call: Call, request: Any, size: int) -> Any:
        return message_class("ServerMetadataResponse")(**inference.server_metadata())

    async def _model_ready(self, call: Call, request: Any, size: int) -> Any:
        try:
            await call.resolve(inference.model_of(request.name, request.version), routed=False)
            ready = not self._predictor.why_not_ready()
        except (ModelNotFoundError, DamagedModelError, RepositoryError):  # Clients poll this in a loop.
            ready = False
        return message_class("ModelReadyResponse")(ready=ready)

    async def _model_metadata(self, call: Call, request: Any, size: int) -> Any:
        model = inference.model_of(request.name, request.version)
        metadata = await inference.model_metadata(self._predictor, call, model)
        return message_class("ModelMetadataResponse")(**metadata)

    async def _infer(self, call: Call, request: Any, size: int) -> Any:
        given, raw = request.parameters, bool(request.raw_input_contents)
        decoded = inference.InferRequest(
            model=inference.model_of(request.model_name, request.model_version),
            id=request.id,
            parameters={name: _value(name, given[name]) for name in inference.PARAMETERS if name in given},
            input_count=len(request.inputs),
            inputs=_inputs(request),
            outputs=_output_names(request),
            byte_count=size,
            packed=raw,
        )
        return await inference.infer(self._predictor, call, decoded, partial(_response, raw=raw))


def _value(name: str, parameter: Any) -> Any:
    if (choice := parameter.WhichOneof("parameter_choice")) is None:
        raise InvalidFieldError(name, "its InferParameter has no value set", "set one, or leave it out")
    return getattr(parameter, choice)


def _inputs(request: Any) -> Iterator[Tensor]:
    raw = request.raw_input_contents
    if raw and len(raw) != len(request.inputs):
        problem = f"got {len(raw)} for {len(request.inputs)} inputs"
        raise InvalidFieldError("raw_input_contents", problem, "send one for each input, or none")
    for at, tensor in enumerate(request.inputs):
        field, datatype = input_field(tensor.name), DATATYPES.get(tensor.datatype)
        inference.check_tensor_parameters(tensor.parameters, field)
        filled = {own.name: values for own, values in tensor.contents.ListFields()}
        place = "" if raw or datatype is None else datatype.contents
        data = memoryview(raw[at]) if raw else filled.pop(place, ())
        if filled and datatype:
            cure = f"send them in {place or 'raw_input_contents'} alone"
            raise InvalidFieldError(field, f"it has {tensor.datatype} values in {next(iter(filled))}", cure)
        yield Tensor(tensor.name, tensor.datatype, tensor.shape[:8], data)  # Enough to show a wrong shape.


def _output_names(request: Any) -> Iterator[str]:
    for output in request.outputs:
        inference.check_tensor_parameters(output.parameters, "outputs")
        yield output.name


def _response(head: dict[str, Any], outputs: dict[str, Array], *, raw: bool) -> Any:
    parameters = {
        name: {"bool_param" if isinstance(value, bool) else "string_param": value}
        for name, value in head["parameters"].items()
    }
    response = _InferResponse(**head | {"parameters": parameters})
    for name, column in outputs.items():
        datatype = datatype_of(column)
        tensor = response.outputs.add(name=name, datatype=datatype, shape=column.shape)
        if raw:
            response.raw_output_contents.append(packed(column))
            continue
        contents, flat = getattr(tensor.contents, DATATYPES[datatype].contents), column.ravel()
        for at in range(0, flat.size, PIECE):
            values = flat[at : at + PIECE].tolist()
            contents.extend(map(str.encode, values) if datatype == "BYTES" else values)
    return response
