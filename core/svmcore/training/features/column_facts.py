"""What scaling and the limits of the familiar need to know of each column, in two passes over the rows."""

from typing import NamedTuple

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows, csr_parts, writable
from svmcore.compute.compiled import compiled, hot


class ColumnFacts(NamedTuple):
    """Absent entries count as 0."""

    extremes: FloatArray
    """(columns, 4): the two lowest and the two highest values, in rising order."""
    mean: FloatArray
    variance: FloatArray


def column_facts(rows: Rows, columns: IntArray, shares: FloatArray) -> ColumnFacts:
    """`shares` weigh the rows, and add up to 1."""
    places = np.full(rows.shape[1], -1, np.int32)
    places[columns] = np.arange(columns.size)
    if isinstance(rows, np.ndarray):
        parts = np.arange(len(rows) + 1) * rows.shape[1], np.empty(0, np.int32), writable(rows).ravel()
    else:
        parts = csr_parts(rows)
    return ColumnFacts(*_facts(*parts, places, columns.size, shares))


@hot
def _meet(ends: FloatArray, value: float) -> None:
    if value < ends[1]:
        ends[0], ends[1] = min(ends[0], value), max(ends[0], value)
    if value > ends[2]:
        ends[2], ends[3] = min(ends[3], value), max(ends[3], value)


@compiled
def _facts(
    indptr: IntArray, indices: Array, data: FloatArray, places: Array, count: int, shares: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """From CSR, or from a flat dense matrix if `indices` is empty."""
    extremes, mean, variance = np.empty((count, 4)), np.zeros(count), np.zeros(count)
    met, present = np.zeros(count, np.int64), np.zeros(count)
    for place in range(count):
        extremes[place, 0] = extremes[place, 1] = np.inf
        extremes[place, 2] = extremes[place, 3] = -np.inf
    for second_pass in (False, True):
        for row in range(shares.size):
            for at in range(indptr[row], indptr[row + 1]):
                place, value = places[indices[at] if indices.size else at - indptr[row]], data[at]
                if place >= 0 and second_pass:
                    variance[place] += shares[row] * (value - mean[place]) ** 2
                elif place >= 0:
                    _meet(extremes[place], value)
                    mean[place] += shares[row] * value
                    present[place] += shares[row]
                    met[place] += 1
    for place in range(count):
        for _ in range(min(2, shares.size - met[place])):
            _meet(extremes[place], 0.0)
        if met[place] < shares.size:
            variance[place] += max(1.0 - present[place], 0.0) * mean[place] ** 2
    return extremes, mean, variance
