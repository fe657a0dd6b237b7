"""Neighbourhoods of rows, by splitting them in two again and again with two-means."""

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray
from svmcore.compute.compiled import compiled, hot
from svmcore.kernels.operands import Stream

_LEAST_SAMPLED_ROWS, _SAMPLED_ROWS, _ITERATIONS = 24, 192, 5
_NEAR_PLANE = 0.25  # Of the distance between the means.
_LEAST_SHARE = 1 / 32  # Of a split's smaller side, which bounds the tree's depth.


def neighbourhoods(
    stream: Stream, rows: IntArray, column_count: int, most: int, *, full: bool = False, seed: int = 0
) -> list[IntArray]:
    """Positions in `rows`, in sets of at most `most`. Sets that are close in the list are close in space.

    full: whether to move the cuts so that the sets come out full, unless that takes rows across a gap.
    seed: moves the cuts that no gap in the data settles.
    """
    draws, unit = np.random.default_rng(seed).random(_SAMPLED_ROWS), most if full else 1
    stream = Stream(*stream)  # For a subclass, Numba would compile the loops again.
    found, waiting = [], [np.arange(rows.size)]
    while waiting:
        if (places := waiting.pop()).size <= most:
            found.append(places)
            continue
        sides, below = _sides(stream, rows[places], column_count, draws)
        least = max(1, int(_LEAST_SHARE * places.size / unit))
        cut = unit * min(max(round(below / unit), least), (places.size - 1) // unit + 1 - least)
        lower = sides <= 0.0
        if cut != below:
            order = sides.argpartition(at := cut - (cut > below))
            across = abs(sides[order[at]]) > _NEAR_PLANE
            if not (across and _LEAST_SHARE < below / places.size < 1.0 - _LEAST_SHARE):
                lower[order[:cut]], lower[order[cut:]] = True, False
        waiting += [places[~lower], places[lower]]  # Still in order, which memory serves twice as fast.
    return found


@compiled
def _sides(stream: Stream, rows: IntArray, column_count: int, draws: FloatArray) -> tuple[FloatArray, int]:
    """How far each row is beyond the plane between two means of a sample, and how many are short of it.

    The unit is the distance between the means.
    """
    count = min(max(rows.size // 8, _LEAST_SAMPLED_ROWS), draws.size)
    means, normal, offset = np.zeros((2, column_count)), np.zeros(column_count), 0.0
    for iteration in range(_ITERATIONS + 1):
        means.fill(0.0)
        beyond = 0
        for at in range(count):
            row = rows[int(draws[at] * rows.size)]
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
    sides, below, unit = np.empty(rows.size), 0, 1e-300
    for column in range(column_count):
        unit += normal[column] ** 2
    for at in range(rows.size):
        sides[at] = (_dot(stream, rows[at], normal) - offset) / unit
        below += sides[at] <= 0.0
    return sides, below


@hot
def _dot(stream: Stream, row: int, vector: FloatArray) -> float:
    """Over the common columns."""
    total = 0.0
    for column in range(stream.block.shape[1]):
        total += stream.block[row, column] * vector[column]
    for entry in range(np.uint64(stream.starts[2 * row]), np.uint64(stream.starts[2 * row + 1])):
        total += stream.values[entry] * vector[stream.columns[entry]]
    return total


@hot
def _add(stream: Stream, row: int, total: FloatArray) -> None:
    for column in range(stream.block.shape[1]):
        total[column] += stream.block[row, column]
    for entry in range(np.uint64(stream.starts[2 * row]), np.uint64(stream.starts[2 * row + 1])):
        total[stream.columns[entry]] += stream.values[entry]
