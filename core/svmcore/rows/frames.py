"""Python's ways to hold named rows, as a `Table`. Importing this loads no SciPy and no data frame library."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, FloatArray, is_sparse
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.rows.nesting import RepeatedKey, flat_columns, flattened
from svmcore.rows.table import Table, normal_text

_PLAIN_TYPES = frozenset((str, float, int, bool))


def as_rows(data: Any, names: Iterable[str] | None = None) -> Any:
    """A frame, a dict of columns, a list of dicts or one dict as a `Table`. Anything else passes through.

    names: the fields that each dict must have. The default is every field that any of them has.
        Named tuples and series that have all of these count as dicts.
    """
    if names and (records := _labelled_rows(data, names := list(names))):
        return _of_records(records, names)
    if isinstance(data, list | tuple):
        return _of_records(data, names) if data and isinstance(data[0], Mapping) else data
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _of_columns({name: data[name] for name in data.dtype.names})
    if isinstance(data, Table | np.ndarray) or is_sparse(data):
        return data
    if isinstance(data, Mapping):
        if any(map(is_column, data.values())):
            return _for_fields(_of_columns(data), names)
        return _of_records([data], names)
    if hasattr(type(data), "collect"):
        raise InvalidFieldError("rows", f"got a {type(data).__name__}", "collect it into a table first")
    return _for_fields(_of_frame(data), names) if is_frame(data) else data


def _labelled_rows(data: Any, names: list[str]) -> list[dict[str, Any]] | None:
    """One or more named tuples or pandas series as dicts, if each has all of these fields."""
    several = isinstance(data, list | tuple) and not hasattr(data, "_fields")
    records = []
    for row in data if several else [data]:
        is_series = getattr(row, "ndim", 0) == 1 and hasattr(row, "keys")
        labels = (
            row.keys()
            if is_series
            else row._fields
            if isinstance(row, tuple) and hasattr(row, "_fields")
            else ()
        )
        if not len(labels) or not (record := dict(zip(map(str, labels), row, strict=True))).keys() >= set(
            names
        ):
            return None
        records.append(record)
    return records


def without_nesting(table: Table, whole: Iterable[str]) -> Table:
    """Give the values of nested objects columns of their own, except in the columns `whole`."""
    flat = flat_columns(table.columns, set(map(normal_text, whole)))
    own = table.columns
    return replace(table, columns={name: one if name in own else as_cells(one) for name, one in flat.items()})


def _for_fields(table: Table, names: Iterable[str] | None) -> Table:
    names = list(names or ())
    nested = any("." in name and name not in table.columns for name in names)
    return without_nesting(table, names) if nested else table


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas, Polars or Arrow table."""
    if not hasattr(type(data), "columns") or isinstance(data, Table):
        return False
    from narwhals.stable.v2.dependencies import is_into_dataframe

    return is_into_dataframe(data)


def by_position(table: Table) -> FloatArray:
    """A table of numbers as a matrix, for a model without named fields."""
    matrix = np.empty(table.shape)
    for at, (name, cells) in enumerate(table.columns.items()):
        try:
            matrix[:, at] = cells
        except (TypeError, ValueError):
            cure = "this model has no named fields, so give only its numeric columns, in order"
            raise InvalidFieldError(f"column {name!r}", "it does not hold numbers", cure) from None
    return matrix


def as_cells(column: Any) -> list[Any] | Array:
    """A series, an array or a sequence as a `Table`'s column: an array of numbers, or a list with None."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "fiu" and not np.ma.isMaskedArray(column):
            return column
        # Python's times stop at microseconds, and NumPy would turn finer ones into integers.
        column = (column.astype("datetime64[us]") if column.dtype.kind == "M" else column).tolist()
    if not isinstance(column, list | tuple):
        import narwhals.stable.v2 as nw

        series = nw.from_native(column, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return _series_cells(series)
        if hasattr(column, "to_pylist"):  # An Arrow array that is not chunked.
            column = column.to_pylist()
    return _plain_cells(column)


def _plain_cells(cells: Iterable[Any]) -> list[Any]:
    return [cell if type(cell) in _PLAIN_TYPES and cell == cell else _plain(cell) for cell in cells]


def _series_cells(series: Any) -> list[Any] | Array:
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        values: Array = series.to_numpy()
        if values.dtype.kind in "fiu":
            return values
    return as_cells(series.to_list())


def _plain(cell: Any) -> Any:
    """None for NaN and for pandas' NA and NaT, and Python's own types for NumPy's."""
    if isinstance(cell, np.generic):
        cell = (cell.astype("datetime64[us]") if isinstance(cell, np.datetime64) else cell).item()
    if isinstance(cell, float):
        return cell if cell == cell else None
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    return None if type(cell).__name__ in ("NAType", "NaTType") else cell


def is_column(value: Any) -> bool:
    if type(value) in _PLAIN_TYPES:
        return False
    sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return sized and (type(value) in (list, np.ndarray) or not isinstance(value, str | bytes | Mapping))


def _names(keys: Iterable[Any]) -> list[str]:
    names = [str(key) for key in keys]
    if len(set(names)) < len(names):
        repeated = next(name for name, count in Counter(names).items() if count > 1)
        raise InvalidFieldError("columns", f"two are named {repeated!r}", "give each its own name")
    return names


def _of_frame(data: Any) -> Table:
    import narwhals.stable.v2 as nw

    names = _names(getattr(data, "column_names", None) or data.columns)
    frame = nw.from_native(data, eager_only=True)
    return Table(dict(zip(names, map(_series_cells, frame.iter_columns()), strict=True)), len(frame))


def _of_columns(data: Mapping[Any, Any]) -> Table:
    count = len(next(filter(is_column, data.values())))
    for name, column in data.items():
        if not is_column(column) or len(column) != count or getattr(column, "ndim", 1) != 1:
            cure = "give one row as single values, or many as columns of one length"
            raise InvalidFieldError(f"column {name!r}", f"it is not a list of {count} values", cure)
    return Table(dict(zip(_names(data), map(as_cells, data.values()), strict=True)), count)


def _of_records(records: Sequence[Any], names: Iterable[str] | None) -> Table:
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InvalidRowError(row, "record", f"got a {type(record).__name__}", "make every row a dict")
    names = None if names is None else list(names)
    keys = dict.fromkeys(chain.from_iterable(records))
    if not all(isinstance(key, str) for key in keys):
        records = [dict(zip(_names(record), record.values(), strict=True)) for record in records]
    if any("." in name and name not in keys for name in names or ()):
        with suppress(RepeatedKey):  # The records are then read as they are.
            records = [flattened(record) for record in records]
    table = Table.of_records(records, map(str, keys) if names is None else names)
    return Table({name: _plain_cells(cells) for name, cells in table.columns.items()}, table.row_count)
