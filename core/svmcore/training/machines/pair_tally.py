"""Held-out results of one-vs-one machines that outnumber their rows, without a matrix of their scores.

Such a machine has a few support vectors, which would fill little of a vector. So here the lanes hold rows,
and each pair's score goes straight into the tallies of its two classes. `model/voting.py` defines them.
"""

from typing import Any

import numpy as np

from svmcore.base.arrays import Array, BoolArray, Csr, FloatArray, IntArray, Rows, csr_parts
from svmcore.compute.compiled import compiled, hot
from svmcore.compute.simd import (
    filled,
    lane_count,
    larger,
    load,
    multiply_add,
    smaller,
    store,
    where_above,
)
from svmcore.kernels.engine import fit_engine
from svmcore.kernels.operands import aligned_empty, lanes_of
from svmcore.kernels.spec import Kernel
from svmcore.training.machines.held_out import HeldOut

_KINDS = 6
_LEAD, _SECOND_LEAD, _SUM, _VOTES, _MARGIN, _IS_TRUE = range(_KINDS)  # The first three give the measures.
_VECTORS = 4  # Of rows, scored together so that a sum need not wait for its last term.
_BAND_CLASSES = 4  # These stay in the first-level cache while they meet all the later ones.


class PairTally:
    """One fit's machines, ready to score their own task's rows. Threads can share it."""

    def __init__(
        self, kernel: Kernel, rows: Rows, numbers: IntArray, coefficients: Csr, biases: FloatArray, count: int
    ) -> None:
        """`coefficients` are machines by `rows`, for the pairs of `count` classes."""
        self._engine, self._stream = fit_engine(kernel, rows, numbers)
        self._parts, self._biases, self._count = csr_parts(coefficients), biases, count
        self._row_count, self._support = numbers.size, np.flatnonzero(np.bincount(coefficients.indices))

    def held_out(self, chosen: IntArray, truth: IntArray, sampled: BoolArray) -> HeldOut:
        """As `HeldOut.of`, for the `chosen` rows, whose classes are `truth`."""
        lanes, count = lanes_of(np.float64), self._count
        step = _VECTORS * lanes
        values = aligned_empty((self._row_count, step), np.float64)
        tallies = aligned_empty((-(-chosen.size // step), count, _VECTORS, _KINDS, lanes), np.float64)
        tallies[..., :_SUM, :], tallies[..., _SUM:, :] = np.inf, 0.0
        steps, vectors, places = np.unravel_index(np.arange(chosen.size), (len(tallies), _VECTORS, lanes))
        tallies[steps, truth, vectors, _IS_TRUE, places] = 1.0
        whole_scores: list[FloatArray] = []
        for own, at in zip(tallies, range(0, chosen.size, step), strict=True):
            panels = self._engine.pack(self._stream, np.resize(chosen[at : at + step], step))
            self._engine.fill(self._stream, self._support, panels, values, self._support)
            kept = np.flatnonzero(sampled[at : at + step])
            scores = np.empty((kept.size, self._biases.size))
            _tally_pairs(*self._parts, self._biases, values, own, kept, scores)
            whole_scores.extend(scores)
        by_row = tallies.transpose(0, 2, 4, 3, 1).reshape(-1, _KINDS, count)[: chosen.size]
        votes, sums = by_row[:, _VOTES], by_row[:, _SUM]
        winners = np.where(votes == votes.max(axis=1, keepdims=True), sums, -np.inf).argmax(axis=1)
        sums /= count - 1
        return HeldOut.of_election(
            truth,
            winners,
            class_scores=by_row[:, _LEAD],
            margins=by_row[:, _MARGIN].copy(),
            affinities=sums[np.arange(chosen.size), winners],
            measures=by_row[:, :_VOTES],
            whole_scores=dict(zip(np.flatnonzero(sampled).tolist(), whole_scores, strict=True)),
        )


@compiled
def _tally_pairs(
    starts: IntArray,
    columns: Array,
    coefficients: FloatArray,
    biases: FloatArray,
    values: FloatArray,
    tallies: FloatArray,
    kept: IntArray,
    kept_scores: FloatArray,
) -> None:
    """Score some rows with every pair's machine, and add each score to both classes' tallies.

    values: kernel values, as training rows by these rows.
    tallies: classes by vectors by kinds by lanes.
    kept, kept_scores: some of the rows, and room for all their scores.
    """
    lanes, count = lane_count(values), len(tallies)
    scores, has_rows = np.empty(_VECTORS * lanes), np.zeros(count, np.bool_)
    for one in range(count):
        has_rows[one] = tallies[one, :, _IS_TRUE].any()
    for band in range(0, count, _BAND_CLASSES):
        for second in range(band + 1, count):
            for first in range(band, min(band + _BAND_CLASSES, second)):
                machine = first * (2 * count - first - 1) // 2 + second - first - 1
                _score(starts, columns, coefficients, machine, biases[machine], values, scores)
                for vector in range(_VECTORS):
                    here = (first * _VECTORS + vector) * _KINDS * lanes
                    there = (second * _VECTORS + vector) * _KINDS * lanes
                    score = load(scores, vector * lanes)
                    lost = where_above(0.0, score, 1.0, 0.0)
                    _tally(tallies, here, score, 1.0 - lost)
                    _tally(tallies, there, 0.0 - score, lost)
                    if has_rows[first] or has_rows[second]:
                        _note_margin(tallies, here, there, score)
                        _note_margin(tallies, there, here, 0.0 - score)
                for row in range(kept.size):
                    kept_scores[row, machine] = scores[kept[row]]


@hot
def _score(
    starts: IntArray,
    columns: Array,
    coefficients: FloatArray,
    machine: int,
    bias: float,
    values: FloatArray,
    out: FloatArray,
) -> None:
    lanes = lane_count(values)
    a = b = c = d = filled(values, bias)
    for entry in range(np.uint64(starts[machine]), np.uint64(starts[machine + 1])):
        at, factor = columns[entry] * _VECTORS * lanes, coefficients[entry]
        a = multiply_add(load(values, at), factor, a)
        b = multiply_add(load(values, at + lanes), factor, b)
        c = multiply_add(load(values, at + 2 * lanes), factor, c)
        d = multiply_add(load(values, at + 3 * lanes), factor, d)
    store(out, 0, a)
    store(out, lanes, b)
    store(out, 2 * lanes, c)
    store(out, 3 * lanes, d)


@hot
def _tally(tallies: FloatArray, own: int, margin: Any, vote: Any) -> None:
    """Count a margin over another class, for the class whose tallies start at `own`."""
    lanes = lane_count(tallies)
    lead, second = load(tallies, own + _LEAD * lanes), load(tallies, own + _SECOND_LEAD * lanes)
    store(tallies, own + _SECOND_LEAD * lanes, smaller(larger(lead, margin), second))
    store(tallies, own + _LEAD * lanes, smaller(lead, margin))
    store(tallies, own + _SUM * lanes, load(tallies, own + _SUM * lanes) + margin)
    store(tallies, own + _VOTES * lanes, load(tallies, own + _VOTES * lanes) + vote)


@hot
def _note_margin(tallies: FloatArray, own: int, other: int, margin: Any) -> None:
    """Keep the margin over the `other` class, in the lanes whose true class is `own`."""
    is_true, at = load(tallies, own + _IS_TRUE * lane_count(tallies)), other + _MARGIN * lane_count(tallies)
    store(tallies, at, where_above(is_true, 0.0, margin, load(tallies, at)))
