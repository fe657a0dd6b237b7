"""A blocking client of `svmserve.v1.PredictionService`."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate, takewhile
from typing import Any, NamedTuple, Self, TypeVar, cast

import grpc
import numpy as np

from svmcore.arrays import MAX_FEATURES, checked_rows
from svmcore.errors import InvalidFieldError, InvalidRowError, TooLargeError
from svmcore.features.table import Table
from svmcore.model.decisions import Override
from svmcore.model.explanation import DEFAULT_COUNT, Explanation, check_count
from svmcore.model.prediction import Prediction
from svmserve.client.channel import File, open_channel
from svmserve.v1 import prediction_pb2 as pb
from svmserve.v1.prediction_pb2_grpc import PredictionServiceStub
from svmserve.wire.answers import MAX_RESPONSE_CELLS, ServedPrediction, decode_response
from svmserve.wire.credentials import TOKEN_CURE, is_token
from svmserve.wire.errors import decode_error
from svmserve.wire.explanations import MAX_RESPONSE_PARTS, decode_explanation, encode_explain_request
from svmserve.wire.records import records_of
from svmserve.wire.requests import RowsRequest, Sendable, encode_request

Response = TypeVar("Response")
Answer = TypeVar("Answer", pb.PredictResponse, pb.ExplainResponse)

# Requests of about 2 MiB: large enough to hide a call's cost, and under the 4 MiB that proxies allow.
_BATCH_ROWS = 4096
_BATCH_VALUES = 2**18
_BATCH_BYTES, _BYTES_PER_FIELD = 2**21, 16


class _Tags(NamedTuple):
    routing_key: str
    request_id: str
    first_row: int = 0

    def put_on(self, request: RowsRequest, start: int) -> RowsRequest:
        """A log counts rows within a request, so two parts of one input must not share an id."""
        request.routing_key, row = self.routing_key, self.first_row + start
        request.request_id = f"{self.request_id}+{row}" if self.request_id and row else self.request_id
        return request


class Client:
    """One connection to the server at "HOST:PORT". Threads may share it.

    Bad input and unknown models raise the same `svmcore.errors` as offline prediction does; any other
    failure is a `ServerError`. `timeout` is the deadline of each call to the server, in seconds.

    `tls` trusts the public authorities, and `tls_ca` those in a PEM file. `tls_cert` and `tls_key` are the
    client's own PEM files, for mutual TLS. Any of the four turns TLS on. `token` goes with every call.
    """

    def __init__(
        self,
        address: str,
        *,
        timeout: float | None = 60.0,
        tls: bool = False,
        tls_ca: File = None,
        tls_cert: File = None,
        tls_key: File = None,
        token: str | None = None,
    ) -> None:
        if token is not None and not is_token(token := token.strip()):
            raise InvalidFieldError("token", "it is empty, or is not a token", TOKEN_CURE)
        self._address, self._timeout = address, timeout
        self._metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._channel = open_channel(address, tls, tls_ca, tls_cert, tls_key)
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
        routing_key: str = "",
        request_id: str = "",
        first_row: int = 0,
    ) -> ServedPrediction:
        """Answer a matrix, a `Table` or a list of dicts of any length, all from one version of `model`.

        Calls with the same `routing_key` stay on one side of a canary. `request_id` names the call in the
        server's logs. A long input takes several requests, and the one that starts at row 4096 is named
        "ID+4096". Rows count from `first_row`, for a caller that has split its input already.
        """
        encode = partial(encode_request, override=Override.of(t=t, yes_above=yes_above, no_below=no_below))
        tags = _Tags(routing_key, request_id, first_row)
        responses = self._in_batches(self._stub.Predict, encode, model, rows, _BATCH_ROWS, tags)
        return cast(ServedPrediction, Prediction.concatenate([decode_response(one) for one in responses]))

    def explain(
        self,
        model: str,
        rows: Any,
        *,
        count: int = DEFAULT_COUNT,
        label: str | None = None,
        routing_key: str = "",
        request_id: str = "",
    ) -> list[Explanation]:
        """As `svmcore.model.explanation.explain`, for any number of rows, all from one version of `model`."""
        check_count(count)
        encode = partial(encode_explain_request, count=count, label=label)
        most_rows, tags = min(_BATCH_ROWS, MAX_RESPONSE_PARTS // count), _Tags(routing_key, request_id)
        responses = self._in_batches(self._stub.Explain, encode, model, rows, most_rows, tags)
        return [decode_explanation(one) for response in responses for one in response.explanations]

    def get_model(self, model: str, *, routing_key: str = "") -> pb.ModelInfo:
        """Describe the version that `model` means now: a canary only if it answers `routing_key`."""
        request = pb.GetModelRequest(model=model, routing_key=routing_key)
        response: pb.GetModelResponse = self._call(self._stub.GetModel, request)
        return response.model

    def list_models(self) -> list[pb.ModelListing]:
        """Every name that the server found, with the state of each version."""
        return list(self._call(self._stub.ListModels, pb.ListModelsRequest()).models)

    def _in_batches(
        self,
        method: Callable[..., Answer],
        encode: Callable[[str, Sendable], RowsRequest],
        model: str,
        rows: Any,
        most_rows: int,
        tags: _Tags,
    ) -> Iterator[Answer]:
        """The responses to consecutive batches, pinned to the version that gave the first."""
        rows, start = _checked(rows), 0
        row_count = len(rows) if isinstance(rows, list) else rows.shape[0]
        while start < row_count:
            count = min(most_rows, _rows_that_fit(rows, start, most_rows))
            batch = rows if count == row_count else rows[start : start + count]
            try:
                response = self._call(method, tags.put_on(encode(model, batch), start))
            except InvalidRowError as error:
                raise error.shifted(start) from None
            except TooLargeError:
                if count == 1:
                    raise
                # Either the model has many classes, or this server's limits are lower than the usual ones.
                class_count = max(1, len(self.get_model(model).classes))
                most_rows = min(count // 2, MAX_RESPONSE_CELLS // class_count)
                continue
            yield response
            model = f"{response.model}@{response.version}"
            start += count

    def _call(self, method: Callable[..., Response], request: object) -> Response:
        try:
            return method(request, timeout=self._timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            raise decode_error(cast(grpc.Call, error), self._address) from None


def _checked(rows: Any) -> Sendable:
    if isinstance(rows, Table):
        if not rows.size:
            raise InvalidFieldError("rows", "there are none", "give at least one row, with its fields")
        return rows
    if isinstance(rows, Mapping):
        raise InvalidFieldError("rows", "got one dict", "give a list of dicts, one for each row")
    if isinstance(rows, list | tuple) and rows and all(isinstance(row, Mapping) for row in rows):
        return list(rows)
    matrix = checked_rows(rows)
    if matrix.shape[1] > MAX_FEATURES:
        raise InvalidFieldError("rows", f"got {matrix.shape[1]} columns", f"use at most {MAX_FEATURES}")
    return matrix


def _record_bytes(record: Mapping[str, Any]) -> int:
    texts = [text for text in (*record, *record.values()) if isinstance(text, str)]
    return _BYTES_PER_FIELD * len(record) + len("".join(texts).encode(errors="replace"))


def _rows_that_fit(rows: Sendable, start: int, most: int) -> int:
    """How many of the next `most` rows from `start` make one request; at least one."""
    if isinstance(rows, Table | list):
        some = rows[start : start + most]
        totals = accumulate(map(_record_bytes, records_of(some) if isinstance(some, Table) else some))
        count = sum(1 for _ in takewhile(lambda total: total <= _BATCH_BYTES, totals))
    elif isinstance(rows, np.ndarray):
        count = min(rows.shape[0] - start, _BATCH_VALUES // max(1, rows.shape[1]))
    else:
        offsets = rows.indptr[start : start + most + 1]
        count = int(np.searchsorted(offsets - offsets[0], _BATCH_VALUES, side="right")) - 1
    return max(1, count)
