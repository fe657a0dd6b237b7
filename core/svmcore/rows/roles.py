"""Reading a column that says which rows belong together, or which came first."""

from collections.abc import Hashable
from datetime import time
from typing import Any

import numpy as np

from svmcore.base.arrays import FloatArray
from svmcore.rows.cells import CellError, Marks, is_real, read_column, wrong_kind
from svmcore.rows.dates import Order, date_readings, to_days
from svmcore.rows.numerals import Spelling, is_numeral, read_numbers
from svmcore.rows.spelling import SpellingReader
from svmcore.rows.table import Cells


def read_groups(name: str, cells: Cells, marks: Marks) -> FloatArray:
    """A number for each group, and NaN where there is none. Groups are compared as categories are."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu":
        absent = np.isnan(cells) | np.isin(cells, list(marks.numbers))
        return np.where(absent, np.nan, np.unique(cells, return_inverse=True)[1])
    numbers: dict[str, int] = {}

    def number(cell: Any) -> float:
        if not isinstance(cell, Hashable):
            raise wrong_kind(cell, "one name or number")
        category = marks.category(
            cell if cell is None or isinstance(cell, str) or is_real(cell) else str(cell)
        )
        return np.nan if category is None else numbers.setdefault(category, len(numbers))

    return np.array(read_column(name, cells, number), np.float64)


def read_times(name: str, cells: Cells, spelling: SpellingReader, stored: Order = None) -> FloatArray:
    """Numbers, dates or times of day, as numbers that rise with them. NaN where there is none.

    stored: how a model reads this column's dates, if it is one of its fields.
    """
    marks = spelling.marks
    first = next((cell for cell in cells if not marks.cover(cell)), 0.0)
    if is_real(first) or isinstance(first, np.number) or (isinstance(first, str) and is_numeral(first)):
        return read_numbers(name, spelling.numbers(name, cells), marks, Spelling())
    clock = isinstance(first, time) or (isinstance(first, str) and ":" in first and not date_readings(first))
    order: Order = "time" if clock else stored

    def days(cell: Any) -> float:
        try:
            return np.nan if marks.cover(cell) else to_days(cell, order)
        except CellError as error:
            cure = "to order the rows, give numbers throughout, or dates such as 2024-03-31"
            raise CellError(error.args[0], cure) from None

    return np.array(read_column(name, spelling.dates(name, cells, order), days))
