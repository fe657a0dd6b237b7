"""A caller's rows: checked, and cut into the parts that make one request each."""

from collections.abc import Mapping, Sized
from itertools import accumulate, takewhile
from typing import Any

import numpy as np

from svmcore.base.arrays import MAX_FEATURES, checked_rows
from svmcore.errors import InvalidFieldError
from svmcore.rows.frames import as_cells, as_rows
from svmcore.rows.table import Table
from svmserve.wire.records import records_of
from svmserve.wire.requests import Sendable

# Requests of about 2 MiB: large enough to hide a call's cost, and under the 4 MiB that proxies allow.
PART_ROWS = 4096
_PART_VALUES = 2**18
_PART_BYTES, _BYTES_PER_FIELD = 2**21, 16


def sendable(data: Any) -> Sendable:
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        # Not a table: they may differ in their extra fields, and only the server knows which those are.
        return [dict(zip(row, as_cells(list(row.values())), strict=True)) for row in data]
    rows = as_rows(data)
    if isinstance(rows, Table):
        if not rows.size:
            raise InvalidFieldError("rows", "there are none", "give at least one row, with its fields")
        return rows
    matrix = checked_rows(rows, blanks=True)  # Only the server knows whether its model takes them.
    if matrix.shape[1] > MAX_FEATURES:
        raise InvalidFieldError("rows", f"got {matrix.shape[1]} columns", f"use at most {MAX_FEATURES}")
    return matrix


def count_rows(data: Any) -> int:
    """At no cost, in any of the forms that `sendable` takes or gives."""
    if isinstance(data, Mapping):
        return max((count_rows(cells) for cells in data.values() if not isinstance(cells, str)), default=1)
    if (shape := getattr(data, "shape", None)) is not None:
        return int(shape[0]) if shape else 1
    return len(data) if isinstance(data, Sized) else 1


def rows_that_fit(rows: Sendable, start: int, most: int) -> int:
    """How many of the next `most` rows from `start` make one request; at least one."""
    if (most := min(most, count_rows(rows) - start)) == 1:
        return 1
    if isinstance(rows, Table | list):
        some = rows[start : start + most]
        totals = accumulate(map(_record_bytes, records_of(some) if isinstance(some, Table) else some))
        count = sum(1 for _ in takewhile(lambda total: total <= _PART_BYTES, totals))
    elif isinstance(rows, np.ndarray):
        count = min(most, _PART_VALUES // max(1, rows.shape[1]))
    else:
        offsets = rows.indptr[start : start + most + 1]
        count = int(np.searchsorted(offsets - offsets[0], _PART_VALUES, side="right")) - 1
    return max(1, count)


def _record_bytes(record: Mapping[str, Any]) -> int:
    texts = [text for text in (*record, *record.values()) if isinstance(text, str)]
    return _BYTES_PER_FIELD * len(record) + len("".join(texts).encode(errors="replace"))
