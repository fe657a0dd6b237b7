"""Passes over a matrix's filled cells, for which NumPy and SciPy would take several, with copies."""

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows, csr_parts, writable
from svmcore.compute.compiled import compiled


def nonzeros_per_column(rows: Rows) -> IntArray:
    if isinstance(rows, np.ndarray):
        return np.asarray(np.count_nonzero(rows, axis=0))
    return _count_by_column(*csr_parts(rows)[1:], rows.shape[1])


def compact(rows: Rows) -> Rows:
    """The same rows, dense if a third of their cells are filled, else CSR."""
    cell_count = rows.shape[0] * rows.shape[1]
    if not isinstance(rows, np.ndarray):
        return rows.toarray() if 3 * rows.nnz >= cell_count and _fills_a_third(rows) else rows
    starts = _row_starts(cells := writable(rows))
    if 3 * (count := int(starts[-1])) >= cell_count:
        return rows
    # Each cell is written before it is tested, so there is a spare place.
    columns, values = np.empty(count + 1, np.int32), np.empty(count + 1)
    _gather_filled(cells, columns, values)
    starts = starts.astype(np.int32 if count < 2**31 else np.int64)
    matrix = sparse.csr_array((values[:count], columns[:count], starts), shape=rows.shape)
    matrix.has_canonical_format = True
    return matrix


def squared_norms(rows: Rows) -> FloatArray:
    if isinstance(rows, np.ndarray):  # einsum, since BLAS would start threads of its own.
        return np.asarray(np.einsum("rc,rc->r", rows, rows))
    starts, _, values = csr_parts(rows)
    return _sum_squares(starts, values)


def _fills_a_third(rows: Rows) -> bool:
    return bool(3 * np.count_nonzero(rows.data) >= rows.shape[0] * rows.shape[1])


@compiled
def _count_by_column(columns: Array, values: FloatArray, width: int) -> IntArray:
    counts = np.zeros(width, np.int64)
    for at in range(values.size):
        counts[np.uint32(columns[at])] += values[at] != 0.0
    return counts


@compiled
def _sum_squares(starts: IntArray, values: FloatArray) -> FloatArray:
    sums = np.empty(starts.size - 1)
    for row in range(sums.size):
        total = 0.0
        for value in values[starts[row] : starts[row + 1]]:
            total += value * value
        sums[row] = total
    return sums


@compiled
def _row_starts(rows: FloatArray) -> IntArray:
    starts = np.zeros(len(rows) + 1, np.int64)
    for row in range(len(rows)):
        count = 0
        for column in range(rows.shape[1]):
            count += rows[row, column] != 0.0
        starts[row + 1] = starts[row] + count
    return starts


@compiled
def _gather_filled(rows: FloatArray, columns: Array, values: FloatArray) -> None:
    at, width = np.uint64(0), rows.shape[1]
    for row in range(len(rows)):
        for column in range(width):
            columns[at], values[at] = column, rows[row, column]
            at += np.uint64(rows[row, column] != 0.0)
