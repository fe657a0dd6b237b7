"""`svmserve.v1.PredictionService` on the predictor: decode, call, encode."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from time import monotonic

import grpc

from svmcore.answers.explanation import DEFAULT_COUNT, Explanation
from svmcore.store.repository import StoredModel
from svmserve.server.engine.descriptions import Descriptions, describe_names
from svmserve.server.engine.predictor import Call, Payload, Predictor
from svmserve.server.metrics import PREDICT_METHOD
from svmserve.server.transport.access import Access
from svmserve.server.transport.grpc.calls import Context, abort, authorise, parse, unary
from svmserve.v1 import prediction_pb2 as pb
from svmserve.wire.answers import encode_response
from svmserve.wire.errors import BusyError, DrainingError, Failure, UnauthenticatedError
from svmserve.wire.explanations import encode_explanation
from svmserve.wire.requests import RowsRequest, checked_key, count_rows, decode_override, decode_rows

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["PredictionService"].full_name
_STREAM_METHOD = "PredictStream"


class PredictionService:
    def __init__(self, predictor: Predictor, access: Access) -> None:
        self._predictor, self._access, self._open_streams = predictor, access, 0
        self._descriptions = Descriptions(lambda info: pb.GetModelResponse(model=info))
        predictor.metrics.open_streams.set_function(lambda: self._open_streams)

    def handler(self) -> grpc.GenericRpcHandler:
        method = partial(unary, self._predictor, self._access)
        methods = {
            PREDICT_METHOD: method(PREDICT_METHOD, pb.PredictRequest, self._predict),
            _STREAM_METHOD: grpc.stream_stream_rpc_method_handler(self._predict_stream),
            "Explain": method("Explain", pb.ExplainRequest, self._explain),
            "GetModel": method("GetModel", pb.GetModelRequest, self._get_model),
            "ListModels": method("ListModels", pb.ListModelsRequest, self._list_models),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def _predict(self, call: Call, request: pb.PredictRequest, size: int) -> pb.PredictResponse:
        call.request_id = request_id = checked_key(request.request_id, "request_id")
        stored = await call.resolve(request.model, request.routing_key)
        return await call.predict(
            self._payload(request, size, stored),
            decode_override(request),
            lambda prediction: encode_response(prediction, stored.name, stored.version, request_id),
        )

    async def _predict_stream(self, contents: AsyncIterator[bytes], context: Context) -> AsyncIterator[bytes]:
        self._open_streams += 1
        try:
            await self._check_stream(context, opening=True)
            async for content in contents:
                await self._check_stream(context, opening=False)
                yield (await self._stream_reply(content, context)).SerializeToString()
        finally:
            self._open_streams -= 1

    async def _check_stream(self, context: Context, *, opening: bool) -> None:
        """End the stream if it may not go on. Its token is checked each time, so that revoking one works."""
        predictor, most = self._predictor, self._predictor.settings.max_streams
        try:
            authorise(self._access, context)
            if opening and self._open_streams > most:
                raise BusyError(f"the server has {most} streams open, its most; close some, or retry later")
            if monotonic() >= predictor.closing_at:
                raise DrainingError("the server is stopping; open another stream for the unanswered messages")
        except (UnauthenticatedError, BusyError, DrainingError) as refusal:
            with suppress(type(refusal)), predictor.call(_STREAM_METHOD, None, context.invocation_metadata):
                raise  # So that it is counted like any other failed call.
            await abort(context, refusal)

    async def _stream_reply(self, content: bytes, context: Context) -> pb.PredictStreamResponse:
        try:
            with self._predictor.call(
                _STREAM_METHOD, context.time_remaining(), context.invocation_metadata
            ) as call:
                response = await self._predict(
                    call, parse(pb.PredictStreamRequest, content).request, len(content)
                )
        except Exception as error:
            return pb.PredictStreamResponse(error=Failure.of(error).as_message(), request_id=call.request_id)
        return pb.PredictStreamResponse(response=response, request_id=call.request_id)

    async def _explain(self, call: Call, request: pb.ExplainRequest, size: int) -> pb.ExplainResponse:
        call.request_id = request_id = checked_key(request.request_id, "request_id")
        stored = await call.resolve(request.model, request.routing_key)

        def encode(explanations: list[Explanation]) -> pb.ExplainResponse:
            encoded = map(encode_explanation, explanations)
            return pb.ExplainResponse(
                model=stored.name, version=stored.version, request_id=request_id, explanations=encoded
            )

        return await call.explain(
            self._payload(request, size, stored),
            encode,
            count=request.part_count if request.HasField("part_count") else DEFAULT_COUNT,
            label=request.label if request.HasField("label") else None,
        )

    def _payload(self, request: RowsRequest, size: int, stored: StoredModel) -> Payload:
        schema, parsed = stored.model.spec.input.table, request.HasField("records")
        names = schema.names if schema and parsed else ()
        if schema and parsed and request.records.rows:
            schema.check_keys(request.records.rows[0].fields)
        decode = partial(decode_rows, request, names, self._predictor.settings.max_text_length)
        return Payload(count_rows(request), size, parsed, decode)

    async def _get_model(self, call: Call, request: pb.GetModelRequest, size: int) -> pb.GetModelResponse:
        stored = await call.resolve(request.model, request.routing_key, routed=bool(request.routing_key))
        return await self._descriptions.of(stored)

    async def _list_models(
        self, call: Call, request: pb.ListModelsRequest, size: int
    ) -> pb.ListModelsResponse:
        return describe_names(self._predictor.models)
