"""Newton steps on a subproblem's free variables, for when SMO crawls.

With a large C the kernel block is nearly singular, and SMO takes millions of steps along a valley that one
Newton step crosses. A step stops at the first bound in its way; that variable is fixed, and the rest go on.
The inverse only proposes a direction. The step's length comes from the block itself, so every step descends.
"""

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray
from svmcore.compute.compiled import compiled, hot
from svmcore.solver.selection import Variables

FLOAT32_RIDGE, FLOAT64_RIDGE = 1e-5, 1e-10


@compiled
def spend_on_newton(block: Array, problem: Variables, ridge: float, smo_steps: int, credit: int) -> int:
    """Newton steps get time in proportion to SMO's. Returns the `credit` that is left, in multiply-adds."""
    credit += smo_steps * (800 + 6 * int(block.shape[1]))  # About twice the steps' own time.
    free, count = np.empty(problem.beta.size, np.int64), 0
    for at in range(free.size):
        free[count] = at
        count += problem.lower[at] < problem.beta[at] < problem.upper[at]
    if not 8 < count**3 <= credit:
        return credit
    newton_steps(block, problem, free[:count], ridge, credit // count**2)
    return 0


@compiled
def newton_steps(block: Array, problem: Variables, free: IntArray, ridge: float, max_steps: int) -> None:
    """Move the `free` betas of a problem as in `solve_block`, and update its residuals.

    ridge: added to the diagonal, as a share of it, so that rounding cannot make the block indefinite.
    """
    count, beta, lower, upper = free.size, problem.beta, problem.lower, problem.upper
    kernel, inverse = np.empty((count, count)), np.empty((count, count))
    residual, before, direction, image = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    groups = np.empty(count, np.int8)  # -1 once a variable is fixed.
    for i in range(count):
        residual[i], before[i], groups[i] = problem.target[free[i]], beta[free[i]], problem.group[free[i]]
        for j in range(count):
            kernel[i, j] = inverse[i, j] = block[free[i], free[j]]
        inverse[i, i] *= 1.0 + ridge
    if not _invert(inverse, image):
        return
    for group in range(2):
        for i in range(count):
            direction[i] = groups[i] == group
        _forbid(inverse, direction, image)
    for _ in range(max_steps):
        _multiply(inverse, residual, direction)
        _keep_sums(direction, groups)
        _multiply(kernel, direction, image)
        slope, curvature = _dot(residual, direction), _dot(image, direction)
        length, blocker = slope / curvature if curvature > 0.0 else np.inf, -1
        for i in range(count):
            room = (upper[free[i]] if direction[i] > 0.0 else lower[free[i]]) - beta[free[i]]
            if direction[i] != 0.0 and room / direction[i] < length:
                length, blocker = room / direction[i], i
        if not (slope > 0.0 and length < np.inf):
            break
        for i in range(count):
            v = free[i]
            beta[v] = min(max(beta[v] + length * direction[i], lower[v]), upper[v])
            residual[i] -= length * image[i]
        if blocker < 0:
            break
        beta[free[blocker]] = upper[free[blocker]] if direction[blocker] > 0.0 else lower[free[blocker]]
        direction.fill(0.0)
        direction[blocker], groups[blocker] = 1.0, -1
        _forbid(inverse, direction, image)
    for i in range(count):
        add_scaled(problem.target, before[i] - beta[free[i]], block[free[i]])


@hot
def add_scaled(total: FloatArray, factor: float, row: Array) -> None:
    if factor != 0.0:
        for at in range(total.size):
            total[at] += factor * row[at]


@hot
def _dot(a: FloatArray, b: FloatArray) -> float:
    total = 0.0
    for at in range(a.size):
        total += a[at] * b[at]
    return total


@hot
def _multiply(symmetric: FloatArray, vector: FloatArray, out: FloatArray) -> None:
    for at in range(out.size):
        out[at] = 0.0
    for at in range(out.size):
        add_scaled(out, vector[at], symmetric[at])


@hot
def _invert(matrix: FloatArray, pivot_row: FloatArray) -> bool:
    """In place, by Gauss-Jordan elimination. False if the matrix is not positive definite."""
    for k in range(len(matrix)):
        pivot = matrix[k, k]
        if not pivot > 0.0:
            return False
        matrix[k, k] = 1.0
        for j in range(len(matrix)):
            matrix[k, j] = pivot_row[j] = matrix[k, j] / pivot
        for i in range(len(matrix)):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                add_scaled(matrix[i], -factor, pivot_row)
    return True


@hot
def _forbid(inverse: FloatArray, normal: FloatArray, image: FloatArray) -> None:
    """Change `inverse` so that the directions it gives have no part along `normal`."""
    _multiply(inverse, normal, image)
    size = _dot(normal, image)
    if size > 0.0:
        for i in range(image.size):
            add_scaled(inverse[i], -image[i] / size, image)


@hot
def _keep_sums(direction: FloatArray, groups: Array) -> None:
    """Remove what rounding left of a move of a fixed variable, or of a group's sum."""
    for i in range(groups.size):
        direction[i] = 0.0 if groups[i] < 0 else direction[i]
    for group in range(2):
        total, count, last = 0.0, 0, 0
        for i in range(groups.size):
            if groups[i] == group:
                total, count, last = total + direction[i], count + 1, i
        others = 0.0
        for i in range(last):
            if groups[i] == group:
                direction[i] -= total / count
                others += direction[i]
        if count:  # Exactly, since what is left may be mere rounding, which a long step would magnify.
            direction[last] = -others
