"""A Dask cluster on loopback, and a meter of what a split fit's rounds cost on it."""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.drills.harness import seconds_until
from benchmarks.peers import CHECKOUT
from benchmarks.serving.peers import free_ports
from svmcore.compute.cluster import Cluster
from svmcore.compute.workers import Hosts, Result, Workers

_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
_PATIENCE = 120


@dataclass
class Reading:
    """Totals so far. Times are CPU seconds, which other programs on the same cores hardly change."""

    rounds: int = 0
    sent_bytes: int = 0
    received_bytes: int = 0
    slowest: float = 0.0
    """Of each round's slowest worker."""
    scheduler: float = 0.0
    solver: float = 0.0
    overlap: float = 0.0
    """What the solver did while a round ran, up to the time of that round's slowest worker."""
    wall: float = 0.0

    def since(self, earlier: "Reading") -> "Reading":
        return Reading(**{name: value - getattr(earlier, name) for name, value in vars(self).items()})

    @property
    def critical_path(self) -> float:
        """The time if each process had a core of its own, and the network took no time."""
        return self.slowest + self.scheduler + self.solver - self.overlap


class MeteredCluster(Cluster):
    def __init__(self, address: str, count: int) -> None:
        super().__init__(address, 1)
        self._client.wait_for_workers(count, _PATIENCE)
        self._totals = Reading()
        self.after_round: Callable[[], None] = lambda: None

    def shrink_to(self, count: int) -> None:
        while self._actors:  # A worker with an actor cannot retire.
            self._actors.pop().release()
        seconds_until(lambda: not any(self._client.has_what().values()))
        if surplus := list(self._client.nthreads())[count:]:
            self._client.retire_workers(surplus)

    def hosts(self) -> Hosts:
        return _MeteredHosts(super().hosts(), self._totals, self.after_round)

    def reading(self) -> Reading:
        scheduler = self._client.run_on_scheduler(_cpu_seconds)
        clocks = {"scheduler": scheduler, "solver": time.process_time(), "wall": time.perf_counter()}
        return Reading(**vars(self._totals) | clocks)


class _MeteredHosts:
    def __init__(self, hosts: Hosts, totals: Reading, after_round: Callable[[], None]) -> None:
        self._after_round = after_round
        self._hosts, self._totals, self.threads = hosts, totals, hosts.threads
        self._clocks: list[float] = []
        self._last_end = 0.0

    def hold(self, builders: Iterable[Callable[[Workers], object]]) -> None:
        self._hosts.hold(builders)
        self._clocks = self._hosts.start([_cpu_seconds] * len(self.threads))()

    def start(self, tasks: Iterable[Callable[[Any], Result]]) -> Callable[[], list[Result]]:
        sent = [pickle.dumps(task, pickle.HIGHEST_PROTOCOL) for task in tasks]
        self._totals.sent_bytes += sum(map(len, sent))
        wait = self._hosts.start(partial(_timed, task) for task in sent)
        return partial(self._finish, wait, time.thread_time())

    def _finish(self, wait: Callable[[], list[Any]], began: float) -> list[Any]:
        meanwhile, totals = time.thread_time() - max(began, self._last_end), self._totals
        answers, clocks = zip(*wait(), strict=True)
        totals.rounds += 1
        totals.received_bytes += sum(map(len, answers))
        slowest = max(now - before for now, before in zip(clocks, self._clocks, strict=True))
        totals.slowest += slowest
        totals.overlap += min(slowest, meanwhile)
        self._clocks, self._last_end = list(clocks), time.thread_time()
        self._after_round()
        return list(map(pickle.loads, answers))

    def outdated(self) -> bool:
        return self._hosts.outdated()


def _cpu_seconds(*_: object) -> float:
    return time.process_time()


def _timed(task: bytes, held: object) -> tuple[bytes, float]:
    """The clock is that of the whole process, so it counts the receiving and the sending too."""
    return pickle.dumps(pickle.loads(task)(held), pickle.HIGHEST_PROTOCOL), time.process_time()


@contextmanager
def loopback_cluster(count: int) -> Iterator[MeteredCluster]:
    """With so many worker processes of one thread."""
    (port,) = free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        worker = ["worker", address, "--nthreads=1", "--no-nanny", "--memory-limit=0"]
        for command in [["scheduler", f"--port={port}"], *[[*worker, f"--local-directory={folder}"]] * count]:
            started = [sys.executable, "-m", "dask", *command, *_LOOPBACK]
            process = stack.enter_context(subprocess.Popen(started, cwd=CHECKOUT, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        yield stack.enter_context(MeteredCluster(address, count))
