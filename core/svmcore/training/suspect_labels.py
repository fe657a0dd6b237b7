"""Ranking the training rows by how much their held-out scores contradict their labels.

Only held-out scores can tell, since a machine that trained on a wrong label has learnt to repeat it. A
classifier's rows are ranked by the probability of their own label, and a regression's by how far outside
its interval the value lies.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.model import suspect_labels
from svmcore.model.intervals import IntervalEnds
from svmcore.model.model import Model
from svmcore.model.probabilities import Curves
from svmcore.training.examples import Examples
from svmcore.training.machines.contenders import contender_counts
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.scope import is_in_scope

MAX_SUSPECTS = 10_000
_SLOPE_ROWS = 2000
_SOFTENING = 0.5  # Of the fitted slope. At the full one, a single close rival makes a right label suspect.
_PROFILE_WEIGHT = 0.5
_TIE_BREAK = 1e-6  # An isotonic curve gives many scores one probability.


def suspect_arrays(model: Model, parts: Sequence[tuple[Examples, HeldOut]]) -> dict[str, Array]:
    """Each part has rows, and their scores from machines that never saw them. The first is the folds'."""
    inside = np.concatenate([is_in_scope(own.targets) for own, _ in parts])
    numbers = np.concatenate([own.numbers for own, _ in parts])[inside]
    truth = np.concatenate([own.targets.values for own, _ in parts])[inside]
    held_out = HeldOut.joined([scores for _, scores in parts], np.arange(inside.size)).take(inside)
    judge = {"regression": _judge_values, "multiclass": _judge_classes}.get(model.spec.task, _judge_sides)
    doubts, likely = judge(model, truth, held_out)
    doubts[_has_unlearnt_label(model, truth, parts[0][0].targets.values)] = 0.0
    found = np.flatnonzero((likely != truth).reshape(len(truth), -1).any(axis=1) & (doubts > 0.0))
    found = found[np.lexsort((numbers[found], -doubts[found]))[:MAX_SUSPECTS]]
    labels = np.stack([truth[found], likely[found]], axis=1)
    if model.spec.task == "multilabel":
        labels = np.packbits(labels, axis=2)
    return {suspect_labels.ROWS: numbers[found].astype(np.int64), suspect_labels.LABELS: labels}


def _has_unlearnt_label(model: Model, truth: Array, in_folds: Array) -> BoolArray:
    """A class or topic that only learning rows have is new to the machines that score them, and not wrong."""
    if model.spec.task == "multilabel":
        return np.asarray(truth[:, ~in_folds.any(axis=0)].any(axis=1))
    return ~np.isin(truth, in_folds) & (model.spec.task != "regression")


def _judge_sides(model: Model, truth: Array, held_out: HeldOut) -> tuple[FloatArray, Array]:
    """Binary and multilabel: a row is as suspect as its worst topic."""
    scores, curves = held_out.scores, model.spec.calibration
    chances = Curves(curves)(scores) if curves else special.expit(2.0 * scores)
    logits = special.logit(chances.clip(1e-12, 1.0 - 1e-12)) + _TIE_BREAK * scores
    against = np.where(truth.reshape(scores.shape), -logits, logits)
    return against.max(axis=1), (logits > 0.0).reshape(truth.shape).astype(truth.dtype)


def _judge_classes(model: Model, truth: Array, held_out: HeldOut) -> tuple[FloatArray, Array]:
    """By a softmax of each class's own score, or in one-vs-one of its mean margin."""
    from scipy.optimize import minimize_scalar  # Here, since it is slow to import and often not needed.

    assert held_out.measures is not None
    assert held_out.winners is not None
    leads = held_out.measures[:, -1] - held_out.measures[:, -1, :1]
    unit = float(np.abs(leads).mean()) or 1.0
    counts = np.log(contender_counts(len(model.spec.classes)))
    sample = leads[:: 1 + len(leads) // _SLOPE_ROWS] / unit

    def loss(log_slope: float) -> float:
        return float(special.logsumexp(np.exp(log_slope) * sample + counts, axis=1).mean())

    best = minimize_scalar(loss, bounds=(-1.0, 3.0), options={"xatol": 0.05})
    slope, winners = _SOFTENING * np.exp(best.x) / unit, held_out.winners.astype(truth.dtype)
    if not model.spec.one_vs_rest or (scores := held_out.margins) is None:
        return special.logsumexp(slope * leads + counts, axis=1), winners
    scores = scores + _PROFILE_WEIGHT * _likeness(scores, truth, winners == truth)
    return special.logsumexp(slope * (scores - scores[np.arange(truth.size), truth, None]), axis=1), winners


def _likeness(scores: FloatArray, truth: IntArray, agreed: BoolArray) -> FloatArray:
    """Rows by classes: how far the other machines score the row as they do that class's `agreed` rows.

    A hard row with a right label still raises the machines of its class's neighbours. A stray one does not.
    """
    centred = scores - scores.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=0)
    profiles = np.zeros((scores.shape[1], scores.shape[1]))
    np.add.at(profiles, truth[agreed], centred[agreed])
    np.fill_diagonal(profiles, 0.0)
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True).clip(1e-300)
    return np.asarray(centred @ profiles.T)


def _judge_values(model: Model, truth: Array, held_out: HeldOut) -> tuple[FloatArray, Array]:
    """By the distance beyond the interval of a typical input with that prediction, in its widths."""
    predicted = held_out.scores[:, 0]
    if (intervals := model.spec.intervals) is None:
        return np.abs(truth - predicted), predicted
    ends = IntervalEnds(intervals.model_copy(update={"factor_range": None}))
    _, lower, upper = ends(held_out.scores)
    widths = np.maximum(upper - lower, 0.1 * float((upper - lower).mean()) or 1.0)
    return np.maximum(lower - truth, truth - upper) / widths, ends.possible(predicted)
