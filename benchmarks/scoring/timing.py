"""The clock of the scoring benchmark, which both environments use."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

_RUN_SECONDS = 0.3


def seconds_per_row(score: Callable[[Any], object], batches: Sequence[Any], repeats: int) -> list[float]:
    score(batches[0])
    runs, waiting = [], cycle(batches)
    for _ in range(repeats):
        began, rows = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < _RUN_SECONDS:
            score(batch := next(waiting))
            rows += len(batch)
        runs.append(seconds / rows)
    return runs


def singly(rows: Any) -> list[Any]:
    return [rows[at : at + 1] for at in range(len(rows))]
