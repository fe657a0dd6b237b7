"""How well a classifier's answers match the true labels. A share of no rows is None."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from svmcore.arrays import BoolArray, FloatArray, IntArray
from svmcore.errors import InputError
from svmcore.labels import listed
from svmcore.model.decisions import Decision
from svmcore.model.prediction import Prediction

_UNKNOWN = -1
_POSITIVE = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassMetrics:
    """One class against the rest, by the label that every row is given."""

    rows: int
    precision: float | None
    recall: float | None
    f1: float | None
    break_even: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    """`coverage` and the three errors judge decisions; the rest do not depend on the bounds."""

    rows: int
    accuracy: float
    coverage: float
    error_when_answered: float | None
    error_when_yes: float | None
    error_when_no: float | None
    log_loss: float | None
    """Like `brier`, over the rows whose label the model knows; None without probabilities."""
    brier: float | None
    micro_f1: float
    macro_f1: float
    break_even: float
    per_class: dict[str, ClassMetrics]
    warnings: tuple[str, ...]


def evaluate_binary(
    prediction: Prediction, labels: NDArray[np.object_], classes: Sequence[str]
) -> Evaluation:
    """Measure `prediction` against the true `labels`. `classes` is the negative label, then the positive."""
    scores, decisions = prediction.scores, prediction.decisions
    if prediction.labels is None or scores is None or decisions is None or len(labels) != len(prediction):
        raise InputError("evaluation needs a classifier's answers, and one true label for each")
    truth, given = _codes(labels, classes), _codes(prediction.labels, classes)
    known, wrong = truth != _UNKNOWN, truth != given
    warnings = _check_unknown(labels[~known], len(labels), classes)

    precision, recall, f1, class_rows = metrics.precision_recall_fscore_support(
        truth, given, labels=range(len(classes)), zero_division=np.nan
    )
    hits = [break_even_hits(score, truth == code) for code, score in enumerate((-scores, scores))]
    per_class = {
        label: ClassMetrics(
            rows=int(class_rows[code]),
            precision=_defined(precision[code]),
            recall=_defined(recall[code]),
            f1=_defined(f1[code]),
            break_even=hits[code] / int(class_rows[code]) if class_rows[code] else None,
        )
        for code, label in enumerate(classes)
    }

    log_loss = brier = None
    if prediction.probabilities is not None:
        positive, probabilities = truth[known] == _POSITIVE, prediction.probabilities[known]
        log_loss = float(metrics.log_loss(positive, probabilities, labels=[False, True]))
        brier = float(metrics.brier_score_loss(positive, probabilities, pos_label=True))

    answered, accuracy = decisions != Decision.DONT_KNOW, float(np.mean(~wrong))
    return Evaluation(
        rows=len(labels),
        accuracy=accuracy,
        coverage=float(answered.mean()),
        error_when_answered=_share(wrong[answered]),
        error_when_yes=_share(wrong[decisions == Decision.YES]),
        error_when_no=_share(wrong[decisions == Decision.NO]),
        log_loss=log_loss,
        brier=brier,
        micro_f1=accuracy,  # With one label a row, each miss is one false positive and one false negative.
        macro_f1=float(np.nanmean(f1)),
        break_even=sum(hits) / int(known.sum()),
        per_class=per_class,
        warnings=warnings,
    )


def break_even_hits(scores: FloatArray, members: BoolArray) -> float:
    """The members among the top k scores, where k is the number of members: there precision equals recall.

    Rows that tie at the cut share its places evenly, so that their order in the file does not matter.
    """
    count = int(members.sum())
    if count == 0:
        return 0.0
    cut = np.partition(scores, -count)[-count]
    above = scores > cut
    return float(members[above].sum() + (count - above.sum()) * members[scores == cut].mean())


def _check_unknown(unknown: NDArray[np.object_], rows: int, classes: Sequence[str]) -> tuple[str, ...]:
    if unknown.size == 0:
        return ()
    spellings = listed(label for label, _ in Counter(unknown).most_common())
    fact = f"the model does not know the label of {unknown.size:,} of {rows:,} rows ({spellings})"
    if 2 * unknown.size >= rows:
        raise InputError(f"{fact}; respell them as the model does: {listed(classes)}")
    return (f"{fact}; it knows {listed(classes)}, so those rows count as misses",)


def _codes(labels: NDArray[np.object_], classes: Sequence[str]) -> IntArray:
    codes = {label: code for code, label in enumerate(classes)}
    return np.fromiter((codes.get(label, _UNKNOWN) for label in labels), np.int64, len(labels))


def _share(flags: BoolArray) -> float | None:
    return float(flags.mean()) if flags.size else None


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
