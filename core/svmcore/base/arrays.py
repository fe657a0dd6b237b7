"""Array types, and the checks that rows pass before compiled code, which checks no bounds, reads them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from svmcore.errors import InvalidFieldError, InvalidRowError

Array: TypeAlias = NDArray[Any]
FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]
Csr: TypeAlias = Any
"""SciPy's `csr_array`, which is not imported here: a client has no SciPy unless it sends one."""
Rows: TypeAlias = FloatArray | Csr
"""One row per example, in float64: C-contiguous, or CSR with rising indices."""

MAX_FEATURES = 2**31 - 1


def is_sparse(data: Any) -> bool:
    return hasattr(type(data), "tocsr")


def _csr(source: Any, **options: Any) -> Csr:
    from scipy.sparse import csr_array

    return csr_array(source, **options)


def as_matrix(rows: Any) -> Rows:
    """Any dense or sparse matrix as `Rows`, refusing an empty one. Its values are yet to be checked."""
    if is_sparse(rows):
        matrix = _csr(rows, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    else:
        try:
            matrix = np.ascontiguousarray(rows, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InvalidFieldError("rows", str(error), "give a matrix of numbers") from None
    if matrix.ndim != 2:
        raise InvalidFieldError("rows", f"got {matrix.ndim} dimensions", "give a matrix of rows by features")
    if matrix.shape[0] == 0:
        raise InvalidFieldError("rows", "there are none", "give at least one row")
    return matrix


def checked_rows(rows: Any, *, blanks: bool = False) -> Rows:
    """As `as_matrix`, also refusing infinity, and NaN unless `blanks`."""
    return checked_values(as_matrix(rows), blanks=blanks)


def checked_values(matrix: Rows, *, blanks: bool = False) -> Rows:
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    finite = ~np.isinf(values) if blanks else np.isfinite(values)
    if not finite.all():
        at = int(finite.argmin())
        row, column = divmod(at, matrix.shape[1]) if matrix is values else _place(matrix, at)
        raise InvalidRowError(row, f"column {column}", f"got {values.flat[at]}", "use finite numbers")
    return matrix


def checked_csr(indptr: Array, indices: Array, values: Array, column_count: int = 0) -> Csr:
    """Build CSR from untrusted parts. It is as wide as `column_count`, or as its largest index needs."""
    if indptr.ndim != 1 or indptr.size == 0 or indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
        raise InvalidFieldError("indptr", "it must start at 0 and never fall", "give rows + 1 offsets")
    if not indices.shape == values.shape == (indptr[-1],):
        problem = f"it ends at {indptr[-1]}, with {indices.size} indices and {values.size} values"
        raise InvalidFieldError("indptr", problem, "make the three agree")
    wrong = (indices < 0) | (indices >= MAX_FEATURES)
    falls = np.zeros(indices.size + 1, dtype=np.bool_)
    falls[1:-1] = indices[1:] <= indices[:-1]
    falls[indptr] = False
    wrong |= falls[:-1]
    if wrong.any():
        at = int(wrong.argmax())
        row = int(np.searchsorted(indptr, at, side="right")) - 1
        cure = f"a row's indices must rise strictly, from 0 to {MAX_FEATURES - 1}"
        raise InvalidRowError(row, "indices", f"got {indices[at]}", cure)
    width = max(column_count, int(indices.max(initial=0)) + 1)
    matrix = _csr((values, indices, indptr), shape=(indptr.size - 1, width), dtype=np.float64)
    matrix.has_canonical_format = True
    return matrix


def with_width(rows: Csr, width: int) -> Csr:
    """`rows` padded with zeros or cut to `width` columns."""
    if rows.shape[1] > width:
        return rows[:, :width]
    return _csr((rows.data, rows.indices, rows.indptr), shape=(rows.shape[0], width))


def _place(matrix: Csr, at: int) -> tuple[int, int]:
    return int(np.searchsorted(matrix.indptr, at, side="right")) - 1, int(matrix.indices[at])


def writable(array: Array) -> Array:
    """Numba would compile everything again for a read-only array, such as a view of a request's bytes."""
    return array if array.flags.carray else array.copy()


def csr_parts(rows: Csr) -> tuple[IntArray, Array, FloatArray]:
    """indptr, indices and values, in the one set of types that compiled code is built for."""
    indices = writable(rows.indices.astype(np.int32, copy=False))
    return rows.indptr.astype(np.int64), indices, writable(rows.data)
