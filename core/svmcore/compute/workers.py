"""Where tasks run: on threads, since compiled work runs without the GIL, or else on a cluster."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

from svmcore.errors import is_interrupt

Item = TypeVar("Item")
Result = TypeVar("Result")
Value = TypeVar("Value")

_MIN_TASK_COST, _MAX_TASK_COST = 4e6, 1e9  # Worth waking a thread for; short enough to notice Ctrl-C.
_TASKS_PER_THREAD, _TASK_ITEMS = 4, 384


class Stopped(Exception):
    """Unwinds a task that is no longer wanted: another one failed, Ctrl-C came, or its caller has gone."""


_at_yield_point: ContextVar[Callable[[], None] | None] = ContextVar("at_yield_point", default=None)


def yield_point() -> None:
    """Work that cannot be split by rows calls this every few milliseconds, while it holds no lock."""
    if (handler := _at_yield_point.get()) is not None:
        handler()


@contextmanager
def at_yield_points(handler: Callable[[], None]) -> Iterator[None]:
    """Call `handler` at this thread's yield points. It may do other work there, or raise to stop the task."""
    token = _at_yield_point.set(handler)
    try:
        yield
    finally:
        _at_yield_point.reset(token)


@dataclass(frozen=True, slots=True)
class Shared(Generic[Value]):
    """What many tasks work on, and how another machine gets its own: as `build(data)`."""

    value: Value
    data: object
    """May be large. It is sent once, however many values are built from it."""
    build: Callable[[Any], Value]
    """Small, and fit to pickle."""


class HostLost(Exception):
    """One of the `Hosts` has gone with what it held, so none of them is of further use."""


class Hosts(Protocol):
    """A cluster's workers, each of which holds one object.

    Both methods take one function for each host, fit to pickle. Both may raise `HostLost`, as may waiting.
    """

    threads: Sequence[int]
    """Those of each host."""

    def hold(self, builders: Iterable[Callable[["Workers"], object]]) -> None:
        """Have each host build its object, given its own threads."""

    def start(self, tasks: Iterable[Callable[[Any], Result]]) -> Callable[[], list[Result]]:
        """Run the tasks side by side, each on its host's object. Returns what waits for their results.

        A host runs one task at a time, so the next may be started early, to be there when it is free.
        """

    def outdated(self) -> bool:
        """Whether the cluster has gained workers that these leave idle."""


class Workers:
    remote = False
    """Whether `spread` runs its tasks on other machines."""

    def __init__(self, threads: int, check: Callable[[], None] | None = None) -> None:
        """check: for one thread inside a task. Only this stops it, so its failures leave others running."""
        self.threads, self._outer_check = threads, check
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(threads - 1, "svmcore") if threads > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._stop.set()
        if self._pool is not None:
            self._pool.shutdown()
        if isinstance(error, SystemError) and is_interrupt(error):
            raise KeyboardInterrupt from None

    @property
    def slots(self) -> int:
        """How many tasks of `spread` run at once."""
        return self.threads

    def alone(self) -> "Workers":
        """One thread, for use inside a task. It stops when these workers do."""
        return Workers(1, self.check)

    def local(self) -> "Workers":
        """These threads, with a `spread` that stays on this machine."""
        return self

    def checked_by(self, check: Callable[[], None]) -> Self:
        """These workers for one task, which only `check` stops. Its failures leave other tasks running."""
        own = copy(self)
        own._outer_check, own._stop = check, threading.Event()
        return own

    def hosts(self) -> Hosts:
        """Those that a `remote` cluster has now. The last ones are lost, so no worker holds two objects."""
        raise NotImplementedError

    def check(self) -> None:
        """Long tasks call this often."""
        if self._outer_check is not None:
            self._outer_check()
        elif self._stop.is_set():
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

    def shares(self, count: int, cost_each: float, most_each: int = _TASKS_PER_THREAD) -> list[slice]:
        """So many items of so many multiply-adds each, cut into tasks for `map`.

        No sum may span two tasks, so that results do not depend on the cut.
        """
        total, threads = count * cost_each, self.threads
        # Several for each thread if there are items enough, since a helper may be slow to wake.
        several = min(most_each, max(1, count // (threads * _TASK_ITEMS))) if threads > 1 else 1
        each = max(several, int(total / _MAX_TASK_COST / threads + 0.5))
        tasks = max(1, min(threads * each, int(total / _MIN_TASK_COST)))
        step = -(-count // (6 * tasks)) * 6  # A tile takes its rows six at a time.
        return [slice(at, min(at + step, count)) for at in range(0, count, max(step, 1))]

    def spread(
        self, task: Callable[[Value, Item, "Workers"], Result], shared: Shared[Value], items: Sequence[Item]
    ) -> Iterator[Result]:
        """As `map`, for tasks that may leave this machine. Each gets one thread of its own to work with."""
        return iter(self.map(lambda item: task(shared.value, item, self.alone()), items))


def available_cpus() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())
