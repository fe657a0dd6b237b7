"""Kernel values in integer arithmetic, for rows whose values are small whole numbers of one step.

Pixels and counts are such rows. A *word* holds neighbouring columns as 16-bit integers in the
bits of one float: two in a float32, and four in a float64. Rows of words are streamed and packed as any
others are, and one instruction multiplies the columns of a word and adds them, without rounding.

Sparse indicators need no products at all. Their panels hold a byte for each row, and those are added up.

Text files and float32 leave such values a little off their grid. The integers then serve in float32 alone.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows
from svmcore.compute.compiled import compiled
from svmcore.compute.simd import MULTIPLIES_PAIRS, SPAN_BYTES
from svmcore.kernels import loops
from svmcore.kernels.column_split import ColumnSplit, fit_split, largest_norm
from svmcore.kernels.operands import Panels, Stream, aligned_empty, lanes_of, pack, padded, unlisted_panels
from svmcore.kernels.spec import Form, Link, Measure
from svmcore.kernels.tiles import FLOAT32_ROUNDING, LINK_COST, Tiles

_MOST_STEPS, _MOST_NORM = 2**15 - 1, 2**31 - 1  # No sum of products exceeds the largest squared norm.
_MOST_COUNT, _WHOLE_IN_FLOAT32 = 2**8 - 1, 2**24
_SAMPLED_VALUES, _STRIDE = 2048, 2**31 - 1  # A prime stride meets every column.
_NEAR_GRID = 0.01  # Of a step.
_EXACT_DRIFT = 2.0**-50  # Of the longest row. It is what float64 loses in making and centring such values.
_LINK_ROUNDINGS = 8.0


class GridStream(Stream):
    """Rows that are at hand as integers too."""

    integers: Stream


class GridPanels(Panels):
    """Packed rows whose values are the bits of integers."""


class Grid(NamedTuple):
    step: float
    norm: float
    """The largest squared norm of a row, in squared steps."""
    drift: float
    """The longest way from a row to its point of the grid."""

    @property
    def exact(self) -> bool:
        return self.drift <= _EXACT_DRIFT * self.step * math.sqrt(self.norm)


def fit_tiles(form: Form, reference: Rows) -> tuple[Tiles, Stream]:
    """As `Tiles.fit`, for a caller that will stream no other rows than these."""
    split, stream = fit_split(reference, form)
    plain = Tiles(form, split)
    multiplies = form.measure in (Measure.DOT, Measure.SQUARED_DISTANCE) and not split.subtracts
    one_form = not (split.rare_count or (split.centre.size and split.has_entries))
    if MULTIPLIES_PAIRS and multiplies and one_form and (grid := _find_grid(stream, split)):
        indicators = stream.values.size and grid.norm <= _MOST_COUNT and (stream.values == grid.step).all()
        tiles = (_Indicators if indicators else _Words)(form, split, grid)
        if grid.exact or tiles.float32_error(stream) <= plain.float32_error(stream):
            return tiles, tiles.prepared(stream)
    return plain, stream


def _find_grid(stream: Stream, split: ColumnSplit) -> Grid | None:
    """The step is the least gap among some of the values. The drift tells how well it suits the others."""
    values, starts = _flat(stream)
    if not 1e-20 < largest_norm(stream, split) < 1e20:
        return None
    top = float(max(values.max(), -values.min()))
    sample = values[np.arange(_SAMPLED_VALUES) * _STRIDE % values.size]
    gaps = np.diff(np.sort(np.append(np.abs(sample), (0.0, top))))
    gaps = gaps[gaps > top / (_MOST_STEPS + 0.25)]  # Smaller ones may be rounding.
    step = top / round(top / float(gaps.min()))
    if np.abs(sample - step * np.rint(sample / step)).max() > _NEAR_GRID * step:
        return None
    grid = Grid(step, *_fit_to_grid(values, starts, step))
    return grid if grid.norm <= _MOST_NORM else None


class _GridTiles(Tiles, ABC):
    """Its streams keep their plain values, for the points off the grid that they meet, such as centres."""

    # For K = exp(-u), the error as a share of K grows with u, and is under 7 times its largest up to u = 9.
    error_share = 7.0, math.exp(-9.0)
    _op: int
    _cost_share: float
    """What its sums cost, against those of floats."""

    def __init__(self, form: Form, split: ColumnSplit, grid: Grid) -> None:
        super().__init__(form, split)
        self._grid = grid

    @abstractmethod
    def _in_integers(self, exact: Stream, dtype: np.dtype[Any]) -> Stream:
        """The rows as `_op` reads them, in arrays of `dtype`. The terms are squared norms, in steps."""

    @abstractmethod
    def _pack_integers(self, integers: Stream, rows: IntArray) -> Panels: ...

    @abstractmethod
    def _steps(self, panels: Panels) -> Array:
        """The packed rows in steps, as (panels, columns, lanes). Either of the first two may be padded."""

    def prepared(self, stream: Stream) -> Stream:
        """A stream in float64, with its integers if they are exact."""
        return self._joined(stream, stream) if self._grid.exact else stream

    def stream(self, rows: Rows) -> Stream:
        return self.prepared(super().stream(rows))

    def in_float32(self, stream: Stream) -> Stream:
        return self._joined(super().in_float32(stream), stream)

    def _joined(self, stream: Stream, exact: Stream) -> GridStream:
        both, integers = GridStream(*stream), self._in_integers(exact, stream.terms.dtype)
        both.integers = integers if self._split.power else integers._replace(terms=stream.terms)
        return both

    def pack(self, stream: Stream, rows: IntArray) -> Panels:
        if isinstance(stream, GridStream):
            return GridPanels(*self._pack_integers(stream.integers, rows))
        return super().pack(stream, rows)

    def pack_reference(self, reference: Rows, order: IntArray, dtype: DTypeLike) -> Panels:
        return self.pack(self._stream_in(reference, dtype), order)

    def coordinates(self, panels: Panels) -> Array:
        if not isinstance(panels, GridPanels):
            return panels.values
        dtype = panels.terms.dtype
        steps = self._steps(panels)[: panels.terms.size // lanes_of(dtype), : self.column_count]
        return np.multiply(steps, self._grid.step, dtype=dtype, order="C")

    def _meeting(self, recipe: Any, stream: Stream, panels: Panels) -> tuple[Any, Any]:
        if not isinstance(panels, GridPanels):
            return super()._meeting(recipe, stream, panels)
        assert isinstance(stream, GridStream)
        plain = loops.Recipe(*recipe)
        scale = plain.scale * self._grid.step**2
        return plain._replace(dense_op=self._op, entry_op=self._op, scale=scale)[:], stream.integers[:]

    def cost(self, stream: Stream) -> float:
        return LINK_COST + self._cost_share * (super().cost(stream) - LINK_COST)

    def float32_error(self, stream: Stream) -> float:
        """A distance is exact while float32 holds its terms, and exp(-u) is hardly moved by u's rounding."""
        if self._form.link != Link.EXP:
            return super().float32_error(stream) if self._grid.exact else math.inf
        step, norm, drift = self._grid
        roundings = 0 if 2 * norm <= _WHOLE_IN_FLOAT32 else 1 if norm <= _WHOLE_IN_FLOAT32 else 3
        if (reach := self._reach(norm * step**2)) <= 1e-6:
            return math.inf
        steepest = math.sqrt(2.0 * self.gamma / math.e)  # Of the kernel, by distance.
        return FLOAT32_ROUNDING * (roundings * reach + _LINK_ROUNDINGS) + steepest * 2.0 * drift


class _Words(_GridTiles):
    _op, _cost_share = loops.WORDS, 0.5

    def _word_count(self, dtype: np.dtype[Any]) -> int:
        return -(-2 * self.column_count // dtype.itemsize)

    def _in_integers(self, exact: Stream, dtype: np.dtype[Any]) -> Stream:
        (count, width), word_count = exact.block.shape, self._word_count(dtype)
        steps, norms = _in_steps(*_flat(exact), self._grid.step)
        block = np.zeros((count, word_count if width else 0), dtype)
        if width:
            block.view(np.int16)[:, :width] = steps.reshape(count, width)
            return Stream(block, exact.starts, exact.columns, np.empty(0, dtype), norms.astype(dtype))
        starts, columns, words = _entries_as_words(
            exact.starts, exact.columns, steps, word_count, dtype.itemsize // 2
        )
        return Stream(block, starts, columns, words.view(dtype), norms.astype(dtype))

    def _pack_integers(self, integers: Stream, rows: IntArray) -> Panels:
        return pack(integers, rows, self._word_count(integers.terms.dtype), 0, listed=False)

    def _steps(self, panels: Panels) -> Array:
        count, width, lanes = panels.values.shape
        steps = panels.values.view(np.int16).reshape(count, width, lanes, -1)
        return steps.swapaxes(2, 3).reshape(count, -1, lanes)


class _Indicators(_GridTiles):
    """Sparse rows whose entries are all equal. A product counts the columns that they share."""

    _op, _cost_share = loops.BOTH, 0.2

    def _in_integers(self, exact: Stream, dtype: np.dtype[Any]) -> Stream:
        counts = np.diff(exact.starts[::2]).astype(dtype)
        return Stream(exact.block.astype(dtype), exact.starts, exact.columns, np.empty(0, dtype), counts)

    def _pack_integers(self, integers: Stream, rows: IntArray) -> Panels:
        dtype = integers.terms.dtype
        lanes, terms = SPAN_BYTES // dtype.itemsize, np.zeros(padded(rows.size, dtype), dtype)
        marks = aligned_empty((-(-rows.size // lanes), self.column_count, lanes), np.uint8)
        _mark(integers.starts, integers.columns, rows, marks)
        terms[: rows.size] = integers.terms[rows]
        return unlisted_panels(marks.view(dtype), terms)

    def _steps(self, panels: Panels) -> Array:
        (count, width, _), lanes = panels.values.shape, lanes_of(panels.terms.dtype)
        marks = panels.values.view(np.uint8).reshape(count, width, -1, lanes)
        return marks.swapaxes(1, 2).reshape(-1, width, lanes)


@compiled
def _mark(starts: IntArray, columns: Array, rows: IntArray, marks: Array) -> None:
    """marks[group, column, lane] = 1 where that packed row has an entry, and 0 elsewhere."""
    marks.fill(0)
    for at in range(rows.size):
        group, lane = divmod(at, marks.shape[2])
        for entry in range(starts[2 * rows[at]], starts[2 * rows[at] + 1]):
            marks[group, columns[entry], lane] = 1


def _flat(stream: Stream) -> tuple[FloatArray, IntArray]:
    """The values row by row, and where each row starts. The stream has a block or entries, not both."""
    if width := stream.block.shape[1]:
        return stream.block.ravel(), width * np.arange(stream.terms.size + 1)
    return stream.values, stream.starts[::2].copy()


@compiled
def _fit_to_grid(values: FloatArray, starts: IntArray, step: float) -> tuple[float, float]:
    """The `norm` and the `drift` of a `Grid`."""
    most_norm, most_drift, inverse = 0.0, 0.0, 1.0 / step
    for row in range(starts.size - 1):
        norm = drift = 0.0
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            steps = np.rint(values[at] * inverse)
            norm, drift = norm + steps * steps, drift + (values[at] - steps * step) ** 2
        most_norm, most_drift = max(most_norm, norm), max(most_drift, drift)
    return most_norm, math.sqrt(most_drift)


@compiled
def _in_steps(values: FloatArray, starts: IntArray, step: float) -> tuple[Array, FloatArray]:
    """The values as whole numbers of steps, and the rows' squared norms in those."""
    steps, norms, inverse = np.empty(values.size, np.int16), np.empty(starts.size - 1), 1.0 / step
    for row in range(norms.size):
        norm = np.int64(0)
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            steps[at] = whole = np.int32(np.rint(values[at] * inverse))
            norm += whole * whole
        norms[row] = norm
    return steps, norms


@compiled
def _entries_as_words(
    starts: IntArray, columns: Array, steps: Array, word_count: int, word_columns: int
) -> tuple[IntArray, Array, Array]:
    """Join the entries of a row that fall in one word. Takes and returns those fields of a `Stream`."""
    new_starts, words = np.zeros(starts.size, np.int64), np.empty(steps.size, np.uint32)
    values, end = np.zeros(steps.size * word_columns, np.int16), 0
    latest = np.full(word_count, -1)  # Each word's entry.
    shift = word_columns // 2  # To divide by 2 or 4 is to shift by 1 or 2.
    for row in range(starts.size // 2):
        for at in range(np.uint64(starts[2 * row]), np.uint64(starts[2 * row + 1])):
            word = np.uint64(columns[at] >> shift)
            new = latest[word] < new_starts[2 * row]
            entry = latest[word] = end if new else latest[word]
            words[np.uint64(entry)], end = word, end + new
            values[np.uint64(entry * word_columns + (columns[at] & (word_columns - 1)))] = steps[at]
        new_starts[2 * row + 1] = new_starts[2 * row + 2] = end
    return new_starts, words[:end], values[: end * word_columns]
