"""What each task makes of its machines' scores."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmcore.answers.decisions import Bounds, Override, decide, is_positive
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray, writable
from svmcore.compute.compiled import brief, hot
from svmcore.errors import InvalidFieldError
from svmcore.model.probabilities import Curves
from svmcore.model.spec import Intervals, ModelSpec, Voting
from svmcore.model.voting import Election

_decide, _is_positive = hot(decide), hot(is_positive)


class Answerer:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._labels = spec, np.array(spec.classes, dtype=object)
        self._bounds = tuple(stored.bounds() for stored in spec.bounds)
        self._curves = Curves(spec.calibration) if spec.calibration else None
        self._positive_label = spec.positive_label
        self._election = Election(spec.voting or Voting(), len(spec.classes))
        self.answer: Callable[[FloatArray, Override | None, Array | None], Prediction] = {
            "binary": self._binary,
            "one-class": self._binary,
            "multiclass": self._multiclass,
            "multilabel": self._multilabel,
            "regression": self._regression,
        }[spec.task]
        """From scores, as rows by machines. The last argument is passed on as `reasons`."""

    def _applied(self, override: Override | None) -> tuple[tuple[Bounds, ...], bool]:
        """The bounds in force, and whether they carry the guarantee."""
        if override is None:
            return self._bounds, self._spec.guarantee is not None
        return tuple(map(override.apply, self._bounds)), False

    def borderline(self, scores: FloatArray, errors: FloatArray, override: Override | None) -> BoolArray:
        """The rows whose label or decision could differ, if each machine's score were off by its error."""
        task, bounds = self._spec.task, self._applied(override)[0]
        if task == "regression":
            return np.zeros(len(scores), np.bool_)
        if task != "multiclass":
            edges = np.array([(one.yes_above, one.no_below, 0.0) for one in bounds])
            return np.asarray((np.abs(scores[:, :, None] - edges) <= errors[:, None]).any(axis=(1, 2)))
        if self._spec.voting and self._spec.voting.curves:  # Any score may then change the winner.
            return np.ones(len(scores), np.bool_)
        # A class that surely beats every other wins, whatever those do among themselves.
        best, reach = self._election(scores)[1].max(axis=1), 2.0 * errors.max()
        return np.asarray((best <= reach) | (np.abs(best - bounds[0].yes_above) <= reach))

    def _binary(self, scores: FloatArray, override: Override | None, reasons: Array | None) -> Prediction:
        (bounds,), certified = self._applied(override)
        own = scores[:, 0]
        sides, decisions = _sides_and_decisions(
            writable(scores), self._spec.zero_is_positive, float(bounds.yes_above), float(bounds.no_below)
        )
        return Prediction(
            labels=self._labels[sides],
            decisions=decisions,
            scores=own,
            probabilities=self._curves(scores)[:, 0] if self._curves else None,
            positive_label=self._positive_label,
            bounds=bounds,
            reasons=reasons,
            certified=certified,
        )

    def _multiclass(self, scores: FloatArray, override: Override | None, reasons: Array | None) -> Prediction:
        (bounds,), certified = self._applied(override)
        winners, class_scores = self._election(scores)
        chances = self._election.probabilities(scores, self._curves)
        chosen = np.arange(winners.size), winners
        best = class_scores[chosen]
        return Prediction(
            labels=self._labels[winners],
            decisions=_sides_and_decisions(best[:, None], True, float(bounds.yes_above), -math.inf)[1],
            scores=best,
            probabilities=None if chances is None else chances[chosen],
            bounds=replace(bounds, no_below=-math.inf),
            reasons=reasons,
            certified=certified,
            classes=self._spec.classes,
            class_scores=class_scores,
            class_probabilities=chances,
        )

    def _multilabel(self, scores: FloatArray, override: Override | None, reasons: Array | None) -> Prediction:
        bounds, certified = self._applied(override)
        yes_above, no_below = np.array([(one.yes_above, one.no_below) for one in bounds]).T
        return Prediction(
            reasons=reasons,
            certified=certified,
            classes=self._spec.classes,
            class_scores=scores,
            class_probabilities=self._curves(scores) if self._curves else None,
            class_selected=is_positive(scores),
            class_decisions=decide(scores, yes_above, no_below),
            class_bounds=bounds,
        )

    def _regression(self, scores: FloatArray, override: Override | None, reasons: Array | None) -> Prediction:
        if override is not None:
            raise InvalidFieldError(
                "t", "a regression model makes no decisions", "leave t and the bounds unset"
            )
        values = np.ascontiguousarray(scores[:, 0])
        if self._spec.intervals is None:
            return Prediction(reasons=reasons, values=values)
        half = half_widths(self._spec.intervals, scores)
        return Prediction(reasons=reasons, values=values, lower=values - half, upper=values + half)


@brief
def _sides_and_decisions(
    scores: FloatArray, zero_is_positive: bool, yes_above: float, no_below: float
) -> tuple[IntArray, Array]:
    """For one machine: `is_positive` and `decide` in a single call, which costs one row far less."""
    sides, decisions = np.empty(len(scores), np.int64), np.empty(len(scores), np.uint8)
    for row in range(len(scores)):
        sides[row] = _is_positive(scores[row, 0], zero_is_positive)
        decisions[row] = _decide(scores[row, 0], yes_above, no_below)
    return sides, decisions


def half_widths(intervals: Intervals, scores: FloatArray) -> FloatArray:
    half = np.interp(scores[:, 0], intervals.values, intervals.half_widths)
    return np.asarray(
        half if intervals.factor_range is None else half * scores[:, 1].clip(*intervals.factor_range)
    )
