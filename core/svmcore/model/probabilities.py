"""From a machine's score to the probability of its positive side, and from a row's to each class's."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray, writable
from svmcore.compute.compiled import brief, compiled
from svmcore.model.spec import Calibration, Isotonic, Measure, Sigmoid, Softmax

MAX_LOG_ODDS = 27.0  # Keeps a probability about 2e-12 away from 0 and from 1.


class Curves:
    """One calibration per machine, flattened for compiled code."""

    def __init__(self, calibrations: Sequence[Calibration]) -> None:
        steps = [curve for curve in calibrations if isinstance(curve, Isotonic)]
        self._lines = np.array(
            [(c.slope, c.intercept) if isinstance(c, Sigmoid) else (0.0, 0.0) for c in calibrations]
        )
        self._starts = np.cumsum(
            [0, *(len(c.scores) if isinstance(c, Isotonic) else 0 for c in calibrations)]
        )
        self._knots = np.array([score for curve in steps for score in curve.scores], dtype=np.float64)
        self._levels = np.array([level for curve in steps for level in curve.probabilities], dtype=np.float64)

    @property
    def operands(self) -> tuple[FloatArray, IntArray, FloatArray, FloatArray]:
        """The last arguments of `apply_curves`."""
        return self._lines.reshape(-1, 2), self._starts, self._knots, self._levels

    def __call__(self, scores: FloatArray) -> FloatArray:
        """Both are (rows, machines)."""
        if scores.shape[1] != len(self._lines):
            raise ValueError("there is one curve per column of scores")
        return apply_curves(writable(scores), self._lines, self._starts, self._knots, self._levels)


class Ramps:
    """A `Softmax`, flattened for compiled code."""

    def __init__(self, softmax: Softmax, measures: Sequence[Measure]) -> None:
        stretches = [
            (measures.index(measure), start, end - start, (high - low) / (end - start))
            for measure, ramp in softmax.ramps.items()
            for (start, low), (end, high) in pairwise(zip(ramp.values, ramp.logits, strict=True))
        ]
        self._stretches = np.array(stretches).reshape(-1, 4)
        self._offsets, self._gains = np.array(softmax.offsets), np.array(softmax.gains)

    def __call__(self, measures: FloatArray) -> FloatArray:
        """From rows by measures by classes, to rows by classes."""
        if not measures.shape[2] == self._offsets.size == self._gains.size:
            raise ValueError("there is one offset and one gain per class")
        return _softmax(measures, self._stretches, self._offsets, self._gains)


@compiled
def _softmax(
    measures: FloatArray, stretches: FloatArray, offsets: FloatArray, gains: FloatArray
) -> FloatArray:
    """stretches: one line each, holding its measure, start, length and slope."""
    out = np.empty((len(measures), offsets.size))
    for row in range(len(out)):
        own, highest, total = out[row], -math.inf, 0.0
        for at in range(own.size):
            own[at] = 0.0
        for line in stretches:
            values, start, length, slope = measures[row, int(line[0])], line[1], line[2], line[3]
            for at in range(own.size):
                own[at] += slope * min(max(values[at] - start, 0.0), length)
        for at in range(own.size):
            own[at] = offsets[at] + gains[at] * own[at]
            highest = max(highest, own[at])
        for at in range(own.size):
            own[at] = math.exp(max(own[at] - highest, -MAX_LOG_ODDS))
            total += own[at]
        for at in range(own.size):
            own[at] /= total
    return out


@brief
def apply_curves(
    scores: FloatArray, lines: FloatArray, starts: IntArray, knots: FloatArray, levels: FloatArray
) -> FloatArray:
    out = np.empty(scores.shape)
    for row in range(scores.shape[0]):
        for machine in range(scores.shape[1]):
            score, low, high = scores[row, machine], starts[machine], starts[machine + 1] - 1
            if high < low:
                log_odds = min(
                    max(lines[machine, 0] * score + lines[machine, 1], -MAX_LOG_ODDS), MAX_LOG_ODDS
                )
                out[row, machine] = 1.0 / (1.0 + math.exp(-log_odds))
                continue
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if knots[middle] <= score else (low, middle)
            share = max((score - knots[low]) / (knots[high] - knots[low]), 0.0) if high > low else 0.0
            between = min(levels[low] + share * (levels[high] - levels[low]), levels[high])
            out[row, machine] = between if share < 1.0 else levels[high]
    return out
