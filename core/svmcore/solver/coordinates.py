"""The linear solver's loops. A row is `values[starts[row]:starts[row + 1]]`, with `columns` None if dense.

`w` has one more entry than a row has features: its last is b, the weight of a feature that is always 1.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from svmcore.base.arrays import Array, FloatArray, IntArray
from svmcore.compute.compiled import compiled, hot

_HELD = 0.2  # Of the worst violation: a variable pressed against its bound harder than this is set aside.
_AHEAD = 8  # Visits come in random order, so memory is asked for this many steps before it is needed.


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Hint that the array's flat element `at` will be read soon. Past the end, it does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])  # A read, into every cache, of data.

    return types.void(array, types.int64), emit


@hot
def _dot(starts: IntArray, columns: Array | None, values: FloatArray, row: int, w: FloatArray) -> float:
    """x.w without b. Four sums, so that an addition need not wait for the one before."""
    x = values[starts[row] : starts[row + 1]]
    a = b = c = d = 0.0
    fours = x.size // 4
    if columns is None:
        for k in range(fours):
            a, b = a + x[4 * k] * w[4 * k], b + x[4 * k + 1] * w[4 * k + 1]
            c, d = c + x[4 * k + 2] * w[4 * k + 2], d + x[4 * k + 3] * w[4 * k + 3]
        for k in range(4 * fours, x.size):
            a += x[k] * w[k]
    else:
        at = columns[starts[row] : starts[row + 1]]
        for k in range(fours):
            a, b = a + x[4 * k] * w[at[4 * k]], b + x[4 * k + 1] * w[at[4 * k + 1]]
            c, d = c + x[4 * k + 2] * w[at[4 * k + 2]], d + x[4 * k + 3] * w[at[4 * k + 3]]
        for k in range(4 * fours, x.size):
            a += x[k] * w[at[k]]
    return (a + b) + (c + d)


@hot
def _add(
    starts: IntArray, columns: Array | None, values: FloatArray, row: int, step: float, w: FloatArray
) -> None:
    """w += step (x, 1)."""
    x = values[starts[row] : starts[row + 1]]
    if columns is None:
        for k in range(x.size):
            w[k] += step * x[k]
    else:
        at = columns[starts[row] : starts[row + 1]]
        for k in range(x.size):
            w[at[k]] += step * x[k]
    w[w.size - 1] += step


@hot
def _room(residual: float, beta: float, lower: float, upper: float, diagonal: float) -> float:
    """How far beta would move if w stood still. What that would gain is its share of the gap."""
    if diagonal:
        return min(max(beta + residual / diagonal, lower), upper) - beta
    return (upper if residual > 0.0 else lower) - beta


@compiled
def check_gap(
    starts: IntArray,
    columns: Array | None,
    values: FloatArray,
    w: FloatArray,
    variables: FloatArray,
    output: FloatArray,
) -> tuple[float, float, IntArray]:
    """Set `output` to Xw. Return the duality gap, the dual objective, and the variables worth visiting.

    variables: one line each, holding target, lower, upper, beta, the step per residual, and the diagonal.
        That step is 1 / (x.x + 1 + diagonal), or less than twice as much.
    """
    for row in range(output.size):
        output[row] = _dot(starts, columns, values, row, w)
    gap = objective = worst = 0.0
    pressures = np.empty(len(variables))
    for at in range(len(variables)):
        target, lower, upper, beta = variables[at, 0], variables[at, 1], variables[at, 2], variables[at, 3]
        score = output[at if at < output.size else at - output.size] + w[w.size - 1]
        diagonal = variables[at, 5]
        residual = target - score - diagonal * beta
        room = _room(residual, beta, lower, upper, diagonal)
        gap += room * (residual - 0.5 * diagonal * room)
        objective += beta * (0.5 * (score + diagonal * beta) - target)
        worst = max(worst, abs(residual) if room else 0.0)
        pressures[at] = 0.0 if room else (abs(residual) if lower < upper else np.inf)
    return gap, objective, np.flatnonzero(pressures <= _HELD * worst)


@compiled
def descend(
    starts: IntArray,
    columns: Array | None,
    values: FloatArray,
    w: FloatArray,
    variables: FloatArray,
    active: IntArray,
    aim: float,
    fair: float,
    max_steps: int,
    seed: int,
) -> int:
    """Minimise over one `active` variable at a time, in shuffled passes (Hsieh et al. 2008, algorithm 3).

    Changes `w`, the betas and `active`. Returns the steps taken. Ends when a pass meets a gap within
    `aim`, or within `fair` once the steps have cost more than `check_gap`, which may change what is active.
    """
    row_count, count, steps, held, state = starts.size - 1, active.size, 0, np.inf, np.uint64(seed)
    while steps < max_steps:
        for k in range(count - 1, 0, -1):
            # Knuth's MMIX generator, whose state is ours alone, so that threads cannot disturb the order.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = (np.int64(state >> np.uint64(33)) * (k + 1)) >> 31
            active[k], active[other] = active[other], active[k]
        gap, worst, kept = 0.0, 0.0, 0
        for k in range(count):
            far, soon = active[min(k + 2 * _AHEAD, count - 1)], active[min(k + _AHEAD, count - 1)]
            _prefetch(variables, far * variables.shape[1])
            _prefetch(variables, (far + 1) * variables.shape[1] - 1)
            _prefetch(starts, far if far < row_count else far - row_count)
            first = starts[soon if soon < row_count else soon - row_count]
            for line in range(3):
                _prefetch(values, first + 8 * line)
                if columns is not None:
                    _prefetch(columns, first + 8 * line)
            at = active[k]
            row = at if at < row_count else at - row_count
            lower, upper, beta, diagonal = (
                variables[at, 1],
                variables[at, 2],
                variables[at, 3],
                variables[at, 5],
            )
            residual = variables[at, 0] - _dot(starts, columns, values, row, w) - w[w.size - 1]
            residual -= diagonal * beta
            room = _room(residual, beta, lower, upper, diagonal)
            if room:
                gap, worst = gap + room * (residual - 0.5 * diagonal * room), max(worst, abs(residual))
                variables[at, 3] = min(max(beta + residual * variables[at, 4], lower), upper)
                _add(starts, columns, values, row, variables[at, 3] - beta, w)
            elif abs(residual) > held:
                continue
            active[kept] = at
            kept += 1
        steps, count, held = steps + count, kept, _HELD * worst
        if gap <= aim or (gap <= fair and steps >= 2 * row_count):
            break
    return steps


@compiled
def score_rows(starts: IntArray, columns: Array | None, values: FloatArray, w: FloatArray) -> FloatArray:
    """x.w + b for each row."""
    scores = np.empty(starts.size - 1)
    for row in range(scores.size):
        scores[row] = _dot(starts, columns, values, row, w) + w[w.size - 1]
    return scores


@compiled
def add_rows(
    starts: IntArray, columns: Array | None, values: FloatArray, weights: FloatArray, w: FloatArray
) -> None:
    """w += the sum of weight (x, 1) over the rows."""
    for row in range(weights.size):
        if weights[row]:
            _add(starts, columns, values, row, weights[row], w)


@compiled
def hessian_product(
    starts: IntArray,
    columns: Array | None,
    values: FloatArray,
    rows: IntArray,
    weights: FloatArray,
    vector: FloatArray,
) -> FloatArray:
    """(I + X' diag(weights) X) vector, where X holds (x, 1) for each of `rows`."""
    image = vector.copy()
    for at in range(rows.size):
        score = _dot(starts, columns, values, rows[at], vector) + vector[vector.size - 1]
        _add(starts, columns, values, rows[at], weights[at] * score, image)
    return image


@compiled
def curvatures(
    starts: IntArray,
    columns: Array | None,
    values: FloatArray,
    rows: IntArray,
    weights: FloatArray,
    size: int,
) -> FloatArray:
    """The diagonal of `hessian_product`'s X' diag(weights) X, which has `size` entries."""
    sums = np.zeros(size)
    for at in range(rows.size):
        first = starts[rows[at]]
        for entry in range(first, starts[rows[at] + 1]):
            sums[entry - first if columns is None else columns[entry]] += weights[at] * values[entry] ** 2
        sums[size - 1] += weights[at]
    return sums
