"""Small requests that arrive in a crowd, held on the event loop until it has read them all.

A transport hands over its requests one at a time, however many are waiting, and its own work between two of
them pushes our code and the model out of the processor's caches. Answered together, each costs a fraction.
No timer runs: a gathering ends as soon as the loop has turned a few times without a newcomer.
"""

import asyncio
from collections.abc import Callable, Sequence
from math import inf
from time import monotonic
from typing import Generic, TypeVar

from svmserve.wire.errors import DeadlineError

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_ITEMS = 32
_QUIET_TURNS = 12  # gRPC takes about half as many to bring in a call that was waiting.
_QUIET_SECONDS = 0.002  # Turns are slow while a thread runs Python.
_MOST_SECONDS = 0.01
_DEADLINE_SHARE = 0.1  # Of a caller's time.
_ALONE_BETWEEN_TRIES = 4


class Gathering(Generic[Item, Result]):
    """Lives on the event loop. `run` gives each item's outcome."""

    def __init__(self, run: Callable[[list[Item]], Sequence[Result | Exception]], most_work: int) -> None:
        self._run, self._most_work = run, most_work
        self._waiting: list[tuple[Item, float, asyncio.Future[Result]]] = []
        self._work = self._quiet_turns = self._alone_left = 0
        self._due = self._joined_at = inf

    def expects_company(self) -> bool:
        """For each request. After one has waited in vain, the next few had better not."""
        if self._alone_left:
            self._alone_left -= 1
            return False
        return True

    def join(self, item: Item, work: int, deadline: float) -> asyncio.Future[Result]:
        loop, now = asyncio.get_running_loop(), monotonic()
        if self._due == inf:
            loop.call_soon(self._look, loop)
        self._due = min(self._due, now + _MOST_SECONDS, now + _DEADLINE_SHARE * (deadline - now))
        self._waiting.append((item, deadline, future := loop.create_future()))
        self._work, self._quiet_turns, self._joined_at = self._work + work, 0, now
        if len(self._waiting) >= MOST_ITEMS or self._work >= self._most_work:
            self._answer()
        return future

    def _look(self, loop: asyncio.AbstractEventLoop) -> None:
        """Once in each turn of the loop."""
        self._quiet_turns, now = self._quiet_turns + 1, monotonic()
        quiet = self._quiet_turns > _QUIET_TURNS or now - self._joined_at > _QUIET_SECONDS
        if self._waiting and not quiet and now < self._due:
            loop.call_soon(self._look, loop)
            return
        if quiet and len(self._waiting) == 1:
            self._alone_left = _ALONE_BETWEEN_TRIES
        self._due = inf
        self._answer()

    def _answer(self) -> None:
        waiting, self._waiting, self._work, now = self._waiting, [], 0, monotonic()
        items, futures = [], []
        for item, deadline, future in waiting:
            if future.cancelled():
                continue
            if now >= deadline:
                future.set_exception(DeadlineError())
            else:
                items.append(item)
                futures.append(future)
        try:
            outcomes = self._run(items)
        except Exception as error:
            outcomes = [error] * len(items)
        for future, outcome in zip(futures, outcomes, strict=True):
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)
