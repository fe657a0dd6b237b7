"""Neighbourhoods of rows, by splitting them in two again and again with two-means."""

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray
from svmcore.compute.compiled import compiled, hot
from svmcore.kernels.operands import Stream

_SAMPLED_ROWS, _ITERATIONS = 128, 3
_LEAST_SHARE = 1 / 32  # Of a split's smaller side, which bounds the tree's depth.


def neighbourhoods(
    stream: Stream, rows: IntArray, column_count: int, most: int, *, multiple: int = 1, seed: int = 0
) -> list[IntArray]:
    """Positions in `rows`, in sets of at most `most`. Sets that are close in the list are close in space.

    multiple: divides the size of every set but the last.
    seed: moves the cuts that no gap in the data settles.
    """
    rng, found, waiting = np.random.default_rng(seed), [], [np.arange(rows.size)]
    draws = rng.random(_SAMPLED_ROWS)
    while waiting:
        if (places := waiting.pop()).size <= most:
            found.append(places)
            continue
        sides, below = _sides(stream, rows[places], column_count, draws)
        least = max(1, int(_LEAST_SHARE * places.size / multiple))
        cut = multiple * min(max(round(below / multiple), least), (places.size - 1) // multiple + 1 - least)
        places = places[sides.argpartition(cut)]
        waiting += [places[cut:], places[:cut]]
    return found


@compiled
def _sides(stream: Stream, rows: IntArray, column_count: int, draws: FloatArray) -> tuple[FloatArray, int]:
    """How far each row is beyond the plane between two means of a sample, and how many are short of it."""
    count = min(rows.size, draws.size)
    means, normal, offset = np.zeros((2, column_count)), np.zeros(column_count), 0.0
    for iteration in range(_ITERATIONS + 1):
        means.fill(0.0)
        beyond = 0
        for at in range(count):
            row = rows[at if count == rows.size else int(draws[at] * rows.size)]
            # Two arbitrary halves give the first plane, which the iterations turn towards the widest spread.
            side = int(_dot(stream, row, normal) > offset if iteration else draws[at] > draws[at - 1])
            _add(stream, row, means[side])
            beyond += side
        if not 0 < beyond < count:
            break
        offset = 0.0
        for column in range(column_count):
            low, high = means[0, column] / (count - beyond), means[1, column] / beyond
            normal[column] = high - low
            offset += 0.5 * (high - low) * (high + low)
    sides, below = np.empty(rows.size), 0
    for at in range(rows.size):
        sides[at] = _dot(stream, rows[at], normal) - offset
        below += sides[at] <= 0.0
    return sides, below


@hot
def _dot(stream: Stream, row: int, vector: FloatArray) -> float:
    """Over the common columns."""
    total = 0.0
    for column in range(stream.block.shape[1]):
        total += stream.block[row, column] * vector[column]
    for entry in range(stream.starts[2 * row], stream.starts[2 * row + 1]):
        total += stream.values[entry] * vector[stream.columns[entry]]
    return total


@hot
def _add(stream: Stream, row: int, total: FloatArray) -> None:
    for column in range(stream.block.shape[1]):
        total[column] += stream.block[row, column]
    for entry in range(stream.starts[2 * row], stream.starts[2 * row + 1]):
        total[stream.columns[entry]] += stream.values[entry]
