"""The kernel matrix of the training rows, as the solver sees it: blocks and products, seldom the whole."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray, Rows
from svmcore.compute.workers import Result, Workers
from svmcore.errors import InvalidFieldError
from svmcore.kernels.balls import Balls, ball_layout, skipping_depth
from svmcore.kernels.engine import RadialEngine, fit_engine
from svmcore.kernels.operands import aligned_empty, one_machine, padded
from svmcore.kernels.spec import Kernel
from svmcore.kernels.tree import neighbourhoods
from svmcore.solver.cache import BYTE_COST, CachedRows, RowCache, extend_block
from svmcore.solver.nystrom import LowRank, low_rank
from svmcore.solver.rounded import ROUNDED, ROUNDED_ERROR, ROUNDED_NOISE
from svmcore.solver.sizes import Sizes
from svmcore.solver.symmetric import Strips, SweptStrips, Symmetric, bytes_to_keep

_MAX_VALUE = 1e100  # The solver squares sums of kernel values.
_MAX_FLOAT32_ERROR = 1e-3
_CACHED_COST = 120.0  # Multiply-adds per value above which memory is the faster source.
_SAMPLED_ROWS = 384
_MAX_BALLED_ROWS, _VISITED_SHARE = 16_384, 0.2  # The share only sizes the tasks.
_MAX_PACKED_ROWS = 2048  # Keeps the panels near the second-level cache.
_CHECKED_ROWS, _TILES_BESIDE_ROWS = 24, 1 / 8
_LARGEST_COVER = 1.4  # Times the rows that are wanted. Products with more cost more than a new matrix.
_READING_COST = 10.0  # Of a value that is kept, in multiply-adds.
_ROUNDED_SHARE, _LEAST_KEPT = 0.2, 1 / 3  # Of the diagonal that hides the rounding; and of the matrix.
_LEAST_CACHED_SHARE = 0.15  # Of the rows. Fewer would not repay the memory.
_MOST_ROUNDED_MOVE = 1e-3  # What rounding may make of one coefficient.
_RANK_FACTOR, _LEAST_RANK, _PLAIN_DIAGONAL = 0.65, 128, 0.1

BlockTask = tuple[IntArray, Callable[[Array], Result]]
"""Some rows, and what to do with their `Gram.block`. The function must be fit to pickle."""


def _bytes_of(parts: Any) -> int:
    return sum(map(_bytes_of, parts)) if isinstance(parts, tuple | list) else int(getattr(parts, "nbytes", 0))


class Gram:
    """Serves one solve at a time. Solves on the same rows, such as folds, share its cache."""

    least_diagonal = 0.0
    """What the solve at hand adds to K's diagonal, if it can make up for rounded values; see `rounds`."""
    _spoilt_diagonal = 0.0
    """The largest for which rounding has failed."""

    def __init__(
        self,
        kernel: Kernel,
        rows: Rows,
        workers: Workers,
        cache_bytes: int,
        numbers: IntArray | None = None,
        sizes: Sizes | None = None,
    ) -> None:
        """`numbers` says which column of a precomputed kernel stands for each row."""
        self.sizes = sizes or Sizes()
        self._engine, self._exact = fit_engine(kernel, rows, numbers, training=True)
        self.largest_value = self._engine.largest_value(self._exact)
        if not self.largest_value < _MAX_VALUE:
            problem = f"its values can pass {_MAX_VALUE:g} on these rows, and would overflow"
            raise InvalidFieldError("kernel", problem, "scale the features, or lower gamma or the degree")
        self.cost = self._engine.cost(self._exact)
        self.error, self._stream = 0.0, self._exact
        """How far a kernel value may be off."""
        if (error := self._engine.float32_error(self._exact)) <= _MAX_FLOAT32_ERROR:
            self.error, self._stream = error, self._engine.in_float32(self._exact)
        self._start(np.arange(rows.shape[0]), workers, cache_bytes, 1)

    @property
    def wide(self) -> bool:
        """Whether its values are worth caching, so that solves gain from taking turns on it."""
        return self.cost > _CACHED_COST

    def subset(self, rows: IntArray, workers: Workers, cache_bytes: int, sharers: int = 1) -> "Gram":
        """Of some of the rows, without copying them. `sharers` such are used at once, and split the cache."""
        part = copy(self)
        part._start(self._members[rows], workers, cache_bytes, sharers)
        return part

    def _start(self, members: IntArray, workers: Workers, cache_bytes: int, sharers: int) -> None:
        self._members, self.size, self.workers = members, members.size, workers
        """Each row's place in the stream."""
        self._whole_cache_bytes, self._sharers = cache_bytes, sharers
        self._cache_bytes = cache_bytes // sharers
        self._symmetric: tuple[IntArray, Symmetric] | None = None
        self._low_rank: tuple[IntArray, LowRank] | None = None
        self._dtype = np.dtype(np.float32 if self.error else np.float64)
        self._room: Array = np.empty(0, self._dtype)
        self._cache: CachedRows | None = None
        self.repeats, self.rounding = False, 0.0
        """Whether rows are cached for many moves, and what rounding the cache has added to `error`."""
        self._last_block: tuple[IntArray, Array] | None = None
        self._depth: float | None = None

    def alone(self) -> "Gram":
        """For blocks inside a task of the workers."""
        own = copy(self)
        own.workers = self.workers.alone()
        return own

    @property
    def local(self) -> bool:
        """Whether its values fall with distance, and are quick enough to compute for each neighbourhood."""
        return self._engine.radial is not None and not self.wide

    def neighbourhoods(self, rows: IntArray, most: int, seed: int) -> list[IntArray]:
        """Cut the positions in `rows` into sets of at most `most` near rows. The kernel must be `local`."""
        if (radial := self._engine.radial) is None:
            raise ValueError("only a radial kernel has neighbourhoods")
        return neighbourhoods(self._stream, self._members[rows], radial.column_count, most, seed=seed)

    def mean_value(self, rows: IntArray) -> float:
        """Of K[rows, rows], from a sample. For a `local` kernel, whose diagonal is 1."""
        count = min(rows.size, 2 * _SAMPLED_ROWS)
        sample = np.random.default_rng(0).choice(rows, count, replace=False)
        return 1.0 / rows.size + float(self.between(sample[: (count + 1) // 2], sample[count // 2 :]).mean())

    def between(self, rows: IntArray, columns: IntArray) -> Array:
        """K[rows, columns], unpadded."""
        return self._matrix(self._stream, rows, columns)[:, : columns.size]

    def use_float64(self) -> None:
        self.error, self._stream = 0.0, self._exact
        self._start(self._members, self.workers, self._whole_cache_bytes, self._sharers)

    def keeps(self, count: int) -> bool:
        """Whether `product` keeps the values of so many rows, given the cache to itself.

        The answer steers a solve, so it must not depend on how many threads share the cache.
        """
        return bytes_to_keep(count, ROUNDED if self.rounds(count) else self._dtype) <= self._whole_cache_bytes

    def rounds(self, count: int) -> bool:
        """Whether `product` rounds the values of so many rows to 16 bits.

        The errors are like a random matrix's, whose eigenvalues must stay well below the diagonal.
        """
        return (
            count >= self.sizes.least_rounded
            and self._engine.radial is not None
            and self.least_diagonal > self._spoilt_diagonal
            and ROUNDED_NOISE * math.sqrt(count) < _ROUNDED_SHARE * self.least_diagonal
            and _LEAST_KEPT * bytes_to_keep(count, ROUNDED) <= self._whole_cache_bytes
        )

    def stop_rounding(self) -> bool:
        """For this diagonal and smaller ones. Returns whether any product may have rounded until now."""
        rounded = self.rounds(min(self.size, self.sizes.least_rounded))
        self._spoilt_diagonal = max(self._spoilt_diagonal, self.least_diagonal)
        return rounded

    def cover(self, rows: IntArray) -> IntArray:
        """The rows of the last `product`, if they hold all of these and not many more. Otherwise these."""
        last = self._symmetric[0] if self._symmetric else rows
        suits = last.size <= _LARGEST_COVER * rows.size and self.keeps(last.size)
        return last if suits and np.isin(rows, last, kind="table").all() else rows

    def product(self, rows: IntArray, vector: FloatArray) -> FloatArray:
        """K[rows, rows] vector, each value within `error` unless it `rounds`. They are kept, if they fit."""
        rounded = self._whole_cache_bytes if self.rounds(rows.size) else 0
        last = self._symmetric
        if last is None or last[1].rounded_bytes != rounded or not np.array_equal(last[0], rows):
            del last  # It holds the room, which may be about to grow.
            room = self._cleared_room(bytes_to_keep(rows.size, ROUNDED if rounded else self._dtype))
            last = rows, Symmetric(self._engine, self._stream, self._members[rows], room, rounded)
        self._symmetric = last
        return last[1].product(vector, self.workers)

    def strips(self, bands: list[IntArray]) -> SweptStrips:
        """Of these sets of at most `sizes.band` rows. They take the place of what `product` has kept."""
        side, members = self.sizes.band, [self._members[band] for band in bands]
        room = self._cleared_room(len(bands) * side * side * self._dtype.itemsize)
        return Strips(self._engine, self._stream, members, side, room)

    def _cleared_room(self, wanted_bytes: int) -> Array:
        """Memory for tiles, within the cache's limit. It is used again, as fresh memory is slow to touch."""
        self._symmetric, size = None, min(wanted_bytes, self._cache_bytes) // self._dtype.itemsize
        if size > self._room.size:
            self._room = aligned_empty((size,), self._dtype)
        if not self._caches_rows:
            self._cache = None
        return self._room

    @property
    def _caches_rows(self) -> bool:
        """Whole rows make way once the values that `product` keeps take more than a little of the cache."""
        return (self.wide or self.repeats) and self._room.nbytes < _TILES_BESIDE_ROWS * self._cache_bytes

    def expect_moves(self, largest: float) -> None:
        """Before a solve whose coefficients stay below `largest`. A cache that is short of room may round."""
        if self.wide and self.size**2 * self._dtype.itemsize > self._whole_cache_bytes:
            self._round_cache(largest)

    def expect_repeats(self, largest: float, negligible: float) -> None:
        """From now on, most rows will move many times, in turn. Cache them, if that pays."""
        if self.wide or self.repeats:
            self.repeats = True
            return
        radial, everyone = self._engine.radial, np.full(self.size, largest)
        skips = radial and self._cutoff(radial, self.size, everyone, negligible)
        room = self._host_count * self._whole_cache_bytes
        whole_bytes = self.size**2 * (ROUNDED if self._may_round(largest) else self._dtype).itemsize
        if not skips and room >= _LEAST_CACHED_SHARE * whole_bytes:
            self.repeats = True
            self._round_cache(largest)

    def expect_rest(self, rows: IntArray) -> None:
        """These rows have come to a bound, where most stay. Their values need not be kept."""
        if self._cache is not None:
            self._cache.cache.release(rows)

    def _may_round(self, largest: float) -> bool:
        return bool(self._engine.radial and self.error) and largest * ROUNDED_ERROR < _MOST_ROUNDED_MOVE

    def _round_cache(self, largest: float) -> None:
        if self._cache is None and not self.rounding and self._may_round(largest):
            self.rounding, self.error = ROUNDED_ERROR, self.error + ROUNDED_ERROR

    def product_once(self, rows: IntArray, vector: FloatArray, *, exact: bool = False) -> FloatArray:
        """As `product`, keeping nothing. With `exact`, in float64."""
        stream, room = (self._exact, np.empty(0)) if exact else (self._stream, self._room[:0])
        return Symmetric(self._engine, stream, self._members[rows], room).product(vector, self.workers)

    def low_rank(self, rows: IntArray, rank: int | None = None) -> LowRank:
        """Of K[rows, rows]. Without a `rank`, the last one serves if it is of these rows.

        The usual rank balances its own cost, rows rank^2, against that of a solve's products. On real tables,
        their number goes with (rows / rank)^0.6.
        """
        if rank or self._low_rank is None or not np.array_equal(self._low_rank[0], rows):
            cost = _READING_COST + (0.0 if self.keeps(rows.size) else self.cost)
            if self.rounds(rows.size) and self.keeps(rows.size):  # Half as dear, but a large C needs more.
                cost *= 0.5 * max(1.0, _PLAIN_DIAGONAL / self.least_diagonal) ** 0.5
            rank = rank or max(
                _LEAST_RANK, padded(int(_RANK_FACTOR * rows.size**0.62 * cost**0.38), np.float32)
            )
            self._low_rank = None
            self._low_rank = rows, low_rank(self.between, rows, rank, self.error, self.workers)
        return self._low_rank[1]

    def sampled_error(self, output: FloatArray, coefficients: FloatArray) -> float:
        """How far a few rows' outputs are from K coefficients. Their error bound is often far more."""
        # Not a slice of all the rows: for its strides, Numba would compile the kernel loops once more.
        rows = np.arange(0, self.size, max(1, self.size // _CHECKED_ROWS))
        sources, exact = np.flatnonzero(coefficients), np.zeros(self.size)
        self.add_exactly(exact, rows, sources, coefficients[sources], 0.0)
        return float(np.abs(exact - output)[rows].max())

    def block(self, rows: IntArray) -> Array:
        """K[rows, rows], padded to whole vectors. Rows that the last block had should come first."""
        if not self.wide:
            return self._matrix(self._stream, rows, rows)
        places, last = self._last_block or (np.full(self.size, -1), np.empty((0, 0), self._dtype))
        known = places[rows[: np.append(places[rows], -1).argmin()]]
        out = self._matrix(self._stream, rows, rows[known.size :])
        if known.size:
            side, out = out, aligned_empty((rows.size, padded(rows.size, self._dtype)), self._dtype)
            shares = self.workers.shares(rows.size, 40.0 * rows.size)
            self.workers.map(lambda some: extend_block(last, known, side, out, some.start, some.stop), shares)
        places[:], places[rows] = -1, np.arange(rows.size)
        self._last_block = places, out
        return out

    def on_blocks(self, tasks: Sequence[BlockTask[Result]]) -> list[Result]:
        """Run the tasks side by side. The kernel must be `local`."""
        gram = self.alone() if len(tasks) > 1 else self
        return self.workers.map(lambda task: task[1](gram.block(task[0])), tasks)

    def against(self, columns: IntArray) -> tuple[Callable[[IntArray, Array, IntArray], None], int]:
        """A function of (rows, out, places) that sets out[places] to K[rows, columns], and its bytes."""
        engine, stream, members = self._engine, self._stream, self._members
        panels = engine.pack(stream, members[columns])
        return lambda rows, out, at: engine.fill(stream, members[rows], panels, out, at), _bytes_of(panels)

    def sum_errors(self, sizes: FloatArray, total: float) -> FloatArray:
        """How far each value of K w may be off. `sizes` is |K| |w|, and `total` is the sum of |w|."""
        if (radial := self._engine.radial) is None:
            return np.full(sizes.size, self.error * total)
        factor, floor = radial.error_share
        return np.asarray(self.error * np.minimum(factor * (sizes + floor * total), total))

    def sample(self, rows: IntArray) -> FloatArray:
        """K[rows, rows] in float64, unpadded."""
        return self._matrix(self._exact, rows, rows)[:, : rows.size]

    def _matrix(self, stream: Any, rows: IntArray, columns: IntArray) -> Array:
        dtype = np.float64 if stream is self._exact else np.float32
        out = aligned_empty((rows.size, padded(columns.size, dtype)), dtype)
        if columns.size:
            panels, places = self._engine.pack(stream, self._members[columns]), np.arange(rows.size)
            self.workers.map(
                lambda some: self._engine.fill(stream, self._members[rows[some]], panels, out, places[some]),
                self.workers.shares(rows.size, self.cost * out.shape[1]),
            )
        return out

    def add(
        self, output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray, negligible: float
    ) -> float:
        """output[rows] += K[rows, sources] weights, each value within `error`. `rows` must be sorted.

        Terms that come to less than `negligible` in a row may be skipped. Returns that, or 0 if none was.
        """
        dtype = ROUNDED if self.rounding else self._dtype
        if self._caches_rows and (
            self.wide or rows.size * self.cost > self.size * dtype.itemsize * BYTE_COST
        ):
            held = self._add_cached(dtype, output, rows, sources, weights)
            sources, weights = sources[~held], weights[~held]
        return self._add_computed(self._stream, output, rows, sources, weights, negligible)

    def add_ahead(
        self,
        output: FloatArray,
        rows: IntArray,
        sources: IntArray,
        weights: FloatArray,
        negligible: float,
        soon: IntArray,
    ) -> float:
        """As `add`, for a caller that will read only the outputs of `soon` before it adds again.

        The others, and what they skip, may then come with that next call.
        """
        return self.add(output, rows, sources, weights, negligible)

    def add_exactly(
        self, output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray, negligible: float
    ) -> float:
        """As `add`, in float64."""
        return self._add_computed(self._exact, output, rows, sources, weights, negligible)

    def recompute(self, output: FloatArray, rows: IntArray, weights: FloatArray, negligible: float) -> float:
        """output[rows] = K[rows] weights, as `add_exactly` would, but using values twice where it can."""
        sources, radial = np.flatnonzero(weights), self._engine.radial
        both, output[rows] = rows[weights[rows] != 0.0], 0.0
        skips = radial and self._cutoff(radial, rows.size, weights, negligible)
        if skips or both.size < self.sizes.least_mirrored:
            return self.add_exactly(output, rows, sources, weights[sources], negligible)
        output[both] = self.product_once(both, weights[both], exact=True)
        others = np.setdiff1d(sources, both, assume_unique=True)
        self.add_exactly(output, both, others, weights[others], 0.0)
        return self.add_exactly(output, rows[weights[rows] == 0.0], sources, weights[sources], 0.0)

    def _add_computed(
        self,
        stream: Any,
        output: FloatArray,
        rows: IntArray,
        sources: IntArray,
        weights: FloatArray,
        negligible: float,
    ) -> float:
        streamed, sums = self._members[rows], output.reshape(-1, 1)
        source_stream, packed = self._located(stream, sources)
        engine, radial, step, cost = self._engine, self._engine.radial, _MAX_PACKED_ROWS, self.cost
        cutoff = self._cutoff(radial, rows.size, weights, negligible) if radial else 0.0
        if radial and cutoff:
            order, real = ball_layout(radial, source_stream, packed)
            packed, weights = packed[order], weights[order] * real
            step, cost = _MAX_BALLED_ROWS, _VISITED_SHARE * cost

        def add_block(block: slice) -> None:
            panels = engine.pack(source_stream, packed[block])
            balls = Balls(radial, panels, packed[block].size, cutoff) if radial and cutoff else None
            machine = one_machine(weights[block], np.float64 if stream is self._exact else np.float32)

            def add_share(some: slice) -> None:
                if balls:
                    balls.add_sums(stream, streamed[some], machine, sums, rows[some])
                else:
                    engine.add_sums(stream, streamed[some], panels, machine, sums, rows[some])

            self.workers.map(add_share, self.workers.shares(rows.size, cost * machine.values.size))

        for at in range(0, packed.size if rows.size else 0, step):
            add_block(slice(at, at + step))
        return negligible if cutoff else 0.0

    def _located(self, stream: Any, sources: IntArray) -> tuple[Any, IntArray]:
        """The stream that holds these sources in the precision of `stream`, and their places in it."""
        return stream, self._members[sources]

    @property
    def _source_count(self) -> int:
        return self.size

    @property
    def _host_count(self) -> int:
        """Each has a cache of its own."""
        return 1

    def _cutoff(self, radial: RadialEngine, row_count: int, weights: FloatArray, negligible: float) -> float:
        """Return the kernel value below which terms are negligible, or 0 if skipping them would not pay."""
        if row_count < self.sizes.least_skipping_rows or not weights.any():
            return 0.0
        if self._depth is None:
            self._depth = skipping_depth(radial, self._exact, self._members)
        cutoff = min(1.0, negligible / float(np.abs(weights).sum()))
        return cutoff if cutoff and math.log(cutoff) > self._depth else 0.0

    def _add_cached(
        self, dtype: np.dtype[Any], output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray
    ) -> BoolArray:
        if self._cache is None:
            cache = RowCache((self._source_count, self.size), dtype, self._cache_bytes)
            self._cache = CachedRows(cache, self._engine, self._stream, self._members, self.workers)
        patience, locate = 2 * self._source_count * self.repeats, partial(self._located, self._stream)
        return self._cache.add(output, rows, sources, weights, locate, patience, self.workers)
