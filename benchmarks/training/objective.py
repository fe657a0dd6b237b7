"""A fitted machine's objective, computed one way for every tool, by none of their code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from benchmarks.training.fit import Machine
from svmcore.base.arrays import Array

_BLOCK_ROWS = 1024


def objective(machine: Machine, rows: Any, targets: Array, result: Mapping[str, Array]) -> float | None:
    """In float64, and lower is better: LIBLINEAR's primal, or LIBSVM's dual. None for several machines."""
    if "w" in result:
        w = result["w"]
        losses = np.maximum(0.0, 1.0 - (2.0 * targets - 1.0) * (rows @ w[:-1] + w[-1]))
        return float(0.5 * w @ w + (machine.c or 1.0) * losses.sum())
    if "support" not in result:
        return None
    vectors, c = rows[result["support"]], result["coefficients"].astype(np.float64).ravel()
    blocks = (slice(at, at + _BLOCK_ROWS) for at in range(0, c.size, _BLOCK_ROWS))
    quadratic = sum(
        c[block] @ pairwise_kernels(vectors[block], vectors, machine.kernel, gamma=machine.gamma) @ c
        for block in blocks
    )
    if machine.epsilon is None:
        return float(0.5 * quadratic - np.abs(c).sum())
    return float(0.5 * quadratic - c @ targets[result["support"]] + machine.epsilon * np.abs(c).sum())
