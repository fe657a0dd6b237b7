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

from svmcore.arrays import FloatArray, IntArray
from svmcore.kernels.operands import padded
from svmcore.solver.dual import Dual, Solution
from svmcore.solver.gram import Gram
from svmcore.solver.selection import Variables, contested, extremes, working_set
from svmcore.solver.smo import solve_block
from svmcore.solver.warm_start import started_near

# Free variables pull against each other, so they stay in the working set and are solved together.
_MAX_KEPT, _NEW = 1536, 512
_INNER_GAP = 0.15  # Of the gap: a subproblem's last digits are undone by the next working set anyway.
_SHRINK_WHEN = 0.85  # Rows are set aside in batches, each of which costs a pass of its own to catch up.
_AIM = 0.9  # Of tol: leaves room for float32's error, so that the check in float64 seldom sends us back.
_MAX_CHECKS = 6  # After this many failed checks, float32 is given up.
_LEAST_MAX_STEPS = 20_000_000
_NO_SLACK = np.empty(0)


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
    verify: False skips the float64 check, for fits that only serve to score held-out rows.
    max_steps: when to give up, if sooner than usual.
    on_progress: gets an estimate of the share done.
    """
    return _Solver(gram, dual if near is None else started_near(dual, near), tol, near, max_steps).run(
        verify, on_progress
    )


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
        self.doubt = np.zeros(gram.size) if near is None else near.doubt.copy()
        """How far each output may be off, as of the last `restore`."""
        self.restored = np.zeros(gram.size) if near is None else near.coefficients
        self.travel = float(np.abs(self.coefficients - self.restored).sum())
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
            if arrived and self.gap() < self.tol and (not verify or self.verified()):
                return self.solution(converged=True)
            if self.steps >= self.max_steps or not (arrived or self.gram.error):
                break
            if not arrived or check >= _MAX_CHECKS:
                self.use_float64()
        return self.solution(converged=False)

    def descend(self, on_progress: Callable[[float], None] | None) -> bool:
        """Close the gap among the active rows. False if the steps ran out or nothing could move."""
        while True:
            self.gram.workers.check()
            limits = extremes(self.state, self.active, _NO_SLACK, self.group_count)
            gap = _gap(limits)
            if not gap >= self.tol * (_AIM if self.gram.error else 1.0):
                return True
            self.widest_gap = max(self.widest_gap, gap)
            if on_progress is not None and self.widest_gap > self.tol:
                on_progress(min(1.0, math.log(self.widest_gap / gap) / math.log(self.widest_gap / self.tol)))
            self.shrink(limits)
            if self.steps >= self.max_steps or not self.improve(limits, gap):
                return False

    def gap(self, slack: FloatArray = _NO_SLACK) -> float:
        return _gap(extremes(self.state, self.everyone, slack, self.group_count))

    def improve(self, limits: FloatArray, gap: float) -> bool:
        """One round. False if nothing could move."""
        state, kept = self.state, self.fresh[:_MAX_KEPT]
        size = padded(kept.size + _NEW, np.float32)
        if self.active.size * self.shape[0] <= size:
            chosen, tol = (self.active + self.gram.size * np.arange(self.shape[0])[:, None]).ravel(), 0.0
        else:
            chosen, tol = working_set(state, self.active, limits, kept, size), _INNER_GAP * gap
        rows, group, before = chosen % self.gram.size, state.group[chosen], state.beta[chosen]
        lower, upper, beta = state.lower[chosen], state.upper[chosen], before.copy()
        # Residuals go in relative to their level, so that float32 spends its digits on their differences.
        residual = state.target[chosen] - state.output[rows] - _midpoints(limits)[group]
        block, tol = self.gram.block(rows), max(tol, 0.5 * self.tol)
        steps = min(20 * size, self.max_steps - self.steps)
        self.steps += solve_block(block, residual, beta, lower, upper, group, self.group_count, tol, steps)
        change = beta - before
        moved = np.flatnonzero(change)
        if not moved.size:
            return False
        state.beta[chosen] = beta
        sources, change = rows[moved], change[moved]
        if self.shape[0] > 1:
            sources, owners = np.unique(sources, return_inverse=True)
            change = np.bincount(owners, change)
        self.coefficients[sources] += change
        self.travel += float(np.abs(change).sum())
        self.gram.add(state.output, self.active, sources, change)
        self.fresh = chosen[(beta > lower) & (beta < upper)][::-1].copy()
        # One coefficient this large carries more of float32's error than the checks can work off.
        if self.gram.error * np.abs(beta).max() > max(0.02, 20.0 * self.tol):
            self.use_float64()
        return True

    def shrink(self, limits: FloatArray) -> None:
        if self.active.size <= _NEW:
            return
        keep = contested(self.state, self.active, _NO_SLACK, limits)
        if np.count_nonzero(keep) < _SHRINK_WHEN * keep.size:
            self.shrunk.append((self.active[~keep], self.coefficients.copy()))
            self.active = self.active[keep]

    def restore(self) -> None:
        """Bring every row's output, and its doubt, up to date."""
        for rows, reflected in self.shrunk:
            self.catch_up(rows, reflected)
        self.shrunk, self.active = [], self.everyone
        if self.gram.error:
            # A value errs alike each time it is used, so only net changes carry its error; sums round anew.
            net = np.abs(self.coefficients - self.restored).sum()
            self.doubt += self.gram.error * (net + 0.1 * self.travel)
        self.restored, self.travel = self.coefficients.copy(), 0.0

    def catch_up(self, rows: IntArray, reflected: FloatArray) -> None:
        sources = np.flatnonzero(self.coefficients != reflected)
        if sources.size:
            self.gram.add(self.state.output, rows, sources, self.coefficients[sources] - reflected[sources])

    def recompute(self, rows: IntArray) -> None:
        sources = np.flatnonzero(self.coefficients)
        self.state.output[rows], self.doubt[rows] = 0.0, 0.0
        self.gram.add_exactly(self.state.output, rows, sources, self.coefficients[sources])

    def verified(self) -> bool:
        """Whether the gap is below `tol` for certain, once the rows in doubt are exact."""
        while self.gap(self.doubt) >= self.tol:
            limits = extremes(self.state, self.everyone, _NO_SLACK, self.group_count)
            if _gap(limits) >= self.tol:
                return False
            self.recompute(
                np.flatnonzero(contested(self.state, self.everyone, self.doubt, limits) & (self.doubt > 0))
            )
        return True

    def use_float64(self) -> None:
        if self.gram.error:
            self.gram.use_float64()
            self.shrunk, self.active = [], self.everyone
            self.recompute(self.everyone)

    def solution(self, converged: bool) -> Solution:
        state = self.state
        output = np.tile(state.output, self.shape[0])
        levels = _midpoints(extremes(state, self.everyone, _NO_SLACK, self.group_count))
        free = (state.beta > state.lower) & (state.beta < state.upper)
        for group in range(self.group_count):
            if (members := free & (state.group == group)).any():
                levels[group] = (state.target - output)[members].mean()
        return Solution(
            beta=state.beta.reshape(self.shape),
            bounded=(~free & (state.beta != 0.0)).reshape(self.shape),
            output=state.output,
            doubt=self.doubt,
            levels=levels,
            objective=float((state.beta * (0.5 * output - state.target)).sum()),
            converged=converged,
            steps=self.steps,
        )


def _gap(limits: FloatArray) -> float:
    return float(max(top - bottom for top, bottom in zip(*limits.tolist(), strict=True)))


def _midpoints(limits: FloatArray) -> FloatArray:
    """Each group's middle, or its one finite end if nothing can move the other way."""
    ends = [[end for end in pair if math.isfinite(end)] for pair in limits.T.tolist()]
    return np.array([sum(finite) / max(len(finite), 1) for finite in ends])
