"""Cross-validation folds, and warm starts from a solution nearby."""

from dataclasses import replace

import numpy as np

from svmcore.arrays import IntArray
from svmcore.solver.dual import Dual, Solution


def assign_folds(strata: IntArray, count: int, seed: int) -> IntArray:
    """Each row's fold. Every stratum is dealt round the folds, so one too small for them all is no error."""
    shuffled = np.random.default_rng(seed).permutation(strata.size)
    folds = np.empty(strata.size, np.int64)
    folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(strata.size) % count
    return folds


def started_near(dual: Dual, near: Solution) -> Dual:
    """`dual`, started from `near` cut to its box. The start changes the time taken, not the optimum."""
    start = np.clip(near.beta, dual.lower, dual.upper)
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
    return replace(dual, start=start)
