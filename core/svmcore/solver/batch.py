"""Many small duals, solved one after another in compiled code.

Each is one working set, in float64. Its verdict rests on outputs that are summed afresh from its block.
"""

from typing import NamedTuple

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.compute.compiled import compiled, hot
from svmcore.compute.simd import lane_count
from svmcore.kernels.operands import aligned_empty, padded
from svmcore.solver.dual import Dual
from svmcore.solver.newton import FLOAT64_RIDGE, add_scaled, spend_on_newton
from svmcore.solver.selection import Variables
from svmcore.solver.smo import LEAST_BUDGET, descend


class Blocks(NamedTuple):
    """The kernel values of two sets of rows: within the first, between the two, and within the second."""

    first: FloatArray
    between: FloatArray
    second: FloatArray


class BatchSolution(NamedTuple):
    """The parts of each dual's `Solution`. The first two arrays go by variable, and the others by dual."""

    beta: FloatArray
    output: FloatArray
    levels: FloatArray
    steps: IntArray
    converged: BoolArray


def solve_batch(
    blocks: Blocks, places: IntArray, edges: IntArray, duals: Dual, tol: float, max_steps: int
) -> BatchSolution:
    """Minimise each of `duals`, which lie end to end and have one variable for each row.

    places: each variable's row in its set.
    edges: dual d has the first set's rows from edges[2d], the second's from edges[2d + 1], to edges[2d + 2].
    """
    count, largest = edges.size // 2, int(np.diff(edges[::2]).max())
    beta, output, group_count = (
        duals.start.flatten(),
        np.zeros(places.size),
        int(duals.group.max(initial=0)) + 1,
    )
    out = BatchSolution(
        beta, output, np.zeros((count, group_count)), np.zeros(count, np.int64), np.zeros(count, bool)
    )
    state = Variables(duals.target[0], duals.lower[0], duals.upper[0], duals.group[0], beta, output)
    room = aligned_empty((largest * padded(largest, np.float64),), np.float64)
    diagonal = np.zeros(beta.size) if duals.diagonal is None else duals.diagonal
    _solve_each(blocks, places, edges, state, diagonal, float(tol), max_steps, room, out)
    return out


@compiled
def _solve_each(
    blocks: Blocks,
    places: IntArray,
    edges: IntArray,
    state: Variables,
    diagonal: FloatArray,
    tol: float,
    max_steps: int,
    room: FloatArray,
    out: BatchSolution,
) -> None:
    target, lower, upper, group, beta, output = state
    residuals, group_count = np.empty(beta.size), out.levels.shape[1]
    for at in range(out.steps.size):
        start, middle, end = edges[2 * at], edges[2 * at + 1], edges[2 * at + 2]
        own, size = slice(start, end), end - start
        width = size + -size % lane_count(room)
        block = room[: size * width].reshape(size, width)
        _gather(blocks, places[start:middle], places[middle:end], block)
        for row in range(size):
            block[row, row] += diagonal[start + row]
        residual = residuals[own]
        problem = Variables(residual, lower[own], upper[own], group[own], beta[own], output[own])
        steps = credit = int(out.steps[at])  # Both 0. For a literal, Numba would compile the steps again.
        while True:
            _refresh(block, target[own], problem)
            out.converged[at] = gap_and_levels(problem, out.levels[at]) < tol
            if out.converged[at] or steps >= max_steps:
                break
            budget = min(max(LEAST_BUDGET, steps // 8), max_steps - steps)
            taken = descend(
                block, residual, lower[own], upper[own], group[own], beta[own], group_count, 0.5 * tol, budget
            )
            steps += taken
            if not taken:
                break
            if taken == budget and steps < max_steps:
                credit = spend_on_newton(block, problem, FLOAT64_RIDGE, taken, credit)
        out.steps[at] = steps
        for variable in range(start, end):
            output[variable] -= diagonal[variable] * beta[variable]


@hot
def _gather(blocks: Blocks, firsts: IntArray, seconds: IntArray, block: FloatArray) -> None:
    split, size = firsts.size, len(block)
    for row in range(split):
        _take(blocks.first[firsts[row]], firsts, block[row])
        _take(blocks.between[firsts[row]], seconds, block[row, split:])
    for row in range(split, size):
        for column in range(split):
            block[row, column] = block[column, row]
        _take(blocks.second[seconds[row - split]], seconds, block[row, split:])
    for row in range(size):
        for column in range(size, block.shape[1]):
            block[row, column] = 0.0


@hot
def _take(source: Array, places: IntArray, out: Array) -> None:
    for at in range(places.size):
        out[at] = source[np.uint64(places[at])]


@hot
def _refresh(block: FloatArray, target: FloatArray, problem: Variables) -> None:
    """Sum the outputs, and put the residuals in the place of the problem's targets."""
    for at in range(target.size):
        problem.output[at] = 0.0
    for at in range(target.size):
        add_scaled(problem.output, problem.beta[at], block[at])
    for at in range(target.size):
        problem.target[at] = target[at] - problem.output[at]


@hot
def gap_and_levels(problem: Variables, levels: FloatArray) -> float:
    """A level is the free variables' mean residual, or else the middle of the gap's finite ends."""
    gap = -np.inf
    for group in range(levels.size):
        top, bottom, total, free = -np.inf, np.inf, 0.0, 0
        for at in range(problem.beta.size):
            if problem.group[at] == group:
                residual, beta = problem.target[at], problem.beta[at]
                if not abs(residual) < np.inf:
                    return np.inf
                in_up, in_low = beta < problem.upper[at], beta > problem.lower[at]
                top = max(top, residual) if in_up else top
                bottom = min(bottom, residual) if in_low else bottom
                total, free = (total + residual, free + 1) if in_up and in_low else (total, free)
        if not free:
            for end in (top, bottom):
                total, free = (total + end, free + 1) if abs(end) < np.inf else (total, free)
        levels[group], gap = total / max(free, 1), max(gap, top - bottom)
    return gap
