"""The leave-one-out loss of kernel ridge regression on a block of rows, and its gradient.

With A = K + diag(ridge) and alpha = A^-1 y, a fit without row i misses it by r_i = alpha_i / (A^-1)_ii, so
one inverse gives every row's held-out error (Sundararajan and Keerthi 2001, "Predictive approaches for
choosing hyperparameters in Gaussian processes"). A cluster of dependent rows is left out as a whole, by
r_c = ((A^-1)_cc)^-1 alpha_c. Classes are fitted as 0 or 1, and judged by log loss after a logistic link.

Unlike the marginal likelihood, this loss gains nothing from predicting where the errors are small.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, log_softmax, logit

from svmcore.base.arrays import Array, FloatArray, IntArray
from svmcore.compute.lapack import positive_definite_inverse
from svmcore.training.targets import Targets

_BIAS_VARIANCE = 1.0  # A constant in the kernel, which stands for the SVM's b.
# A score that is a probability has a slope of about 4. A slope that could fall to 0, or below, would reward
# scores that say nothing, and one without a limit would leave separable classes without a gradient.
_SLOPES = 2.0, 60.0


class HeldOutFit:
    """The held-out errors of one block. `matrix` is A without the constant, and is overwritten."""

    def __init__(self, matrix: Array, goals: Array, clusters: IntArray | None) -> None:
        matrix += _BIAS_VARIANCE
        self._inverse = positive_definite_inverse(matrix)
        self._alpha = self._inverse @ goals
        together = None if clusters is None else clusters[:, None] == clusters
        if together is None or np.count_nonzero(together) == len(goals):
            self._together, self._own_inverse = None, 1.0 / self._inverse.diagonal()[:, None]
        else:
            self._together, self._own_inverse = together, positive_definite_inverse(self._inverse * together)
        self.residuals = self._within_clusters(self._alpha)

    def _within_clusters(self, values: Array) -> Array:
        """Multiply by the inverse of each cluster's own part of A^-1."""
        return self._own_inverse * values if self._together is None else self._own_inverse @ values

    def gradient(self, by_residuals: Array) -> Array:
        """Turn a loss's gradient by the residuals into its gradient by A, which is symmetric."""
        inverse, pulls = self._inverse, self._within_clusters(by_residuals.astype(self._inverse.dtype))
        if self._together is None:
            left = inverse * np.einsum("rc,rc->r", pulls, self.residuals)
        else:
            left = inverse @ ((pulls @ self.residuals.T) * self._together)
        gradient = np.hstack([left, -(inverse @ pulls)]) @ np.vstack([inverse, self._alpha.T])
        return np.asarray(0.5 * (gradient + gradient.T))


class Goals(NamedTuple):
    """What a block's machines fit, as rows by machines."""

    centred: Array
    """float32"""
    rates: FloatArray | None
    """For classes: the share of all rows that each machine should say yes to."""
    exclusive: bool
    """Whether exactly one machine should say yes."""


@dataclass(frozen=True, slots=True)
class GoalMaker:
    targets: Targets
    means: FloatArray
    deviation: float

    @classmethod
    def of(cls, targets: Targets, weights: FloatArray) -> Self:
        values, shares = targets.values, weights / weights.sum()
        if targets.task == "multiclass":
            return cls(
                targets, np.asarray(np.bincount(values, shares, len(targets.classes)), np.float64), 1.0
            )
        means = np.einsum("r,rc->c", shares, values.reshape(shares.size, -1))
        spread = np.sqrt((shares * (values - means) ** 2).sum()) if targets.task == "regression" else 1.0
        return cls(targets, means, float(spread) or 1.0)

    def __call__(self, rows: IntArray) -> Goals:
        """Of many classes or topics, a block has only those that occur in it."""
        task, values, means = self.targets.task, self.targets.values[rows], self.means
        if task == "multiclass":
            present = np.unique(values)
            values, means = values[:, None] == present, means[present]
        elif task == "multilabel":
            present = np.flatnonzero(values.any(axis=0))
            values, means = values[:, present], means[present]
        centred = ((values.reshape(rows.size, means.size) - means) / self.deviation).astype(np.float32)
        return Goals(centred, None if task == "regression" else means, task == "multiclass")


class LossOfErrors:
    """The negative log likelihood of held-out errors. It has a few parameters, which `adapt` moves.

    For values they are the errors' variance. For classes they are the a and b in the logits
    a (centred score) + b (the logit of the class's rate).
    """

    def __init__(self) -> None:
        self._variance: float | None = None
        self._link = np.array([4.0, 1.0])

    def adapt(self, goals: Goals, residuals: Array, weights: FloatArray, step: float) -> None:
        """Go this share of a Newton step towards the parameters that suit these errors."""
        if goals.rates is None:
            variance = float(np.average(residuals[:, 0] ** 2, weights=weights)) + 1e-12
            before = variance if self._variance is None else self._variance
            self._variance = before + step * (variance - before)
            return
        inputs, probabilities, _ = self._probabilities(goals, residuals)
        if goals.exclusive:
            inputs = inputs - (inputs * probabilities).sum(axis=2, keepdims=True)
        curvatures = probabilities if goals.exclusive else probabilities * (1.0 - probabilities)
        errors, weighted = probabilities - goals.centred - goals.rates, inputs * weights[:, None]
        hessian = np.einsum("arc,brc->ab", weighted * curvatures, inputs) + np.diag([0.01, 1.0])
        self._link -= step * np.linalg.solve(hessian, np.einsum("arc,rc->a", weighted, errors))
        self._link[0] = min(max(self._link[0], _SLOPES[0]), _SLOPES[1])

    def losses(self, goals: Goals, residuals: Array) -> FloatArray:
        """Return each row's log loss, or for values its squared error."""
        if goals.rates is None:
            return np.asarray(residuals[:, 0], np.float64) ** 2
        logits, y_true = self._probabilities(goals, residuals)[2], goals.centred + goals.rates
        if goals.exclusive:
            return np.asarray(-(y_true * log_softmax(logits, axis=1)).sum(axis=1))
        return np.asarray((np.logaddexp(0.0, logits) - y_true * logits).sum(axis=1))

    def gradient(self, goals: Goals, residuals: Array, weights: FloatArray) -> FloatArray:
        """Return the gradient of the weighted total by the residuals."""
        if goals.rates is None:
            return np.asarray(weights[:, None] * residuals / (self._variance or 1.0))
        errors = goals.centred + goals.rates - self._probabilities(goals, residuals)[1]
        return np.asarray(self._link[0] * weights[:, None] * errors)

    def _probabilities(self, goals: Goals, residuals: Array) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the link's two inputs, the probabilities and their logits."""
        assert goals.rates is not None
        inputs, rates = np.empty((2, *residuals.shape)), goals.rates.clip(1e-6, 1.0 - 1e-6)
        inputs[0], inputs[1] = goals.centred - residuals, np.log(rates) if goals.exclusive else logit(rates)
        logits = self._link[0] * inputs[0] + self._link[1] * inputs[1]
        if not goals.exclusive:
            return inputs, expit(logits), logits
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return inputs, odds / odds.sum(axis=1, keepdims=True), logits
