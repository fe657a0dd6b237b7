"""The SVM formulations, each as data for the one solver."""

import numpy as np

from svmcore.arrays import FloatArray
from svmcore.solver.dual import Dual


def c_svc(signs: FloatArray, costs: FloatArray) -> Dual:
    """Soft-margin classification: 0 <= alpha <= cost and sum alpha y = 0. A cost of 0 leaves a row out."""
    return Dual(
        target=signs[None].copy(),
        lower=np.where(signs > 0, 0.0, -costs)[None],
        upper=np.where(signs > 0, costs, 0.0)[None],
        start=np.zeros((1, signs.size)),
        group=np.zeros((1, signs.size), np.int8),
    )
