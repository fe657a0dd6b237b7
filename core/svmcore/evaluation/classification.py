"""How well a classifier's answers match the true labels. A share of no rows is None."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import BoolArray, FloatArray, IntArray
from svmcore.errors import InputError
from svmcore.evaluation.counts import Retrieval, check_unknown, decision_shares, mean

_UNKNOWN = -1


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassMetrics:
    """One class against the rest, by the label that every row is given."""

    rows: int
    precision: float | None
    recall: float | None
    f1: float | None
    break_even: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicMetrics(ClassMetrics):
    """A topic has decisions of its own."""

    coverage: float | None
    error_when_answered: float | None
    error_when_yes: float | None
    error_when_no: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    """`coverage` and the three errors judge decisions; the rest do not depend on the bounds.

    For a multilabel model those four, `log_loss` and `brier` are over row-topic pairs, and `accuracy` is
    the share of rows with exactly the right topics.
    """

    rows: int
    accuracy: float
    coverage: float | None
    error_when_answered: float | None
    error_when_yes: float | None
    error_when_no: float | None
    log_loss: float | None
    """Like `brier`, over the labels that the model knows; None without probabilities."""
    brier: float | None
    micro_f1: float | None
    macro_f1: float | None
    break_even: float | None
    per_class: dict[str, ClassMetrics]
    warnings: tuple[str, ...]


def evaluate_classes(prediction: Prediction, labels: Sequence[str], classes: Sequence[str]) -> Evaluation:
    """For one label a row. Two `classes` are the negative label, then the positive."""
    scores, decisions = prediction.scores, prediction.decisions
    if prediction.labels is None or scores is None or decisions is None:
        raise InputError("these answers have no labels")
    truth, given = _codes(labels, classes), _codes(prediction.labels, classes)
    known = truth != _UNKNOWN
    warnings = check_unknown(compress(labels, ~known), len(labels), "rows", classes)
    by_class = (-scores, scores) if prediction.class_scores is None else prediction.class_scores.T
    counts = [Retrieval.of(truth == code, given == code, column) for code, column in enumerate(by_class)]
    per_class = {
        label: ClassMetrics(rows=count.rows, **count.shares())
        for label, count in zip(classes, counts, strict=True)
    }
    log_loss = brier = None
    if prediction.class_probabilities is not None:
        log_loss, brier = _multiclass_losses(truth[known], prediction.class_probabilities[known])
    elif prediction.probabilities is not None:
        log_loss, brier = _binary_losses(truth[known] == 1, prediction.probabilities[known])
    micro = Retrieval.pooled(counts, int((~known).sum())).shares()
    return Evaluation(
        rows=len(labels),
        accuracy=float(np.mean(truth == given)),
        **decision_shares(decisions, truth != given),
        log_loss=log_loss,
        brier=brier,
        micro_f1=micro["f1"],
        macro_f1=mean([of.f1 for of in per_class.values() if of.f1 is not None]),
        break_even=micro["break_even"],
        per_class=per_class,
        warnings=warnings,
    )


def evaluate_topics(prediction: Prediction, labels: Sequence[Sequence[str]]) -> Evaluation:
    """For any number of topics a row. `macro_f1` is over the model's topics that have rows here."""
    scores, selected, decisions = (
        prediction.class_scores,
        prediction.class_selected,
        prediction.class_decisions,
    )
    if scores is None or selected is None or decisions is None:
        raise InputError("these answers have no topics")
    topics = prediction.classes
    pairs = [(row, topic) for row, own in enumerate(labels) for topic in dict.fromkeys(own)]
    rows, codes = np.array([row for row, _ in pairs], np.int64), _codes([name for _, name in pairs], topics)
    known = codes != _UNKNOWN
    unknown = [pairs[at][1] for at in np.flatnonzero(~known)]
    warnings = check_unknown(unknown, len(pairs), "row-topic pairs", topics)
    members = np.zeros(scores.shape, np.bool_)
    members[rows[known], codes[known]] = True
    wrong = members != selected
    exact = ~wrong.any(axis=1)
    exact[rows[~known]] = False

    counts = list(map(Retrieval.of, members.T, selected.T, scores.T))
    per_class: dict[str, ClassMetrics] = {
        topic: TopicMetrics(rows=count.rows, **count.shares(), **decision_shares(decided, missed))
        for topic, count, decided, missed in zip(topics, counts, decisions.T, wrong.T, strict=True)
    }
    chances, micro = prediction.class_probabilities, Retrieval.pooled(counts, len(unknown)).shares()
    log_loss, brier = (None, None) if chances is None else _binary_losses(members, chances)
    return Evaluation(
        rows=len(labels),
        accuracy=float(exact.mean()),
        **decision_shares(decisions, wrong),
        log_loss=log_loss,
        brier=brier,
        micro_f1=micro["f1"],
        macro_f1=mean([of.f1 or 0.0 for of in per_class.values() if of.rows]),
        break_even=micro["break_even"],
        per_class=per_class,
        warnings=warnings,
    )


def _binary_losses(members: BoolArray, chances: FloatArray) -> tuple[float, float]:
    of_truth = np.where(members, chances, 1.0 - chances)
    return _log_loss(of_truth), float(np.mean((1.0 - of_truth) ** 2))


def _multiclass_losses(truth: IntArray, chances: FloatArray) -> tuple[float, float]:
    """The Brier score sums over the classes, so it runs from 0 to 2."""
    of_truth = chances[np.arange(truth.size), truth]
    return _log_loss(of_truth), float(np.mean((chances**2).sum(axis=1) - 2.0 * of_truth + 1.0))


def _log_loss(of_truth: FloatArray) -> float:
    return float(-np.log(of_truth.clip(min=np.finfo(np.float64).eps)).mean())


def _codes(labels: Collection[str], classes: Sequence[str]) -> IntArray:
    codes = {label: code for code, label in enumerate(classes)}
    return np.fromiter((codes.get(label, _UNKNOWN) for label in labels), np.int64, len(labels))
