"""The dual solver: block decomposition, so that the time goes to matrix products.

Each round picks a working set of the worst violators, solves it with its kernel block in cache, and updates
the other rows' outputs for just the variables that moved. Rows stuck at a bound are set aside (*shrunk*)
and caught up later. Tiles may be float32; before stopping, every row that their error leaves in doubt is
computed again in float64, and the verdict rests on those values.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray
from svmcore.kernels.loops import weigh
from svmcore.kernels.operands import one_machine, padded
from svmcore.solver.dual import Dual, Solution
from svmcore.solver.gram import Gram
from svmcore.solver.selection import Variables, Violations
from svmcore.solver.smo import solve_block
from svmcore.solver.warm_start import started_near

# Free variables pull against each other, so they stay in the working set and are solved together.
_MAX_KEPT = 1536
_LEAST_NEW, _MOST_NEW, _ROWS_PER_NEW = 192, 512, 16  # With few rows, a large block would be most of the work.
_WHOLE = 384  # This few variables are one working set;
_WHOLE_COST = 6e7  # and so, at a cold start, are those whose block takes so few multiply-adds.
_INNER_GAP = 0.15  # Of the gap: a subproblem's last digits are undone by the next working set anyway.
_STEPS_PER_VARIABLE = 200  # In one round: enough to pay for Newton steps on a large block.
_SHRINK_WHEN = 0.85  # Rows are set aside in batches, each of which costs a pass of its own to catch up.
_AIM = 0.9  # Of tol: leaves room for float32's error, so that the check in float64 seldom sends us back.
_MAX_CHECKS = 6  # After this many failed checks, float32 is given up.
_SAMPLED_ROWS, _UNVERIFIED_ERROR = 24, 2.0  # The second is of tol.
_LEAST_MAX_STEPS = 20_000_000


def solve(
    gram: Gram,
    dual: Dual,
    tol: float,
    *,
    near: Solution | None = None,
    verify: bool = True,
    max_steps: int | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Solution:
    """Minimise `dual`.

    near: an earlier solution on the same rows and kernel, to start from.
    verify: False checks only a sample of the rows in float64, for fits that score held-out rows.
    max_steps: when to give up, if sooner than usual.
    on_progress: gets an estimate of the share done.
    """
    if near is not None:
        dual, near = started_near(dual, near)
    return _Solver(gram, dual, tol, near, max_steps).run(verify, on_progress)


class _Solver:
    def __init__(
        self, gram: Gram, dual: Dual, tol: float, near: Solution | None, max_steps: int | None
    ) -> None:
        self.gram, self.tol, self.shape = gram, tol, dual.start.shape
        self.group_count = int(dual.group.max()) + 1
        output = np.zeros(gram.size) if near is None else near.output.copy()
        self.state = Variables(
            dual.target.ravel(),
            dual.lower.ravel(),
            dual.upper.ravel(),
            dual.group.ravel(),
            dual.start.flatten(),
            output,
        )
        self.everyone = self.active = np.arange(gram.size)
        self.shrunk: list[tuple[IntArray, FloatArray]] = []
        """Rows set aside together, with the coefficients that their outputs reflect."""
        self.coefficients = dual.start.sum(axis=0)
        self.error_bound = np.zeros(gram.size) if near is None else near.error_bound.copy()
        """How far each output may be off, as of the last `restore`."""
        self.restored = np.zeros(gram.size) if near is None else near.coefficients
        self.path_length = float(np.abs(self.coefficients - self.restored).sum())
        """The sum of the coefficients' moves since the last `restore`, when they were `restored`."""
        self.fresh = np.empty(0, np.int64)
        """The free variables of the last working set, newest first."""
        self.steps, self.max_steps = 0, max_steps or max(_LEAST_MAX_STEPS, 500 * dual.start.size)
        self.widest_gap = 0.0
        self.catch_up(self.everyone, self.restored)

    def run(self, verify: bool, on_progress: Callable[[float], None] | None) -> Solution:
        if self.tol < min(1e-4, 100.0 * self.gram.error):
            self.use_float64()
        for check in itertools.count(1):
            arrived = self.descend(on_progress)
            self.restore()
            if arrived and (violations := self.settled(verify)):
                return self.solution(violations, converged=True)
            if self.steps >= self.max_steps or not (arrived or self.gram.error):
                break
            if not arrived or check >= _MAX_CHECKS:
                self.use_float64()
        return self.solution(self.violations(), converged=False)

    def descend(self, on_progress: Callable[[float], None] | None) -> bool:
        """Close the gap among the active rows. False if the steps ran out or nothing could move."""
        while True:
            self.gram.workers.check()
            violations = Violations(self.state, self.active, self.group_count)
            gap = violations.gap
            if not gap >= self.tol * (_AIM if self.gram.error else 1.0):
                return True
            self.widest_gap = max(self.widest_gap, gap)
            if on_progress is not None and self.widest_gap > self.tol:
                on_progress(min(1.0, math.log(self.widest_gap / gap) / math.log(self.widest_gap / self.tol)))
            self.shrink(violations)
            if self.steps >= self.max_steps or not self.improve(violations):
                return False

    def violations(self) -> Violations:
        return Violations(self.state, self.everyone, self.group_count)

    def improve(self, violations: Violations) -> bool:
        """One round. False if nothing could move."""
        state, kept = self.state, self.fresh[:_MAX_KEPT]
        size = padded(
            kept.size + min(_MOST_NEW, max(_LEAST_NEW, self.active.size // _ROWS_PER_NEW)), np.float32
        )
        count = self.active.size * self.shape[0]
        whole = count <= max(size, _WHOLE) or (
            not self.coefficients.any() and count**2 * self.gram.cost <= _WHOLE_COST
        )
        if whole:
            chosen, tol = (self.active + self.gram.size * np.arange(self.shape[0])[:, None]).ravel(), 0.0
        else:
            chosen, tol = violations.working_set(kept, size, self.steps), _INNER_GAP * violations.gap
        rows, group, before = chosen % self.gram.size, state.group[chosen], state.beta[chosen]
        lower, upper, beta = state.lower[chosen], state.upper[chosen], before.copy()
        # Residuals go in relative to their level, so that float32 spends its digits on their differences.
        residual = state.target[chosen] - state.output[rows] - violations.levels()[group]
        block, tol = self.gram.block(rows), max(tol, 0.5 * self.tol)
        problem = Variables(residual, lower, upper, group, beta, np.zeros(beta.size))
        steps = min(_STEPS_PER_VARIABLE * size, self.max_steps - self.steps)
        self.steps += solve_block(block, problem, self.group_count, tol, steps)
        change = beta - before
        moved = np.flatnonzero(change)
        if not moved.size:
            return False
        state.beta[chosen] = beta
        if whole:
            weigh(block, one_machine(change, block.dtype), state.output.reshape(-1, 1), self.active)
        sources, change = rows[moved], change[moved]
        if self.shape[0] > 1:
            sources, owners = np.unique(sources, return_inverse=True)
            change = np.bincount(owners, change)
        self.coefficients[sources] += change
        self.path_length += float(np.abs(change).sum())
        if not whole:
            self.gram.add(state.output, self.active, sources, change)
        self.fresh = chosen[(beta > lower) & (beta < upper)][::-1].copy()
        # One coefficient this large carries more of float32's error than the checks can work off.
        if self.gram.error * np.abs(beta).max() > max(0.02, 20.0 * self.tol):
            self.use_float64()
        return True

    def shrink(self, violations: Violations) -> None:
        if self.active.size <= _WHOLE:
            return
        keep = violations.contested()
        if np.count_nonzero(keep) < _SHRINK_WHEN * keep.size:
            self.shrunk.append((self.active[~keep], self.coefficients.copy()))
            self.active = self.active[keep]

    def restore(self) -> None:
        """Bring every row's output, and its error bound, up to date."""
        for rows, reflected in self.shrunk:
            self.catch_up(rows, reflected)
        self.shrunk, self.active = [], self.everyone
        if self.gram.error:
            # A value errs alike each time it is used, so only net changes carry its error; sums round anew.
            net = np.abs(self.coefficients - self.restored).sum()
            self.error_bound += self.gram.error * (net + 0.1 * self.path_length)
        self.restored, self.path_length = self.coefficients.copy(), 0.0

    def catch_up(self, rows: IntArray, reflected: FloatArray) -> None:
        sources = np.flatnonzero(self.coefficients != reflected)
        if sources.size:
            self.gram.add(self.state.output, rows, sources, self.coefficients[sources] - reflected[sources])

    def recompute(self, rows: IntArray) -> None:
        sources = np.flatnonzero(self.coefficients)
        self.state.output[rows], self.error_bound[rows] = 0.0, 0.0
        self.gram.add_exactly(self.state.output, rows, sources, self.coefficients[sources])

    def settled(self, verify: bool) -> Violations | None:
        """The violations, if their gap is below `tol`. With `verify`, borderline rows are made exact."""
        while (violations := self.violations()).gap < self.tol:
            if self.error_bound.max() <= (0.0 if verify else self.tol):
                return violations
            if not verify:
                if self.sampled_error() <= _UNVERIFIED_ERROR * self.tol:
                    return violations
                self.use_float64()
                continue
            if (
                worst := Violations(self.state, self.everyone, self.group_count, self.error_bound)
            ).gap < self.tol:
                return violations
            self.recompute(np.flatnonzero(worst.contested(violations) & (self.error_bound > 0)))
        return None

    def sampled_error(self) -> float:
        """How far off the outputs of a few rows are. The error bound is often a thousand times that."""
        # Not a slice of `everyone`: for its strides, Numba would compile the kernel loops once more.
        rows = np.arange(0, self.gram.size, max(1, self.gram.size // _SAMPLED_ROWS))
        sources = np.flatnonzero(self.coefficients)
        exact = np.zeros(self.gram.size)
        self.gram.add_exactly(exact, rows, sources, self.coefficients[sources])
        return float(np.abs(exact - self.state.output)[rows].max())

    def use_float64(self) -> None:
        if self.gram.error or self.error_bound.any():
            self.gram.use_float64()
            self.shrunk, self.active = [], self.everyone
            self.recompute(self.everyone)

    def solution(self, violations: Violations, *, converged: bool) -> Solution:
        state = self.state
        output = np.concatenate([state.output] * self.shape[0])
        levels = violations.levels()
        free = (state.beta > state.lower) & (state.beta < state.upper)
        for group in range(self.group_count):
            if (residuals := (state.target - output)[free & (state.group == group)]).size:
                levels[group] = residuals.sum() / residuals.size
        return Solution(
            beta=state.beta.reshape(self.shape),
            bounded=(~free & (state.beta != 0.0)).reshape(self.shape),
            output=state.output,
            error_bound=self.error_bound,
            levels=levels,
            objective=float((state.beta * (0.5 * output - state.target)).sum()),
            converged=converged,
            steps=self.steps,
        )
