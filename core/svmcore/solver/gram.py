"""The kernel matrix of the training rows, as the solver sees it: blocks and products, never the whole."""

from functools import partial

import numpy as np

from svmcore.arrays import Array, FloatArray, IntArray, Rows
from svmcore.kernels.operands import Panels, Stream, aligned_empty, one_machine, padded
from svmcore.kernels.spec import Kernel
from svmcore.kernels.tiles import Tiles
from svmcore.solver.cache import RowCache, add_rows, gather
from svmcore.workers import Workers

_MAX_FLOAT32_ERROR = 1e-3
_CACHED_COST = 120.0  # Multiply-adds per value above which memory is the faster source.
_MIN_TASK_COST, _MAX_TASK_COST = 8e6, 1e9  # Worth waking a thread for; short enough to notice Ctrl-C.
_MAX_PACKED_ROWS = 2048  # Keeps the panels near the second-level cache.


class Gram:
    """Serves one solve at a time. Solves on the same rows, such as folds, share its cache."""

    def __init__(self, kernel: Kernel, rows: Rows, workers: Workers, cache_bytes: int) -> None:
        self.size: int = rows.shape[0]
        self.workers = workers
        self._tiles, self._exact = Tiles.fit(kernel.form(), rows)
        self.cost = self._tiles.cost(self._exact)
        self._cache_bytes = cache_bytes if self.cost > _CACHED_COST else 0
        self.use_float64()
        if (error := self._tiles.float32_error(self._exact)) <= _MAX_FLOAT32_ERROR:
            self.error, self._stream = error, self._exact.in_float32()

    def use_float64(self) -> None:
        self.error = 0.0
        """How far a kernel value may be off."""
        self._stream = self._exact
        self._cache: tuple[RowCache, Panels] | None = None

    def block(self, rows: IntArray) -> Array:
        """K[rows, rows], its width padded to whole vectors."""
        stream, places = self._stream, np.arange(rows.size)
        out = aligned_empty((rows.size, padded(rows.size, stream.terms.dtype)), stream.terms.dtype)
        if self._cache is not None:
            cache = self._cache[0]
            held = cache.slots[rows] >= 0
            self.workers.map(
                lambda some: gather(cache.values, cache.slots[rows[some]], rows, out, some),
                self._shares(places[held], 100.0 * rows.size),
            )
            places = places[~held]
        if places.size:
            panels = self._tiles.pack(stream, rows)
            self.workers.map(
                lambda some: self._tiles.fill(stream, rows[some], panels, out, some),
                self._shares(places, self.cost * rows.size),
            )
        return out

    def add(self, output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray) -> None:
        """output[rows] += K[rows, sources] weights, each value within `error`. `rows` rise."""
        if self._cache_bytes:
            cache = self._cached(sources, admit=2 * rows.size > self.size)
            held = cache.slots[sources] >= 0
            slots, held_weights = cache.slots[sources[held]], weights[held]
            self.workers.map(
                lambda some: add_rows(cache.values, slots, held_weights, some, output),
                self._shares(rows if slots.size else rows[:0], 15.0 * slots.size),
            )
            sources, weights = sources[~held], weights[~held]
        self._add_computed(self._stream, output, rows, sources, weights)

    def add_exactly(self, output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray) -> None:
        """As `add`, in float64."""
        self._add_computed(self._exact, output, rows, sources, weights)

    def _add_computed(
        self, stream: Stream, output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray
    ) -> None:
        for at in range(0, sources.size if rows.size else 0, _MAX_PACKED_ROWS):
            part = slice(at, at + _MAX_PACKED_ROWS)
            panels = self._tiles.pack(stream, sources[part])
            machine = one_machine(weights[part], stream.terms.dtype)
            self.workers.map(
                partial(
                    self._tiles.add_sums, stream, panels=panels, weights=machine, out=output.reshape(-1, 1)
                ),
                self._shares(rows, self.cost * machine.values.size),
            )

    def _cached(self, sources: IntArray, *, admit: bool) -> RowCache:
        """The cache, holding as many of `sources` as it can if whole rows are worth computing."""
        stream = self._stream
        if self._cache is None:
            cache = RowCache(self.size, stream.terms.dtype, self._cache_bytes)
            self._cache = cache, self._tiles.pack(stream, np.arange(self.size))
        cache, everyone = self._cache
        cache.touch(sources)
        if admit:
            rows, slots = cache.admit(sources[cache.slots[sources] < 0])
            self.workers.map(
                lambda some: self._tiles.fill(stream, rows[some], everyone, cache.values, slots[some]),
                self._shares(np.arange(rows.size), self.cost * self.size),
            )
        return cache

    def _shares(self, items: IntArray, cost_each: float) -> list[IntArray]:
        """`items` cut into tasks. No sum spans two tasks, so results do not depend on the cut."""
        total, threads = items.size * cost_each, self.workers.threads
        count = max(
            min(threads, int(total / _MIN_TASK_COST)),
            threads * int(total / _MAX_TASK_COST / threads + 0.5),
            1,
        )
        step = -(-items.size // (6 * count)) * 6
        return [items[at : at + step] for at in range(0, items.size, max(step, 1))]
