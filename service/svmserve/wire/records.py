"""`Records`: rows of raw named fields."""

import math
import numbers
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.struct_pb2 import NULL_VALUE, Value

from svmcore.base.arrays import Rows
from svmcore.errors import InvalidRowError
from svmcore.rows.cells import SCALAR_CURE, SHORT_TEXT, CellError, sent_cell
from svmcore.rows.table import Table, field_keys
from svmserve.v1 import prediction_pb2 as pb

_ARRAY_ROWS = 64
_LARGEST_EXACT_INTEGER = 2**53
_EMPTY: dict[str, Any] = {"null_value": None, "list_value": [], "struct_value": {}}


class Batch(NamedTuple):
    """A request's rows. Only records can have extra fields."""

    rows: Rows | Table
    extra_field_count: int = 0


def decode_records(records: pb.Records, names: Sequence[str], max_text_length: int) -> Batch:
    """Only the fields `names` are touched. This loop runs for each cell of each request."""
    rows: list[list[Any]] = []
    keys, field_count, isfinite, short = names, 0, math.isfinite, min(max_text_length, SHORT_TEXT)
    for row, record in enumerate(records.rows):
        fields = record.fields
        values: list[Any] = list(map(fields.get, keys))
        if not all(values):
            keys = field_keys(names, fields, row)  # The next row most likely spells them alike.
            values = list(map(fields.get, keys))
        cells: list[Any] = []
        try:
            for value in values:
                cell = value.number_value
                if not (isfinite(cell) if cell else 0 < len(cell := value.string_value) <= short):
                    cell = sent_cell(_plain(value), max_text_length)
                cells.append(cell)
        except CellError as error:
            raise InvalidRowError(row, f"field {names[len(cells)]!r}", *error.args) from None
        rows.append(cells)
        field_count += len(fields)
    columns: Iterable[Any] = zip(*rows, strict=True)
    if len(rows) >= _ARRAY_ROWS:  # The pipeline takes an array of numbers at once.
        columns = (np.array(own) if set(map(type, own)) == {float} else own for own in columns)
    table = Table(dict(zip(names, columns, strict=True)), len(rows))
    return Batch(table, field_count - table.size)


def _plain(value: Value) -> Any:
    """Lists and structs come empty, since they are only refused."""
    if (kind := value.WhichOneof("kind")) is None:
        raise CellError("its Value has no kind set", SCALAR_CURE)
    return _EMPTY[kind] if kind in _EMPTY else getattr(value, kind)


def records_of(table: Table) -> Iterator[dict[str, Any]]:
    columns = [cells.tolist() if isinstance(cells, np.ndarray) else cells for cells in table.columns.values()]
    return (dict(zip(table.columns, cells, strict=True)) for cells in zip(*columns, strict=True))


def encode_records(message: pb.Records, records: Iterable[Mapping[str, Any]]) -> None:
    for row, record in enumerate(records):
        fields = message.rows.add().fields
        try:
            for name, cell in record.items():
                _encode_cell(fields[str(name)], cell)
        except (TypeError, ValueError):  # The second: text that is not Unicode.
            raise InvalidRowError(row, f"field {name!r}", f"got {reprlib.repr(cell)}", SCALAR_CURE) from None


def _encode_cell(value: Value, cell: Any) -> None:
    """So that the server reads what offline prediction would. NaN means missing there, so it goes as null."""
    if isinstance(cell, str):
        value.string_value = cell
    elif cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell)):
        value.null_value = NULL_VALUE
    elif isinstance(cell, float | np.floating):
        value.number_value = float(cell)
    elif isinstance(cell, bool | np.bool_):
        value.bool_value = bool(cell)
    elif isinstance(cell, numbers.Integral) and abs(int(cell)) <= _LARGEST_EXACT_INTEGER:
        value.number_value = int(cell)
    elif isinstance(cell, Decimal) and abs(float(cell)) < _LARGEST_EXACT_INTEGER:
        value.number_value = float(cell)  # As text, 8.669 would be read by the training file's spelling.
    elif isinstance(cell, numbers.Integral | Decimal | date | time | np.datetime64):
        value.string_value = str(cell)  # Every digit, or ISO 8601.
    elif isinstance(cell, Mapping):  # No model reads inside these two, but an extra field may hold them.
        value.struct_value.SetInParent()
    elif isinstance(cell, list | tuple | set | np.ndarray):
        value.list_value.SetInParent()
    else:
        raise TypeError(type(cell))
