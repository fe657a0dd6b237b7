"""LIBSVM's layout for a precomputed kernel: `label 0:serial 1:K(x, x_1) ... n:K(x, x_n)`."""

import re
from dataclasses import replace

import numpy as np

from svmcore.base.arrays import with_width
from svmcore.data.dataset import SparseDataset
from svmcore.data.source import Blocks

_ANY_SERIAL = re.compile(r"0:\?(?<!\S0:\?)(?!\S)")
_FORM = "write each row as `label 0:serial 1:K(x,x_1) ... n:K(x,x_n)`, for all n training rows"


def with_serials(blocks: Blocks) -> Blocks:
    """With `0:0` for the `0:?` that LIBSVM's manual shows in test rows."""
    return ((line, _ANY_SERIAL.sub("0:0", text)) for line, text in blocks)


def kernel_rows(dataset: SparseDataset, width: int) -> SparseDataset:
    """Rows that were read from index 0, as their kernel values with `width` training rows.

    A row may lack its serial or its last zeros, but not both: raw features would look like that, and so
    would kernel values that count from 0.
    """
    rows, filled = dataset.rows, np.flatnonzero(np.diff(dataset.rows.indptr))
    last, has_serial = np.zeros(len(dataset), np.int64), np.zeros(len(dataset), np.bool_)
    starts = rows.indptr[filled]
    last[filled] = rows.indices[rows.indptr[filled + 1] - 1]
    has_serial[filled] = (rows.indices[starts] == 0) & (rows.data[starts] % 1 == 0)
    if (wrong := (last > width) | ((last < width) & ~has_serial)).any():
        row = int(wrong.argmax())
        problem = f"the kernel values end at index {last[row]}, but there are {width:,} training rows"
        raise dataset.error(row, problem, _FORM)
    return replace(dataset, rows=with_width(rows, width + 1)[:, 1:], index_base=1)


def gram_matrix(dataset: SparseDataset) -> SparseDataset:
    """A training file that was read from index 0, as a square matrix with its rows in order of serial."""
    count, square = len(dataset), kernel_rows(dataset, len(dataset))
    if dataset.rows.indices.all():
        return square
    serials = dataset.rows[:, [0]].toarray()[:, 0]
    first_use = np.zeros(count, np.bool_)
    first_use[np.unique(serials, return_index=True)[1]] = True
    if not (sound := first_use & np.isin(serials, np.arange(1, count + 1))).all():
        row = int(sound.argmin())
        cure = f"give the rows the serials 0:1 to 0:{count}, each once"
        raise dataset.error(row, f"the serial is {serials[row]:.15g}", cure)
    order = np.argsort(serials)
    return replace(square, rows=square.rows[order], labels=square.labels[order], lines=square.lines[order])
