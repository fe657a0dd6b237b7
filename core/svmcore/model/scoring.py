"""The one scoring path: s_m(x) = sum_j coefficients[m, j] K(support vector j, x) + b_m."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Csr, FloatArray, Rows, with_width
from svmcore.kernels.engine import fit_engine
from svmcore.kernels.operands import Weights, many_machines, padded
from svmcore.kernels.spec import Kernel, Linear, Precomputed
from svmcore.kernels.tiles import FLOAT32_ROUNDING, Tiles

_SUM_ROUNDINGS = 8  # Of a weight, its product, and the sum across a vector's lanes.
_MOST_ERROR = 1.0  # A margin's width. Past it, most rows would have to be scored again.
_MOST_DENSE_WEIGHTS = 2**24
LEAST_ROUGH_ROWS = 8  # For fewer, judging float32's error takes longer than float64 does.


class KernelScorer:
    """Holds each support vector once, packed, for all the machines that use it."""

    def __init__(
        self,
        kernel: Kernel,
        support_vectors: Rows,
        coefficients: Csr,
        biases: FloatArray,
        float32: bool = False,
    ) -> None:
        """`float32` prepares for `rough_scores`."""
        self._count, self._biases = support_vectors.shape[0], biases[None]
        self._engine, stream = fit_engine(kernel, support_vectors)
        everyone = np.arange(self._count)
        self._exact = self._engine.pack(stream, everyone), many_machines(coefficients, np.float64)
        self.cost_per_row = int(self._count * self._engine.cost(stream)) + 4 * self._exact[1].values.size
        self._error = self._float32_error(stream) if float32 else math.inf
        if self._error < math.inf:
            # The values' errors are all but independent, so eight deviations cover their sum.
            self._sizes = np.minimum(
                abs(coefficients).sum(axis=1), 8.0 * np.sqrt(coefficients.power(2).sum(axis=1))
            )
            panels = self._engine.pack(self._engine.in_float32(stream), everyone)
            self._rough = panels, many_machines(coefficients, np.float32)

    @property
    def operands(self) -> tuple[Any, ...] | None:
        """What compiled code needs to do the work of `scores`, if it can."""
        if not isinstance(self._engine, Tiles):
            return None
        panels, weights = self._exact
        return *self._engine.operands, panels[:], weights[:], self._biases[0]

    def scores(self, rows: Rows) -> FloatArray:
        return self._sums(self._engine.stream(rows), rows.shape[0], *self._exact)

    def rough_scores(self, rows: Rows) -> tuple[FloatArray, FloatArray | None]:
        """From float32 tiles, with how far each machine's may be off; or else exact, with None."""
        stream, count = self._engine.stream(rows), rows.shape[0]
        if count >= LEAST_ROUGH_ROWS and self._error < math.inf:
            errors = max(self._error, self._float32_error(stream)) * self._sizes
            if (errors < _MOST_ERROR).all():
                return self._sums(self._engine.in_float32(stream), count, *self._rough), errors
        return self._sums(stream, count, *self._exact), None

    def _float32_error(self, stream: Any) -> float:
        engine = self._engine
        return engine.float32_error(stream) + _SUM_ROUNDINGS * FLOAT32_ROUNDING * engine.largest_value(stream)

    def _sums(self, stream: Any, count: int, panels: Any, weights: Weights) -> FloatArray:
        out, everyone = self._biases.repeat(count, 0), np.arange(count)
        self._engine.add_sums(stream, everyone, panels, weights, out, everyone)
        return out

    def kernel_values(self, rows: Rows) -> FloatArray:
        """(rows, support vectors)"""
        out, everyone = np.empty((rows.shape[0], padded(self._count, np.float64))), np.arange(rows.shape[0])
        self._engine.fill(self._engine.stream(rows), everyone, self._exact[0], out, everyone)
        return out[:, : self._count]


class LinearScorer:
    """A linear machine collapses to w = sum_j coefficients[m, j] x_j."""

    operands = None

    def __init__(self, support_vectors: Rows, coefficients: Csr, biases: FloatArray) -> None:
        self._support_vectors, self._biases = support_vectors, biases
        weights = sparse.csr_array(coefficients @ support_vectors)
        # Row 0 stays zero, for the columns that no machine weighs.
        used = np.unique(weights.indices)
        self._slots = np.zeros(support_vectors.shape[1], np.int32)
        self._slots[used] = np.arange(1, used.size + 1)
        table = sparse.vstack([sparse.csr_array((1, biases.size)), weights[:, used].T], format="csr")
        # Thousands of machines on a large vocabulary weigh few words each.
        thin = math.prod(table.shape) > max(_MOST_DENSE_WEIGHTS, 4 * table.nnz)
        self._table = table if thin else table.toarray()
        self._used = used
        self.cost_per_row = min(used.size + 1, 1000) * biases.size

    def scores(self, rows: Rows) -> FloatArray:
        if isinstance(rows, np.ndarray) and isinstance(self._table, np.ndarray):
            return np.asarray(np.einsum("rc,cm->rm", rows[:, self._used], self._table[1:]) + self._biases)
        rows = with_width(sparse.csr_array(rows) if isinstance(rows, np.ndarray) else rows, self._slots.size)
        renumbered = (rows.data, self._slots[rows.indices], rows.indptr)
        sums = sparse.csr_array(renumbered, shape=(rows.shape[0], self._table.shape[0])) @ self._table
        return np.asarray((sums if isinstance(sums, np.ndarray) else sums.toarray()) + self._biases)

    def rough_scores(self, rows: Rows) -> tuple[FloatArray, None]:
        """As `KernelScorer`'s. Float32 would gain nothing here."""
        return self.scores(rows), None

    def kernel_values(self, rows: Rows) -> FloatArray:
        products = with_width(sparse.csr_array(rows), self._slots.size) @ self._support_vectors.T
        return np.asarray(products.toarray() if sparse.issparse(products) else products)


def make_scorer(
    kernel: Kernel, support_vectors: Rows, coefficients: Csr, biases: FloatArray, float32: bool = False
) -> KernelScorer | LinearScorer:
    if isinstance(kernel, Linear | Precomputed):
        return LinearScorer(support_vectors, coefficients, biases)
    return KernelScorer(kernel, support_vectors, coefficients, biases, float32)
