"""The blocking client: it carries out plans on the caller's thread."""

import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from typing import Any, Self, Unpack, overload

import grpc

from svmcore.answers.explanation import Explanation
from svmcore.errors import InputError
from svmserve.client.base import BaseClient, check_batches, of_batch
from svmserve.client.calls import ExplainOptions, PredictOptions
from svmserve.client.channel import open_channel
from svmserve.client.steps import Done, Pause, Plan, Result, Send, advance
from svmserve.v1 import prediction_pb2 as pb
from svmserve.v1.prediction_pb2_grpc import PredictionServiceStub
from svmserve.wire.answers import ServedPrediction
from svmserve.wire.errors import too_late


class Client(BaseClient):
    """A connection to svmserve. Make one and keep it; threads may share it.

    Bad input and unknown models raise the same errors as offline prediction does. Every error that a call
    raises on purpose is an `SvmError`.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def predict(self, model: str, rows: Any, **options: Unpack[PredictOptions]) -> ServedPrediction:
        """Answer a matrix, a table, a dict or a list of dicts of any length, from one version of `model`."""
        return self._run(self._calls.predict(model, rows, **options), self._send)

    @overload
    def predict_stream(
        self, model: str, batches: Iterable[Any], **options: Unpack[PredictOptions]
    ) -> Generator[ServedPrediction, None, None]: ...

    @overload
    def predict_stream(
        self, model: str, batches: Iterable[Any], *, return_errors: bool, **options: Unpack[PredictOptions]
    ) -> Generator[ServedPrediction | InputError, None, None]: ...

    def predict_stream(
        self,
        model: str,
        batches: Iterable[Any],
        *,
        return_errors: bool = False,
        **options: Unpack[PredictOptions],
    ) -> Generator[ServedPrediction | InputError, None, None]:
        """Answer each batch as `predict` would, in order, over one stream that is reopened if it breaks.

        A bad batch raises its error, or with `return_errors` yields it in place of an answer.
        """
        check_batches(batches)
        with closing(_Stream(self)) as stream:
            for number, rows in enumerate(batches):
                plan = self._calls.predict(model, rows, **of_batch(options, number))
                try:
                    answer = self._run(plan, stream.send)
                except InputError as error:
                    if not return_errors:
                        raise
                    yield error
                else:
                    yield answer

    def explain(self, model: str, rows: Any, **options: Unpack[ExplainOptions]) -> list[Explanation]:
        """As `svmcore.model.explanation.explain`, for any number of rows, from one version of `model`."""
        return self._run(self._calls.explain(model, rows, **options), self._send)

    def get_model(self, model: str, *, routing_key: str = "", timeout: float | None = None) -> pb.ModelInfo:
        """Describe the version that `model` means now: a canary only if it answers `routing_key`."""
        return self._run(self._calls.get_model(model, routing_key, timeout), self._send)

    def list_models(self, *, timeout: float | None = None) -> list[pb.ModelListing]:
        """Every name that the server found, with the state of each version."""
        return self._run(self._calls.list_models(timeout), self._send)

    def _connect(self, credentials: grpc.ChannelCredentials | None) -> None:
        self._channel = open_channel(grpc, self._address, credentials)
        self._stub = PredictionServiceStub(self._channel)  # type: ignore[no-untyped-call]

    def _run(self, plan: Plan[Result], send: Callable[[Send], object]) -> Result:
        outcome = None
        while not isinstance(step := advance(plan, outcome), Done):
            self._check_open()
            if isinstance(step, Pause):
                time.sleep(step.seconds)
            else:
                outcome = send(step)
        return step.result

    def _send(self, step: Send) -> object:
        try:
            method = getattr(self._stub, step.method)
            return method(step.request, timeout=step.timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            return self._error(error)


class _Stream:
    """Carries `Predict` requests over a `PredictStream` call, which it opens when it has none."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._call: Any = None
        self._outgoing: SimpleQueue[pb.PredictStreamRequest | None] = SimpleQueue()
        self._reader = ThreadPoolExecutor(1, "svmserve-stream")  # gRPC has no deadline for one message.

    def send(self, step: Send) -> object:
        client = self._client
        if not isinstance(step.request, pb.PredictRequest):
            return client._send(step)
        if self._call is None or self._call.done():
            self._hang_up()
            self._call = client._stub.PredictStream(iter(self._outgoing.get, None), metadata=client._metadata)
        self._outgoing.put(pb.PredictStreamRequest(request=step.request))
        try:
            return client._outcome(self._reader.submit(next, self._call).result(step.timeout))
        except grpc.RpcError as error:
            return client._error(error)
        except TimeoutError:
            return too_late(client._address)

    def close(self) -> None:
        self._hang_up()
        self._reader.shutdown(wait=False)

    def _hang_up(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._outgoing.put(None)  # Ends gRPC's thread, which waits for the next message.
            self._outgoing = SimpleQueue()
