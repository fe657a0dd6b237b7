"""A few classes that stand for all of a row's, so that fitting a softmax hardly grows with the classes."""

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray

_RIVALS = 20


def _rank_edges(class_count: int) -> IntArray:
    """Cuts the wrong classes, best first, into runs that grow: the best few stand alone."""
    if class_count - 1 <= _RIVALS:
        return np.arange(class_count)
    steps = np.arange(_RIVALS + 1)
    return steps + np.rint((class_count - _RIVALS) ** (steps / _RIVALS) ** 2).astype(np.int64) - 1


def pick_contenders(leads: FloatArray, truth: IntArray) -> IntArray:
    """For each row: its true class, then the middle one of each run of the others."""
    keys, edges = -leads, _rank_edges(leads.shape[1])
    keys[np.arange(truth.size), truth] = np.inf
    return np.column_stack([truth, np.argsort(keys, axis=1)[:, (edges[:-1] + edges[1:] - 1) // 2]])


def contender_counts(class_count: int) -> IntArray:
    """How many classes each of a row's contenders stands for."""
    return np.append(1, np.diff(_rank_edges(class_count)))
