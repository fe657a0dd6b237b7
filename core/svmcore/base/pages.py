"""Large arrays whose memory can be given back bit by bit, so that moving one never holds it twice."""

import math
import mmap
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from svmcore.base.arrays import Array

_PIECE_BYTES = 2**21  # A huge page.


class _Pages(mmap.mmap):
    """Memory that holds one array and nothing else."""


def releasable_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """It starts on a page, and so on a cache line."""
    pages = _Pages(-1, max(1, math.prod(shape) * np.dtype(dtype).itemsize), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # As NumPy does for its own, where the system has them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def drained(array: Array) -> Iterator[Array]:
    """A C-contiguous array's bytes, in pieces. One from `releasable_empty` is of no use afterwards."""
    flat = array.reshape(-1).view(np.uint8)
    for at in range(0, flat.size, _PIECE_BYTES):
        yield (piece := flat[at : at + _PIECE_BYTES])
        if isinstance(array.base, _Pages):
            array.base.madvise(mmap.MADV_DONTNEED, at, piece.size)
