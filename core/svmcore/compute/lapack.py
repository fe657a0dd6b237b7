"""LAPACK without the GIL. SciPy's wrappers hold it, so threads that invert matrices would take turns."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from svmcore.base.arrays import Array

_PREFIXES = {np.dtype(np.float32): "s", np.dtype(np.float64): "d"}
_INTEGER = ctypes.POINTER(ctypes.c_int)
_OF_A_TRIANGLE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, _INTEGER, ctypes.c_void_p, _INTEGER, _INTEGER)


def positive_definite_inverse(matrix: Array) -> Array:
    """By Cholesky's method, from the upper triangle of `matrix`, which may be overwritten."""
    matrix = np.require(matrix, requirements=["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
    if matrix.shape != (len(matrix), len(matrix)):
        raise ValueError("only a square matrix has an inverse")
    size, failed = ctypes.c_int(len(matrix)), ctypes.c_int()
    for name in ("potrf", "potri") if matrix.size else ():
        # LAPACK reads by columns, so our upper triangle is its lower one.
        _routine(_PREFIXES[matrix.dtype] + name)(b"L", size, matrix.ctypes.data, size, failed)
        if failed.value:
            raise np.linalg.LinAlgError("the matrix is not positive definite")
    return np.ascontiguousarray(np.where(np.tri(len(matrix), dtype=np.bool_), matrix.T, matrix))


@cache
def _routine(name: str) -> Any:
    return _OF_A_TRIANGLE(get_cython_function_address("scipy.linalg.cython_lapack", name))
