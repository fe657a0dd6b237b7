"""Checks on rows and scores, compiled because on one row a single NumPy call costs as much as all of them."""

import math
from typing import Any

import numpy as np

from svmcore.base.arrays import FloatArray
from svmcore.compute.compiled import brief

_FLOAT64 = np.dtype(np.float64)
_MOST_COPIED = 2**14


def is_matrix(rows: Any, width: int) -> bool:
    """Whether `rows` are dense float64 of this width, and there are some."""
    return (
        type(rows) is np.ndarray and rows.dtype == _FLOAT64 and rows.shape[1:] == (width,) and rows.size > 0
    )


def is_sound(rows: Any, width: int) -> bool:
    """Whether `rows` are a dense matrix that needs neither converting nor refusing."""
    if not is_matrix(rows, width):
        return False
    if rows.flags.carray:
        return all_finite(rows)
    # A view of a request's bytes is read-only, which Numba would compile for anew.
    return rows.size <= _MOST_COPIED and rows.flags.c_contiguous and all_finite(rows.copy())


@brief
def all_finite(rows: FloatArray) -> bool:
    finite = True
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            finite &= math.isfinite(rows[row, column])
    return finite


@brief
def split_scores(sums: FloatArray, least_nearness: float, scores: FloatArray) -> tuple[int, bool]:
    """Fill `scores`. Returns the first row that is not finite, or -1, and whether any row is too far.

    Unless `least_nearness` is 0, the last column of `sums` is the nearness.
    """
    any_far = False
    for row in range(len(sums)):
        any_far |= least_nearness > 0.0 and sums[row, -1] < least_nearness
        for machine in range(scores.shape[1]):
            scores[row, machine] = sums[row, machine]
            if not math.isfinite(sums[row, machine]):
                return row, any_far
    return -1, any_far
