"""Each row's output, K coefficients, as the solver moves the coefficients, with a bound on its error.

Only the *active* rows follow every move. The others are set aside (*shrunk*) and caught up later. A move may
use float32 or rounded values, and may skip far rows; all of that counts towards the error bound. Rows that
the bound leaves in doubt are computed anew in float64.
"""

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray, IntArray
from svmcore.solver.dual import Solution
from svmcore.solver.gram import Gram

_NEGLIGIBLE, _NEGLIGIBLE_OF_GAP = 1e-3, 1e-4  # What one update of a row may skip. The first is of tol.
_ROUNDING_GAP = 4.0  # The gap that rounded values hide, in units of their error times the moves' norm.
_MAX_REFRESHES = 3


class Outputs:
    def __init__(self, gram: Gram, coefficients: FloatArray, tol: float, near: Solution | None) -> None:
        """near: a solution whose outputs are known, from which these are caught up."""
        self._gram, self.coefficients = gram, coefficients
        self.values = np.zeros(gram.size) if near is None else near.output.copy()
        self.error_bound = np.zeros(gram.size) if near is None else near.error_bound.copy()
        """How far each value may be off, as of the last `restore`."""
        self.everyone = self.active = np.arange(gram.size)
        self._shrunk: list[tuple[IntArray, FloatArray]] = []
        """Rows set aside together, with the coefficients that their values reflect."""
        self._restored = np.zeros(gram.size) if near is None else near.coefficients
        self._path_length = float(np.abs(coefficients - self._restored).sum())
        """The sum of the coefficients' moves since the last `restore`, when they were `_restored`."""
        self.least_error = self.negligible = _NEGLIGIBLE * tol
        """What even float64 may skip in a row, and what the next update may."""
        self.skipped = 0.0
        """What the updates since the last `restore` may have skipped in a row."""
        self._refreshes = 0
        self._verified: tuple[FloatArray, FloatArray] | None = None
        """The coefficients when all the support vectors were last computed in float64, and the values."""
        self._catch_up(self.everyone, self._restored)

    def expect_gap(self, gap: float) -> None:
        """Skip more while the gap is wide. In float32, the rows that matter will be computed again anyway."""
        self.negligible = max(self.least_error, _NEGLIGIBLE_OF_GAP * gap if self._gram.error else 0.0)

    def move(self, sources: IntArray, change: FloatArray, *, update: bool, soon: IntArray | None) -> None:
        """Change these coefficients. With `update`, the active rows follow.

        soon: the only rows whose values are needed before the next move.
        """
        self.coefficients[sources] += change
        self._path_length += float(np.abs(change).sum())
        addition = self.values, self.active, sources, change, self.negligible
        if soon is not None:
            self.skipped += self._gram.add_ahead(*addition, soon)
        elif update:
            self.skipped += self._gram.add(*addition)

    def shrink(self, keep: BoolArray) -> None:
        """To these of the active rows."""
        self._shrunk.append((self.active[~keep], self.coefficients.copy()))
        self.active = self.active[keep]

    def restore(self, *, verifying: bool) -> None:
        """Bring every row's value, and its error bound, up to date."""
        gram, net = self._gram, np.abs(self.coefficients - self._restored).sum()
        # A value errs alike each time it is used, so only net changes carry its error; sums round anew.
        self.error_bound += gram.error * (net + 0.1 * self._path_length)
        # But only some of its uses are rounded, and those may be all the moves in one direction.
        self.error_bound += gram.rounding * 0.5 * max(self._path_length - net, 0.0)
        if verifying and self._shrunk and self.error_bound.min() > self.values.std():
            self._recompute(self.everyone)  # Most rows would be in doubt even once they had caught up.
        else:
            for rows, reflected in self._shrunk:
                self._catch_up(rows, reflected)
            self.error_bound += self.skipped
        self._shrunk, self.active = [], self.everyone
        self._restored, self._path_length, self.skipped = self.coefficients.copy(), 0.0, 0.0

    def hidden_gap(self) -> float:
        """About what the errors of rounded values, which fall at random, have added to the gap."""
        if not (rounding := self._gram.rounding):
            return 0.0
        return _ROUNDING_GAP * rounding * float(np.sqrt(np.square(self.coefficients - self._restored).sum()))

    def refresh(self) -> bool:
        """Rid the rows that matter of those errors. False if they have too often called for large moves."""
        self._refreshes, matter = self._refreshes + 1, self.coefficients != 0.0
        if self._refreshes > _MAX_REFRESHES:
            return False
        matter[self.active] = True
        self.restore(verifying=False)
        self._recompute(np.flatnonzero(matter))
        return True

    def verify(self, doubtful: BoolArray) -> None:
        """Compute these rows in float64. It follows `restore`."""
        vectors = self.coefficients != 0.0
        if self._verified is None and 2 * np.count_nonzero(doubtful) > np.count_nonzero(vectors):
            doubtful = doubtful | vectors  # The others add little work, and make the objective exact too.
        self._recompute(np.flatnonzero(doubtful))

    def use_float64(self) -> None:
        self._gram.use_float64()
        self._shrunk, self.active, self.skipped = [], self.everyone, 0.0
        self._recompute(self.everyone)

    def quadratic_error(self) -> float:
        """The error of `coefficients @ values` from the moves since the support vectors were verified.

        K is symmetric, so the two sums would be equal without it.
        """
        if self._verified is None:
            return 0.0
        coefficients, values = self._verified
        return float((coefficients * self.values).sum() - (self.coefficients * values).sum())

    def _catch_up(self, rows: IntArray, reflected: FloatArray) -> None:
        sources = np.flatnonzero(self.coefficients != reflected)
        if sources.size:
            change = self.coefficients[sources] - reflected[sources]
            self.skipped += self._gram.add(self.values, rows, sources, change, self.negligible)

    def _recompute(self, rows: IntArray) -> None:
        self.error_bound[rows] = self._gram.recompute(self.values, rows, self.coefficients, self.least_error)
        if np.count_nonzero(self.coefficients[rows]) == np.count_nonzero(self.coefficients):
            self._verified = self.coefficients.copy(), self.values.copy()
