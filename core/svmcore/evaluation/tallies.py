"""Each figure as a function of sums over rows, so that one product gives it for many resamples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array, FloatArray
from svmcore.evaluation.outcomes import Outcomes


@dataclass(frozen=True, slots=True)
class Tally:
    table: Any
    """Dense or sparse: (rows, columns)."""
    figure: Callable[[FloatArray], FloatArray]
    """From column sums, (resamples, columns). NaN where it is undefined."""
    is_share: bool = False
    """Whether it is the share of rows that have 1 in the first column."""

    def value(self) -> float | None:
        value = float(self.figure(np.ones((1, self.table.shape[0])) @ self.table)[0])
        return value if np.isfinite(value) else None


def value_tallies(prediction: Prediction, truth: FloatArray) -> dict[str, Tally]:
    assert prediction.values is not None
    errors, lower, upper = prediction.values - truth, prediction.lower, prediction.upper
    squared = _ratio(errors**2)
    tallies = {
        "rmse": Tally(squared.table, lambda sums: np.sqrt(squared.figure(sums))),
        "mae": _ratio(np.abs(errors)),
    }
    if lower is not None and upper is not None:
        tallies["interval_coverage"] = _share((lower <= truth) & (truth <= upper))
        tallies["interval_mean_width"] = _ratio(upper - lower)
    return tallies


def label_tallies(outcomes: Outcomes, other_classes: Sequence[str]) -> dict[str, Tally]:
    """Macro F1 is over the classes that either model knows, and losses over those that both know.

    A row's topics stay together in a resample, since they are not independent.
    """
    accuracy, macro_f1 = _share(outcomes.exact()), _macro_f1(outcomes, other_classes)
    answered = outcomes.by_row(outcomes.decisions) != Decision.DONT_KNOW.value
    tallies = {"accuracy": accuracy, "macro_f1": macro_f1, "coverage": _share(answered[:, 0])}
    if outcomes.multilabel:
        sizes = outcomes.members.sum(axis=1) + outcomes.selected.sum(axis=1)
        sizes += np.bincount(np.array([row for row, _ in outcomes.unknown], np.int64), minlength=sizes.size)
        micro_f1 = _ratio(2 * (outcomes.members & outcomes.selected).sum(axis=1), sizes)
        coverage = _ratio(answered.mean(axis=1))
        tallies = {"micro_f1": micro_f1, "macro_f1": macro_f1, "accuracy": accuracy, "coverage": coverage}
    mistakes = (answered & outcomes.by_row(outcomes.wrong)).sum(axis=1)
    tallies["error_when_answered"] = _ratio(mistakes, answered.sum(axis=1))
    losses, counted = outcomes.losses(np.isin(outcomes.classes, other_classes))
    return tallies | {name: _ratio(by_row * counted, counted) for name, by_row in losses.items()}


def _divide(part: FloatArray, whole: Array) -> FloatArray:
    return np.asarray(np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0))


def _ratio(part: Array, whole: Array | None = None) -> Tally:
    table = np.column_stack([part, np.ones(part.size) if whole is None else whole]).astype(np.float64)
    return Tally(table, lambda sums: _divide(sums[:, 0], sums[:, 1]))


def _share(flags: Array) -> Tally:
    return replace(_ratio(flags), is_share=True)


def _macro_f1(outcomes: Outcomes, other_classes: Sequence[str]) -> Tally:
    codes = {label: code for code, label in enumerate(dict.fromkeys((*outcomes.classes, *other_classes)))}
    padding = (0, 0), (0, len(codes) - len(outcomes.classes))
    members, given = np.pad(outcomes.members, padding), np.pad(outcomes.selected, padding)
    for row, label in outcomes.unknown:
        if label in codes:
            members[row, codes[label]] = True

    def figure(sums: FloatArray) -> FloatArray:
        hits, rows, selected = np.split(sums, 3, axis=1)
        counted = (rows if outcomes.multilabel else rows + selected) > 0
        return _divide((2.0 * hits / (rows + selected).clip(min=1.0)).sum(axis=1), counted.sum(axis=1))

    return Tally(sparse.csr_array(np.hstack([members & given, members, given])).astype(float), figure)
