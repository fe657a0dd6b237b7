"""The numbers behind the curves. Each has a bounded number of points, however many rows there are."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.evaluation.counts import break_even_hits

_POINTS, _BINS = 120, 10
_Z = 1.959964  # The normal distribution's 97.5th percentile.


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranking:
    """One class against the rest as a threshold falls. The three summaries use every score."""

    recall: FloatArray
    precision: FloatArray
    false_positive_rate: FloatArray
    break_even: float
    average_precision: float
    auc: float

    @classmethod
    def of(cls, scores: FloatArray, members: BoolArray) -> Self | None:
        """None unless there are both members and others."""
        inside, outside = np.sort(scores[members]), np.sort(scores[~members])
        if not inside.size or not outside.size:
            return None
        # Precision is settled among the highest scores, so those are sampled most densely.
        top = np.geomspace(1, outside.size, _POINTS).astype(np.int64)
        cuts = np.unique(np.concatenate([_spread(inside), _spread(outside), outside[-top]]))[::-1]
        hits, false = _at_least(inside, cuts), _at_least(outside, cuts)
        own, rivals = _at_least(inside, inside), _at_least(outside, inside)
        beaten = outside.size - (rivals + _above(outside, inside)) / 2.0
        return cls(
            recall=hits / inside.size,
            precision=hits / (hits + false),
            false_positive_rate=false / outside.size,
            break_even=break_even_hits(scores, members) / inside.size,
            average_precision=float(np.mean(own / (own + rivals))),
            auc=float(beaten.mean() / outside.size),
        )


class Abstention:
    """What is answered, and wrongly, when only strengths above t get an answer."""

    def __init__(self, strengths: FloatArray, wrong: BoolArray) -> None:
        self._all, self._wrong = np.sort(strengths), np.sort(strengths[wrong])

    def steps(self) -> FloatArray:
        """Values of t from 0 up, which between them trace the whole curve."""
        return np.unique(np.concatenate([[0.0], _spread(self._all), _spread(self._wrong)]).clip(min=0.0))

    def at(self, t: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Those of `t` that leave any answer, each with its coverage and its error when answered."""
        t = t[t < self._all[-1]]
        answered = _above(self._all, t)
        return t, answered / self._all.size, _above(self._wrong, t) / answered


@dataclass(frozen=True, slots=True, kw_only=True)
class Reliability:
    """The bins of probability that have rows. `low` and `high` are a 95% Wilson interval."""

    predicted: FloatArray
    observed: FloatArray
    low: FloatArray
    high: FloatArray

    @classmethod
    def of(cls, probabilities: FloatArray, events: BoolArray) -> Self:
        bins = np.minimum((probabilities * _BINS).astype(np.int64), _BINS - 1)
        counts = np.bincount(bins, minlength=_BINS)
        used = counts > 0
        count = counts[used]
        observed = np.bincount(bins[events], minlength=_BINS)[used] / count
        centre = (observed * count + _Z**2 / 2.0) / (count + _Z**2)
        half = _Z * np.sqrt(count * observed * (1.0 - observed) + _Z**2 / 4.0) / (count + _Z**2)
        predicted = np.bincount(bins, probabilities, _BINS)[used] / count
        return cls(predicted=predicted, observed=observed, low=centre - half, high=centre + half)


def _spread(ordered: FloatArray) -> FloatArray:
    return ordered[np.linspace(0, ordered.size - 1, min(_POINTS, ordered.size)).round().astype(np.int64)]


def _at_least(ordered: FloatArray, cuts: Array) -> IntArray:
    return ordered.size - np.searchsorted(ordered, cuts, side="left")


def _above(ordered: FloatArray, cuts: Array) -> IntArray:
    return ordered.size - np.searchsorted(ordered, cuts, side="right")
