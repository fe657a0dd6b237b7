"""What each task makes of its machines' scores."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmcore.arrays import Array, FloatArray
from svmcore.errors import InvalidFieldError
from svmcore.model.decisions import Bounds, Override, decide
from svmcore.model.prediction import Prediction
from svmcore.model.probabilities import Curves
from svmcore.model.spec import Intervals, ModelSpec, Voting
from svmcore.model.voting import Election


class Answerer:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._labels = spec, np.array(spec.classes, dtype=object)
        self._bounds = tuple(stored.bounds() for stored in spec.bounds)
        self._curves = Curves(spec.calibration) if spec.calibration else None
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

    def _binary(self, scores: FloatArray, override: Override | None, reasons: Array | None) -> Prediction:
        (bounds,), certified = self._applied(override)
        own = scores[:, 0]
        return Prediction(
            labels=self._labels[(own >= 0.0 if self._spec.zero_is_positive else own > 0.0).view(np.uint8)],
            decisions=decide(own, bounds.yes_above, bounds.no_below),
            scores=own,
            probabilities=self._curves(scores)[:, 0] if self._curves else None,
            positive_label=self._spec.positive_label,
            bounds=bounds,
            reasons=reasons,
            certified=certified,
        )

    def _multiclass(self, scores: FloatArray, override: Override | None, reasons: Array | None) -> Prediction:
        (bounds,), certified = self._applied(override)
        winners, class_scores = self._election(scores)
        chances = self._election.probabilities(scores, self._curves)
        chosen = np.arange(winners.size), winners
        return Prediction(
            labels=self._labels[winners],
            decisions=decide(class_scores[chosen], bounds.yes_above, -math.inf),
            scores=class_scores[chosen],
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
            class_selected=scores >= 0.0,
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


def half_widths(intervals: Intervals, scores: FloatArray) -> FloatArray:
    half = np.interp(scores[:, 0], intervals.values, intervals.half_widths)
    return np.asarray(
        half if intervals.factor_range is None else half * scores[:, 1].clip(*intervals.factor_range)
    )
