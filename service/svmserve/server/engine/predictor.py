"""The behaviour behind every transport: let a caller in, resolve a model, score rows, and account for it."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from time import monotonic
from types import TracebackType
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

from grpc import StatusCode

from svmcore.answers.decisions import Override
from svmcore.answers.explanation import Explanation, check_count
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Rows
from svmcore.compute.workers import available_cpus
from svmcore.errors import InvalidRowError, TooLargeError
from svmcore.model.explanation import explain, most_values
from svmcore.model.model import Model
from svmcore.rows.table import Table
from svmcore.store.repository import StoredModel
from svmserve.server.engine.scheduler import Pace, Scheduler, Ticket
from svmserve.server.metrics import Metrics
from svmserve.server.registry.catalog import Route
from svmserve.server.registry.models import Models
from svmserve.server.settings import Settings
from svmserve.server.tracing import Headers, decision_counts, start_tracing
from svmserve.server.watch.watcher import Watch
from svmserve.wire.answers import check_response_size
from svmserve.wire.errors import DeadlineError, Failure
from svmserve.wire.explanations import check_explanation_size
from svmserve.wire.records import Batch

log = logging.getLogger(__name__)

# Work is counted in multiply-adds, of which a core does some millions in a millisecond.
INLINE_WORK = 2_000_000
"""Below this, the hand-over to a thread would cost more than a fair part of the scoring."""
CHUNK_WORK = 200_000_000
"""Above this, a request is bulk, and goes through in chunks of this size."""
_WORK_PER_ROW = 5000  # Checking, deciding and encoding, whatever the model.
_WORK_PER_CLASS = 1000
_WORK_PER_BYTE, _WORK_PER_PARSED_BYTE = 3, 300
_WORK_PER_PART = 50_000  # The Python objects of an explanation.
_QUEUED_MESSAGES = 8  # Waiting requests may hold this many times the largest message.
LOADING = "loading models"

Part = TypeVar("Part")
Result = TypeVar("Result")

_OK, _CANCELLED = StatusCode.OK.name, StatusCode.CANCELLED.name


@dataclass(slots=True)
class Payload:
    """A request's rows, not yet decoded, so that refusing them costs little."""

    row_count: int
    byte_count: int
    parsed: bool
    """Whether Python must read each value, as with records."""
    decode: Callable[[], Batch]


class Predictor:
    """Lives on the event loop."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings, self.metrics = settings, metrics
        self.models, self.watch = Models(settings, metrics), Watch(settings, metrics.registry)
        self.scheduler = Scheduler(
            settings.threads or max(1, available_cpus() // settings.workers),
            settings.max_queue_seconds,
            settings.max_bulk_queue_seconds,
            _QUEUED_MESSAGES * settings.max_message_bytes,
        )
        metrics.queued_seconds.set_function(lambda: self.scheduler.queued_seconds)
        self.tracing = start_tracing()
        self.phase: str | None = LOADING
        """None between loading and stopping."""
        self.paces: WeakKeyDictionary[Model, Pace] = WeakKeyDictionary()
        self.closing_at = math.inf
        """When a server that is stopping takes no more messages from open streams."""

    def why_not_ready(self) -> str | None:
        return self.phase or (None if self.models.ready else "no model is loaded")

    def call(self, method: str, seconds_left: float | None = None, headers: Headers = tuple) -> "Call":
        return Call(self, method, seconds_left, headers)

    def flush_traces(self) -> None:
        """Once the last request is answered."""
        if self.tracing:
            self.tracing.close()


class Call:
    """One request, as a context. Leaving it, in any way, counts, logs and traces the request exactly once."""

    __slots__ = (
        "_deadline",
        "_facts",
        "_method",
        "_metrics",
        "_predictor",
        "_route",
        "_span",
        "_started",
        "request_id",
    )
    _route: Route

    def __init__(
        self, predictor: Predictor, method: str, seconds_left: float | None, headers: Headers
    ) -> None:
        self._predictor, self._method, self._metrics = predictor, method, predictor.metrics.unresolved
        self._started = monotonic()
        self._deadline = math.inf if seconds_left is None else self._started + seconds_left
        self.request_id = ""
        self._span = predictor.tracing.start(method, headers) if predictor.tracing else None
        self._facts: dict[str, str | int] = {}  # For the span.

    def __enter__(self) -> Self:
        return self

    async def resolve(self, model: str, routing_key: str = "", *, routed: bool = True) -> StoredModel:
        """The version that answers this request, and that it is counted under.

        A call that is not `routed`, since it only describes the model, never goes to a canary.
        """
        models, key = self._predictor.models, routing_key if routed else None
        self._route = models.route(model, key) or await models.fetch(model, key)
        self._metrics = self._route.served.metrics
        return self._route.served.stored

    async def predict(
        self, payload: Payload, override: Override | None, encode: Callable[[Prediction], Result]
    ) -> Result:
        """Answer with the resolved version. A large request is decoded and encoded off the event loop too."""
        model = self._route.served.stored.model
        work = self._work(model, payload)
        check_response_size(payload.row_count, len(model.spec.classes))

        def at_once() -> tuple[Batch, Prediction, Result]:
            batch = payload.decode()
            prediction = model.predict(batch.rows, override)
            return batch, prediction, encode(prediction)

        if work <= INLINE_WORK:
            batch, prediction, result = at_once()
        else:
            with self._admit(model, payload, work) as ticket:
                if work <= CHUNK_WORK:
                    batch, prediction, result = await ticket.run(at_once, 1.0)
                else:
                    batch = await ticket.run(payload.decode)
                    parts = await _in_chunks(
                        ticket, partial(model.predict, override=override), batch.rows, work
                    )
                    prediction = await ticket.run(partial(Prediction.concatenate, parts))
                    result = await ticket.run(partial(encode, prediction))
        self._metrics.extra_field_count += batch.extra_field_count
        self._metrics.answers.add(prediction)
        if self._span:
            self._facts |= decision_counts(prediction)
        self._predictor.watch.observe(
            self._route, self.request_id, batch.rows, override, prediction, payload.byte_count
        )
        return result

    async def explain(
        self,
        payload: Payload,
        encode: Callable[[list[Explanation]], Result],
        *,
        count: int,
        label: str | None,
    ) -> Result:
        model, values = self._route.served.stored.model, self._predictor.settings.explain_values
        work = 3 * self._work(model, payload)
        check_count(count, "part_count")
        values_per_part = most_values(model) if values else 0
        check_explanation_size(payload.row_count, count, values_per_part)
        work += payload.row_count * _WORK_PER_PART * (count + 10 + count * values_per_part // 20)
        with self._admit(model, payload, work) as ticket:
            batch = await ticket.run(payload.decode)
            task = partial(explain, model, count=count, label=label, values=values)
            parts = await _in_chunks(ticket, task, batch.rows, work)
            result = await ticket.run(partial(encode, [one for part in parts for one in part]))
        self._metrics.extra_field_count += batch.extra_field_count
        return result

    def _work(self, model: Model, payload: Payload) -> int:
        """What the request would take, unless it is too late or too large."""
        self._facts["rows"] = payload.row_count
        if monotonic() >= self._deadline:
            raise DeadlineError
        if payload.row_count > (most := self._predictor.settings.max_rows):
            raise TooLargeError(f"rows: got {payload.row_count}; send at most {most} in one request")
        per_row = model.cost_per_row + _WORK_PER_ROW + _WORK_PER_CLASS * len(model.spec.classes)
        per_byte = _WORK_PER_PARSED_BYTE if payload.parsed else _WORK_PER_BYTE
        return payload.row_count * per_row + payload.byte_count * per_byte

    def _admit(self, model: Model, payload: Payload, work: int) -> AbstractContextManager[Ticket]:
        pace = self._predictor.paces.get(model) or self._predictor.paces.setdefault(model, Pace())
        return self._predictor.scheduler.admit(
            work, pace, bulk=work > CHUNK_WORK, byte_count=payload.byte_count, deadline=self._deadline
        )

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        now, reason = monotonic(), ""
        if error is None:
            code = _OK
        elif isinstance(error, asyncio.CancelledError):  # The caller hung up, or its deadline passed.
            code = StatusCode.DEADLINE_EXCEEDED.name if now >= self._deadline - 0.005 else _CANCELLED
        else:
            failure = Failure.of(error)
            code, reason = failure.code.name, failure.reason
            if failure.code is StatusCode.RESOURCE_EXHAUSTED:
                self._predictor.metrics.refusals.labels(failure.reason.lower()).inc()
            elif failure.code is StatusCode.INTERNAL:
                log.error("%s failed", self._method, exc_info=error, extra={"request_id": self.request_id})
        seconds = now - self._started
        self._metrics.count_request(self._method, code, seconds)
        if self._span and (tracing := self._predictor.tracing):
            self._facts |= self._metrics.labels | {"request_id": self.request_id}
            tracing.end(self._span, code, reason, self._facts)
        if log.isEnabledFor(logging.DEBUG):
            facts = {"code": code, "seconds": round(seconds, 6), "request_id": self.request_id}
            log.debug("%s", self._method, extra=self._metrics.labels | facts)


async def _in_chunks(
    ticket: Ticket, task: Callable[[Rows | Table], Part], rows: Rows | Table, work: int
) -> list[Part]:
    row_count, parts = rows.shape[0], []
    step = max(1, int(row_count * CHUNK_WORK // work))
    for start in range(0, row_count, step):
        chunk = rows if step >= row_count else rows[start : start + step]
        try:
            parts.append(await ticket.run(partial(task, chunk), chunk.shape[0] / row_count))
        except InvalidRowError as error:
            raise error.shifted(start) from None
    return parts
