"""A middling dual with one group, such as a pair of classes, solved from the kernel rows that it asks for.

SMO keeps every variable's residual, but moves only those whose row of K is known. Each round computes the
rows of some more violators, in float32, and one compiled call does the rest. So most rows are never computed,
and threads that solve other pairs seldom wait for the GIL. As in `solve`, the verdict rests on float64 for
every row that float32 leaves in doubt.
"""

import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeAlias

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.compute.compiled import brief, compiled, hot
from svmcore.kernels.operands import aligned_empty, padded
from svmcore.solver.batch import gap_and_levels
from svmcore.solver.dual import Dual, Round, Solution
from svmcore.solver.gram import Gram
from svmcore.solver.newton import FLOAT32_RIDGE, spend_on_newton
from svmcore.solver.pair_rows import Fill
from svmcore.solver.selection import Variables
from svmcore.solver.smo import LEAST_BUDGET, descend

OnRound: TypeAlias = Callable[[Round], None] | None

_MOST_ROWS = 5792  # Their block takes 128 MiB, if every row is asked for.
_FREE_BYTES = 2**25  # Every thread may have a block of this size.
# A round asks, on each side of the level, for at least so many rows, and for one per so many known ones.
_BOLD, _CAREFUL = (96, 3), (32, 6)  # The second is for rows that cost more than rounds do.
_INNER_GAP = 0.2  # Of the gap: the next rows undo a subproblem's last digits anyway.
_AIM = 0.9  # Of tol: leaves room for float32's error.
_MOST_SUMS = 6  # If rounding reopens the gap so often, float32 will not do.


def suits(gram: Gram, tol: float) -> bool:
    """Whether the rows are few enough, and float32 is fine enough."""
    return gram.size <= _MOST_ROWS and gram.error > 0.0 and tol >= min(1e-4, 100.0 * gram.error)


class LazyRows:
    """Threads can share it. It uses its blocks again, since fresh memory is slow to touch."""

    def __init__(self, largest: int, cache_bytes: int) -> None:
        """`largest` is the most rows of a dual. Large blocks, beyond the first, must fit `cache_bytes`."""
        side = min(largest, _MOST_ROWS)
        self._cells, self._spare = side * padded(side, np.float32), list[Array]()
        large = 4 * self._cells > _FREE_BYTES
        self._turn = threading.Semaphore(max(1, cache_bytes // (4 * self._cells))) if large else nullcontext()

    def solve(
        self, gram: Gram, fill: Fill, dual: Dual, tol: float, max_steps: int, on_progress: OnRound = None
    ) -> Solution:
        """Minimise `dual`, which has no diagonal and one variable for each row. See `suits` for `gram`.

        If float32 cannot close the gap, the solution has not converged, however few its steps.
        """
        size, width = gram.size, padded(gram.size, np.float32)
        with self._turn:
            try:
                room = self._spare.pop()
            except IndexError:
                room = aligned_empty((self._cells,), np.float32)
            block = room[: size * width].reshape(size, width)
            solution = _solve(gram, fill, block, dual, tol, max_steps, on_progress)
            self._spare.append(room)
        return solution


def _solve(
    gram: Gram, fill: Fill, block: Array, dual: Dual, tol: float, max_steps: int, on_progress: OnRound
) -> Solution:
    size, known = gram.size, np.zeros(gram.size, np.bool_)
    beta, output, levels = dual.start.flatten(), np.zeros(size), np.zeros(1)
    state = dual.target[0], dual.lower[0], dual.upper[0], dual.group[0], beta, output
    steps, widest, sizes = 0, tol, np.zeros(size)
    while True:
        gram.workers.check()
        wanted, steps, gap = _advance(
            state, block, known, sizes, _CAREFUL if gram.wide else _BOLD, _AIM * tol, steps, max_steps
        )
        if not wanted.size:
            break
        if on_progress is not None and gap > tol:
            widest = max(widest, gap)
            on_progress(Round(math.log(widest / gap) / math.log(widest / tol), gap, beta[None]))
        fill(wanted, block)
    error_bound = gram.sum_errors(sizes, float(np.abs(beta).sum()))
    gap, doubtful = _worst_gap(state, error_bound, levels, tol)
    if not gap < tol:
        output[doubtful], sources = 0.0, np.flatnonzero(beta)
        error_bound[doubtful] = gram.add_exactly(output, doubtful, sources, beta[sources], 0.0)
        gap = _worst_gap(state, error_bound, levels, tol)[0]
    return Solution(
        beta=beta[None],
        bounded=(beta != 0.0) & ((beta == dual.lower) | (beta == dual.upper)),
        output=output,
        error_bound=error_bound,
        levels=levels,
        objective=float((beta * (0.5 * output - dual.target[0])).sum()),
        converged=gap < tol,
        steps=steps,
    )


@compiled
def _advance(
    state: tuple[Array, ...],
    block: Array,
    known: BoolArray,
    sizes: FloatArray,
    pace: tuple[int, int],
    tol: float,
    steps: int,
    max_steps: int,
) -> tuple[IntArray, int, float]:
    """Descend until more rows of `block` are wanted. Return those, or none at the end; the steps; the gap.

    state: the parts of `Variables`, since Numba is slow to type a named tuple.
    pace: `_BOLD` or `_CAREFUL`.
    known: which rows of `block` are filled. Those that are returned are marked.
    sizes: at the end, they are as `_sum_outputs` gives them.
    """
    target, lower, upper, group, beta, output = state
    wanted, levels = np.empty(beta.size + 1, np.int64), np.empty(1)
    count = 0
    for at in range(0 if known[0] else beta.size):  # SMO reads the whole diagonal, and the first row.
        block[at, at], known[at] = 1.0, beta[at] != 0.0 or at == 0
        wanted[count] = at
        count += known[at]
    if count == 1 and beta[0] == 0.0:  # A cold start's residuals need no row.
        cold = Variables(target, lower, upper, group, beta, output)
        count += _ask_for_violators(cold, known, 0.0, tol, wanted[1:], pace)
    if count:
        return wanted[:count], steps, 0.0
    residual, box = np.empty(beta.size), np.empty((2, beta.size))
    for at in range(beta.size):
        box[0, at], box[1, at] = (lower[at], upper[at]) if known[at] else (0.0, 0.0)
    whole = Variables(residual, lower, upper, group, beta, output)
    movable = Variables(residual, box[0], box[1], group, beta, output)
    if not steps:
        _sum_outputs(block, beta, output, sizes)
    for at in range(beta.size):
        residual[at] = target[at] - output[at]
    credit, group_count = int(np.int64(0)), levels.size  # For literals, Numba would compile the steps again.
    sums, summed, may_ask = 0, not steps, False
    while True:
        gap = gap_and_levels(whole, levels)
        if tol <= gap < np.inf and steps < max_steps and sums < _MOST_SUMS:
            count = _ask_for_violators(whole, known, levels[0], tol, wanted, pace) if may_ask else 0
            if count:
                for at in range(beta.size):
                    output[at] = target[at] - residual[at]
                return wanted[:count], steps, gap
            budget, aim = (
                min(max(LEAST_BUDGET, steps // 8), max_steps - steps),
                max(0.5 * tol, _INNER_GAP * gap),
            )
            taken = descend(block, residual, box[0], box[1], group, beta, group_count, aim, budget)
            if taken == budget:
                credit = spend_on_newton(block, movable, FLOAT32_RIDGE, taken, credit)
            stuck = may_ask and not taken
            steps, summed, may_ask = steps + taken, summed and not taken, taken < budget
            if not stuck:
                continue
        if summed:
            return wanted[:0], steps, gap
        _sum_outputs(block, beta, output, sizes)
        for at in range(beta.size):
            residual[at] = target[at] - output[at]
        sums, summed = sums + 1, True


@hot
def _ask_for_violators(
    problem: Variables, known: BoolArray, level: float, tol: float, out: IntArray, pace: tuple[int, int]
) -> int:
    """Deal the variables into hands, and list each hand's worst unknown violator on either side of the level.

    The very worst of all tend to be alike, so that moving one of them cures the others. Returns the count.
    """
    count = known_count = 0
    for at in range(known.size):
        known_count, out[at] = known_count + known[at], 0
    hands = max(pace[0], known_count // pace[1])
    for hand in range(hands):
        top, bottom, in_up, in_low = level + 0.25 * tol, level - 0.25 * tol, -1, -1
        for at in range(hand, known.size, hands):
            residual, beta = problem.target[at], problem.beta[at]
            if residual > top and beta < problem.upper[at] and not known[at]:
                top, in_up = residual, at
            if residual < bottom and beta > problem.lower[at] and not known[at]:
                bottom, in_low = residual, at
        for at in (in_up, in_low):
            if at >= 0:
                out[at] = -1
    for at in range(known.size):
        if out[at] < 0:
            out[count], known[at], count = at, True, count + 1
    return count


@compiled
def _sum_outputs(block: Array, beta: FloatArray, output: FloatArray, sizes: FloatArray) -> None:
    """Set `output` to K beta, and `sizes` to |K| |beta|."""
    for at in range(output.size):
        output[at] = sizes[at] = 0.0
    rows = np.flatnonzero(beta)
    for first in range(0, rows.size, 4):  # Four rows share each load and store of the sums.
        last = rows.size - 1
        i, j, k, m = (
            rows[first],
            rows[min(first + 1, last)],
            rows[min(first + 2, last)],
            rows[min(first + 3, last)],
        )
        a, b, c, d = beta[i], beta[j] * (j > i), beta[k] * (k > j), beta[m] * (m > k)
        row_a, row_b, row_c, row_d = block[i], block[j], block[k], block[m]
        for at in range(output.size):
            p, q, r, s = a * row_a[at], b * row_b[at], c * row_c[at], d * row_d[at]
            output[at] += (p + q) + (r + s)
            sizes[at] += (abs(p) + abs(q)) + (abs(r) + abs(s))


@brief
def _worst_gap(
    state: tuple[Array, ...], error_bound: FloatArray, levels: FloatArray, tol: float
) -> tuple[float, IntArray]:
    """Set the level. Return the largest gap that the errors allow, and the rows that may bear on the gap."""
    target, lower, upper, group, beta, output = state
    residual, doubtful = np.empty(beta.size), np.empty(beta.size, np.int64)
    for at in range(beta.size):
        residual[at] = target[at] - output[at]
    gap = gap_and_levels(Variables(residual, lower, upper, group, beta, output), levels)
    top, bottom, count = -np.inf, np.inf, 0
    for at in range(beta.size):
        highest = residual[at] + error_bound[at] if beta[at] < upper[at] else -np.inf
        lowest = residual[at] - error_bound[at] if beta[at] > lower[at] else np.inf
        top, bottom, doubtful[count] = max(top, highest), min(bottom, lowest), at
        count += highest > levels[0] - tol or lowest < levels[0] + tol
    return max(gap, top - bottom), doubtful[:count]
