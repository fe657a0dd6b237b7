"""One host's share of the rows of a split fit, and its part of each round; see `split`.

The other rows that a round needs are its *visitors*. They come with the round, as a stream in the precision
that it needs, and are dropped after it.
No result depends on an earlier round: what a share keeps only saves computing it again.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows
from svmcore.compute.workers import Result, Workers
from svmcore.kernels.engine import Engine
from svmcore.kernels.operands import aligned_empty, padded
from svmcore.solver.gram import Gram
from svmcore.solver.sizes import Sizes
from svmcore.solver.symmetric import add_both_ways


class Whole(NamedTuple):
    """What a share takes over from the matrix of all the rows, so that its values are that matrix's."""

    engine: Engine
    row_count: int
    cost: float
    error: float
    cache_bytes: int
    sizes: Sizes


class Band(NamedTuple):
    """Rows that a sweep solves together, as visitors."""

    sweep: int
    number: int
    stream: Any
    strip_length: int
    """How many of the share's rows it meets, in the order of the sweep."""


class Share(Gram):
    """The share's own rows, by all the rows. Its sources are numbered as in the whole matrix."""

    def __init__(self, whole: Whole, rows: Rows, workers: Workers) -> None:
        self._engine, self._row_count, self.cost, self.error, cache_bytes, self.sizes = whole
        self._exact = self._engine.stream(rows)
        self._stream = self._engine.in_float32(self._exact) if self.error else self._exact
        self._start(np.arange(rows.shape[0]), workers, cache_bytes, 1)
        self._visitors: tuple[IntArray, Any] | None = None
        self._kept: int | None = None
        """The product or the sweep to which the tiles in the room belong."""
        self._strips = [-1, -1]
        """The two bands of a sweep whose strips are kept."""
        self._slots: dict[tuple[int, int], int] = {}
        """Where a product's tiles are kept, by the numbers of their two bands."""

    def added(
        self,
        rows: IntArray,
        sources: IntArray,
        visitors: Any,
        weights: FloatArray,
        negligible: float,
        exact: bool,
        caching: tuple[bool, float],
    ) -> tuple[FloatArray, float]:
        """K[rows, sources] weights, and what was skipped. Both lists rise, and `visitors` are the sources.

        caching: the whole matrix's `repeats` and `rounding`.
        """
        self.repeats, self.rounding = caching
        output, self._visitors = np.zeros(self.size), (sources, visitors)
        rows = rows.astype(np.int64)
        skipped = (self.add_exactly if exact else self.add)(output, rows, sources, weights, negligible)
        self._visitors = None
        return output[rows], skipped

    def _located(self, stream: Any, sources: IntArray) -> tuple[Any, IntArray]:
        assert self._visitors is not None
        numbers, visitors = self._visitors
        return visitors, numbers.searchsorted(sources)

    @property
    def _source_count(self) -> int:
        return self._row_count

    def both_ways(
        self,
        key: int | None,
        own: tuple[IntArray, IntArray, Array],
        visiting: tuple[IntArray, Any, Array],
    ) -> tuple[FloatArray, FloatArray]:
        """A round of a symmetric product: each own band meets the visiting bands up to its own number.

        key: names the matrix, whose tiles are then kept as far as they fit.
        own, visiting: the bands' numbers, their rows, and their weights in the precision to compute in.
        Returns the sums of the own bands, and those of the visiting ones.
        """
        (numbers, bands, own_weights), (visiting_numbers, visitors, weights) = own, visiting
        (count, side), dtype = weights.shape, weights.dtype
        stream = self._exact if dtype == np.float64 else self._stream
        panels = [self._engine.pack(visitors, band) for band in np.arange(count * side).reshape(count, side)]
        tiles = self._tiles(side, self._cache_bytes if key is not None else 0)
        if key is not None and self._kept != key:
            self._kept, self._slots = key, {}
        slots, known = (self._slots, len(self._slots)) if key is not None else ({}, 0)
        met = [[int(one) for one in visiting_numbers if one <= number] for number in numbers]
        for number, others in zip(numbers.tolist(), met, strict=True):
            for other in others[: len(tiles) - len(slots)]:
                slots.setdefault((number, other), len(slots))

        def meet(band: int) -> FloatArray:
            """The visiting bands' sums, and last the own band's."""
            both, sums = np.vstack([weights, own_weights[band]]), np.zeros((count + 1, side))
            spare, rows = aligned_empty((1, side, side), dtype), bands[band].astype(np.int64)
            for at, other in enumerate(met[band]):
                slot = slots.get((int(numbers[band]), other))
                tile = spare if slot is None else tiles[slot : slot + 1]
                if slot is None or slot >= known:
                    self._engine.fill(stream, rows, panels[at], tile[0], np.arange(side))
                add_both_ways(tile, count, count if other == numbers[band] else at, both, sums)
            return sums

        own_sums, visiting_sums = np.zeros(bands.shape), np.zeros((count, side))
        for first in range(0, len(bands), step := 16 * self.workers.threads):
            for band, sums in enumerate(self.workers.map(meet, range(len(bands))[first:][:step]), first):
                own_sums[band] = sums[count]
                visiting_sums += sums[:count]
        return own_sums, visiting_sums

    def swept(
        self, rows: IntArray, moved: Sequence[tuple[Band, Array]], coming: tuple[Band, Array] | None
    ) -> tuple[list[Array], FloatArray]:
        """A round of a sweep, whose bands have these `rows` of the share, in this order.

        moved: bands with their moves. Returns what each adds to the rows of its strip.
        coming: a band, and the moves of its strip's rows. Also returns what those add to it.
        """
        rows, side = rows.astype(np.int64), self.sizes.band
        strip_bytes = (self.size + side) * side * self._dtype.itemsize
        room = self._tiles(side, min(self._cache_bytes, 2 * strip_bytes))

        def over_strip(band: Band, use: Callable[[Array, slice], Array]) -> list[Array]:
            """A band's move comes two rounds after it, so odd and even bands each have half the room."""
            if self._kept != band.sweep:
                self._kept, self._strips = band.sweep, [-1, -1]
            tiles, known = room[band.number % 2 :: 2], band.number in self._strips
            panels = cache(partial(self._engine.pack, band.stream, np.arange(side)))

            def on_tile(at: int) -> Array:
                some = slice(at * side, min(at * side + side, band.strip_length))
                tile = tiles[at] if at < len(tiles) else aligned_empty((side, side), self._dtype)
                if not (known and at < len(tiles)):
                    self._engine.fill(self._stream, rows[some], panels(), tile, np.arange(rows[some].size))
                return use(tile[: rows[some].size], some)

            self._strips[band.number % 2] = band.number
            return self.workers.map(on_tile, range(-(-band.strip_length // side)))

        def push(band: Band, move: Array) -> Array:
            return np.concatenate([move[:0], *over_strip(band, lambda tile, _: tile @ move)])

        pushed = [push(*one) for one in moved]
        pulled = over_strip(coming[0], lambda tile, some: coming[1][some] @ tile) if coming else []
        return pushed, np.asarray(sum(pulled, np.zeros(side)))

    def on_visitors(self, tasks: Sequence[tuple[Any, int, Callable[[Array], Result]]]) -> list[Result]:
        """Run each task on the block of its own stream, of so many rows."""

        def run(task: tuple[Any, int, Callable[[Array], Result]]) -> Result:
            stream, places = task[0], np.arange(task[1])
            block = aligned_empty((places.size, padded(places.size, self._dtype)), self._dtype)
            self._engine.fill(stream, places, self._engine.pack(stream, places), block, places)
            return task[2](block)

        return self.workers.map(run, tasks)

    def _tiles(self, side: int, byte_count: int) -> Array:
        """The room, as so many bytes of square tiles. If it must grow, what it kept is lost."""
        count, before = byte_count // (side * side * self._dtype.itemsize), self._room
        if count and self._cleared_room(byte_count) is not before:
            self._kept = None
        return self._room[: count * side * side].reshape(count, side, side)
