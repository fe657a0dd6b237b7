"""What every gRPC method does around its answer: let the caller in, parse, account, and report errors.

Handlers take bytes and parse them here, so that a malformed message is the caller's error, is counted,
and does not end a stream.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from svmcore.errors import InvalidFieldError
from svmserve.server.engine.predictor import Call, Predictor
from svmserve.server.transport.access import Access
from svmserve.wire.errors import Failure

Request = TypeVar("Request", bound=Message)
Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"


def unary(
    predictor: Predictor,
    access: Access,
    method: str,
    kind: type[Request],
    answer: Callable[[Call, Request, int], Awaitable[Message]],
) -> "grpc.RpcMethodHandler[Any, Any]":
    """`answer` gets the call, the request, and the request's size in bytes."""

    async def handle(content: bytes, context: Context) -> bytes:
        try:
            with predictor.call(method, context.time_remaining(), context.invocation_metadata) as call:
                authorise(access, context)
                return (await answer(call, parse(kind, content), len(content))).SerializeToString()
        except Exception as error:
            await abort(context, error)

    return grpc.unary_unary_rpc_method_handler(handle)


def authorise(access: Access, context: Context) -> None:
    if access.needs_token:
        headers: Any = context.invocation_metadata() or ()
        access.check_token(next((value for key, value in headers if key == "authorization"), None))


def parse(kind: type[Request], content: bytes | None) -> Request:
    try:
        return kind.FromString(content or b"")
    except DecodeError:
        cure = "encode it with stubs generated from the service's proto file"
        raise InvalidFieldError("request", f"it is not a valid {kind.__name__}", cure) from None


async def abort(context: Context, error: Exception) -> NoReturn:
    status = Failure.of(error).as_status()
    error.__traceback__ = None  # gRPC keeps the abort, whose context would keep the request's rows alive.
    await context.abort(status.code, status.details, status.trailing_metadata)
