"""Kernel values in integer arithmetic, for rows whose values are small whole numbers of one step.

Pixels, counts and indicators are such rows. A *word* holds neighbouring columns as 16-bit integers in the
bits of one float: two in a float32, and four in a float64. Rows of words are streamed and packed as any
others are, and one instruction multiplies the columns of a word and adds them, without rounding.

Text files and float32 leave such values a little off their grid. The words then serve in float32 alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows
from svmcore.compute.compiled import compiled
from svmcore.compute.simd import MULTIPLIES_PAIRS
from svmcore.kernels import loops
from svmcore.kernels.column_split import ColumnSplit, fit_split, largest_norm
from svmcore.kernels.operands import Panels, Stream, pack
from svmcore.kernels.spec import Form, Link, Measure
from svmcore.kernels.tiles import FLOAT32_ROUNDING, LINK_COST, Tiles

_MOST_STEPS, _MOST_NORM = 2**15 - 1, 2**31 - 1  # No sum of products exceeds the largest squared norm.
_WHOLE_IN_FLOAT32 = 2**24
_SAMPLED_VALUES, _STRIDE = 2048, 2**31 - 1  # A prime stride meets every column.
_NEAR_GRID = 0.01  # Of a step.
_EXACT_DRIFT = 2.0**-50  # Of the longest row. It is what float64 loses in making and centring such values.
_LINK_ROUNDINGS = 8.0


class WordStream(Stream):
    """Rows that are at hand as words too."""

    words: Stream


class WordPanels(Panels):
    """Packed rows of words."""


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
    suits = form.measure in (Measure.DOT, Measure.SQUARED_DISTANCE) and not split.subtracts
    if MULTIPLIES_PAIRS and suits and not split.rare_count and (grid := _find_grid(stream, split)):
        tiles = GridTiles(form, split, grid)
        if grid.exact or tiles.float32_error(stream) <= plain.float32_error(stream):
            return tiles, tiles.with_words(stream)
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


class GridTiles(Tiles):
    """Its streams keep their plain values, for the points off the grid that they meet, such as centres."""

    # For K = exp(-u), the error as a share of K grows with u, and is under 7 times its largest up to u = 9.
    error_share = 7.0, math.exp(-9.0)

    def __init__(self, form: Form, split: ColumnSplit, grid: Grid) -> None:
        super().__init__(form, split)
        self._grid = grid

    def with_words(self, stream: Stream) -> Stream:
        """A stream in float64, with its words if they are exact."""
        return self._joined(stream, stream) if self._grid.exact else stream

    def stream(self, rows: Rows) -> Stream:
        return self.with_words(super().stream(rows))

    def in_float32(self, stream: Stream) -> Stream:
        return self._joined(super().in_float32(stream), stream)

    def _joined(self, stream: Stream, exact: Stream) -> WordStream:
        dtype, (count, width) = stream.terms.dtype, stream.block.shape
        steps, norms = _in_steps(*_flat(exact), self._grid.step)
        terms = (norms * bool(self._split.power)).astype(dtype)
        both, word_count = WordStream(*stream), self._word_count(stream)
        if width:
            block = np.zeros((count, word_count), dtype)
            block.view(np.int16)[:, :width] = steps.reshape(count, width)
            both.words = Stream(block, stream.starts, stream.columns, stream.values, terms)
        else:
            *where, words = _entries_as_words(
                stream.starts, stream.columns, steps, word_count, dtype.itemsize // 2
            )
            both.words = Stream(stream.block, where[0], where[1], words.view(dtype), terms)
        return both

    def _word_count(self, stream: Stream) -> int:
        return -(-2 * self.column_count // stream.terms.itemsize)

    def pack(self, stream: Stream, rows: IntArray) -> Panels:
        if not isinstance(stream, WordStream):
            return super().pack(stream, rows)
        return WordPanels(*pack(stream.words, rows, self._word_count(stream), 0, listed=False))

    def pack_reference(self, reference: Rows, order: IntArray, dtype: DTypeLike) -> Panels:
        return self.pack(self._stream_in(reference, dtype), order)

    def coordinates(self, panels: Panels) -> Array:
        if not isinstance(panels, WordPanels):
            return panels.values
        count, width, lanes = panels.values.shape
        steps = panels.values.view(np.int16).reshape(count, width, lanes, -1).swapaxes(2, 3)
        steps = steps.reshape(count, -1, lanes)[:, : self.column_count]
        return np.multiply(steps, self._grid.step, dtype=panels.values.dtype, order="C")

    def _meeting(self, recipe: Any, stream: Stream, panels: Panels) -> tuple[Any, Any]:
        if not isinstance(panels, WordPanels):
            return super()._meeting(recipe, stream, panels)
        assert isinstance(stream, WordStream)
        plain = loops.Recipe(*recipe)
        scale = plain.scale * self._grid.step**2
        return plain._replace(dense_op=loops.WORDS, entry_op=loops.WORDS, scale=scale)[:], stream.words[:]

    def cost(self, stream: Stream) -> float:
        return LINK_COST + 0.5 * (super().cost(stream) - LINK_COST)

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


def _flat(stream: Stream) -> tuple[FloatArray, IntArray]:
    """The values row by row, and where each row starts. These kernels use a block or entries, never both."""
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
        norm = 0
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
