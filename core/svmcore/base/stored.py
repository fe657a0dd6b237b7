"""Matrices as the named, flat arrays that a model file holds, and the checks on the way back in."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from svmcore.base.arrays import Array, Rows, checked_csr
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
    if not np.isfinite(array).all():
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
    try:
        return checked_csr(indptr, indices, values, width)[:, :width]
    except InputError as error:
        raise DamagedModelError(f"the matrix {name} is broken ({error})") from None
