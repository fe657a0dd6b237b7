"""The two sides of a kernel tile, as compiled code reads them.

One side is *streamed*, a row at a time, from wherever it lies. The other is *packed* into panels, each a
vector wide, so that one instruction meets a streamed value with a value from every row of the panel.

Columns come in two kinds. *Common* columns are in the panels. *Rare* ones, such as most words of a text,
would fill them with zeros, so the packed side lists the rows in which each occurs. A stream holds the
fullest common columns as a dense block, and lists each row's *entries* in the others.
"""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from svmcore.base.arrays import Array, FloatArray, IntArray
from svmcore.compute.compiled import compiled
from svmcore.compute.simd import VECTOR_BYTES, lane_count

UNSEEN = 2**32 - 1
"""The column of a last, rare entry that stands for all the columns that no reference row has."""

_CACHE_LINE = 64
_LANES: dict[Any, int] = {
    key: VECTOR_BYTES // np.dtype(key).itemsize
    for kind in (np.float32, np.float64)
    for key in (kind, np.dtype(kind))
}


class Stream(NamedTuple):
    """Rows, with their columns renumbered so that the common ones come first."""

    block: Array
    """Rows by the first common columns, which may be none or all."""
    starts: IntArray
    """Row i has common entries from starts[2i], rare ones from starts[2i + 1], up to starts[2i + 2]."""
    columns: Array
    values: Array
    terms: Array
    """What each row adds to the measure whatever the other row is: its squared norm, for one."""


class Panels(NamedTuple):
    """Packed rows. The last panel is padded with rows of zeros."""

    values: Array
    """(panels, common columns, lanes)"""
    terms: Array
    rare_starts: IntArray
    rare_lanes: Array
    rare_values: Array
    entry_starts: IntArray
    """The packed rows' entries, row by row, for computing near distances again. Otherwise empty."""
    entry_columns: Array
    entry_values: Array


class Weights(NamedTuple):
    """A sparse matrix of machines by packed rows, as the vectors that hold more than zeros."""

    starts: IntArray
    """Panel p has the vectors from starts[p] up to starts[p + 1]."""
    machines: IntArray
    values: Array


def lanes_of(dtype: DTypeLike) -> int:
    return _LANES[dtype]


def padded(count: int, dtype: DTypeLike) -> int:
    """`count`, rounded up to whole vectors."""
    return count + -count % lanes_of(dtype)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that starts on a cache line: a load that straddles two costs twice as much."""
    raw = np.empty(math.prod(shape) + _CACHE_LINE, dtype)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % _CACHE_LINE)


def pack(stream: Stream, rows: IntArray, common_count: int, rare_count: int, *, listed: bool) -> Panels:
    """listed: whether to keep the rows' entries."""
    dtype = stream.terms.dtype
    lanes = lanes_of(dtype)
    values = aligned_empty((padded(rows.size, dtype) // lanes, common_count, lanes), dtype)
    packed = _pack(stream, rows, rare_count, values)
    if not listed:
        return Panels(values, *packed, *no_entries(dtype))
    firsts, lengths = stream.starts[2 * rows], np.zeros(1 + padded(rows.size, dtype), np.int64)
    lengths[1 : 1 + rows.size] = own = stream.starts[2 * rows + 2] - firsts
    starts = lengths.cumsum()
    entries = np.arange(starts[-1]) + (firsts - starts[: rows.size]).repeat(own)
    return Panels(values, *packed, starts, stream.columns[entries], stream.values[entries])


def no_entries(dtype: DTypeLike) -> tuple[IntArray, Array, Array]:
    return np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0, dtype)


def unlisted_panels(values: Array, terms: Array) -> Panels:
    """Of rows that have only common columns, and need no list of their entries."""
    none = no_entries(terms.dtype)
    return Panels(values, terms, np.zeros(2, np.int64), *none[1:], *none)


def one_machine(coefficients: FloatArray, dtype: DTypeLike) -> Weights:
    values = np.zeros(padded(coefficients.size, dtype), dtype)
    values[: coefficients.size] = coefficients
    count = values.size // lanes_of(dtype)
    return Weights(np.arange(count + 1), np.zeros(count, np.int64), values)


def many_machines(coefficients: Any, dtype: DTypeLike) -> Weights:
    """From a sparse matrix of machines by packed rows."""
    entries, lanes = coefficients.tocoo(), lanes_of(dtype)
    machine_count, row_count = coefficients.shape
    panel, lane = np.divmod(entries.col.astype(np.int64), lanes)
    keys, vector = np.unique(panel * machine_count + entries.row, return_inverse=True)
    values = aligned_empty((keys.size * lanes,), dtype)
    values[:] = 0.0
    values[vector * lanes + lane] = entries.data
    starts = np.searchsorted(keys, np.arange(padded(row_count, dtype) // lanes + 1) * machine_count)
    return Weights(starts, keys % machine_count, values)


@compiled
def _pack(
    stream: Stream, rows: IntArray, rare_count: int, out: Array
) -> tuple[Array, IntArray, Array, Array]:
    """Transpose the common columns into `out`, and sort the rare entries by column."""
    lanes, common_count = lane_count(out), out.shape[1]
    terms = np.zeros(out.shape[0] * lanes, out.dtype)
    ends = np.zeros(rare_count + 2, np.int64)
    out.fill(0)
    for at in range(rows.size):
        row, panel, lane = rows[at], at // lanes, at % lanes
        terms[at] = stream.terms[row]
        for column in range(stream.block.shape[1]):
            out[panel, column, lane] = stream.block[row, column]
        for entry in range(stream.starts[2 * row], stream.starts[2 * row + 1]):
            out[panel, stream.columns[entry], lane] = stream.values[entry]
        for entry in range(stream.starts[2 * row + 1], stream.starts[2 * row + 2]):
            ends[stream.columns[entry] - common_count + 2] += 1
    for column in range(2, ends.size):
        ends[column] += ends[column - 1]
    rare_lanes, rare_values = np.empty(ends[-1], np.uint32), np.empty(ends[-1], out.dtype)
    for at in range(rows.size):
        for entry in range(stream.starts[2 * rows[at] + 1], stream.starts[2 * rows[at] + 2]):
            column = stream.columns[entry] - common_count + 1
            rare_lanes[ends[column]], rare_values[ends[column]] = at, stream.values[entry]
            ends[column] += 1
    return terms, ends, rare_lanes, rare_values
