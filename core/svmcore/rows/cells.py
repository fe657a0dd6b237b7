"""What one raw cell means. Training and serving both read cells through these functions alone."""

import math
import numbers
import reprlib
from collections.abc import Iterable
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np

from svmcore.rows.labels import USUAL_MISSING, is_number, normal_mark
from svmcore.rows.table import normal_text

# Full-width digits and signs, as East Asian keyboards type them. NFKC would also turn 10² into 102.
_AS_ASCII = {code + 0xFEE0: code for code in b"+-.0123456789"} | {ord("\N{MINUS SIGN}"): ord("-")}


class CellError(Exception):
    """A cell of the wrong kind. Its arguments are the problem and the cure; the caller knows the place."""


class Marks:
    """The spellings of a missing value. A number matches however it is written."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        self.words = USUAL_MISSING | {normal_mark(mark) for mark in extra}
        self.numbers = frozenset(float(word) for word in self.words if is_number(word))

    def cover(self, cell: Any) -> bool:
        if isinstance(cell, str):
            return len(cell) < 200 and normal_mark(cell) in self.words if cell.strip() else True
        return cell is None or (is_real(cell) and (cell != cell or cell in self.numbers))


def is_real(cell: Any) -> bool:
    return isinstance(cell, numbers.Real | Decimal) and not isinstance(cell, bool)


def wrong_kind(cell: Any, wanted: str) -> CellError:
    return CellError(f"got {reprlib.repr(cell)}", f"give {wanted}, or leave it empty or null")


def to_number(cell: Any, marks: Marks) -> float | None:
    """None if it is missing."""
    if type(cell) is float:
        value = cell
    elif isinstance(cell, str):
        if is_number(text := (cell if cell.isascii() else cell.translate(_AS_ASCII)).strip()):
            value = float(text)
        elif normal_text(text) in marks.words:
            return None
        else:
            raise wrong_kind(cell, "a number")
    elif cell is None:
        return None
    elif is_real(cell):
        value = math.inf if isinstance(cell, int) and cell.bit_length() > 1000 else float(cell)
    else:
        raise wrong_kind(cell, "a number")
    if math.isinf(value):
        raise wrong_kind(value, "a finite number")
    return None if value != value or value in marks.numbers else value


def to_category(cell: Any, marks: Marks) -> str | None:
    """The normal form, in which `Retired `, `retired`, and also `1`, `1.0` and the number 1, are equal."""
    if marks.cover(cell):
        return None
    if isinstance(cell, str | bool | np.bool_ | date | time) or is_real(cell):
        return normal_mark(str(cell))
    raise wrong_kind(cell, "a category as text")
