"""Cross-validation folds."""

import numpy as np

from svmcore.base.arrays import IntArray


def assign_folds(strata: IntArray, count: int, seed: int) -> IntArray:
    """Each row's fold. Every stratum is dealt round the folds, so one too small for them all is no error."""
    shuffled = np.random.default_rng(seed).permutation(strata.size)
    folds = np.empty(strata.size, np.int64)
    folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(strata.size) % count
    return folds
