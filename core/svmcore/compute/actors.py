"""`Hosts` that are Dask actors, one on each worker.

A call to an actor is no task, so it costs about a millisecond. Nothing brings back an actor whose worker has
died: that is left to the caller, who knows what it held.
"""

import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from distributed import Actor, Client

from svmcore import __version__
from svmcore.compute.blas import single_threaded_blas
from svmcore.compute.workers import HostLost, Result, Workers
from svmcore.errors import SvmError

_POLL_SECONDS, _CENSUS_SECONDS = 0.2, 5.0


def check_release(release: str) -> None:
    """On a worker, given the release of the program that sent it work."""
    if (own := __version__) != release:
        raise SvmError(f"a Dask worker has svmserve {own}, and this is {release}; install the same")


class Actors:
    def __init__(
        self, client: Client, check: Callable[[], None], errors: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """check: is called while waiting. errors: turns the cluster's failures into ours."""
        self._client, self._check, self._errors = client, check, errors
        self._census, self._census_time = client.nthreads(), time.monotonic()
        self.threads: Sequence[int] = list(self._census.values())
        self._futures = [
            client.submit(_Holder, __version__, threads, actor=True, workers=[address], pure=False)
            for address, threads in self._census.items()
        ]
        self._actors: list[Any] = []

    def hold(self, builders: Iterable[Callable[[Workers], object]]) -> None:
        if not self._census:
            raise HostLost
        with self._errors():
            for address, future in zip(self._census, self._futures, strict=True):
                while not future.done():
                    self._check()
                    if address not in self._client.nthreads():
                        raise HostLost
                    time.sleep(0.1 * _POLL_SECONDS)
                if future.status == "error":
                    raise future.exception()
                with self._client.as_current():  # An actor would otherwise use the program's default client.
                    self._actors.append(Actor(_Holder, address, future.key))
        for actor, build in zip(self._actors, builders, strict=True):  # In turn, to hold one copy at a time.
            self._result(self._start(actor, "hold", build))

    def start(self, tasks: Iterable[Callable[[Any], Result]]) -> Callable[[], list[Result]]:
        calls = [self._start(actor, "call", task) for actor, task in zip(self._actors, tasks, strict=True)]
        return lambda: [self._result(call) for call in calls]

    def outdated(self) -> bool:
        if time.monotonic() < self._census_time + _CENSUS_SECONDS:
            return False
        self._census_time = time.monotonic()
        with self._errors():
            return not self._client.nthreads().keys() <= self._census.keys()

    def release(self) -> None:
        """Free what the actors hold. They are then lost."""
        self._client.cancel(self._futures)

    def _start(self, actor: Any, method: str, function: object) -> Any:
        try:
            send = getattr(actor, method)
        except RuntimeError:
            raise HostLost from None
        return send(pickle.dumps(function, pickle.HIGHEST_PROTOCOL))

    def _result(self, call: Any) -> Any:
        """A host that vanishes may never close its connection, so the scheduler's word counts too."""
        while not call.done():
            self._check()
            if any(future.status != "finished" for future in self._futures):
                raise HostLost
            with suppress(OSError):  # A timeout is one.
                return pickle.loads(call.result(_POLL_SECONDS))
        try:
            return pickle.loads(call.result())
        except OSError:
            raise HostLost from None


class _Holder:
    """The actor. Functions and results travel as bytes, which Dask does not look into."""

    def __init__(self, release: str, threads: int) -> None:
        check_release(release)
        self._workers = Workers(threads)

    def hold(self, build: bytes) -> bytes:
        self._held = pickle.loads(build)(self._workers)
        return pickle.dumps(None)

    def call(self, task: bytes) -> bytes:
        with single_threaded_blas():
            return pickle.dumps(pickle.loads(task)(self._held), pickle.HIGHEST_PROTOCOL)
