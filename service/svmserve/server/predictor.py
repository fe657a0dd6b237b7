"""The behaviour behind every transport: resolve a model, score rows, and account for the request."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from functools import partial
from time import perf_counter
from types import TracebackType
from typing import Self, TypeVar

from grpc import StatusCode

from svmcore.arrays import Rows
from svmcore.errors import InvalidRowError
from svmcore.features.table import Table
from svmcore.model.decisions import Override
from svmcore.model.explanation import Explanation, check_count, explain, most_values
from svmcore.model.model import Model
from svmcore.model.prediction import Prediction
from svmcore.store.repository import StoredModel
from svmserve.server.catalog import Catalog
from svmserve.server.metrics import Metrics
from svmserve.wire.answers import check_response_size
from svmserve.wire.errors import Failure
from svmserve.wire.explanations import check_explanation_size
from svmserve.wire.records import Batch

log = logging.getLogger(__name__)

# Work is counted in multiply-adds, of which a core does some millions in a millisecond.
INLINE_WORK = 2_000_000
"""Below this, the hand-over to a thread would cost more than a fair part of the scoring."""
CHUNK_WORK = 200_000_000
"""Between chunks, other requests get the thread, and a request whose caller has gone is dropped."""
_WORK_PER_ROW = 500  # Checking, scaling and deciding, whatever the model.
_WORK_PER_VALUE = 10
_WORK_PER_CELL = 4000  # A record's field is decoded, and then encoded, by Python.
_WORK_PER_CHARACTER = 300
_WORK_PER_PART = 50_000  # The Python objects of an explanation.

Result = TypeVar("Result")

_OK, _CANCELLED = StatusCode.OK.name, StatusCode.CANCELLED.name


def _scoring_work(model: Model, batch: Batch) -> int:
    rows = batch.rows
    reading = rows.size * (_WORK_PER_CELL if isinstance(rows, Table) else _WORK_PER_VALUE)
    reading += batch.text_length * _WORK_PER_CHARACTER
    return int(rows.shape[0] * (model.cost_per_row + _WORK_PER_ROW) + reading)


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

    async def decode(self, decode: Callable[[], Batch], cell_count: int) -> Batch:
        """Decode records: many of them on a thread, so that the loop goes on answering."""
        if cell_count * _WORK_PER_CELL <= INLINE_WORK:
            batch = decode()
        else:
            batch = await asyncio.get_running_loop().run_in_executor(self._predictor.executor, decode)
        self._metrics.extra_field_count += batch.extra_field_count
        return batch

    async def predict(self, stored: StoredModel, batch: Batch, override: Override | None) -> Prediction:
        model, rows = stored.model, batch.rows
        check_response_size(rows.shape[0], len(model.spec.classes))
        work = _scoring_work(model, batch)
        if work <= INLINE_WORK:
            self._prediction = model.predict(rows, override)
        else:
            chunks = self._in_chunks(partial(model.predict, override=override), rows, work)
            self._prediction = Prediction.concatenate([part async for part in chunks])
        return self._prediction

    def explain(
        self, stored: StoredModel, batch: Batch, *, count: int, label: str | None, values: bool
    ) -> AsyncIterator[list[Explanation]]:
        """The explanations of consecutive chunks, so that encoding them never holds the loop for long."""
        model, rows = stored.model, batch.rows
        check_count(count, "part_count")
        values_per_part = most_values(model) if values else 0
        check_explanation_size(rows.shape[0], count, values_per_part)
        per_row = (count + 10) * _WORK_PER_PART + count * values_per_part * _WORK_PER_PART // 20
        work = 3 * _scoring_work(model, batch) + rows.shape[0] * per_row
        return self._in_chunks(partial(explain, model, count=count, label=label, values=values), rows, work)

    async def _in_chunks(
        self, task: Callable[[Rows | Table], Result], rows: Rows | Table, work: int
    ) -> AsyncIterator[Result]:
        run, executor = asyncio.get_running_loop().run_in_executor, self._predictor.executor
        row_count = rows.shape[0]
        step = max(1, int(row_count * CHUNK_WORK // work))
        for start in range(0, row_count, step):
            try:
                yield await run(executor, task, rows if step >= row_count else rows[start : start + step])
            except InvalidRowError as error:
                raise error.shifted(start) from None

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
