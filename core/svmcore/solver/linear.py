"""The linear solver: dual coordinate descent that keeps w = X'beta, so that a step costs one row.

It takes the same `Dual` as the exact solver, less the fixed sum: b is the weight of one more feature, always
1, and is regularised like the others. In `Dual`'s terms K is XX' + 1. The *duality gap* is the primal
objective at w minus the dual's at beta, and neither is further than that from the optimum.
With the squared loss, Newton steps on w take over if the descent is slow; see `primal`.
"""

import math
from collections.abc import Callable

import numpy as np

from svmcore.base.arrays import FloatArray, Rows, csr_parts, writable
from svmcore.compute.sparsity import squared_norms
from svmcore.compute.workers import Workers
from svmcore.solver.coordinates import add_rows, check_gap, descend
from svmcore.solver.dual import Dual, Round, Solution
from svmcore.solver.primal import Parts, newton_step
from svmcore.solver.tubes import Tubes

# Work is counted in passes: as many steps as there are rows, or as `_LEAST_PASS` if that is more.
_LEAST_PASS = 5000
_ROUND_PASSES = 5  # Between two checks of the gap, which wake the variables that were set aside wrongly.
_POLISH = 0.001  # Of tol: the first aim, since last digits are often cheap. It eases to tol as work mounts.
_MAX_PASSES = 2000
_EASING = 2.5  # The aim is tol times the share of `_MAX_PASSES` that is spent, to this power.
_INNER_GAP = 0.05
# A descent that has not ended soon is in a long valley, which steps that overshoot follow faster. Any factor
# below 2 still descends (successive over-relaxation; Mangasarian and Musicant 1999).
_RELAXATION, _RELAXED_AFTER = 1.7, 10
_NEWTON_AFTER = 25  # Passes over the rows themselves, however few they are.


class LinearRows:
    """Rows as the loops read them. Never changed, so threads can share them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        count, width = rows.shape
        self.parts: Parts
        if isinstance(rows, np.ndarray):
            self.parts = np.arange(count + 1) * width, None, writable(rows).ravel()
        else:
            starts, columns, values = csr_parts(rows)
            self.parts = (
                starts,
                columns.view(np.uint32),
                values,
            )  # Unsigned indices need no test for wrapping.
        self.curvatures: FloatArray = squared_norms(rows) + 1.0


def solve_linear(
    source: LinearRows,
    dual: Dual,
    tol: float,
    workers: Workers,
    *,
    seed: int,
    near: Solution | None = None,
    resume: FloatArray | None = None,
    polish: bool = True,
    on_progress: Callable[[Round], None] | None = None,
) -> Solution:
    """Minimise `dual`. It has converged if the duality gap is at most `tol` times the primal objective.

    near: an earlier solution on the same rows, to start from.
    resume: a beta within the box, to start from instead.
    polish: False aims at `tol` from the start, for fits that only serve to score held-out rows.
    on_progress: its gap is a share of the primal objective, as `tol` is.
    """
    first_aim = _POLISH if polish else 1.0
    (count, width), shape = source.rows.shape, dual.start.shape
    w, output, start = np.zeros(width + 1), np.empty(count), dual.start
    if resume is not None:
        start = resume
    elif near is not None:
        start = _started_near(dual, near)
    if start.any():
        w[:-1], w[-1] = source.rows.T @ start.sum(axis=0), start.sum()
    # A variable's numbers lie side by side, since visits come in random order.
    diagonal = np.zeros(count) if dual.diagonal is None else dual.diagonal
    fields = dual.target, dual.lower, dual.upper, start, 1.0 / (source.curvatures + diagonal), diagonal
    variables = np.stack(np.broadcast_arrays(*fields), axis=-1).reshape(-1, len(fields))
    rng, one_pass, steps, passes = np.random.default_rng(seed), max(count, _LEAST_PASS), 0, 0.0
    tubes = None if dual.diagonal is None else Tubes.of(dual, dual.diagonal)
    newton_w, relaxed = None, False
    while True:
        workers.check()
        gap, objective, active = check_gap(*source.parts, w, variables, output)
        primal = gap - objective
        aim = primal * tol * max(first_aim, min(passes / _MAX_PASSES, 1.0) ** _EASING)
        if not gap > aim or passes >= _MAX_PASSES:
            break
        if on_progress is not None and tol < 1.0 and primal > 0.0:
            share = min(1.0, max(passes / _MAX_PASSES, math.log(gap / primal, tol * first_aim)))
            on_progress(Round(share=share, gap=gap / primal, beta=variables[:, 3].reshape(shape)))
        if tubes is not None and steps >= _NEWTON_AFTER * count:
            newton_w = w.copy() if newton_w is None else newton_w
            pulls, work = newton_step(source.parts, tubes, newton_w, workers)
            # The model holds beta, so the gap is judged at the w that beta gives.
            variables[:, 3], w[:] = pulls.clip(dual.lower, dual.upper).ravel(), 0.0
            add_rows(*source.parts, pulls, w)
            steps, passes = steps + int(work * count), passes + work * count / one_pass + 1.0
            continue
        if tubes is None and not relaxed and passes >= _RELAXED_AFTER:
            variables[:, 4], relaxed = _RELAXATION * variables[:, 4], True
        limits = 0.3 * aim, _INNER_GAP * gap, _ROUND_PASSES * one_pass
        taken = descend(*source.parts, w, variables, active, *limits, int(rng.integers(2**63)))
        steps, passes = steps + taken, passes + taken / one_pass + 1.0
    beta = variables[:, 3].reshape(shape).copy()
    return Solution(
        beta=beta,
        bounded=(beta != 0.0) & ((beta == dual.lower) | (beta == dual.upper)),
        output=output,
        error_bound=np.zeros(count),
        levels=w[-1:].copy(),
        objective=objective,
        converged=gap <= tol * primal,
        steps=steps,
    )


def _started_near(dual: Dual, near: Solution) -> FloatArray:
    """`near`, grown as its bounds have. Growing only the bounded variables would throw w far off."""
    beta, bounded = near.variables(dual.start.shape[1])
    if dual.diagonal is not None:
        return np.asarray(np.clip(beta.sum(axis=0), dual.lower, dual.upper))
    bounds = np.where(beta > 0.0, dual.upper, dual.lower)
    following = bounded & (bounds != 0.0)
    growth = np.median(bounds[following] / beta[following]) if following.any() else 1.0
    return np.asarray(np.clip(growth * beta, dual.lower, dual.upper))
