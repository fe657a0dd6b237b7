"""Fitting the pairs of small classes in batches, since Python would take longer than their solutions.

Classes are gathered into *bands* of rows. A batch is the pairs between two bands, which share kernel blocks.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray, Rows
from svmcore.compute.workers import Workers
from svmcore.kernels.engine import fit_engine
from svmcore.kernels.operands import aligned_empty, padded
from svmcore.kernels.spec import Kernel
from svmcore.solver import formulations
from svmcore.solver.batch import Blocks, solve_batch
from svmcore.training.machines.problems import Pairs, Setting
from svmcore.training.machines.solved import Solved

SMALL_PAIR_ROWS = 512
_BAND_ROWS = 512
MOST_STEPS = 100_000  # A pair that needs more is left to the whole solver.


class _Batch(NamedTuple):
    bands: tuple[int, int]
    machines: IntArray


def has_small_pairs(pairs: Pairs) -> bool:
    return bool(((pairs.sizes > 0) & (pairs.sizes <= SMALL_PAIR_ROWS)).any())


class SmallPairs:
    def __init__(
        self, pairs: Pairs, kernel: Kernel, rows: Rows, numbers: IntArray, cache_bytes: int, wide: bool
    ) -> None:
        """`wide`: whether kernel values between two bands are worth keeping from one fit to the next."""
        self._pairs, self._wide, self._room = pairs, wide, cache_bytes
        machines = np.flatnonzero(pairs.sizes <= SMALL_PAIR_ROWS)
        sides = pairs.first[machines], pairs.second[machines]
        sizes = np.zeros_like(pairs.class_sizes)
        used = np.union1d(*sides)
        sizes[used] = pairs.class_sizes[used]
        self._rows = np.concatenate([pairs.members[at] for at in used])
        """By class. Rows are numbered by their place here."""
        self._class_starts = np.append(0, np.cumsum(sizes))
        _, leaders, band_of = np.unique(
            self._class_starts[:-1] // _BAND_ROWS, return_index=True, return_inverse=True
        )
        self._band_starts = np.append(self._class_starts[leaders], self._rows.size)
        keys = band_of[sides[0]] * leaders.size + band_of[sides[1]]
        order = np.argsort(keys, kind="stable")
        distinct, starts = np.unique(keys[order], return_index=True)
        self._batches = [
            _Batch(divmod(key, leaders.size), own)
            for key, own in zip(distinct.tolist(), np.split(machines[order], starts[1:]), strict=True)
        ]
        self._streamed = self._rows
        if 2 * self._rows.size < numbers.size:  # A copy of these few is less than a layout of them all.
            rows, numbers, self._streamed = rows[self._rows], numbers[self._rows], np.arange(self._rows.size)
        self._engine, self._stream = fit_engine(kernel, rows, numbers, training=True)
        self._kept: dict[tuple[int, int], FloatArray] = {}
        self._lock = threading.Lock()

    def fit(
        self,
        setting: Setting,
        weights: FloatArray,
        tol: float,
        max_steps: int | None,
        workers: Workers,
        on_solved: Callable[[int], None],
    ) -> list[Solved]:
        """Those that converged, or used up `max_steps`. `on_solved` gets how many, after each batch."""
        costs = (weights * self._pairs.row_costs)[self._rows] * (setting.c or 1.0)
        present = np.flatnonzero(costs)
        class_starts = np.searchsorted(present, self._class_starts)

        def fit_batch(batch: _Batch) -> Solved:
            (one, other), machines = batch
            classes = np.column_stack([self._pairs.first[machines], self._pairs.second[machines]]).ravel()
            sizes = np.diff(class_starts)[classes]
            edges = np.append(0, np.cumsum(sizes))
            rows = present[np.arange(edges[-1]) + np.repeat(class_starts[classes] - edges[:-1], sizes)]
            signs = np.repeat(np.tile([1.0, -1.0], machines.size), sizes)
            if setting.formulation == "nu-svc":
                duals = formulations.nu_svc(signs, costs[rows], setting.nu or 0.0, edges[::2])
            elif setting.loss == "squared":
                duals = formulations.squared_svc(signs, costs[rows])
            else:
                duals = formulations.c_svc(signs, costs[rows])
            blocks = Blocks(self._block(one, one), self._block(one, other), self._block(other, other))
            places = rows - np.where(signs > 0.0, self._band_starts[one], self._band_starts[other])
            found = solve_batch(blocks, places, edges, duals, tol, min(max_steps or MOST_STEPS, MOST_STEPS))
            done = found.converged | (found.steps == max_steps)
            owners = np.repeat(np.arange(machines.size), np.diff(edges[::2]))
            used = np.flatnonzero((found.beta != 0.0) & done[owners])
            on_solved(int(done.sum()))
            return Solved(
                machines=machines[done],
                levels=found.levels[done][:, [0, -1]],
                steps=found.steps[done],
                converged=found.converged[done],
                owners=machines[owners[used]],
                rows=self._rows[rows[used]],
                coefficients=found.beta[used],
                outputs=found.output[used],
                bounded=((found.beta == duals.upper[0]) | (found.beta == duals.lower[0]))[used],
            )

        return workers.map(fit_batch, self._batches)

    def _block(self, one: int, other: int) -> FloatArray:
        if (block := self._kept.get((one, other))) is None:
            rows, columns = (
                self._streamed[slice(*self._band_starts[band : band + 2])] for band in (one, other)
            )
            block = aligned_empty((rows.size, padded(columns.size, np.float64)), np.float64)
            if block.size:
                panels = self._engine.pack(self._stream, columns)
                self._engine.fill(self._stream, rows, panels, block, np.arange(rows.size))
            with self._lock:
                if (self._wide or one == other) and block.nbytes <= self._room:
                    self._kept[one, other], self._room = block, self._room - block.nbytes
        return block
