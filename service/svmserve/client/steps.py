"""A call as a plan: a generator that asks for requests and pauses, and does no input or output itself.

The blocking client and the asyncio one carry out the same plans. The retry rule is here too.
"""

import math
import random
from collections.abc import Generator
from dataclasses import dataclass
from numbers import Real
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from google.protobuf.message import Message

from svmcore.errors import InvalidFieldError, RepositoryError, SvmError
from svmserve.wire.errors import BusyError, UnavailableError, too_late

Result = TypeVar("Result")

PASSING: tuple[type[SvmError], ...] = (UnavailableError, BusyError, RepositoryError)
"""The failures that may be gone a moment later. No call changes a model, so repeating one does no harm."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_YEAR = 365 * 86_400  # A longer wait overflows some clocks, and is as good as none.
_jitter = random.SystemRandom()  # Callers that seed `random` alike must still not retry in step.


class Send(NamedTuple):
    """Answered with the response, or with the `SvmError` that the request met."""

    method: str
    request: Message
    timeout: float | None


class Pause(NamedTuple):
    seconds: float


@dataclass(frozen=True, slots=True)
class Done(Generic[Result]):
    result: Result


Plan: TypeAlias = Generator[Send | Pause, Any, Result]


def advance(plan: Plan[Result], outcome: object) -> Send | Pause | Done[Result]:
    try:
        return plan.send(outcome)
    except StopIteration as stop:
        return Done(stop.value)


def checked_timeout(timeout: float) -> float:
    if not (isinstance(timeout, Real) and timeout > 0):  # NaN fails this too.
        raise InvalidFieldError("timeout", f"got {timeout!r}", "use seconds above 0, or inf for no deadline")
    return float(timeout)


class Budget:
    """One call's deadline, which all its requests and pauses share, and the retries of each request."""

    def __init__(self, address: str, timeout: float, retries: int) -> None:
        self._address, self._retries = address, retries
        seconds = checked_timeout(timeout)
        self._deadline = monotonic() + seconds if seconds < _YEAR else math.inf

    def send(self, method: str, request: Message, passing: tuple[type[SvmError], ...] = PASSING) -> Plan[Any]:
        """The response. When retries or time run out, the last failure says more than the deadline would."""
        retries, pause = self._retries, _FIRST_PAUSE
        while (left := self._deadline - monotonic()) > 0:
            outcome = yield Send(method, request, left if left < math.inf else None)
            if not isinstance(outcome, SvmError):
                return outcome
            seconds = pause * _jitter.uniform(0.5, 1.5)
            if not (retries and isinstance(outcome, passing) and monotonic() + seconds < self._deadline):
                raise outcome
            yield Pause(seconds)
            retries, pause = retries - 1, min(2 * pause, _LONGEST_PAUSE)
        raise too_late(self._address)
