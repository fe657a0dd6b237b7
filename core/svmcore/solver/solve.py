"""The dual solver: block decomposition, so that the time goes to matrix products.

Each round picks a working set of the worst violators, solves it with its kernel block in cache, and updates
the other rows' outputs for just the variables that moved. Rows stuck at a bound are set aside (*shrunk*)
and caught up later. Tiles may be float32; before stopping, every row that their error leaves in doubt is
computed again in float64, and the verdict rests on those values.
"""

import math
from collections.abc import Callable

import numpy as np

from svmcore.arrays import FloatArray, IntArray
from svmcore.errors import InvalidFieldError
from svmcore.solver.dual import Dual, Solution
from svmcore.solver.gram import Gram
from svmcore.solver.selection import Variables, contested, extremes, working_set
from svmcore.solver.smo import solve_block

import os
def _env(k, d): return float(os.environ.get(k, d))
_Q=_env("Q",0); _KEEP=_env("KEEP",.5); _INNER=_env("INNER",.1); _RESTORE=_env("RESTORE",0); _MARGIN=_env("MARGIN",0); _STEPS=_env("STEPS",8)
_AIM = 0.9  # Of tol: leaves room for float32's error, so that the check in float64 seldom sends us back.
_MAX_CHECKS = 3
_NO_SLACK = np.empty(0)


def solve(
    gram: Gram,
    dual: Dual,
    tol: float,
    *,
    near: Solution | None = None,
    verify: bool = True,
    on_progress: Callable[[float], None] | None = None,
) -> Solution:
    """Minimise `dual`.

    near: an earlier solution on this `gram`, from which the start's outputs are cheaper to derive.
    verify: False skips the float64 check, for fits that only serve to score held-out rows.
    on_progress: gets an estimate of the share done.
    """
    return _Solver(gram, dual, tol, near).run(verify, on_progress)


class _Solver:
    def __init__(self, gram: Gram, dual: Dual, tol: float, near: Solution | None) -> None:
        self.gram, self.tol, self.shape = gram, tol, dual.start.shape
        self.group_count = int(dual.group.max()) + 1
        output = np.zeros(gram.size) if near is None else near.output.copy()
        self.state = Variables(
            *(part.ravel() for part in (dual.target, dual.lower, dual.upper, dual.group)), dual.start.flatten(), output
        )
        self.everyone = self.active = np.arange(gram.size)
        self.shrunk: list[tuple[IntArray, FloatArray]] = []
        """Rows set aside together, with the coefficients that their outputs reflect."""
        self.coefficients = dual.start.sum(axis=0)
        self.doubt = np.zeros(gram.size) if near is None else near.doubt.copy()
        """How far each output may be off, as of the last `restore`."""
        self.restored = np.zeros(gram.size) if near is None else near.coefficients
        self.travel = float(np.abs(self.coefficients - self.restored).sum())
        self.fresh = np.empty(0, np.int64)
        self.steps, self.max_steps = 0, max(20_000_000, 500 * dual.start.size)
        self.rounds = 0
        self.catch_up(self.everyone, self.restored)

    def run(self, verify: bool, on_progress: Callable[[float], None] | None) -> Solution:
        first_gap, checks, converged = 0.0, 0, False
        if self.tol < 100.0 * self.gram.error and self.tol < 1e-4:
            self.use_float64()
        restore_at = self.tol * _RESTORE
        while True:
            self.gram.workers.check()
            limits = extremes(self.state, self.active, _NO_SLACK, self.group_count)
            gap = _gap(limits)
            first_gap = max(first_gap, gap)
            if gap < restore_at:
                restore_at = 0
                self.restore()
                continue
            if gap >= self.tol * (_AIM if self.gram.error else 1.0):
                if on_progress is not None and first_gap > self.tol:
                    on_progress(min(1.0, math.log(first_gap / gap) / math.log(first_gap / self.tol)))
                self.shrink(limits)
                if self.steps < self.max_steps and self.improve(limits, gap):
                    continue
                if self.gram.error and self.steps < self.max_steps:
                    self.use_float64()
                    continue
                self.restore()
                break
            was_whole = not self.shrunk
            self.restore()
            if not was_whole and _gap(extremes(self.state, self.everyone, _NO_SLACK, self.group_count)) >= self.tol:
                continue
            if converged := not verify or self.verified():
                break
            if (checks := checks + 1) == _MAX_CHECKS:
                self.use_float64()
        if os.environ.get("V"): print("rounds", self.rounds, "steps", self.steps, "checks", checks, "err", self.gram.error)
        return self.solution(converged)

    def improve(self, limits: FloatArray, gap: float) -> bool:
        """One round. False if nothing could move."""
        state, size = self.state, int(_Q) or _working_set_size(self.active.size)
        self.rounds += 1
        chosen = working_set(state, self.active, limits, self.fresh[: int(size * _KEEP)], size)
        rows, group, before = chosen % self.gram.size, state.group[chosen], state.beta[chosen]
        lower, upper, beta = state.lower[chosen], state.upper[chosen], before.copy()
        # Residuals go in relative to their level, so that float32 spends its digits on their differences.
        residual = state.target[chosen] - state.output[rows] - _midpoints(limits)[group]
        tol = max(0.5 * self.tol, _INNER * gap)
        block = self.gram.block(rows)
        self.steps += solve_block(block, residual, beta, lower, upper, group, self.group_count, tol, int(_STEPS * size))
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
        if self.gram.error * np.abs(beta).max() > max(0.02, 20.0 * self.tol):
            self.use_float64()
        return True

    def shrink(self, limits: FloatArray) -> None:
        margin = _MARGIN * _gap(limits)
        keep = contested(self.state, self.active, _NO_SLACK, limits + np.array([[margin], [-margin]]))
        if self.active.size > 512 and np.count_nonzero(keep) < 0.85 * keep.size:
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
        while _gap(extremes(self.state, self.everyone, self.doubt, self.group_count)) >= self.tol:
            limits = extremes(self.state, self.everyone, _NO_SLACK, self.group_count)
            if _gap(limits) >= self.tol:
                return False
            self.recompute(np.flatnonzero(contested(self.state, self.everyone, self.doubt, limits) & (self.doubt > 0)))
        return True

    def use_float64(self) -> None:
        if self.gram.error:
            self.gram.use_float64()
            self.shrunk, self.active = [], self.everyone
            self.recompute(self.everyone)

    def solution(self, converged: bool) -> Solution:
        state = self.state
        output = np.tile(state.output, self.shape[0])
        if not np.isfinite(output).all():
            raise InvalidFieldError("kernel", "its values overflow", "scale the features, or lower gamma or the degree")
        levels = _midpoints(extremes(state, self.everyone, _NO_SLACK, self.group_count))
        free = (state.beta > state.lower) & (state.beta < state.upper)
        for group in range(self.group_count):
            if (members := free & (state.group == group)).any():
                levels[group] = (state.target - output)[members].mean()
        return Solution(
            beta=state.beta.reshape(self.shape),
            output=state.output,
            doubt=self.doubt,
            levels=levels,
            objective=float((state.beta * (0.5 * output - state.target)).sum()),
            converged=converged,
            steps=self.steps,
        )


def _gap(limits: FloatArray) -> float:
    return max(top - bottom for top, bottom in zip(*limits.tolist(), strict=True))


def _midpoints(limits: FloatArray) -> FloatArray:
    """Each group's middle, or its one finite end if nothing can move the other way."""
    ends = [[end for end in pair if math.isfinite(end)] for pair in limits.T.tolist()]
    return np.array([sum(finite) / max(len(finite), 1) for finite in ends])


def _working_set_size(row_count: int) -> int:
    return 256 if row_count < 2000 else 512
