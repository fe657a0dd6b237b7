"""Values that came as JSON or in a tensor, checked and made into a model's rows."""

import reprlib
from collections.abc import Mapping, Sequence, Set
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from svmcore.answers.decisions import Override
from svmcore.base.arrays import FloatArray
from svmcore.base.messages import listed
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.model.spec import InputSpec
from svmcore.rows.cells import is_unicode, read_column, sent_cell
from svmcore.rows.labels import is_number
from svmserve.wire.requests import PIECE, checked_key, to_array

NUMBERS: frozenset[type] = frozenset({int, float, NoneType})
BOUNDS = ("t", "yes_above", "no_below")


def wrong(field: str, value: Any, cure: str) -> InvalidFieldError:
    return InvalidFieldError(field, "it is absent" if value is None else f"got {reprlib.repr(value)}", cure)


def text_of(value: Any, field: str) -> str:
    """An optional name or key. An integer stands for its digits."""
    if value is None or type(value) is int:
        return "" if value is None else str(value)
    if not (isinstance(value, str) and is_unicode(value)):
        raise wrong(field, value, "send text")
    return value


def request_id_of(value: Any, field: str) -> str:
    return checked_key(text_of(value, field), "request_id")


def override_of(settings: Mapping[str, Any]) -> Override | None:
    """A number may come as text, since some clients have no other way to send a fraction."""
    numbers = {}
    for name in BOUNDS:
        if (value := settings.get(name)) is not None:
            text = str(value).strip() if isinstance(value, str | int | float) else ""
            if not (is_number(text) or text.lower().lstrip("+-") in ("inf", "infinity")):
                raise wrong(name, value, "send a number")
            numbers[name] = float(text)
    return Override.of(**numbers)


def check_kinds(values: Sequence[Any], kinds: Set[type], width: int, field: str, cure: str) -> None:
    """`values` run row after row. NumPy would take "1" and true for numbers without a word."""
    for start in range(0, len(values), PIECE):
        piece = values[start : start + PIECE]
        if not kinds >= set(map(type, piece)):
            at = next(at for at, value in enumerate(piece) if type(value) not in kinds)
            raise InvalidRowError((start + at) // width, field, f"got {reprlib.repr(piece[at])}", cure)


def flattened(rows: Sequence[Any], width: int, field: str) -> list[Any]:
    values: list[Any] = []
    for at, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != width:
            problem = f"got {len(row)} values" if isinstance(row, list) else f"got {reprlib.repr(row)}"
            raise InvalidRowError(at, field, problem, f"send each row as a list of {width}")
        values += row
    return values


def floats(values: Sequence[Any], field: str) -> FloatArray:
    """Null becomes NaN."""
    try:
        return to_array(values, np.float64)
    except OverflowError:
        raise InvalidFieldError(field, "an integer is past 1e308", "send finite numbers") from None


def check_takes_matrix(spec: InputSpec, field: str, instead: str) -> None:
    if spec.table is not None and not spec.table.takes_matrices:
        cure = f"send {instead} {listed(spec.table.names)}"
        raise InvalidFieldError(field, "this model has categories, dates or text", cure)


def field_cells(cells: Sequence[Any], name: str, max_text_length: int) -> list[Any]:
    return read_column(name, cells, partial(sent_cell, max_text_length=max_text_length))
