"""`grpc.health.v1.Health`. The library's own servicer parses messages of any size, and never ends a watch."""

import asyncio
from typing import Any

import grpc
from grpc_health.v1 import health_pb2

from svmserve.server.transport.grpc.calls import GrpcCalls
from svmserve.server.transport.grpc.exchanges import Exchange
from svmserve.wire.errors import DrainingError

SERVICE_NAME: str = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name
_Response = health_pb2.HealthCheckResponse


class HealthService:
    def __init__(self, calls: GrpcCalls, service_names: list[str]) -> None:
        self._calls, self._names = calls, {"", *service_names}
        self._ready, self._closed, self._changed = False, False, asyncio.Event()

    def handler(self) -> grpc.GenericRpcHandler:
        kind = health_pb2.HealthCheckRequest
        methods: dict[str, Any] = {
            "Check": grpc.stream_unary_rpc_method_handler(self._calls.unguarded(kind, self._check)),
            "Watch": grpc.stream_stream_rpc_method_handler(self._calls.unguarded(kind, self._watch)),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    def publish(self, *, ready: bool, closed: bool = False) -> None:
        """Once it is `closed`, watches end, so that they do not hold up the stop."""
        self._ready, self._closed = ready, closed or self._closed
        self._changed.set()
        self._changed = asyncio.Event()

    def _status(self, service: str) -> bytes:
        known = _Response.SERVING if self._ready else _Response.NOT_SERVING
        status = known if service in self._names else _Response.SERVICE_UNKNOWN
        return bytes(_Response(status=status).SerializeToString())

    async def _check(self, exchange: Exchange, request: health_pb2.HealthCheckRequest) -> bytes:
        if request.service not in self._names:
            await exchange.context.abort(grpc.StatusCode.NOT_FOUND)
        return exchange.sending(self._status(request.service))

    async def _watch(self, exchange: Exchange, request: health_pb2.HealthCheckRequest) -> None:
        sent = None
        while True:
            if (status := self._status(request.service)) != sent:
                await exchange.write(exchange.sending(sent := status))
            elif self._closed:
                raise DrainingError("the server is stopping")
            else:
                await self._changed.wait()
