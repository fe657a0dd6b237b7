"""What scaling and the limits of the familiar need to know of each column."""

from typing import NamedTuple

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray, Rows, csr_parts, writable
from svmcore.compute.compiled import compiled, hot


class ColumnFacts(NamedTuple):
    """Absent entries count as 0."""

    extremes: FloatArray
    """(columns, 4): the two lowest and the two highest values, in rising order."""
    mean: FloatArray
    variance: FloatArray


def column_facts(rows: Rows, columns: IntArray, shares: FloatArray) -> ColumnFacts:
    """`shares` weigh the rows, and add up to 1."""
    cells = _cells(rows, columns)
    extremes = _extremes(*cells, np.ones(shares.size, np.bool_))
    return ColumnFacts(extremes, *_moments(*cells, shares))


def column_extremes(rows: Rows, columns: IntArray, included: BoolArray | None) -> FloatArray:
    """As `ColumnFacts.extremes`, of some of the rows or of all."""
    included = np.ones(rows.shape[0], np.bool_) if included is None else writable(included)
    return _extremes(*_cells(rows, columns), included)


def _cells(rows: Rows, columns: IntArray) -> tuple[IntArray, Array, FloatArray, Array, int]:
    """CSR, without indices if it is dense; each column's place; and the place that takes all the others."""
    places = np.full(rows.shape[1], columns.size, np.uint32)
    places[columns] = np.arange(columns.size)
    if isinstance(rows, np.ndarray):
        parts = np.arange(len(rows) + 1) * rows.shape[1], np.empty(0, np.int32), writable(rows).ravel()
    else:
        parts = csr_parts(rows)
    return *parts, places, columns.size


@hot
def _place(indices: Array, places: Array, start: int, at: int) -> np.uint64:
    """Unsigned indices need no test for wrapping."""
    return np.uint64(places[np.uint64(indices[np.uint64(at)] if indices.size else at - start)])


@hot
def _meet(ends: FloatArray, place: np.uint64, value: float) -> None:
    if value < ends[place, 1]:
        ends[place, 0], ends[place, 1] = min(ends[place, 0], value), max(ends[place, 0], value)
    if value > ends[place, 2]:
        ends[place, 2], ends[place, 3] = min(ends[place, 3], value), max(ends[place, 3], value)


@compiled
def _extremes(
    indptr: IntArray, indices: Array, data: FloatArray, places: Array, count: int, included: BoolArray
) -> FloatArray:
    extremes, met, row_count = np.empty((count + 1, 4)), np.zeros(count + 1, np.int64), 0
    for place in range(count + 1):
        extremes[place, 0] = extremes[place, 1] = np.inf
        extremes[place, 2] = extremes[place, 3] = -np.inf
    for row in range(included.size):
        start, row_count = indptr[row], row_count + included[row]
        for at in range(start, indptr[row + 1] if included[row] else start):
            own = _place(indices, places, start, at)
            _meet(extremes, own, data[np.uint64(at)])
            met[own] += 1
    for place in range(count):
        for _ in range(min(2, row_count - met[place])):
            _meet(extremes, np.uint64(place), 0.0)
    return extremes[:count]


@compiled
def _moments(
    indptr: IntArray, indices: Array, data: FloatArray, places: Array, count: int, shares: FloatArray
) -> tuple[FloatArray, FloatArray]:
    mean, variance = np.zeros(count + 1), np.zeros(count + 1)
    met, present = np.zeros(count + 1, np.int64), np.zeros(count + 1)
    for row in range(shares.size):
        start, share = indptr[row], shares[row]
        for at in range(start, indptr[row + 1]):
            own = _place(indices, places, start, at)
            mean[own] += share * data[np.uint64(at)]
            present[own] += share
            met[own] += 1
    for row in range(shares.size):
        start, share = indptr[row], shares[row]
        for at in range(start, indptr[row + 1]):
            own = _place(indices, places, start, at)
            variance[own] += share * (data[np.uint64(at)] - mean[own]) ** 2
    for place in range(count):
        if met[place] < shares.size:
            variance[place] += max(1.0 - present[place], 0.0) * mean[place] ** 2
    return mean[:count], variance[:count]
