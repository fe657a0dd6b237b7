"""The kernel matrix of the training rows, as the solver sees it: blocks and products, never the whole."""

from functools import partial
from typing import Any

import numpy as np

from svmcore.arrays import Array, FloatArray, IntArray, Rows
from svmcore.errors import InvalidFieldError
from svmcore.kernels.engine import fit_engine
from svmcore.kernels.operands import aligned_empty, one_machine, padded
from svmcore.kernels.spec import Kernel
from svmcore.solver.cache import RowCache, add_rows, gather
from svmcore.workers import Workers

_MAX_VALUE = 1e100  # The solver squares sums of kernel values.
_MAX_FLOAT32_ERROR = 1e-3
_CACHED_COST = 120.0  # Multiply-adds per value above which memory is the faster source.
_MIN_TASK_COST, _MAX_TASK_COST = 8e6, 1e9  # Worth waking a thread for; short enough to notice Ctrl-C.
_MAX_PACKED_ROWS = 2048  # Keeps the panels near the second-level cache.


class Gram:
    """Serves one solve at a time. Solves on the same rows, such as folds, share its cache."""

    def __init__(
        self, kernel: Kernel, rows: Rows, workers: Workers, cache_bytes: int, numbers: IntArray | None = None
    ) -> None:
        """`numbers` says which column of a precomputed kernel stands for each row."""
        self.size: int = rows.shape[0]
        self.workers = workers
        self._engine, self._exact = fit_engine(kernel, rows, numbers)
        if not self._engine.largest_value(self._exact) < _MAX_VALUE:
            problem = f"its values can pass {_MAX_VALUE:g} on these rows, and would overflow"
            raise InvalidFieldError("kernel", problem, "scale the features, or lower gamma or the degree")
        self.cost = self._engine.cost(self._exact)
        self._cache_bytes = cache_bytes if self.cost > _CACHED_COST else 0
        self._dtype: np.dtype[np.floating]
        self.use_float64()
        if (error := self._engine.float32_error(self._exact)) <= _MAX_FLOAT32_ERROR:
            self.error, self._dtype = error, np.dtype(np.float32)
            self._stream = self._engine.in_float32(self._exact)

    def use_float64(self) -> None:
        self.error = 0.0
        """How far a kernel value may be off."""
        self._stream = self._exact
        self._dtype = np.dtype(np.float64)
        self._cache: tuple[RowCache, Any] | None = None

    def block(self, rows: IntArray) -> Array:
        """K[rows, rows], its width padded to whole vectors."""
        stream, places = self._stream, np.arange(rows.size)
        out = aligned_empty((rows.size, padded(rows.size, self._dtype)), self._dtype)
        if self._cache is not None:
            cache = self._cache[0]
            held = cache.slots[rows] >= 0
            self.workers.map(
                lambda some: gather(cache.values, cache.slots[rows[some]], rows, out, some),
                self._shares(places[held], 100.0 * rows.size),
            )
            places = places[~held]
        if places.size:
            panels = self._engine.pack(stream, rows)
            self.workers.map(
                lambda some: self._engine.fill(stream, rows[some], panels, out, some),
                self._shares(places, self.cost * rows.size),
            )
        return out

    def sample(self, rows: IntArray) -> FloatArray:
        """K[rows, rows] in float64, unpadded."""
        out = np.empty((rows.size, padded(rows.size, np.float64)))
        self._engine.fill(self._exact, rows, self._engine.pack(self._exact, rows), out, np.arange(rows.size))
        return out[:, : rows.size]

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
        self, stream: Any, output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray
    ) -> None:
        for at in range(0, sources.size if rows.size else 0, _MAX_PACKED_ROWS):
            part = slice(at, at + _MAX_PACKED_ROWS)
            panels = self._engine.pack(stream, sources[part])
            machine = one_machine(weights[part], np.float64 if stream is self._exact else np.float32)
            self.workers.map(
                partial(
                    self._engine.add_sums, stream, panels=panels, weights=machine, out=output.reshape(-1, 1)
                ),
                self._shares(rows, self.cost * machine.values.size),
            )

    def _cached(self, sources: IntArray, *, admit: bool) -> RowCache:
        """The cache, holding as many of `sources` as it can if whole rows are worth computing."""
        stream = self._stream
        if self._cache is None:
            cache = RowCache(self.size, self._dtype, self._cache_bytes)
            self._cache = cache, self._engine.pack(stream, np.arange(self.size))
        cache, everyone = self._cache
        cache.touch(sources)
        if admit:
            rows, slots = cache.admit(sources[cache.slots[sources] < 0])
            self.workers.map(
                lambda some: self._engine.fill(stream, rows[some], everyone, cache.values, slots[some]),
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
