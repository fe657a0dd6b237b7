"""Timing a fit without the time that Numba spends compiling, or loading what it compiled before."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from numba.core import event


@dataclass(slots=True)
class Elapsed:
    seconds: float = 0.0


@contextmanager
def stopwatch() -> Iterator[Elapsed]:
    """The reading is ready once the block has ended."""
    elapsed, began = Elapsed(), time.perf_counter()
    with event.install_listener("numba:compiler_lock", event.TimingListener()) as compiling:
        yield elapsed
    elapsed.seconds = time.perf_counter() - began - (compiling.duration if compiling.done else 0.0)
