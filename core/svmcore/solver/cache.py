"""Whole rows of the kernel matrix, kept for when reading a value beats computing it.

That is so for wide data, and for any rows that move again and again. The values may be `rounded`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.compute.compiled import compiled
from svmcore.compute.workers import Workers
from svmcore.kernels.engine import Engine
from svmcore.kernels.operands import aligned_empty, padded
from svmcore.solver.rounded import LEVELS, ROUNDED

BYTE_COST = 2.5
"""Of reading a cached row, in multiply-adds."""

_STRIP_COLUMNS = 2048  # Their panels stay near the second-level cache.
_LEAST_ADMITTED = 48  # Fewer rows do not pay for bringing all the panels from memory.
_FILLED_AT_ONCE = 96  # They stay in the processor's cache until they are kept.
_SUMMED_AT_ONCE = 32  # In the weights' precision, before the sums go on in float64.


class RowCache:
    """Evicts the rows used longest ago. Memory is touched only as it fills.

    Threads may fill and read it at once, each in its own columns.
    """

    def __init__(self, shape: tuple[int, int], dtype: np.dtype[np.generic], max_bytes: int) -> None:
        row_count, column_count = shape
        self.dtype, rounded = dtype, dtype.kind == ROUNDED.kind
        self._precision: np.dtype[np.generic] = np.dtype(np.float32) if rounded else dtype
        self._unit = 1.0 / LEVELS if rounded else 1.0
        width = padded(column_count, self._precision)
        capacity = min(row_count, max_bytes // (width * dtype.itemsize))
        self._values = aligned_empty((capacity, width), dtype)
        self.slots = np.full(row_count, -1)
        """Where each row is held, or -1."""
        self._owners, self._last_used = np.full(capacity, -1), np.full(capacity, -np.inf)
        self._clock = 0
        """Counts the uses of rows."""

    @property
    def has_room(self) -> bool:
        return bool((self._owners < 0).any())

    def touch(self, rows: IntArray) -> None:
        """Protect those of `rows` that are held from the next `admit`."""
        slots = self.slots[rows]
        self._clock += rows.size
        self._last_used[slots[slots >= 0]] = self._clock

    def release(self, rows: IntArray) -> None:
        """Let these rows leave as soon as their room is wanted."""
        slots = self.slots[rows]
        self._last_used[slots[slots >= 0]] = -np.inf

    def admit(self, rows: IntArray, patience: int) -> tuple[IntArray, IntArray]:
        """Make room for as many of `rows` as fit. The caller fills their slots.

        patience: a row is not evicted until so many uses of others have passed. If rows come in turn and do
        not all fit, each would otherwise leave just before its next use.
        """
        idle = np.flatnonzero(self._last_used < self._clock - patience)
        slots = idle[np.argsort(self._last_used[idle], kind="stable")[: rows.size]]
        rows, evicted = rows[: slots.size], self._owners[slots]
        self.slots[evicted[evicted >= 0]] = -1
        self.slots[rows], self._owners[slots], self._last_used[slots] = slots, rows, self._clock
        return rows, slots

    def add(self, slots: IntArray, weights: FloatArray, rows: IntArray, out: FloatArray) -> None:
        """out[row] += sum_k weights[k] K[slots[k], row], for these rising rows."""
        add_rows(self._values, slots, (self._unit * weights).astype(self._precision), rows, out)

    def fill_and_add(
        self,
        slots: IntArray,
        weights: FloatArray,
        rows: IntArray,
        out: FloatArray,
        strip: range,
        fill: Callable[[slice, Array], None],
    ) -> None:
        """As `add`, for new slots. A row's first move is often its largest, so it is added before rounding.

        strip: the columns to fill, among which the rows lie. It starts at a whole number of vectors.
        fill: writes the strip's values for some of the new rows to the top of a matrix.
        """
        fresh = aligned_empty((_FILLED_AT_ONCE, padded(len(strip), self._precision)), self._precision)
        weights, rows, places = weights.astype(self._precision), rows - strip.start, np.arange(len(fresh))
        for at in range(0, slots.size, len(fresh)):
            some = slice(at, at + len(fresh))
            fill(some, fresh)
            add_rows(fresh, places[: slots.size - at], weights[some], rows, out[strip.start :])
            keep_rows(fresh, slots[some], self._values, strip.start)


class CachedRows:
    """Computes the rows that a `RowCache` lacks, a strip of columns at a time."""

    def __init__(
        self, cache: RowCache, engine: Engine, stream: Any, members: IntArray, workers: Workers
    ) -> None:
        """members: the columns' places in the stream."""
        self.cache, self._engine, self._size = cache, engine, members.size
        width = padded(-(-members.size // (2 * math.ceil(members.size / (2 * _STRIP_COLUMNS)))), np.float32)
        self._strips = [range(at, min(at + width, members.size)) for at in range(0, members.size, width)]
        self._panels = workers.map(
            lambda strip: engine.pack(stream, members[strip.start : strip.stop]), self._strips
        )

    def add(
        self,
        output: FloatArray,
        rows: IntArray,
        sources: IntArray,
        weights: FloatArray,
        locate: Callable[[IntArray], tuple[Any, IntArray]],
        patience: int,
        workers: Workers,
    ) -> BoolArray:
        """As `Gram.add`, for the sources that are held or worth computing whole. Returns which those are.

        locate: gives the stream that holds some sources, and their places in it.
        """
        cache = self.cache
        cache.touch(sources)
        held = cache.slots[sources] >= 0
        old_slots, old_weights, new = cache.slots[sources[held]], weights[held], sources[~held]
        # Rows that are set aside will need their values too, so a cache with room computes those as well.
        worth = 2 * rows.size > self._size or (cache.has_room and new.size >= _LEAST_ADMITTED)
        new, new_slots = cache.admit(new if worth else new[:0], patience)
        (stream, streamed), new_weights = locate(new), weights[~held][: new.size]

        def add_new(at: int) -> None:
            strip, panels = self._strips[at], self._panels[at]

            def fill(some: slice, out: Array) -> None:
                self._engine.fill(stream, streamed[some], panels, out, np.arange(streamed[some].size))

            own = rows[slice(*rows.searchsorted([strip.start, strip.stop]))]
            cache.fill_and_add(new_slots, new_weights, own, output, strip, fill)

        if old_slots.size:  # Long stretches of memory are read fastest, so each thread gets only one.
            shares = workers.shares(rows.size, old_slots.size * cache.dtype.itemsize * BYTE_COST, most_each=1)
            workers.map(lambda some: cache.add(old_slots, old_weights, rows[some], output), shares)
        workers.map(add_new, range(len(self._strips) if new.size else 0))
        return np.asarray(cache.slots[sources] >= 0)


@compiled
def keep_rows(fresh: Array, slots: IntArray, values: Array, first: int) -> None:
    """Copy fresh[k] to values[slots[k]] from column `first` on, rounding if those are of 16 bits."""
    for k in range(slots.size):
        source, target = fresh[k], values[slots[k], first:]
        if values.itemsize == 2:
            for at in range(source.size):
                target[at] = np.int32(source[at] * np.float32(LEVELS) + np.float32(0.5))
        else:
            for at in range(source.size):
                target[at] = source[at]


@compiled
def add_rows(values: Array, slots: IntArray, weights: Array, rows: IntArray, out: FloatArray) -> None:
    """out[row] += sum_k weights[k] values[slots[k], row], for each of the rising `rows`."""
    if not rows.size:
        return
    first, end, real = rows[0], rows[-1] + 1, weights.dtype.type
    sums, part = np.zeros(end - first), np.zeros(end - first, weights.dtype)
    for start in range(0, slots.size, _SUMMED_AT_ONCE):
        stop = min(start + _SUMMED_AT_ONCE, slots.size)
        fours = stop - (stop - start) % 4
        for k in range(start, fours, 4):  # Four streams at once keep more reads from memory in flight.
            a, b = values[slots[k], first:end], values[slots[k + 1], first:end]
            c, d = values[slots[k + 2], first:end], values[slots[k + 3], first:end]
            wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
            for at in range(part.size):
                part[at] += wa * real(a[at]) + wb * real(b[at]) + (wc * real(c[at]) + wd * real(d[at]))
        for k in range(fours, stop):
            a, wa = values[slots[k], first:end], weights[k]
            for at in range(part.size):
                part[at] += wa * real(a[at])
        for at in range(part.size):
            sums[at], part[at] = sums[at] + part[at], 0
    for row in rows:
        out[row] += sums[row - first]


@compiled
def extend_block(last: Array, known: IntArray, side: Array, out: Array, first: int, end: int) -> None:
    """Rows `first` to `end` of the symmetric block of last[known, known] and the columns `side`."""
    kept, count = known.size, len(side)
    for row in range(first, end):
        if row < kept:
            source = last[known[row]]
            for column in range(kept):
                out[row, column] = source[np.uint64(known[column])]
        for column in range(out.shape[1] - kept):
            out[row, kept + column] = side[row, column] if kept + column < count else 0
    for band in range(max(first, kept), end, 16):  # Transposed a cache line at a time.
        for column in range(kept):
            for row in range(band, min(band + 16, end)):
                out[row, column] = side[column, row - kept]
