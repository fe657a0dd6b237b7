"""Fitting probabilities to held-out scores."""

import numpy as np

from svmcore.arrays import BoolArray, FloatArray
from svmcore.model.spec import Sigmoid

_MAX_NEWTON_STEPS = 100


def fit_sigmoid(scores: FloatArray, positive: BoolArray, weights: FloatArray) -> Sigmoid:
    """Platt's sigmoid, by Newton's method with step halving (Lin, Lin and Weng 2007).

    The targets are smoothed, so that separable scores give a finite slope. Scores that rank the classes
    backwards, or not at all, give a flat curve at the base rate.
    """
    positives, negatives = weights[positive].sum(), weights[~positive].sum()
    targets = np.where(positive, (positives + 1.0) / (positives + 2.0), 1.0 / (negatives + 2.0))
    shares = weights / weights.sum()
    rate, mean = (shares * targets).sum(), (shares * scores).sum()
    base = float(np.log(rate / (1.0 - rate)))
    spread = np.sqrt((shares * (scores - mean) ** 2).sum())
    if not spread > 1e-12 * abs(mean) or (shares * (scores - mean) * (targets - rate)).sum() <= 0.0:
        return Sigmoid(slope=0.0, intercept=base)
    design = np.stack([(scores - mean) / spread, np.ones(scores.size)])

    def loss(line: FloatArray) -> float:
        log_odds = line[0] * design[0] + line[1]
        return float((shares * (np.logaddexp(0.0, log_odds) - targets * log_odds)).sum())

    line = np.array([0.0, base])
    current = loss(line)
    for _ in range(_MAX_NEWTON_STEPS):
        fitted = 0.5 + 0.5 * np.tanh(0.5 * (line[0] * design[0] + line[1]))
        gradient = np.einsum("ir,r->i", design, shares * (fitted - targets))
        hessian = np.einsum("ir,jr->ij", design * (shares * fitted * (1.0 - fitted)), design)
        step = np.linalg.solve(hessian + 1e-12 * np.eye(2), gradient)
        if gradient @ step < 1e-14:
            break
        while (trial := loss(line - step)) > current and np.abs(step).max() > 1e-10:
            step /= 2.0
        line, current = line - step, trial
    slope = max(float(line[0] / spread), 0.0)
    return Sigmoid(slope=slope, intercept=float(line[1] - slope * mean))
