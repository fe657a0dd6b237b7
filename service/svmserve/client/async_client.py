"""The asyncio client: it carries out plans without blocking the event loop."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, Self, TypeAlias, Unpack, overload

import grpc

from svmcore.answers.explanation import Explanation
from svmcore.errors import InputError
from svmserve.client.base import BaseClient, check_batches, of_batch
from svmserve.client.calls import ExplainOptions, PredictOptions
from svmserve.client.channel import open_channel
from svmserve.client.rows import count_rows
from svmserve.client.steps import Done, Pause, Plan, Result, Send, advance
from svmserve.v1 import prediction_pb2 as pb
from svmserve.v1.prediction_pb2_grpc import PredictionServiceStub
from svmserve.wire.answers import ServedPrediction
from svmserve.wire.errors import too_late

Batches: TypeAlias = AsyncIterable[Any] | Iterable[Any]

_INLINE_ROWS = 64  # More are encoded and decoded on a thread.


class AsyncClient(BaseClient):
    """`Client` for asyncio. It belongs to the event loop that first uses it, whose tasks may share it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            await self._channel.close()

    async def predict(self, model: str, rows: Any, **options: Unpack[PredictOptions]) -> ServedPrediction:
        """As `Client.predict`."""
        return await self._run(self._calls.predict(model, rows, **options), self._send, count_rows(rows))

    @overload
    def predict_stream(
        self, model: str, batches: Batches, **options: Unpack[PredictOptions]
    ) -> AsyncGenerator[ServedPrediction, None]: ...

    @overload
    def predict_stream(
        self, model: str, batches: Batches, *, return_errors: bool, **options: Unpack[PredictOptions]
    ) -> AsyncGenerator[ServedPrediction | InputError, None]: ...

    async def predict_stream(
        self, model: str, batches: Batches, *, return_errors: bool = False, **options: Unpack[PredictOptions]
    ) -> AsyncGenerator[ServedPrediction | InputError, None]:
        """As `Client.predict_stream`."""
        check_batches(batches)
        with closing(_Stream(self)) as stream:
            number = 0
            async for rows in batches if isinstance(batches, AsyncIterable) else _each(batches):
                plan = self._calls.predict(model, rows, **of_batch(options, number))
                try:
                    answer = await self._run(plan, stream.send, count_rows(rows))
                except InputError as error:
                    if not return_errors:
                        raise
                    yield error
                else:
                    yield answer
                number += 1

    async def explain(self, model: str, rows: Any, **options: Unpack[ExplainOptions]) -> list[Explanation]:
        """As `Client.explain`."""
        return await self._run(self._calls.explain(model, rows, **options), self._send, count_rows(rows))

    async def get_model(
        self, model: str, *, routing_key: str = "", timeout: float | None = None
    ) -> pb.ModelInfo:
        """As `Client.get_model`."""
        return await self._run(self._calls.get_model(model, routing_key, timeout), self._send)

    async def list_models(self, *, timeout: float | None = None) -> list[pb.ModelListing]:
        """As `Client.list_models`."""
        return await self._run(self._calls.list_models(timeout), self._send)

    def _connect(self, credentials: grpc.ChannelCredentials | None) -> None:
        """A channel binds to the loop that makes it, and an application may make its client before that."""
        self._credentials = credentials
        self._channel: grpc.aio.Channel | None = None

    @cached_property
    def _stub(self) -> PredictionServiceStub:
        self._channel = open_channel(grpc.aio, self._address, self._credentials)
        return PredictionServiceStub(self._channel)  # type: ignore[no-untyped-call]

    async def _run(
        self, plan: Plan[Result], send: Callable[[Send], Awaitable[object]], row_count: int = 0
    ) -> Result:
        outcome, inline = None, row_count <= _INLINE_ROWS
        while True:
            step = advance(plan, outcome) if inline else await asyncio.to_thread(advance, plan, outcome)
            if isinstance(step, Done):
                return step.result
            self._check_open()
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
                continue
            try:
                outcome = await send(step)
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and not task.cancelling():
                    self._check_open()  # Closing the channel looks like a cancellation of the caller's task.
                raise

    async def _send(self, step: Send) -> object:
        try:
            method = getattr(self._stub, step.method)
            return await method(step.request, timeout=step.timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            return self._error(error)


class _Stream:
    """Carries `Predict` requests over a `PredictStream` call, which it opens when it has none."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._call: Any = None

    async def send(self, step: Send) -> object:
        client = self._client
        if not isinstance(step.request, pb.PredictRequest):
            return await client._send(step)
        if self._call is None or self._call.done():
            self._call = client._stub.PredictStream(metadata=client._metadata)
        try:
            async with asyncio.timeout(step.timeout):
                with suppress(asyncio.InvalidStateError):  # The call has just ended, and reading says why.
                    await self._call.write(pb.PredictStreamRequest(request=step.request))
                return client._outcome(await self._call.read())
        except grpc.RpcError as error:
            # When a write meets the server's refusal, grpc.aio reports INTERNAL in place of its status.
            lost = error.code() is grpc.StatusCode.INTERNAL
            return await client._send(step) if lost else client._error(error)
        except TimeoutError:
            return too_late(client._address)

    def close(self) -> None:
        if self._call is not None:
            self._call.cancel()


async def _each(batches: Iterable[Any]) -> AsyncIterator[Any]:
    for batch in batches:
        yield batch
