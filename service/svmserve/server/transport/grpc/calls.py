"""What every gRPC method does around its answer: let the caller in, read, parse, account, and report errors.

Every method is declared to gRPC as taking a stream, or it would read the request before we could refuse it.
Handlers take bytes and parse them here, so that a malformed message is the caller's error, is counted,
and does not end a stream.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import grpc
from google.protobuf.message import Message

from svmcore.errors import InvalidFieldError, SvmError
from svmserve.server.engine.predictor import Call, Predictor
from svmserve.server.transport.access import Access
from svmserve.server.transport.grpc.exchanges import Context, Exchange, Exchanges, abort
from svmserve.server.transport.grpc.parsing import Parser, Request

Result = TypeVar("Result")


class GrpcCalls:
    def __init__(self, predictor: Predictor, access: Access, exchanges: Exchanges) -> None:
        self._predictor, self._access, self.exchanges = predictor, access, exchanges
        self.parse = Parser(predictor.scheduler).parse

    def unary(
        self, method: str, kind: type[Request], answer: Callable[[Call, Request, int], Awaitable[Message]]
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        """`answer` gets the call, the request, and the request's size in bytes."""

        async def handle(_: object, context: Context) -> bytes:
            exchange = None
            try:
                exchange = self.admit(context)
                content = _only(await exchange.read())
            except SvmError as refusal:
                await self.refuse(method, exchange or context, refusal)
            try:
                with self._predictor.call(
                    method, context.time_remaining(), context.invocation_metadata
                ) as call:
                    response = await answer(
                        call, await self.parse(kind, content, exchange.hold), len(content)
                    )
                    return exchange.sending(response.SerializeToString())
            except Exception as error:
                del content  # gRPC's abort keeps this frame until the garbage collector runs.
                await abort(context, error)

        return grpc.stream_unary_rpc_method_handler(handle)

    def unguarded(
        self, kind: type[Request], answer: Callable[[Exchange, Request], Awaitable[Result]]
    ) -> Callable[[object, Context], Awaitable[Result]]:
        """For health: it needs no token, and is not counted."""

        async def handle(_: object, context: Context) -> Result:
            exchange = None
            try:
                exchange = self.exchanges.open(context, guarded=False)
                content = _only(await exchange.read())
                return await answer(exchange, await self.parse(kind, content, exchange.hold))
            except SvmError as error:
                await self.refuse(None, exchange or context, error)

        return handle

    def admit(self, context: Context) -> Exchange:
        self.authorise(context)
        return self.exchanges.open(context, guarded=True)

    def authorise(self, context: Context) -> None:
        if self._access.needs_token:
            headers: Any = context.invocation_metadata() or ()
            self._access.check_token(next((value for key, value in headers if key == "authorization"), None))

    async def refuse(self, method: str | None, call: "Exchange | Context", refusal: SvmError) -> NoReturn:
        """End a call outside any request. With a `method`, it is counted like any other failed call."""
        context = call.context if isinstance(call, Exchange) else call
        if method is not None:
            with suppress(SvmError), self._predictor.call(method, None, context.invocation_metadata):
                raise refusal
        if isinstance(call, Exchange) and call.refusal is not None:
            await call.refusal[1]  # gRPC wants to see the very exception that its abort raised.
        await abort(context, refusal)


def _only(content: bytes | None) -> bytes:
    if content is None:
        raise InvalidFieldError("request", "the call ended without a message", "send one")
    return content
