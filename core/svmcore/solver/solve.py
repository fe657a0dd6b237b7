"""The dual solver: block decomposition, so that the time goes to matrix products.

Each round picks a working set of the worst violators, solves it with its kernel block in cache, and updates
the other rows' `outputs` for just the variables that moved. Rows stuck at a bound are set aside meanwhile.
The verdict rests on float64 for every row that narrower arithmetic leaves in doubt. With many free variables,
the working sets are neighbourhoods; see `sweeps`.

With a diagonal, every support vector is free. That suits SMO only while they are few, as for one class among
many. Otherwise, or once they prove not to be, the dual goes to `squared`.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray
from svmcore.kernels.loops import weigh
from svmcore.kernels.operands import one_machine, padded
from svmcore.solver.dual import Dual, Round, Solution
from svmcore.solver.gram import Gram
from svmcore.solver.outputs import Outputs
from svmcore.solver.selection import Variables, Violations
from svmcore.solver.smo import LARGEST_SMO_DIAGONAL, solve_block, solve_with_diagonal
from svmcore.solver.squared import solve_squared
from svmcore.solver.sweeps import Sweeps, is_narrow
from svmcore.solver.tubes import Tubes
from svmcore.solver.warm_start import resumed, started_near

# Free variables that a step each would settle pull so little that few stay in the working set.
_FEW_KEPT, _EASY_STEPS = 256, 1.0
_LEAST_NEW, _MOST_NEW, _ROWS_PER_NEW = 192, 512, 16  # With few rows, a large block would be most of the work.
_WHOLE = 384  # This few variables are one working set.
_INNER_GAP = 0.15  # Of the gap: a subproblem's last digits are undone by the next working set anyway.
# With so many rows for each variable of a working set, and few free, small moves do not repay their update.
_LOOSE_ROWS, _LOOSE_GAP = 12, 0.6
_STEPS_PER_VARIABLE = 200  # In one round: enough to pay for Newton steps on a large block.
_SHRINK_WHEN = 0.85  # Rows are set aside in batches, each of which costs a pass of its own to catch up.
_AIM = 0.9  # Of tol: leaves room for float32's error, so that the check in float64 seldom sends us back.
_MAX_CHECKS = 6  # After this many failed checks, float32 is given up.
_UNVERIFIED_ERROR = 2.0  # Of tol.
_FEW_VECTORS, _RARE = 0.25, 0.125  # Of the rows: the support vectors, and the smaller class.
_STEPS_PER_VECTOR, _DIVERGED = 40, 1e15  # Past these, SMO leaves a dual with a diagonal to `squared`.
_CROWDED = 2.0  # With this many working sets' worth of free variables, each will move many times.
_LEAST_MAX_STEPS = 20_000_000


def solve(
    gram: Gram,
    dual: Dual,
    tol: float,
    *,
    near: Solution | None = None,
    resume: FloatArray | None = None,
    verify: bool = True,
    max_steps: int | None = None,
    on_progress: Callable[[Round], None] | None = None,
) -> Solution:
    """Minimise `dual`.

    near: an earlier solution on the same rows and kernel, to start from.
    resume: a `Round`'s beta, to start from instead.
    verify: False checks only a sample of the rows in float64, for fits that score held-out rows.
    max_steps: when to give up, if sooner than usual.
    on_progress: is called between rounds.
    """
    start, steps = (near or dual.start) if resume is None else resume, 0
    if dual.diagonal is None or _expects_few_vectors(gram, dual, start):
        started = dual
        if resume is not None:
            started, near = resumed(dual, resume), None
        elif near is not None:
            started, near = started_near(dual, near)
        start = _Solver(gram, started, tol, near, max_steps, on_progress).run(verify)
        if dual.diagonal is None or start.converged or (steps := start.steps) == max_steps:
            return start
    tubes, left = Tubes.of(dual, dual.diagonal), max_steps and max_steps - steps
    solution = solve_squared(gram, dual, tubes, tol, start, verify, left, on_progress)
    return replace(solution, steps=steps + solution.steps)


def _few_vectors(gram: Gram) -> int:
    """How many support vectors SMO takes on with a diagonal."""
    return min(max(gram.sizes.most_kept // 2, int(_FEW_VECTORS * gram.size)), gram.sizes.many_vectors)


def _expects_few_vectors(gram: Gram, dual: Dual, start: Solution | FloatArray) -> bool:
    """For a dual with a diagonal. Nearly every row of a regression is a support vector."""
    lifts, presses = np.count_nonzero(dual.upper), np.count_nonzero(dual.lower)
    if lifts + presses > np.count_nonzero((dual.upper != dual.lower).any(axis=0)):
        return False
    if dual.diagonal is None or dual.diagonal.max() > LARGEST_SMO_DIAGONAL:
        return False
    if known := np.count_nonzero(start.beta if isinstance(start, Solution) else start):
        return bool(known <= _few_vectors(gram))
    return bool(gram.size <= gram.sizes.most_kept or min(lifts, presses) <= _RARE * (lifts + presses))


class _Solver:
    def __init__(
        self,
        gram: Gram,
        dual: Dual,
        tol: float,
        near: Solution | None,
        max_steps: int | None,
        on_progress: Callable[[Round], None] | None,
    ) -> None:
        self.gram, self.tol, self.shape, self.on_progress = gram, tol, dual.start.shape, on_progress
        self.sizes, self.group_count = gram.sizes, int(dual.group.max()) + 1
        gram.expect_moves(float(max(dual.upper.max(), -dual.lower.min())))
        self.outputs = Outputs(gram, dual.start.sum(axis=0), tol, near)
        self.coefficients = self.outputs.coefficients
        self.diagonal, self.plain_target = dual.diagonal, dual.target.ravel()
        """With a diagonal, each row has one variable, and the state's targets are less D beta."""
        self.state = Variables(
            (dual.target if dual.diagonal is None else dual.target - dual.diagonal * dual.start).ravel(),
            dual.lower.ravel(),
            dual.upper.ravel(),
            dual.group.ravel(),
            dual.start.flatten(),
            self.outputs.values,
        )
        self.fresh = np.empty(0, np.int64)
        """The free variables of the last working set, newest first."""
        self.steps, self.max_steps = 0, max_steps or max(_LEAST_MAX_STEPS, 500 * dual.start.size)
        self.widest_gap = 0.0
        self.easy = False
        """Whether the last block cost far more to compute than to solve."""
        self.sums = self.state.sums(self.group_count)
        self.sweeps: Sweeps | None = None
        self.may_repeat = dual.diagonal is None and dual.start.size > self.sizes.most_kept
        self.may_sweep = self.may_repeat and gram.local
        self.narrow: bool | None = None
        self.full_start = np.count_nonzero(self.coefficients) > self.sizes.many_vectors

    @property
    def active(self) -> IntArray:
        return self.outputs.active

    def run(self, verify: bool) -> Solution:
        if self.tol < min(1e-4, 100.0 * self.gram.error):
            self.use_float64()
        for check in itertools.count(1):
            arrived = self.descend()
            self.outputs.restore(verifying=verify and arrived)
            if arrived and (violations := self.settled(verify)):
                return self.solution(violations, converged=True)
            if self.steps >= self.max_steps or not (arrived or self.gram.error):
                break
            if not arrived or check >= _MAX_CHECKS:
                self.use_float64()
        return self.solution(self.violations(), converged=False)

    def descend(self) -> bool:
        """Close the gap among the active rows. False if the steps ran out or nothing could move."""
        while True:
            violations = Violations(self.state, self.active, self.group_count)
            if max(violations.gap, _AIM * self.tol) < self.outputs.hidden_gap():
                if not self.outputs.refresh():
                    self.use_float64()
                continue
            if not violations.gap >= self.tol * (_AIM if self.gram.error or self.outputs.skipped else 1.0):
                return True
            if not self.begin_round(violations):
                return False
            if sweeps := self.chosen_sweeps(violations):
                self.sweep(sweeps)
            elif not self.improve(violations):
                return False

    def begin_round(self, violations: Violations) -> bool:
        """False if the steps ran out."""
        self.gram.workers.check()
        gap = max(violations.gap, self.tol)
        self.widest_gap = max(self.widest_gap, gap)
        if self.on_progress is not None and self.widest_gap > self.tol:
            share = math.log(self.widest_gap / gap) / math.log(self.widest_gap / self.tol)
            self.on_progress(Round(share, gap, self.state.beta.reshape(self.shape)))
        self.outputs.expect_gap(gap)
        if self.active.size > _WHOLE and (keep := violations.contested()).mean() < _SHRINK_WHEN:
            self.outputs.shrink(keep)
        if self.diagonal is not None:
            vectors = int(np.count_nonzero(self.coefficients))
            if vectors > _few_vectors(self.gram) or self.steps > _STEPS_PER_VECTOR * max(vectors, _WHOLE):
                self.max_steps = self.steps
        return self.steps < self.max_steps

    def chosen_sweeps(self, violations: Violations) -> Sweeps | None:
        """From when the solution outgrows a working set, until they stall. A broad kernel waits longer."""
        if self.may_sweep and self.outgrown():
            self.narrow = is_narrow(self.gram) if self.narrow is None else self.narrow
            if self.narrow or self.crowded():
                self.may_sweep = False
                self.sweeps = Sweeps(self.gram, self.state, self.sums, violations.levels(), self.tol)
        return None if self.sweeps is None or self.sweeps.stalled else self.sweeps

    def outgrown(self) -> bool:
        if np.count_nonzero(self.coefficients) <= self.sizes.many_vectors:
            return self.fresh.size > self.sizes.most_kept
        # A start that has many support vectors already, as nu's has, says nothing of the work to come.
        return not self.full_start or 2 * int(np.count_nonzero(self.state.free)) > self.sizes.most_kept

    def crowded(self) -> bool:
        return bool(np.count_nonzero(self.state.free) > _CROWDED * self.sizes.most_kept)

    def sweep(self, sweeps: Sweeps) -> None:
        """Until the gap is closed, or for as long as sweeps narrow it."""
        self.fresh = self.fresh[:0]  # They may be set aside meanwhile.
        while True:
            phases = sweeps.plan(self.active_variables())
            for phase, following in itertools.zip_longest(phases, phases[1:]):
                variables, beta, steps = sweeps.solve(phase, self.max_steps - self.steps)
                self.steps += steps
                self.move(variables, beta, following=following if self.steps < self.max_steps else None)
                if self.steps >= self.max_steps:
                    break
            violations = Violations(self.state, self.active, self.group_count)
            going = sweeps.go_on(violations.gap) and violations.gap >= self.outputs.hidden_gap()
            if not (going and self.begin_round(violations)):
                break
        beta = self.state.balanced(self.sums)
        moved = np.flatnonzero(beta != self.state.beta)
        self.move(moved, beta[moved])
        self.steps += 1  # So that even sweeps that move nothing come to an end.

    def active_variables(self) -> IntArray:
        return (self.active + self.gram.size * np.arange(self.shape[0])[:, None]).ravel()

    def violations(self) -> Violations:
        return Violations(self.state, self.outputs.everyone, self.group_count)

    def improve(self, violations: Violations) -> bool:
        """One round. False if nothing could move."""
        state, kept = self.state, self.fresh[: _FEW_KEPT if self.easy else self.sizes.most_kept]
        size = padded(
            kept.size + min(_MOST_NEW, max(_LEAST_NEW, self.active.size // _ROWS_PER_NEW)), np.float32
        )
        count = self.active.size * self.shape[0]
        whole = count <= max(size, _WHOLE) or (
            not self.coefficients.any() and count**2 * self.gram.cost <= self.sizes.whole_cost
        )
        if whole:
            chosen, tol = self.active_variables(), 0.0
        else:
            chosen = violations.working_set(kept, size, self.steps)
            loose = not self.gram.wide and kept.size < _FEW_KEPT and self.active.size > _LOOSE_ROWS * size
            tol = violations.gap * (_LOOSE_GAP if loose else _INNER_GAP)
        rows, group, before = chosen % self.gram.size, state.group[chosen], state.beta[chosen]
        lower, upper, beta = state.lower[chosen], state.upper[chosen], before.copy()
        # Residuals go in relative to their level, so that float32 spends its digits on their differences.
        residual = state.target[chosen] - state.output[rows] - violations.levels()[group]
        block, tol = self.gram.block(rows), max(tol, 0.5 * self.tol)
        problem = Variables(residual, lower, upper, group, beta, np.zeros(beta.size))
        steps = min(_STEPS_PER_VARIABLE * size, self.max_steps - self.steps)
        if self.diagonal is None:
            taken = solve_block(block, problem, self.group_count, tol, steps)
        else:
            steps = min(steps, _STEPS_PER_VECTOR * chosen.size)
            taken = solve_with_diagonal(block, self.diagonal[rows], problem, tol, steps)
            if not np.abs(beta).max() < _DIVERGED:  # As it does if the kernel is indefinite.
                self.max_steps = self.steps
                return False
        self.steps, self.easy = self.steps + taken, self.gram.wide and taken < _EASY_STEPS * chosen.size
        change = beta - before
        if not change.any():
            return False
        if whole:
            weigh(block, one_machine(change, block.dtype), state.output.reshape(-1, 1), self.active)
        self.fresh = chosen[problem.free][::-1].copy()
        self.move(chosen, beta, update=not whole)
        return True

    def move(
        self,
        variables: IntArray,
        beta: FloatArray,
        *,
        update: bool = True,
        following: list[IntArray] | None = None,
    ) -> None:
        """Set these variables. With `update`, the active rows' outputs follow.

        following: the variables of the next move. Only their outputs are then needed before it.
        """
        change = beta - self.state.beta[variables]
        self.state.beta[variables], moved = beta, np.flatnonzero(change)
        if self.diagonal is not None:
            self.state.target[variables] = self.plain_target[variables] - self.diagonal[variables] * beta
        sources, change = variables[moved] % self.gram.size, change[moved]
        if self.shape[0] > 1:
            sources, owners = np.unique(sources, return_inverse=True)
            change = np.asarray(np.bincount(owners, change), np.float64)
        if self.may_repeat and self.crowded():
            self.may_repeat = False
            self.gram.expect_repeats(float(np.abs(self.state.beta).max()), self.outputs.negligible)
        soon = np.concatenate(following) % self.gram.size if following else None
        self.outputs.move(sources, change, update=update, soon=soon)
        if self.gram.repeats:
            self.gram.expect_rest(variables[moved][~self.state.free[variables[moved]]] % self.gram.size)
        # One coefficient this large carries more of float32's error than the checks can work off.
        if self.gram.error * np.abs(beta).max(initial=0.0) > max(0.02, 20.0 * self.tol):
            self.use_float64()

    def settled(self, verify: bool) -> Violations | None:
        """The violations, if their gap is below `tol`. With `verify`, borderline rows are made exact."""
        outputs, tol = self.outputs, self.tol
        while (violations := self.violations()).gap < tol:
            if outputs.error_bound.max() <= (0.0 if verify else tol):
                return violations
            if not verify:
                if self.gram.sampled_error(outputs.values, self.coefficients) <= _UNVERIFIED_ERROR * tol:
                    return violations
                self.use_float64()
                continue
            worst = Violations(self.state, outputs.everyone, self.group_count, outputs.error_bound)
            if worst.gap < tol:
                return violations
            doubtful = worst.outside(violations.levels(), tol) & (outputs.error_bound > outputs.least_error)
            if not doubtful.any():  # What even float64 skipped leaves doubt, so the gap must narrow further.
                outputs.skipped = outputs.least_error
                break
            outputs.verify(doubtful)
        return None

    def use_float64(self) -> None:
        if self.gram.error or self.outputs.error_bound.any():
            self.may_repeat |= self.gram.repeats
            self.outputs.use_float64()

    def solution(self, violations: Violations, *, converged: bool) -> Solution:
        state = self.state
        output = np.concatenate([state.output] * self.shape[0])
        levels, free = violations.levels(), state.free
        for group in range(self.group_count):
            if (residuals := (state.target - output)[free & (state.group == group)]).size:
                levels[group] = residuals.sum() / residuals.size
        twice_objective = (state.beta * (output - state.target - self.plain_target)).sum()
        return Solution(
            beta=state.beta.reshape(self.shape),
            bounded=(~free & (state.beta != 0.0)).reshape(self.shape),
            output=state.output,
            error_bound=self.outputs.error_bound,
            levels=levels,
            objective=0.5 * (float(twice_objective) - self.outputs.quadratic_error()),
            converged=converged,
            steps=self.steps,
        )
