"""Checks on rows and scores, compiled because on one row a single NumPy call costs as much as all of them."""

import math
from typing import Any

import numpy as np

from svmcore.base.arrays import FloatArray
from svmcore.compute.compiled import brief

_FLOAT64 = np.dtype(np.float64)


def is_sound(rows: Any, width: int) -> bool:
    """Whether `rows` are a dense matrix that needs neither converting nor refusing."""
    if type(rows) is not np.ndarray or rows.dtype != _FLOAT64 or rows.shape[1:] != (width,):
        return False
    return rows.size > 0 and rows.flags.carray and _all_finite(rows)


@brief
def _all_finite(rows: FloatArray) -> bool:
    finite = True
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            finite &= math.isfinite(rows[row, column])
    return finite


@brief
def split_scores(sums: FloatArray, least_nearness: float) -> tuple[FloatArray, int, bool]:
    """The scores; the first row that is not finite, or -1; and whether any row's nearness is below the least.

    Unless `least_nearness` is 0, the last column of `sums` is the nearness.
    """
    scores, any_far = np.empty((len(sums), sums.shape[1] - (least_nearness > 0.0))), False
    for row in range(len(sums)):
        any_far |= least_nearness > 0.0 and sums[row, -1] < least_nearness
        for machine in range(scores.shape[1]):
            scores[row, machine] = sums[row, machine]
            if not math.isfinite(sums[row, machine]):
                return scores, row, any_far
    return scores, -1, any_far
