"""The exact solver's method for the squared loss, where most variables are free and SMO would crawl.

Each round takes a *working set*: the free rows, the rows outside their tubes, and the nearest of the others.
`active_set` solves it, or `gauss_seidel` if its matrix cannot be kept, and the other rows' outputs then catch
up. A cold start admits the rows in stages, so that a machine with few support vectors never meets the whole
matrix. The stopping rule is that of `solve`, and so is the proof: every row that float32 leaves in doubt is
computed again in float64.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray, IntArray
from svmcore.compute.blas import single_threaded_blas
from svmcore.errors import InvalidFieldError
from svmcore.solver.active_set import ActiveSet, Indefinite, Noise, Point, rounding_noise
from svmcore.solver.dual import Dual, Round, Solution
from svmcore.solver.gauss_seidel import sweep
from svmcore.solver.gram import Gram
from svmcore.solver.preconditioners import Preconditioner
from svmcore.solver.rounded import ROUNDED_ERROR
from svmcore.solver.smo import LARGEST_SMO_DIAGONAL
from svmcore.solver.tubes import Tubes

_GROWTH, _STAGE_TOL = 4, 0.3  # From one stage to the next; and the gap at which a stage is left.
_SPARE, _LEAST_SPARE = 0.2, 64  # Rows that may yet enter: as a share of those that have, and as a number.
_NEARLY_ALL = 0.75
_SHRINK_WHEN = 0.45  # Of a working set: with fewer free rows, a smaller one repays its making.
_SHRINKING_ROUNDS = 12  # Only a round that keeps all its rows is sure to lower the objective.
_LEAST_BANDS, _JUDGED_SWEEPS, _LEAST_GAIN = 4, 5, 0.5  # So many sweeps must halve the gap.
_DEPTH_OF_GAP, _DEPTH_OF_TOL = 0.3, 10.0
_ROUNDING = 0.1  # Of a value's error: that counts only for net changes, but sums round anew each time.
_AIM = 0.85  # Of tol: leaves room for float32's error, so that the check in float64 seldom sends us back.
_MAX_CHECKS = 4  # After this many failed checks, float32 is given up.
_SUM_ROUNDINGS, _UNDERFLOW = 8.0, 1e-30  # Below the second, float32 loses the digits of a beta.
_UNVERIFIED_ERROR, _UNVERIFIED_NOISE, _NEGLIGIBLE = 2.0, 2.0, 1e-3  # Each is of tol.
_STEPS_PER_PASS, _MAX_PASSES = 250, 10_000  # The first makes a limit on steps mean about what it does to SMO.


def solve_squared(
    gram: Gram,
    dual: Dual,
    tubes: Tubes,
    tol: float,
    start: Solution | FloatArray,
    verify: bool,
    max_steps: int | None,
    on_progress: Callable[[Round], None] | None,
) -> Solution:
    """The arguments are those of `solve`. `start` is a solution on the same Gram matrix, or any beta."""
    solver = _Solver(gram, dual, tubes, tol, max_steps, on_progress)
    try:
        with single_threaded_blas():
            solver.begin(start)
            return solver.solution(converged=solver.run(verify))
    finally:
        gram.least_diagonal = 0.0


def _within_reach(point: Point, gap: float, tol: float) -> IntArray:
    """The rows that are free, or may yet be. To miss one costs a second round of nearly as many sweeps."""
    return np.flatnonzero(point.depths() < _DEPTH_OF_GAP * gap + _DEPTH_OF_TOL * tol)


class _Solver:
    """Between rounds, every row's output is up to date."""

    def __init__(
        self,
        gram: Gram,
        dual: Dual,
        tubes: Tubes,
        tol: float,
        max_steps: int | None,
        on_progress: Callable[[Round], None] | None,
    ) -> None:
        self.gram, self.dual, self.tol, self.on_progress = gram, dual, tol, on_progress
        self.point, self.error_bound = Point(tubes, *np.zeros((3, gram.size))), np.zeros(gram.size)
        self.included = np.isfinite(tubes.floor) | np.isfinite(tubes.ceiling)
        self.all_free = bool((tubes.floor == tubes.ceiling).any())
        self.preconditioner: Preconditioner | None = None
        self.preconditioned = np.empty(0, np.int64)
        """Its rows. Ridge regression comes back to them if float64 finds the gap still open."""
        self.noise, self.tolerated_noise = 0.0, 0.0
        """As in `Noise`."""
        self.steps, self.max_steps = 0, max_steps or _STEPS_PER_PASS * _MAX_PASSES
        self.widest_gap, self.rounds, self.may_sweep = (
            0.0,
            0,
            bool(tubes.diagonal.max() < LARGEST_SMO_DIAGONAL),
        )
        # The values' errors are like a random matrix's, and its eigenvalues must not outweigh D.
        gram.least_diagonal = least = float(tubes.diagonal[self.included].min(initial=np.inf))
        if gram.error and (tol < 10.0 * gram.error or least < gram.error * math.sqrt(gram.size)):
            gram.use_float64()

    @property
    def error(self) -> float:
        """Of a kernel value, and of a long sum of equal ones. With a huge C, even float64's adds up."""
        precision = np.finfo(np.float32 if self.gram.error else np.float64).eps
        return self.gram.error + _SUM_ROUNDINGS * float(precision) * self.gram.largest_value

    def begin(self, start: Solution | FloatArray) -> None:
        point = self.point
        if isinstance(start, Solution) and start.rows is None:
            point.beta[:], point.output[:] = start.coefficients, start.output
            self.error_bound += start.error_bound
        beta = start.variables(self.gram.size)[0] if isinstance(start, Solution) else start
        beta = self.boxed(beta.sum(axis=0)).sum(axis=0)
        # Newton steps mend the sum as they go. Sweeps keep it, and mending it later would cost a pass.
        self.move_to(self.nearest_feasible(beta) if self.suits_sweeps(int(np.count_nonzero(beta))) else beta)
        if point.feasible() and point.gap() < self.tol:
            return
        # Betas grow with C, and outputs are linear in them, so the best multiple needs no kernel.
        gain = float((self.boxed(point.beta) * self.dual.target).sum())
        if (curvature := point.beta @ (point.output + point.tubes.diagonal * point.beta)) > 0.0:
            for array in (point.beta, point.output, self.error_bound):
                array *= max(gain, 0.0) / curvature
            point.sides[:] = np.sign(point.beta)

    def run(self, verify: bool) -> bool:
        """Whether it converged."""
        checks, stages = 0, [] if self.point.beta.any() else self.stages()
        self.tolerated_noise = 0.0 if verify else _UNVERIFIED_NOISE * self.tol
        while self.steps < self.max_steps:
            try:
                if stages:
                    self.improve(stages.pop(), max(self.tol, _STAGE_TOL))
                elif not (self.point.gap() < self.tol and self.point.feasible()):
                    self.improve(self.included, _AIM * self.tol)
                elif self.settled(verify):
                    return True
                elif (checks := checks + 1) >= _MAX_CHECKS:
                    self.use_float64()
            except Indefinite:
                if self.gram.stop_rounding():  # Copies of a row share their errors, which then add up.
                    continue
                if not self.gram.error:
                    problem = "its matrix is not positive definite on these rows, as the squared loss needs"
                    raise InvalidFieldError("kernel", problem, "lower C, or use the hinge loss") from None
                self.use_float64()
        self.make_feasible()
        return False

    def stages(self) -> list[BoolArray]:
        """Nested random samples, the largest first. Each takes as many rows from both classes, if it can."""
        if self.all_free:
            return []
        floor = self.point.tubes.floor
        ranks, rng = np.full(floor.size, np.inf), np.random.default_rng(0)
        for members in (self.included & np.isfinite(floor), self.included & ~np.isfinite(floor)):
            ranks[members] = rng.permutation(np.count_nonzero(members))
        stages, most = [], int(ranks[self.included].max(initial=0.0))
        while 2 * (most := most // _GROWTH) >= self.gram.sizes.first_stage:
            stages.append(ranks < most)
        return stages

    def improve(self, admitted: BoolArray, tol: float) -> None:
        """One round."""
        gram, self.rounds = self.gram, self.rounds + 1
        rows = self.working_set(self.point, admitted)
        if sweeps := self.suits_sweeps(rows.size):
            self.make_feasible()
            reached = _within_reach(self.point, self.point.gap(), tol)
            rows = np.union1d(rows, reached[admitted[reached]])
        else:
            rows = gram.cover(rows)
        part = self.point.take(rows)
        part.tubes.floor[~admitted[rows]], part.tubes.ceiling[~admitted[rows]] = -np.inf, np.inf
        if sweeps:
            rows, part = self.by_sweeps(rows, part, tol)
        else:
            rows, part = self.by_newton_steps(rows, part, tol, admitted)
        beta, sides = np.zeros((2, gram.size))
        beta[rows], sides[rows] = part.beta, part.sides
        self.point.sides[:], self.point.output[rows] = sides, part.output
        self.move_to(beta, rows)

    def by_newton_steps(
        self, rows: IntArray, part: Point, tol: float, admitted: BoolArray
    ) -> tuple[IntArray, Point]:
        """Solve a working set. Return what is left of it, since rows that are not needed leave."""
        shrinks = self.rounds <= _SHRINKING_ROUNDS
        while True:
            if not np.array_equal(rows, self.preconditioned):
                self.preconditioner, self.preconditioned = None, rows
            on_pass, noise = partial(self.on_pass, rows, part), Noise(self.noise, self.tolerated_noise)
            solver = ActiveSet(self.gram, rows, part, on_pass, self.preconditioner, noise)
            shrinks &= rows.size > 2 * self.gram.sizes.first_stage
            least_free = int(_SHRINK_WHEN * rows.size) - _LEAST_SPARE if shrinks else 0
            solved = solver.solve(tol, least_free, feasible=admitted is self.included)
            self.error_bound[rows] += _ROUNDING * self.error * solver.path_length + solver.rounded_error
            self.noise = solver.noise
            if solved or self.steps >= self.max_steps:
                self.preconditioner = solver.preconditioner if self.all_free else None
                return rows, part
            del solver  # Its preconditioner may be large.
            kept = self.working_set(part, admitted[rows])
            shrinks, rows, part = kept.size < rows.size, rows[kept], part.take(kept)

    def suits_sweeps(self, count: int) -> bool:
        """Ridge regression is a single Newton step, which beats sweeps while its preconditioner is strong."""
        gram = self.gram
        least = max(_LEAST_BANDS * gram.sizes.band, gram.sizes.swept_ridge if self.all_free else 0)
        return self.may_sweep and gram.local and count > least and not gram.keeps(count)

    def by_sweeps(self, rows: IntArray, part: Point, tol: float) -> tuple[IntArray, Point]:
        """As `by_newton_steps`, or until they prove slow, as they do for a smooth kernel and a large C."""
        gaps = [part.gap()]
        while gaps[-1] >= tol and self.suits_sweeps(rows.size) and self.on_pass(rows, part, gaps[-1]):
            self.error_bound[rows] += _ROUNDING * self.error * sweep(self.gram, rows, part, self.steps)
            gaps.append(part.gap())
            if len(gaps) > _JUDGED_SWEEPS + 1 and not gaps[-1] < _LEAST_GAIN * gaps[-1 - _JUDGED_SWEEPS]:
                self.may_sweep = False
            kept = _within_reach(part, gaps[-1], tol)
            if self.suits_sweeps(kept.size):
                rows, part = rows[kept], part.take(kept)
        return rows, part

    def working_set(self, point: Point, admitted: BoolArray) -> IntArray:
        """Places among the rows of `point`, rising."""
        depths, everyone = np.where(admitted, point.depths(), np.inf), np.flatnonzero(admitted)
        count = int((1.0 + _SPARE) * np.count_nonzero(depths <= 0.0)) + _LEAST_SPARE
        if count >= everyone.size or self.takes_all(count, everyone.size):
            return everyone
        return np.sort(np.argpartition(depths, count)[:count])

    def takes_all(self, count: int, total: int) -> bool:
        """Whether so many rows had better be all, whose matrix is then kept, and serves other fits too."""
        return 0 < _NEARLY_ALL * total <= count and self.gram.keeps(total)

    def on_pass(self, rows: IntArray, part: Point, gap: float) -> bool:
        self.gram.workers.check()
        self.widest_gap = max(self.widest_gap, gap := max(gap, self.tol))
        if self.on_progress is not None and self.widest_gap > self.tol:
            beta, share = (
                np.zeros(self.gram.size),
                math.log(self.widest_gap / gap, self.widest_gap / self.tol),
            )
            beta[rows] = part.beta
            self.on_progress(Round(share, gap, self.boxed(beta)))
        self.steps = min(self.steps + _STEPS_PER_PASS, self.max_steps)
        return self.steps < self.max_steps

    def move_to(self, beta: FloatArray, current: IntArray | None = None) -> None:
        """Set beta, and bring all outputs up to date but the `current` ones."""
        point, gram = self.point, self.gram
        change, behind = beta - point.beta, np.ones(gram.size, np.bool_)
        point.beta[:], sources = beta, np.flatnonzero(change)
        if current is None:
            point.sides[:], current = np.sign(beta), sources[:0]
            wanted = np.flatnonzero(self.included | (change != 0.0))
            if self.takes_all(sources.size, wanted.size):  # The solve will need that matrix too.
                current = gram.cover(wanted)
                point.output[current] += gram.product(current, change[current])
                if gram.rounds(current.size):
                    self.noise = math.hypot(self.noise, rounding_noise(change))
                    self.error_bound[current] += ROUNDED_ERROR * float(np.abs(change).sum())
            elif not gram.keeps(sources.size) and sources.size > gram.sizes.band:
                current = sources
                point.output[current] += gram.product_once(current, change[current])
        behind[current] = False
        if sources.size and behind.any():
            negligible, rows = _NEGLIGIBLE * self.tol, np.flatnonzero(behind)
            self.error_bound[rows] += gram.add(point.output, rows, sources, change[sources], negligible)
        self.error_bound += self.error * float(np.abs(change).sum() + _UNDERFLOW * sources.size)

    def settled(self, verify: bool) -> bool:
        """Whether the gap, which seems closed, is. With `verify`, borderline rows are made exact."""
        point, exact = self.point, np.zeros(self.gram.size, np.bool_)
        if not verify:
            if self.error_bound.max() <= self.tol:
                return True
            if self.gram.sampled_error(point.output, point.beta) <= _UNVERIFIED_ERROR * self.tol:
                return True
        while not point.gap(self.error_bound) < self.tol:
            (up, low), (worst_up, worst_low) = point.ends(), point.ends(self.error_bound)
            if not up.max() - low.min() < self.tol:
                return False
            doubtful = ((worst_up >= low.min()) | (worst_low <= up.max()) | (point.beta != 0.0)) & ~exact
            self.recompute(doubtful if doubtful.any() else ~exact)
            exact = self.error_bound == 0.0
        return True

    def recompute(self, chosen: BoolArray) -> None:
        """In float64. The support vectors' outputs come together, since their matrix is symmetric."""
        point, support = self.point, np.flatnonzero(self.point.beta)
        if support.size and chosen[support].any():
            point.output[support] = self.gram.product_once(support, point.beta[support], exact=True)
            self.error_bound[support], self.noise = 0.0, 0.0
        others = np.flatnonzero(chosen & (point.beta == 0.0))
        point.output[others], self.error_bound[others] = 0.0, 0.0
        self.gram.add_exactly(point.output, others, support, point.beta[support], 0.0)

    def use_float64(self) -> None:
        """With no value rounded."""
        self.gram.stop_rounding()
        if self.gram.error:
            self.preconditioner = None
            self.gram.use_float64()
        self.recompute(self.error_bound > 0.0)

    def make_feasible(self) -> None:
        if not self.point.feasible():
            self.move_to(self.nearest_feasible(self.point.beta))

    def nearest_feasible(self, beta: FloatArray) -> FloatArray:
        """Drop the betas of the wrong sign, and shrink those of the sign that outweighs the other."""
        beta = np.asarray(self.boxed(beta).sum(axis=0))
        if abs(excess := beta.sum()) > 1e-12 * np.abs(beta).sum():
            heavier = np.sign(beta) == np.sign(excess)
            beta[heavier] *= -beta[~heavier].sum() / beta[heavier].sum()
        return beta

    def boxed(self, beta: FloatArray) -> FloatArray:
        """Each row's coefficient as the dual's variables, as far as their bounds allow."""
        return np.asarray(beta.clip(self.dual.lower, self.dual.upper))

    def solution(self, *, converged: bool) -> Solution:
        point, beta = self.point, self.boxed(self.point.beta)
        quadratic = point.beta @ (point.output + point.tubes.diagonal * point.beta)
        return Solution(
            beta=beta,
            bounded=np.zeros(beta.shape, np.bool_),
            output=point.output,
            error_bound=self.error_bound,
            levels=np.array([point.level()]),
            objective=float(0.5 * quadratic - (beta * self.dual.target).sum()),
            converged=converged,
            steps=self.steps,
        )
