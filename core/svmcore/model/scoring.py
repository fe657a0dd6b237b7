"""The one scoring path: s_m(x) = sum_j coefficients[m, j] K(support vector j, x) + b_m, in float64."""

import numpy as np
from scipy import sparse

from svmcore.arrays import Csr, FloatArray, Rows, with_width
from svmcore.kernels.engine import fit_engine
from svmcore.kernels.operands import many_machines, padded
from svmcore.kernels.spec import Kernel, Linear, Precomputed


class KernelScorer:
    """Holds each support vector once, packed, for all the machines that use it."""

    def __init__(self, kernel: Kernel, support_vectors: Rows, coefficients: Csr, biases: FloatArray) -> None:
        self._count, self._biases = support_vectors.shape[0], biases
        self._engine, stream = fit_engine(kernel, support_vectors)
        self._panels = self._engine.pack(stream, np.arange(self._count))
        self._weights = many_machines(coefficients)
        self.cost_per_row = int(self._count * self._engine.cost(stream)) + 4 * self._weights.values.size

    def scores(self, rows: Rows) -> FloatArray:
        out = np.zeros((rows.shape[0], self._biases.size))
        everyone = np.arange(len(out))
        self._engine.add_sums(self._engine.stream(rows), everyone, self._panels, self._weights, out, everyone)
        out += self._biases
        return out

    def kernel_values(self, rows: Rows) -> FloatArray:
        """(rows, support vectors)"""
        out, everyone = np.empty((rows.shape[0], padded(self._count, np.float64))), np.arange(rows.shape[0])
        self._engine.fill(self._engine.stream(rows), everyone, self._panels, out, everyone)
        return out[:, : self._count]


class LinearScorer:
    """A linear machine collapses to w = sum_j coefficients[m, j] x_j."""

    def __init__(self, support_vectors: Rows, coefficients: Csr, biases: FloatArray) -> None:
        self._support_vectors, self._biases = support_vectors, biases
        weights = sparse.csr_array(coefficients @ support_vectors)
        # Row 0 stays zero, for the columns that no machine weighs.
        used = np.unique(weights.indices)
        self._slots = np.zeros(support_vectors.shape[1], np.int32)
        self._slots[used] = np.arange(1, used.size + 1)
        self._table = np.zeros((used.size + 1, biases.size))
        self._table[1:] = weights[:, used].toarray().T
        self._used = used
        self.cost_per_row = min(used.size + 1, 1000) * biases.size

    def scores(self, rows: Rows) -> FloatArray:
        if isinstance(rows, np.ndarray):
            return np.asarray(np.einsum("rc,cm->rm", rows[:, self._used], self._table[1:]) + self._biases)
        rows = with_width(rows, self._slots.size)
        renumbered = (rows.data, self._slots[rows.indices], rows.indptr)
        shape = rows.shape[0], len(self._table)
        return np.asarray(sparse.csr_array(renumbered, shape=shape) @ self._table + self._biases)

    def kernel_values(self, rows: Rows) -> FloatArray:
        products = with_width(sparse.csr_array(rows), self._slots.size) @ self._support_vectors.T
        return np.asarray(products.toarray() if sparse.issparse(products) else products)


def make_scorer(
    kernel: Kernel, support_vectors: Rows, coefficients: Csr, biases: FloatArray
) -> KernelScorer | LinearScorer:
    if isinstance(kernel, Linear | Precomputed):
        return LinearScorer(support_vectors, coefficients, biases)
    return KernelScorer(kernel, support_vectors, coefficients, biases)
