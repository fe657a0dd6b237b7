"""Matrices as the named, flat arrays that a model file holds, and the checks on the way back in."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from svmcore.base.arrays import Array, Csr, Rows, checked_csr
from svmcore.errors import DamagedModelError, InputError


def matrix_arrays(name: str, matrix: Rows) -> dict[str, Array]:
    if isinstance(matrix, np.ndarray):
        return {name: np.ascontiguousarray(matrix)}
    matrix = matrix.sorted_indices()
    return {
        f"{name}.indptr": matrix.indptr.astype(np.int64),
        f"{name}.indices": matrix.indices.astype(np.int32),
        f"{name}.values": matrix.data,
    }


def read_array(arrays: Mapping[str, Array], name: str, dtype: DTypeLike, *shape: int | None) -> Array:
    """The array `name`, which must be finite and of this type and shape; None stands for any length."""
    if (array := arrays.get(name)) is None:
        raise DamagedModelError(f"the array {name} is missing")
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if array.dtype != dtype or not fits:
        wanted = f"{np.dtype(dtype)} {shape}".replace("None", "any")
        raise DamagedModelError(f"the array {name} is {array.dtype} {array.shape}, not {wanted}")
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():  # They pass NaN on.
        raise DamagedModelError(f"the array {name} holds NaN or infinity")
    return array


def read_matrix(arrays: Mapping[str, Array], name: str, height: int | None, width: int) -> Rows:
    """The reverse of `matrix_arrays`."""
    if name in arrays:
        return read_array(arrays, name, np.float64, height, width)
    indptr = read_array(arrays, f"{name}.indptr", np.int64, None if height is None else height + 1)
    indices = read_array(arrays, f"{name}.indices", np.int32, None)
    values = read_array(arrays, f"{name}.values", np.float64, None)
    if indices.max(initial=-1) >= width:
        raise DamagedModelError(f"the matrix {name} has more than {width} columns")
    if (matrix := _as_they_lie(indptr, indices, values, width)) is not None:
        return matrix
    try:
        return checked_csr(indptr, indices, values, width)[:, :width]
    except InputError as error:
        raise DamagedModelError(f"the matrix {name} is broken ({error})") from None


def _as_they_lie(indptr: Array, indices: Array, values: Array, width: int) -> Csr | None:
    """Sound parts as CSR, with no copy of the large two, which workers may share."""
    if not (indptr.size and indptr[0] == 0 and indices.size == values.size == indptr[-1] < 2**31):
        return None
    if (indptr[1:] < indptr[:-1]).any() or indices.min(initial=0) < 0:
        return None
    matrix = sparse.csr_array((values, indices, indptr.astype(np.int32)), shape=(indptr.size - 1, width))
    return matrix if matrix.has_canonical_format else None
