"""`svmserve.v1.PredictionService` on the predictor: decode, call, encode.

Handlers take bytes and parse them here, so that a malformed message is the caller's error, is counted,
and does not end a stream.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from svmcore.errors import InvalidFieldError
from svmcore.model.explanation import DEFAULT_COUNT
from svmcore.store.repository import StoredModel
from svmserve.server.descriptions import describe_name, describe_version
from svmserve.server.metrics import PREDICT_METHOD
from svmserve.server.predictor import Call, Predictor
from svmserve.server.settings import Settings
from svmserve.v1 import prediction_pb2 as pb
from svmserve.wire.answers import encode_response
from svmserve.wire.errors import Failure
from svmserve.wire.explanations import encode_explanation
from svmserve.wire.records import Batch
from svmserve.wire.requests import RowsRequest, decode_override, decode_request_id, decode_rows

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["PredictionService"].full_name

Request = TypeVar("Request", bound=Message)
Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"


class PredictionService:
    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        self._predictor, self._max_rows = predictor, settings.max_rows
        self._explain_values = settings.explain_values

    def handler(self) -> grpc.GenericRpcHandler:
        methods = {
            PREDICT_METHOD: self._unary(PREDICT_METHOD, pb.PredictRequest, self._predict),
            "PredictStream": grpc.stream_stream_rpc_method_handler(self._predict_stream),
            "Explain": self._unary("Explain", pb.ExplainRequest, self._explain),
            "GetModel": self._unary("GetModel", pb.GetModelRequest, self._get_model),
            "ListModels": self._unary("ListModels", pb.ListModelsRequest, self._list_models),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    def _unary(
        self, method: str, kind: type[Request], answer: Callable[[Call, Request], Awaitable[Message]]
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        async def handle(content: bytes, context: Context) -> bytes:
            try:
                with self._predictor.call(method) as call:
                    return (await answer(call, _parse(kind, content))).SerializeToString()
            except Exception as error:
                status = Failure.of(error).as_status()
            return await context.abort(status.code, status.details, status.trailing_metadata)

        return grpc.unary_unary_rpc_method_handler(handle)

    async def _predict(self, call: Call, request: pb.PredictRequest) -> pb.PredictResponse:
        call.request_id = decode_request_id(request)
        stored = call.resolve(request.model)
        override = decode_override(request)
        prediction = await call.predict(stored, await self._batch(call, request, stored), override)
        return encode_response(prediction, stored.name, stored.version, call.request_id)

    async def _predict_stream(self, contents: AsyncIterator[bytes], context: Context) -> AsyncIterator[bytes]:
        async for content in contents:
            try:
                with self._predictor.call("PredictStream") as call:
                    response = await self._predict(call, _parse(pb.PredictStreamRequest, content).request)
                reply = pb.PredictStreamResponse(response=response, request_id=call.request_id)
            except Exception as error:
                reply = pb.PredictStreamResponse(
                    error=Failure.of(error).as_message(), request_id=call.request_id
                )
            yield reply.SerializeToString()

    async def _explain(self, call: Call, request: pb.ExplainRequest) -> pb.ExplainResponse:
        call.request_id = decode_request_id(request)
        stored = call.resolve(request.model)
        response = pb.ExplainResponse(model=stored.name, version=stored.version, request_id=call.request_id)
        async for explanations in call.explain(
            stored,
            await self._batch(call, request, stored),
            count=request.part_count if request.HasField("part_count") else DEFAULT_COUNT,
            label=request.label if request.HasField("label") else None,
            values=self._explain_values,
        ):
            response.explanations.extend(map(encode_explanation, explanations))
        return response

    async def _batch(self, call: Call, request: RowsRequest, stored: StoredModel) -> Batch:
        if not request.HasField("records"):
            return decode_rows(request, self._max_rows)
        schema = stored.model.spec.input.table
        names = schema.names if schema else ()
        cell_count = len(request.records.rows) * len(names)
        return await call.decode(partial(decode_rows, request, self._max_rows, names), cell_count)

    async def _get_model(self, call: Call, request: pb.GetModelRequest) -> pb.GetModelResponse:
        return pb.GetModelResponse(model=describe_version(call.resolve(request.model)))

    async def _list_models(self, call: Call, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=map(describe_name, self._predictor.catalog.entries.values()))


def _parse(kind: type[Request], content: bytes) -> Request:
    try:
        return kind.FromString(content)
    except DecodeError:
        cure = "encode it with stubs generated from the service's proto file"
        raise InvalidFieldError("request", f"it is not a valid {kind.__name__}", cure) from None
