"""Scaling: x' = (x - origin) factor, column by column. A column that was constant gets the factor 0."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Array, Csr, FloatArray, IntArray, Rows, csr_parts, writable
from svmcore.base.stored import read_array
from svmcore.compute.compiled import compiled
from svmcore.errors import DamagedModelError


class Scaling:
    def __init__(self, width: int, columns: IntArray, origin: FloatArray, factor: FloatArray) -> None:
        """`columns` are the kept ones, rising; `origin` and `factor` have one entry for each."""
        self.columns = columns
        self.origin, self.factor = np.zeros(width), np.zeros(width)
        self.origin[columns], self.factor[columns] = origin, factor
        self._shifted = columns[origin != 0.0]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], width: int) -> "Scaling":
        columns = read_array(arrays, "scale.columns", np.int64, None)
        origin = read_array(arrays, "scale.origin", np.float64, columns.size)
        factor = read_array(arrays, "scale.factor", np.float64, columns.size)
        if (np.diff(columns, prepend=-1, append=width) <= 0).any() or (factor == 0.0).any():
            raise DamagedModelError(
                f"the scaling's columns must rise from 0 to {width - 1}, with no factor 0"
            )
        return cls(width, columns, origin, factor)

    def arrays(self) -> dict[str, Array]:
        kept = self.columns
        return {"scale.columns": kept, "scale.origin": self.origin[kept], "scale.factor": self.factor[kept]}

    def apply(self, rows: Rows) -> Rows:
        """Dense rows must have the fitted width. Sparse ones may have any, and stay sparse."""
        if isinstance(rows, np.ndarray):
            return scale_dense(writable(rows), self.origin, self.factor)
        parts = _scale_csr(*csr_parts(rows), self._shifted, self.origin, self.factor)
        return sparse.csr_array(parts, shape=(rows.shape[0], self.factor.size))

    def invert(self, scaled: Csr) -> Csr:
        """Raw rows that scale to these, up to rounding."""
        factor = self.factor[self.columns]
        return Scaling(
            self.factor.size, self.columns, -self.origin[self.columns] * factor, 1.0 / factor
        ).apply(scaled)


@compiled
def scale_dense(rows: FloatArray, origin: FloatArray, factor: FloatArray) -> FloatArray:
    out = np.empty(rows.shape)
    for row in range(rows.shape[0]):
        for column in range(factor.size):
            out[row, column] = (rows[row, column] - origin[column]) * factor[column]
    return out


@compiled
def _scale_csr(
    indptr: IntArray,
    indices: Array,
    data: FloatArray,
    shifted: IntArray,
    origin: FloatArray,
    factor: FloatArray,
) -> tuple[FloatArray, Array, IntArray]:
    """Merge each row with the `shifted` columns, in which an absent 0 scales to something else."""
    capacity = data.size + (indptr.size - 1) * shifted.size
    values, columns, starts = (
        np.empty(capacity),
        np.empty(capacity, np.int32),
        np.zeros(indptr.size, np.int64),
    )
    count = 0
    for row in range(indptr.size - 1):
        at, next_shifted = indptr[row], 0
        while True:
            given = indices[at] if at < indptr[row + 1] else factor.size
            column = min(given, shifted[next_shifted] if next_shifted < shifted.size else factor.size)
            if column >= factor.size:
                break
            value = ((data[at] if given == column else 0.0) - origin[column]) * factor[column]
            at += given == column
            next_shifted += origin[column] != 0.0
            if value != 0.0:
                values[count], columns[count] = value, column
                count += 1
        starts[row + 1] = count
    return values[:count], columns[:count], starts
