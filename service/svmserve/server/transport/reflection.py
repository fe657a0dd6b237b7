"""gRPC reflection, for the callers who may use the service."""

from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from svmserve.server.transport.access import Access
from svmserve.server.transport.grpc.calls import Context, abort, authorise
from svmserve.server.transport.oip.messages import POOL
from svmserve.wire.errors import UnauthenticatedError


class _BothPools:
    """Stands for a `DescriptorPool`: each search tries the Open Inference Protocol's, then the default."""

    def __getattr__(self, search: str) -> Callable[..., Any]:
        def find(*keys: Any) -> Any:
            try:
                return getattr(POOL, search)(*keys)
            except KeyError:
                return getattr(descriptor_pool.Default(), search)(*keys)

        return find


class GuardedReflection(reflection.aio.ReflectionServicer):  # type: ignore[misc]
    def __init__(self, service_names: list[str], access: Access) -> None:
        super().__init__(service_names, _BothPools())
        self._access = access

    def add_to(self, server: grpc.aio.Server) -> None:
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(self, server)

    async def ServerReflectionInfo(
        self, requests: AsyncIterator[Any], context: Context
    ) -> AsyncIterator[Any]:
        try:
            authorise(self._access, context)
        except UnauthenticatedError as error:
            await abort(context, error)
        async for response in super().ServerReflectionInfo(requests, context):
            yield response
