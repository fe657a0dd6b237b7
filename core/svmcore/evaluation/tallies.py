"""Each figure as a function of sums over rows, so that one product gives it for many resamples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array, Csr, FloatArray

_LEAST_CHANCE = np.finfo(np.float64).eps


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
    assert prediction.labels is not None
    assert prediction.decisions is not None
    right = prediction.labels == np.array(truth, object)
    answered = prediction.decisions != Decision.DONT_KNOW.value
    either = sorted({*classes, *other_classes})
    members, given = (_members([(one,) for one in of], either) for of in (truth, prediction.labels))
    tallies = {
        "accuracy": _share(right),
        "macro_f1": _macro_f1(members, given, needs_rows=False),
        "coverage": _share(answered),
        "error_when_answered": _ratio(answered & ~right, answered),
    }
    chances = prediction.class_probabilities
    if chances is None and prediction.probabilities is not None:
        chances = np.column_stack([1.0 - prediction.probabilities, prediction.probabilities])
    if chances is not None:
        shared = {label: code for code, label in enumerate(classes) if label in other_classes}
        codes = np.array([shared.get(label, -1) for label in truth])
        known, of_truth = codes >= 0, chances[np.arange(len(truth)), codes]
        squares = (chances**2).sum(axis=1) - 2.0 * of_truth + 1.0
        tallies["log_loss"] = _ratio(-np.log(of_truth.clip(min=_LEAST_CHANCE)) * known, known)
        tallies["brier"] = _ratio(squares * known / (2.0 if len(classes) == 2 else 1.0), known)
    return tallies


def topic_tallies(
    prediction: Prediction, truth: Sequence[Sequence[str]], other_topics: Sequence[str]
) -> dict[str, Tally]:
    """As `class_tallies`. A row's topics stay together in a resample, since they are not independent."""
    selected, decisions, topics = prediction.class_selected, prediction.class_decisions, prediction.classes
    assert selected is not None
    assert decisions is not None
    either = [*topics, *sorted(set(other_topics) - set(topics))]
    members, given = _members(truth, either), sparse.csr_array(selected)
    given.resize(members.shape)
    own = members[:, : len(topics)].astype(np.bool_).toarray()
    hits, answered = (own & selected).sum(axis=1), decisions != Decision.DONT_KNOW.value
    sizes = np.array([len(set(row)) for row in truth]) + selected.sum(axis=1)
    tallies = {
        "micro_f1": _ratio(2 * hits, sizes),
        "macro_f1": _macro_f1(members, given, needs_rows=True),
        "accuracy": _share(2 * hits == sizes),
        "coverage": _ratio(answered.mean(axis=1)),
        "error_when_answered": _ratio((answered & (own != selected)).sum(axis=1), answered.sum(axis=1)),
    }
    chances, shared = prediction.class_probabilities, np.isin(topics, other_topics)
    if chances is not None and shared.any():
        of_truth = np.where(own, chances, 1.0 - chances)[:, shared]
        tallies["log_loss"] = _ratio(-np.log(of_truth.clip(min=_LEAST_CHANCE)).mean(axis=1))
        tallies["brier"] = _ratio(((1.0 - of_truth) ** 2).mean(axis=1))
    return tallies


def _members(rows: Sequence[Sequence[str]], classes: Sequence[str]) -> Csr:
    codes = {label: code for code, label in enumerate(classes)}
    pairs = [(row, codes[label]) for row, own in enumerate(rows) for label in set(own) if label in codes]
    places = np.array(pairs, np.int64).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(pairs)), tuple(places)), shape=(len(rows), len(classes)))


def _divide(part: FloatArray, whole: Array) -> FloatArray:
    return np.asarray(np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0))


def _ratio(part: Array, whole: Array | None = None) -> Tally:
    table = np.column_stack([part, np.ones(part.size) if whole is None else whole]).astype(np.float64)
    return Tally(table, lambda sums: _divide(sums[:, 0], sums[:, 1]))


def _share(flags: Array) -> Tally:
    ratio = _ratio(flags)
    return Tally(ratio.table, ratio.figure, is_share=True)


def _macro_f1(members: Csr, given: Csr, *, needs_rows: bool) -> Tally:
    def figure(sums: FloatArray) -> FloatArray:
        hits, rows, selected = np.split(sums, 3, axis=1)
        counted = (rows if needs_rows else rows + selected) > 0
        return _divide((2.0 * hits / (rows + selected).clip(min=1.0)).sum(axis=1), counted.sum(axis=1))

    return Tally(sparse.hstack([members.multiply(given), members, given], "csr", np.float64), figure)
