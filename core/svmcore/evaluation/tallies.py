"""Each figure as a function of sums over rows, so that one product gives it for many resamples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array, Csr, FloatArray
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


def class_tallies(
    prediction: Prediction, truth: Sequence[str], classes: Sequence[str], other_classes: Sequence[str]
) -> dict[str, Tally]:
    """Macro F1 is over the classes that either model knows, and losses over those that both know."""
    outcomes = Outcomes.of_classes(prediction, truth, classes)
    members = _members([(one,) for one in truth], classes, other_classes)
    answered = outcomes.decisions != Decision.DONT_KNOW.value
    shared = np.asarray(outcomes.members[:, np.isin(classes, other_classes)].any(axis=1))
    return {
        "accuracy": _share(outcomes.exact()),
        "macro_f1": _macro_f1(members, outcomes, needs_rows=False),
        "coverage": _share(answered),
        "error_when_answered": _ratio(answered & outcomes.wrong, answered),
    } | {name: _ratio(by_row * shared, shared) for name, by_row in outcomes.class_losses().items()}


def topic_tallies(
    prediction: Prediction, truth: Sequence[Sequence[str]], other_topics: Sequence[str]
) -> dict[str, Tally]:
    """As `class_tallies`. A row's topics stay together in a resample, since they are not independent."""
    outcomes, topics = Outcomes.of_topics(prediction, truth), prediction.classes
    answered = outcomes.by_row(outcomes.decisions) != Decision.DONT_KNOW.value
    wrong, shared = outcomes.by_row(outcomes.wrong), np.isin(topics, other_topics)
    hits = (outcomes.members & outcomes.selected).sum(axis=1)
    sizes = np.array([len(set(row)) for row in truth]) + outcomes.selected.sum(axis=1)
    losses = outcomes.topic_losses(shared) if shared.any() else {}
    return {
        "micro_f1": _ratio(2 * hits, sizes),
        "macro_f1": _macro_f1(_members(truth, topics, other_topics), outcomes, needs_rows=True),
        "accuracy": _share(outcomes.exact()),
        "coverage": _ratio(answered.mean(axis=1)),
        "error_when_answered": _ratio((answered & wrong).sum(axis=1), answered.sum(axis=1)),
    } | {name: _ratio(by_row) for name, by_row in losses.items()}


def _members(rows: Sequence[Sequence[str]], classes: Sequence[str], others: Sequence[str]) -> Csr:
    """Rows by `classes`, and then by the `others` that are not among them."""
    codes = {label: code for code, label in enumerate(dict.fromkeys((*classes, *others)))}
    pairs = [(row, codes[label]) for row, own in enumerate(rows) for label in set(own) if label in codes]
    places = np.array(pairs, np.int64).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(pairs)), tuple(places)), shape=(len(rows), len(codes)))


def _divide(part: FloatArray, whole: Array) -> FloatArray:
    return np.asarray(np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0))


def _ratio(part: Array, whole: Array | None = None) -> Tally:
    table = np.column_stack([part, np.ones(part.size) if whole is None else whole]).astype(np.float64)
    return Tally(table, lambda sums: _divide(sums[:, 0], sums[:, 1]))


def _share(flags: Array) -> Tally:
    return replace(_ratio(flags), is_share=True)


def _macro_f1(members: Csr, outcomes: Outcomes, *, needs_rows: bool) -> Tally:
    given = sparse.csr_array(outcomes.selected)
    given.resize(members.shape)

    def figure(sums: FloatArray) -> FloatArray:
        hits, rows, selected = np.split(sums, 3, axis=1)
        counted = (rows if needs_rows else rows + selected) > 0
        return _divide((2.0 * hits / (rows + selected).clip(min=1.0)).sum(axis=1), counted.sum(axis=1))

    return Tally(sparse.hstack([members.multiply(given), members, given], "csr", np.float64), figure)
