"""`svmserve.v1.PredictionService` on the predictor: decode, call, encode."""

from functools import partial
from time import monotonic

import grpc

from svmcore.answers.explanation import DEFAULT_COUNT, Explanation
from svmcore.errors import SvmError
from svmcore.store.repository import StoredModel
from svmserve.server.engine.descriptions import Descriptions, Listings
from svmserve.server.engine.predictor import Call, Payload, Predictor
from svmserve.server.metrics import PREDICT_METHOD
from svmserve.server.transport.grpc.calls import GrpcCalls
from svmserve.server.transport.grpc.exchanges import Context, Exchange
from svmserve.v1 import prediction_pb2 as pb
from svmserve.wire.answers import encode_response
from svmserve.wire.errors import BusyError, DrainingError, Failure
from svmserve.wire.explanations import encode_explanation
from svmserve.wire.requests import RowsRequest, checked_key, count_rows, decode_override, decode_rows

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["PredictionService"].full_name
_STREAM_METHOD = "PredictStream"


class PredictionService:
    def __init__(self, predictor: Predictor, calls: GrpcCalls) -> None:
        self._predictor, self._calls, self._open_streams = predictor, calls, 0
        self._descriptions = Descriptions(lambda info: pb.GetModelResponse(model=info))
        self._listings = Listings(predictor.models)
        predictor.metrics.open_streams.set_function(lambda: self._open_streams)

    def handler(self) -> grpc.GenericRpcHandler:
        method = self._calls.unary
        methods = {
            PREDICT_METHOD: method(PREDICT_METHOD, pb.PredictRequest, self._predict),
            _STREAM_METHOD: grpc.stream_stream_rpc_method_handler(self._predict_stream),
            "Explain": method("Explain", pb.ExplainRequest, self._explain),
            "GetModel": method("GetModel", pb.GetModelRequest, self._get_model),
            "ListModels": method("ListModels", pb.ListModelsRequest, self._list_models),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def _predict(self, call: Call, request: pb.PredictRequest, size: int) -> pb.PredictResponse:
        request_id = call.identify(checked_key(request.request_id, "request_id"))
        stored = await call.resolve(request.model, request.routing_key)
        return await call.predict(
            self._payload(request, size, stored),
            decode_override(request),
            lambda prediction: encode_response(prediction, stored.name, stored.version, request_id),
        )

    async def _predict_stream(self, _: object, context: Context) -> None:
        calls, most, exchange = self._calls, self._predictor.settings.max_streams, None
        self._open_streams += 1
        try:
            exchange = calls.admit(context)
            if self._open_streams > most and not calls.exchanges.take_stream_for(exchange):
                raise BusyError(f"the server has {most} streams open, its most; close some, or retry later")
            exchange.stream = True
            while reply := await self._stream_reply(exchange):
                await exchange.write(reply)
                del reply  # An idle stream holds nothing.
        except SvmError as refusal:
            await calls.refuse(_STREAM_METHOD, exchange or context, refusal)
        finally:
            self._open_streams -= 1

    async def _stream_reply(self, exchange: Exchange) -> bytes | None:
        """To the next message, if there is one. The token is checked each time, so that revoking it works."""
        if (content := await exchange.read()) is None:
            return None
        self._calls.authorise(context := exchange.context)
        if monotonic() >= self._predictor.closing_at:
            raise DrainingError("the server is stopping; open another stream for the unanswered messages")
        try:
            with self._predictor.call(
                _STREAM_METHOD, context.time_remaining(), context.invocation_metadata
            ) as call:
                message = await self._calls.parse(pb.PredictStreamRequest, content, exchange.hold)
                response = await self._predict(call, message.request, len(content))
                reply = pb.PredictStreamResponse(response=response, request_id=call.request_id)
                return exchange.sending(reply.SerializeToString())
        except Exception as error:
            reply = pb.PredictStreamResponse(error=Failure.of(error).as_message(), request_id=call.request_id)
            return exchange.sending(reply.SerializeToString())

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
        response = pb.ListModelsResponse()
        await self._listings.each(response.models.append)
        return response
