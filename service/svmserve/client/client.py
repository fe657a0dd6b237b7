"""A blocking client of `svmserve.v1.PredictionService`."""

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import grpc
import numpy as np

from svmcore.arrays import MAX_FEATURES, Rows, checked_rows
from svmcore.errors import InvalidFieldError, InvalidRowError, TooLargeError
from svmcore.model.decisions import Override
from svmcore.model.prediction import Prediction
from svmserve.v1 import prediction_pb2 as pb
from svmserve.v1.prediction_pb2_grpc import PredictionServiceStub
from svmserve.wire.answers import ServedPrediction, decode_response
from svmserve.wire.errors import decode_error
from svmserve.wire.requests import encode_request

Response = TypeVar("Response")

# Requests of about 2 MiB: large enough to hide a call's cost, and under the 4 MiB that proxies allow.
_BATCH_ROWS = 4096
_BATCH_VALUES = 2**18
_LOOPBACK = ("localhost:", "127.0.0.1:", "[::1]:")


class Client:
    """One connection to the server at "HOST:PORT". Threads may share it.

    Bad input and unknown models raise the same `svmcore.errors` as offline prediction does; any other
    failure is a `ServerError`. `timeout` is the deadline of each call to the server, in seconds.
    """

    def __init__(self, address: str, *, timeout: float | None = 60.0) -> None:
        self._address, self._timeout = address, timeout
        options = [("grpc.max_receive_message_length", -1)]
        if address.startswith(_LOOPBACK):  # gRPC would send even these calls to the environment's proxy.
            options.append(("grpc.enable_http_proxy", 0))
        self._channel = grpc.insecure_channel(address, options)
        self._stub = PredictionServiceStub(self._channel)  # type: ignore[no-untyped-call]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def predict(
        self,
        model: str,
        rows: Any,
        *,
        t: float | None = None,
        yes_above: float | None = None,
        no_below: float | None = None,
    ) -> ServedPrediction:
        """Answer a dense or sparse matrix of any length, all of it from one version of `model`."""
        override = Override.of(t=t, yes_above=yes_above, no_below=no_below)
        matrix = checked_rows(rows)
        if matrix.shape[1] > MAX_FEATURES:
            raise InvalidFieldError("rows", f"got {matrix.shape[1]} columns", f"use at most {MAX_FEATURES}")
        parts: list[ServedPrediction] = []
        start, most_rows = 0, _BATCH_ROWS
        while start < matrix.shape[0]:
            count = min(most_rows, _rows_that_fit(matrix, start))
            batch = matrix if count == matrix.shape[0] else matrix[start : start + count]
            try:
                response = self._call(self._stub.Predict, encode_request(model, batch, override))
            except InvalidRowError as error:
                raise error.shifted(start) from None
            except TooLargeError:
                if count == 1:
                    raise
                most_rows = count // 2  # This server's limits are lower than the usual ones.
                continue
            parts.append(decode_response(response))
            model = f"{response.model}@{response.version}"
            start += count
        return cast(ServedPrediction, Prediction.concatenate(parts))

    def get_model(self, model: str) -> pb.ModelInfo:
        """Describe the version that `model` means now."""
        response: pb.GetModelResponse = self._call(self._stub.GetModel, pb.GetModelRequest(model=model))
        return response.model

    def list_models(self) -> list[pb.ModelListing]:
        """Every name that the server found, with the state of each version."""
        return list(self._call(self._stub.ListModels, pb.ListModelsRequest()).models)

    def _call(self, method: Callable[..., Response], request: object) -> Response:
        try:
            return method(request, timeout=self._timeout)
        except grpc.RpcError as error:
            raise decode_error(cast(grpc.Call, error), self._address) from None


def _rows_that_fit(matrix: Rows, start: int) -> int:
    """How many rows from `start` make one request; at least one."""
    if isinstance(matrix, np.ndarray):
        count = min(matrix.shape[0] - start, _BATCH_VALUES // max(1, matrix.shape[1]))
    else:
        offsets = matrix.indptr[start : start + _BATCH_ROWS + 1]
        count = np.searchsorted(offsets - offsets[0], _BATCH_VALUES, side="right") - 1
    return max(1, int(count))
