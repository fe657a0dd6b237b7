"""One side's bound, by fixed-sequence testing with the exact binomial test.

The order of the tests is settled before the test rows are seen, and the walk stops at its first failure.
So a bound whose true error is above the target is kept only if the first such bound passes by luck.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray

_CANDIDATES = 100
_MOST_ROWS = 10**8


@dataclass(frozen=True, slots=True)
class SideRows:
    """One side's view of some rows: a row is answered if its strength exceeds the bound."""

    strengths: FloatArray
    wrong: BoolArray
    """Whether this side's answer would be wrong."""

    def counts(self, bounds: FloatArray) -> tuple[IntArray, IntArray]:
        """The answers at each bound, and the wrong ones."""
        answered, wrong = (
            part.size - np.searchsorted(np.sort(part), bounds, side="right")
            for part in (self.strengths, self.strengths[self.wrong])
        )
        return answered, wrong


def walk(choosing: SideRows, testing: SideRows, target: float, risk: float) -> float:
    """The loosest bound that passes, or infinity. The chance that it breaks `target` is at most `risk`."""
    bounds = _candidates(choosing)
    answered, wrong = choosing.counts(bounds)
    scale = testing.strengths.size / max(choosing.strengths.size, 1)
    bounds = bounds[p_values(answered * scale, wrong * scale, target).argmin() :]
    passed = int(np.logical_and.accumulate(p_values(*testing.counts(bounds), target) <= risk).sum())
    return float(bounds[passed - 1]) if passed else math.inf


def p_values(answered: Array, wrong: Array, target: float) -> FloatArray:
    """The chance of so few wrong answers, were the error `target`. Expected counts may be fractions."""
    right = answered - wrong
    return np.where(right > 0, betainc(np.where(right > 0, right, 1.0), wrong + 1.0, 1.0 - target), 1.0)


def faultless_answers(target: float, risk: float) -> int:
    """The fewest answers that can pass."""
    return math.ceil(min(math.log(risk) / math.log1p(-target), 1e18))


def rows_needed(choosing: SideRows, tested: int, target: float, risk: float) -> int | None:
    """About how many test rows, more than `tested`, would probably pass. None if no candidate looks good."""
    answered, wrong = choosing.counts(_candidates(choosing))
    errors = (wrong + 0.5) / (answered + 1.0)  # A few faultless rows do not show an error of 0.
    shares, errors = answered[errors < target] / max(choosing.strengths.size, 1), errors[errors < target]
    rows = tested
    while errors.size and rows < _MOST_ROWS:
        rows = int(float(f"{rows * 1.2 + 10:.2g}"))
        expected = rows * shares * errors
        if p_values(rows * shares, expected + np.sqrt(expected), target).min() <= risk:  # With some bad luck.
            return rows
    return None


def _candidates(choosing: SideRows) -> FloatArray:
    """Quantiles of this side's strengths, from the strictest down to 0."""
    own = choosing.strengths[choosing.strengths > 0.0]
    quantiles = np.quantile(own, np.arange(1, _CANDIDATES) / _CANDIDATES) if own.size else own
    return np.unique(np.append(quantiles, 0.0))[::-1]
