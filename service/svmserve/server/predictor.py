"""The behaviour behind every transport: resolve a model, score rows, and account for the request."""

import asyncio
import logging
from concurrent.futures import Executor
from time import perf_counter
from types import TracebackType
from typing import Self

from grpc import StatusCode

from svmcore.arrays import Rows
from svmcore.errors import InvalidRowError
from svmcore.model.decisions import Override
from svmcore.model.prediction import Prediction
from svmcore.store.repository import StoredModel
from svmserve.server.catalog import Catalog
from svmserve.server.metrics import Metrics
from svmserve.wire.errors import Failure

log = logging.getLogger(__name__)

# Work is counted in multiply-adds, of which a core does some millions in a millisecond.
INLINE_WORK = 2_000_000
"""Below this, the hand-over to a thread would cost more than a fair part of the scoring."""
CHUNK_WORK = 200_000_000
"""Between chunks, other requests get the thread, and a request whose caller has gone is dropped."""
_WORK_PER_ROW = 500  # Checking, scaling and deciding, whatever the model.
_WORK_PER_VALUE = 10

_OK, _CANCELLED = StatusCode.OK.name, StatusCode.CANCELLED.name


class Predictor:
    """Lives on the event loop. Assigning `catalog` changes what new requests see, all at once."""

    def __init__(self, metrics: Metrics, executor: Executor) -> None:
        self.catalog = Catalog()
        self.metrics, self.executor = metrics, executor

    def call(self, method: str) -> "Call":
        return Call(self, method)


class Call:
    """One request, as a context. Leaving it, in any way, counts and logs the request exactly once."""

    __slots__ = ("_method", "_metrics", "_prediction", "_predictor", "_started", "request_id")

    def __init__(self, predictor: Predictor, method: str) -> None:
        self._predictor, self._method = predictor, method
        self._metrics = predictor.metrics.unresolved
        self._prediction: Prediction | None = None
        self._started = perf_counter()
        self.request_id = ""

    def __enter__(self) -> Self:
        return self

    def resolve(self, model: str) -> StoredModel:
        """The version that answers this request, and that it is counted under."""
        served = self._predictor.catalog.resolve(model)
        self._metrics = served.metrics
        return served.stored

    async def predict(self, stored: StoredModel, rows: Rows, override: Override | None) -> Prediction:
        model = stored.model
        row_count = rows.shape[0]
        work = row_count * (model.cost_per_row + _WORK_PER_ROW) + rows.size * _WORK_PER_VALUE
        if work <= INLINE_WORK:
            self._prediction = model.predict(rows, override)
            return self._prediction
        run, executor = asyncio.get_running_loop().run_in_executor, self._predictor.executor
        step = max(1, int(row_count * CHUNK_WORK // work))
        parts = []
        for start in range(0, row_count, step):
            chunk = rows if step >= row_count else rows[start : start + step]
            try:
                parts.append(await run(executor, model.predict, chunk, override))
            except InvalidRowError as error:
                raise error.shifted(start) from None
        self._prediction = Prediction.concatenate(parts)
        return self._prediction

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            code = _OK
            if self._prediction is not None:
                self._metrics.answers.add(self._prediction)
        elif isinstance(error, asyncio.CancelledError):  # The caller hung up, or its deadline passed.
            code = _CANCELLED
        else:
            code = Failure.of(error).code.name
            if code == StatusCode.INTERNAL.name:
                log.error("%s failed; request_id=%r", self._method, self.request_id, exc_info=error)
        seconds = perf_counter() - self._started
        self._metrics.count_request(self._method, code, seconds)
        if log.isEnabledFor(logging.DEBUG):
            line = "%s model=%s version=%s code=%s seconds=%.6f request_id=%r"
            log.debug(line, self._method, *self._metrics.labels.values(), code, seconds, self.request_id)
