"""Intervals for one model's figures. Those for a difference between two models are in `paired`."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import special

from svmcore.base.arrays import FloatArray

Interval: TypeAlias = tuple[float, float]
RateInterval: TypeAlias = Callable[[float, float, float], Interval]
"""From the failures, the rows, and the chance that each end may have of being wrong."""

LEVEL = 0.95
"""Of the two-sided intervals that describe a figure. A verdict has its promise's confidence."""
MIN_APPROXIMATE_ROWS = 30
_TAIL = (1.0 - LEVEL) / 2.0


def exact_interval(count: float, rows: float, risk: float = _TAIL) -> Interval:
    """Clopper and Pearson's. It holds for one look, at a number of rows that the outcome did not choose."""
    lower = special.betaincinv(count, rows - count + 1, risk) if count > 0 else 0.0
    upper = 1.0 - special.betaincinv(rows - count, count + 1, risk) if count < rows else 1.0
    return float(lower), float(upper)


def rate_interval(parts: FloatArray, wholes: FloatArray) -> Interval | None:
    """For sum(parts) / sum(wholes), with an entry for each independent draw.

    It is exact if each draw is one case. If a draw holds several, such as a row's topics or its copies, it
    is the exact one for as many cases as would vary this much (Korn and Graubard 1998).
    """
    if not (total := wholes.sum()):
        return None
    rate = parts.sum() / total
    spread = ((parts - rate * wholes) ** 2).sum()
    cases = min(total, total**2 * rate * (1.0 - rate) / spread) if spread else total**2 / (wholes**2).sum()
    return exact_interval(rate * cases, cases)


def mean_interval(parts: FloatArray, wholes: FloatArray) -> Interval | None:
    """Student's, for a mean of sizes. The arguments are as for `rate_interval`."""
    if (draws := np.count_nonzero(wholes)) < MIN_APPROXIMATE_ROWS:
        return None
    mean = parts.sum() / wholes.sum()
    error = np.sqrt(((parts - mean * wholes) ** 2).sum() * draws / (draws - 1)) / wholes.sum()
    half = special.stdtrit(draws - 1, 1.0 - _TAIL) * error
    return max(0.0, float(mean - half)), float(mean + half)
