"""Starting from the solution of a similar problem. The start changes the time taken, not the optimum."""

from dataclasses import replace

import numpy as np

from svmcore.base.arrays import FloatArray
from svmcore.solver.dual import Dual, Solution
from svmcore.solver.selection import Variables


def started_near(dual: Dual, near: Solution) -> tuple[Dual, Solution | None]:
    """`dual`, started from `near` fitted to its box; and a point near that start whose outputs are known.

    Variables that were at a bound follow it. A trimmed solution knows no such point.
    """
    beta, bounded = near.variables(dual.start.shape[1])
    followed = np.where(bounded, np.where(beta > 0.0, dual.upper, dual.lower), beta)
    start = np.clip(followed, dual.lower, dual.upper)
    for group in range(int(dual.group.max()) + 1):
        members = dual.group == group
        excess = start[members].sum() - dual.start[members].sum()
        # The cheapest cure moves free variables first, towards the known feasible start.
        room = np.where(members, np.maximum(np.sign(excess) * (start - dual.start), 0.0), 0.0).ravel()
        free = ((start > dual.lower) & (start < dual.upper)).ravel()
        order = np.flatnonzero(room)
        order = order[np.argsort(~free[order], kind="stable")]
        before = np.cumsum(room[order]) - room[order]
        taken = np.clip(abs(excess) - before, 0.0, room[order])
        whole = taken >= room[order] * (1.0 - 1e-9)
        start.flat[order] = np.where(
            whole, dual.start.flat[order], start.flat[order] - np.sign(excess) * taken
        )
    return replace(dual, start=start), _grown(near, start) if near.rows is None else None


def resumed(dual: Dual, beta: FloatArray) -> Dual:
    """`dual`, started from the beta of a `Round`."""
    box = dual.target.ravel(), dual.lower.ravel(), dual.upper.ravel(), dual.group.ravel()
    cold, warm = (
        Variables(*box, one.ravel(), np.empty(0)) for one in (dual.start, beta.clip(dual.lower, dual.upper))
    )
    return replace(dual, start=warm.balanced(cold.sums(int(dual.group.max()) + 1)).reshape(beta.shape))


def _grown(near: Solution, start: FloatArray) -> Solution:
    """Most coefficients grow with C. Outputs are linear in them, so that growth needs no kernel."""
    following = near.bounded & (start != 0.0)
    if 2 * np.count_nonzero(following) <= np.count_nonzero(near.beta):
        return near
    growth = float(np.median(start[following] / near.beta[following]))
    beta = growth * near.beta
    beta = np.where(np.abs(beta - start) <= 1e-15 * np.abs(start), start, beta)
    return replace(near, beta=beta, output=growth * near.output, error_bound=abs(growth) * near.error_bound)
