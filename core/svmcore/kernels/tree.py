"""Neighbourhoods of rows, by splitting them in two again and again with two-means."""

from itertools import pairwise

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
    order, edges = _cut(stream, np.ascontiguousarray(rows), column_count, most, unit, draws)
    return [order[first:end] for first, end in pairwise(edges.tolist())]


@compiled
def _cut(
    stream: Stream, rows: IntArray, column_count: int, most: int, unit: int, draws: FloatArray
) -> tuple[IntArray, IntArray]:
    """The positions, set after set, and the sets' edges. Cuts fall at multiples of `unit` if they can."""
    order, own = np.arange(rows.size), np.empty(rows.size, np.int64)
    edges, waiting = np.empty(rows.size + 2, np.int64), np.empty(rows.size + 1, np.int64)
    edges[0], waiting[0], depth, found = 0, rows.size, 1, 0
    while depth:  # What waits is the end of each part that is yet to be cut, the nearest last.
        first, end = edges[found], waiting[depth - 1]
        size = end - first
        if size <= most:
            found += 1
            depth -= 1
            edges[found] = end
            continue
        for at in range(size):
            own[at] = rows[order[first + at]]
        sides, below = _sides(stream, own[:size], column_count, draws)
        least = max(1, int(_LEAST_SHARE * size / unit))
        cut = unit * min(max(round(below / unit), least), (size - 1) // unit + 1 - least)
        plane = _ranked(sides.copy(), cut - 1) if cut != below else 0.0
        farthest = plane if cut >= below else _ranked(sides.copy(), cut)
        if abs(farthest) > _NEAR_PLANE and _LEAST_SHARE < below / size < 1.0 - _LEAST_SHARE:
            plane, cut = 0.0, below
        _part(order[first:end], sides, plane, cut, own)
        waiting[depth] = first + cut
        depth += 1
    return order, edges[: found + 1]


@hot
def _ranked(values: FloatArray, rank: int) -> float:
    """The value that sorting would put at this place, by Hoare's selection, which reorders them."""
    low, high = 0, values.size - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return float(values[rank])


@hot
def _part(places: IntArray, sides: FloatArray, plane: float, cut: int, spare: IntArray) -> None:
    """Bring the `cut` places that are short of the plane, or on it, to the front.

    Both parts keep their order, which memory serves twice as fast.
    """
    ties, lower, upper = cut, 0, 0
    for side in sides:
        ties -= side < plane
    for at in range(places.size):
        short = sides[at] < plane or (not sides[at] > plane and ties > 0)
        ties -= short and not sides[at] < plane
        places[lower] = spare[upper] = places[at]
        lower, upper = lower + short, upper + (not short)
    for at in range(upper):
        places[lower + at] = spare[at]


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
