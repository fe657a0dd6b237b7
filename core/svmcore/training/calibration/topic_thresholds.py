"""Each topic's threshold, chosen for F1 on out-of-fold scores.

The plain maximum fails for a topic with a handful of rows: one lucky row can put the threshold where hundreds
of others pass it. So a topic borrows a little of the average topic's recall, while its false positives,
for which there are always rows enough, stay its own.
"""

import numpy as np

from svmcore.answers.tasks import Task
from svmcore.base.arrays import BoolArray, FloatArray
from svmcore.training.options import TrainOptions

# In units of the margin, whose edges are at -1 and 1.
_STEP, _BLUR = 0.01, 0.05
_CANDIDATES = np.arange(-150, 151) * _STEP
_BORROWED_ROWS = 2.0
_LEAST_GAIN = 1e-3  # Of F1. Among thresholds this close to the best, the one nearest 0 wins.


def tunes_thresholds(options: TrainOptions, task: Task) -> bool:
    return task == "multilabel" and (
        options.tune if options.tune_thresholds is None else options.tune_thresholds
    )


def choose_thresholds(scores: FloatArray, members: BoolArray, weights: FloatArray) -> FloatArray:
    """Return each topic's threshold. `scores` and `members` are rows by topics."""
    from scipy.ndimage import gaussian_filter1d  # Here, since it is slow to import and often not needed.

    weights = weights / min(1.0, weights.mean())  # Shares that sum to 1 must not make every topic rare.
    hits, false = (
        np.array([_passing(column[own], weights[own]) for column, own in zip(scores.T, side.T, strict=True)])
        for side in (members, ~members)
    )
    rows = (weights @ members)[:, None]
    recall = hits / np.maximum(rows, np.finfo(np.float64).tiny)
    hits = rows * (hits + _BORROWED_ROWS * recall.mean(axis=0)) / (rows + _BORROWED_ROWS)
    f1 = np.divide(2.0 * hits, rows + hits + false, out=np.zeros_like(hits), where=hits > 0.0)
    # The final machine sees more rows than the folds' did, so a narrow peak would not be where it was.
    f1 = gaussian_filter1d(f1, _BLUR / _STEP, axis=1, mode="nearest")
    good = f1 >= f1.max(axis=1, keepdims=True) - _LEAST_GAIN
    return np.asarray(_CANDIDATES[np.where(good, np.abs(_CANDIDATES), np.inf).argmin(axis=1)].round(2))


def _passing(scores: FloatArray, weights: FloatArray) -> FloatArray:
    """The weight of the scores at or above each candidate."""
    passed = np.bincount(np.searchsorted(_CANDIDATES, scores, side="right"), weights, _CANDIDATES.size + 1)
    return np.cumsum(passed[:0:-1], dtype=np.float64)[::-1]
