"""Held-out scores of machines with so few support vectors each that a scorer's vectors would be mostly 0."""

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Array, Csr, FloatArray, IntArray, Rows, csr_parts
from svmcore.compute.compiled import compiled
from svmcore.compute.simd import filled, lane_count, load, multiply_add, store
from svmcore.kernels.spec import Kernel
from svmcore.model.scoring import make_scorer

_LEAST_MACHINES, _MOST_COEFFICIENTS_EACH = 1000, 64
_TILE = 64  # Machines whose scores are transposed together.


def are_thin(coefficients: Csr) -> bool:
    count = coefficients.shape[0]
    return bool(count >= _LEAST_MACHINES and 0 < coefficients.nnz <= _MOST_COEFFICIENTS_EACH * count)


class ThinScorer:
    """Weighs a scorer's kernel values with a row in each lane, rather than a support vector."""

    def __init__(self, kernel: Kernel, support_vectors: Rows, coefficients: Csr, biases: FloatArray) -> None:
        unused = sparse.csr_array((1, coefficients.shape[1]))
        self._values = make_scorer(kernel, support_vectors, unused, np.zeros(1)).kernel_values
        self._coefficients, self._biases = csr_parts(coefficients), biases

    def scores(self, rows: Rows) -> FloatArray:
        return _weigh(np.ascontiguousarray(self._values(rows)), *self._coefficients, self._biases)


@compiled
def _weigh(
    values: FloatArray, starts: IntArray, columns: Array, weights: FloatArray, biases: FloatArray
) -> FloatArray:
    lanes, out = lane_count(values), np.empty((len(values), biases.size))
    by_lane, sums = np.zeros((values.shape[1], lanes)), np.empty((_TILE, lanes))
    for top in range(0, len(values), lanes):
        height = min(lanes, len(values) - top)
        for column in range(values.shape[1]):
            for lane in range(height):
                by_lane[column, lane] = values[top + lane, column]
        for left in range(0, biases.size, _TILE):
            width = min(_TILE, biases.size - left)
            for at in range(width):
                total = filled(values, biases[left + at])
                for entry in range(starts[left + at], starts[left + at + 1]):
                    total = multiply_add(load(by_lane, columns[entry] * lanes), weights[entry], total)
                store(sums, at * lanes, total)
            for lane in range(height):
                for at in range(width):
                    out[top + lane, np.uint64(left + at)] = sums[at, lane]
    return out
