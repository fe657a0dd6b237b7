"""Threads for compiled work, which runs without the GIL."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from svmcore.errors import is_interrupt

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stopped(Exception):
    """Unwinds a task after another one failed, or after Ctrl-C. It never leaves `Workers.map`."""


class Workers:
    def __init__(self, threads: int, stop: threading.Event | None = None) -> None:
        self.threads = threads
        self._stop = stop or threading.Event()
        self._pool = ThreadPoolExecutor(threads - 1, "svmcore") if threads > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._stop.set()
        if self._pool is not None:
            self._pool.shutdown()
        if isinstance(error, SystemError) and is_interrupt(error):
            raise KeyboardInterrupt from None

    def alone(self) -> "Workers":
        """One thread, for use inside a task. It stops when these workers do."""
        return Workers(1, self._stop)

    def check(self) -> None:
        """Long tasks call this often."""
        if self._stop.is_set():
            raise Stopped

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results in order. The caller works too, so it sees Ctrl-C between two items."""
        results: list[Any] = [None] * len(items)
        waiting = iter(range(len(items)))  # Taking from it is atomic.
        failures: list[BaseException] = []

        def work() -> None:
            try:
                for at in waiting:
                    self.check()
                    results[at] = task(items[at])
            except BaseException as failure:
                failures.append(failure)
                self._stop.set()

        helpers = [self._pool.submit(work) for _ in items[1 : self.threads]] if self._pool else []
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        if failures:
            raise min(failures, key=lambda failure: isinstance(failure, Stopped))
        return results


def available_cpus() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())
