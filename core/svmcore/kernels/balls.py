"""Skipping the pairs of rows that a narrow kernel makes negligible.

Packed rows are ordered so that neighbours lie together, and each run of `BALL_ROWS` gets a centre c and a
radius r. No row of that *ball* is nearer to x than |x - c| - r, so one distance can dismiss them all. Each
streamed row is judged on its own, so its sums do not depend on the others in its batch.
"""

import math
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.compute.compiled import compiled, hot
from svmcore.compute.simd import lane_count, lanes_above, load, lowest_bit
from svmcore.kernels.engine import RadialEngine
from svmcore.kernels.loops import BALL_ROWS
from svmcore.kernels.operands import Panels, Stream, Weights, aligned_empty, lanes_of, padded
from svmcore.kernels.tree import neighbourhoods

_MARGIN = 1.0  # Of the kernel's exponent. Rounding, even in float32, moves the bound by far less.
_SAMPLED_ROWS, _LEAST_FAR_SHARE, _RADIUS_ALLOWANCE = 64, 0.3, 1.3
_CHUNK_CELLS, _LEAST_CHUNK_ROWS = 2**17, 768  # A ball's panels come from far away, for many rows at once.


class Balls:
    """Some reference rows, packed so that `add_sums` may leave out kernel values below `cutoff`."""

    def __init__(self, engine: RadialEngine, panels: Panels, row_count: int, cutoff: float) -> None:
        """The packed rows should follow `ball_layout`. Any order gives the same bound, but skips less."""
        self._engine, self.panels, self._count = engine, panels, -(-row_count // BALL_ROWS)
        dtype, power = panels.terms.dtype, engine.distance_power
        lanes, width = lanes_of(dtype), padded(self._count, dtype)
        centres = aligned_empty((width // lanes, engine.column_count, lanes), dtype)
        radii = _enclose(engine.coordinates(panels), row_count, engine.norm, centres)
        self._centres = engine.points(centres)
        reach = ((_MARGIN - math.log(cutoff)) / engine.gamma) ** (1.0 / power)
        self._limits = np.full(width, np.inf, dtype)
        self._limits[: radii.size] = -engine.gamma * (radii + reach) ** power

    @property
    def packed_count(self) -> int:
        """The number of packed rows, with the padding."""
        return int(self.panels.terms.size)

    @property
    def operands(self) -> tuple[Any, ...]:
        """For compiled callers: the recipe and the panels that give exponents, and the limits on those."""
        return self._engine.exponent_recipe, self._centres[:], self._limits

    def visited_share(self, stream: Stream, rows: IntArray) -> float:
        """Of the balls, on average over these rows."""
        visits = np.count_nonzero(self._engine.exponents(stream, rows, self._centres) > self._limits)
        return float(visits / (rows.size * self._count))

    def add_sums(
        self, stream: Stream, rows: IntArray, weights: Weights, out: FloatArray, places: IntArray
    ) -> None:
        """Do the work of `Engine.add_sums`, leaving out the balls that are far from each row."""
        step = max(_LEAST_CHUNK_ROWS, _CHUNK_CELLS // self._limits.size)
        for at in range(0, rows.size, step):
            some = rows[at : at + step]
            exponents = self._engine.exponents(stream, some, self._centres)
            visitors, ends = find_visitors(exponents, self._limits)
            self._engine.add_sums(
                stream, some[visitors], self.panels, weights, out, places[at:][visitors], ends
            )


def ball_layout(engine: RadialEngine, stream: Stream, rows: IntArray) -> tuple[IntArray, BoolArray]:
    """Positions in `rows`, ball by ball; and which count, since a ball short of rows repeats some."""
    sets = neighbourhoods(stream, rows, engine.column_count, BALL_ROWS, full=True)
    sizes, places = np.array([[one.size] for one in sets]), np.arange(BALL_ROWS)
    firsts = sizes.cumsum(axis=0) - sizes
    return np.concatenate(sets)[(firsts + places % sizes).ravel()], (places < sizes).ravel()


def skipping_depth(engine: RadialEngine, stream: Stream, rows: IntArray) -> float:
    """Return the log of the cutoff above which balls pay on these rows."""
    sample = np.random.default_rng(0).choice(rows, 2 * _SAMPLED_ROWS)
    exponents = engine.exponents(stream, sample[:_SAMPLED_ROWS], engine.pack(stream, sample[_SAMPLED_ROWS:]))
    return float(np.quantile(exponents, _LEAST_FAR_SHARE)) / _RADIUS_ALLOWANCE


@compiled
def _enclose(panels: Array, row_count: int, norm: int, centres: Array) -> FloatArray:
    """Write each ball's mean to `centres`, packed as rows are, and return the radii."""
    lanes, radii = lane_count(panels), np.zeros(-(-row_count // BALL_ROWS))
    centres.fill(0)
    values, sums = np.empty(BALL_ROWS), np.empty(BALL_ROWS)
    for ball in range(radii.size):
        count, first = min(BALL_ROWS, row_count - ball * BALL_ROWS), ball * BALL_ROWS // lanes
        sums.fill(0.0)
        for column in range(panels.shape[1]):
            for at in range(count):
                values[at] = panels[first + at // lanes, column, at % lanes]
            centres[ball // lanes, column, ball % lanes] = _mean(values, count)
            centre = centres[ball // lanes, column, ball % lanes]  # As it was rounded.
            for at in range(count):
                sums[at] += abs(values[at] - centre) if norm == 1 else (values[at] - centre) ** 2
        for at in range(count):
            radii[ball] = max(radii[ball], sums[at] if norm == 1 else math.sqrt(sums[at]))
    return radii


@hot
def _mean(values: FloatArray, count: int) -> float:
    total = 0.0
    for at in range(count):
        total += values[at]
    return total / count


@compiled
def find_visitors(exponents: Array, limits: Array) -> tuple[IntArray, IntArray]:
    """The rows whose exponent is above a ball's limit, ball by ball; and where each ball's end."""
    lanes, ends = lane_count(limits), np.zeros(limits.size + 2, np.int64)
    visitors = np.empty(0, np.int64)
    for placing in (False, True):  # First they are counted.
        for row in range(len(exponents)):
            for first in range(0, limits.size, lanes):
                near = lanes_above(load(exponents, row * limits.size + first), load(limits, first))
                while near:
                    ball, near = first + lowest_bit(near), near & (near - 1)
                    if placing:
                        visitors[ends[ball + 1]] = row
                    ends[ball + 2 - placing] += 1
        if not placing:
            for ball in range(2, ends.size):
                ends[ball] += ends[ball - 1]
            visitors = np.empty(ends[-1], np.int64)
    return visitors, ends[:-1]
