"""A numeric field: its value, and a flag where training met blanks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, FloatArray
from svmcore.features.encoding import MISSING_VALUE, Encoded
from svmcore.features.schema import NumericField
from svmcore.rows.cells import CellError, Marks, read_column, truth_value, wrong_kind
from svmcore.rows.numerals import parse_numeral, plain_floats, to_number
from svmcore.rows.table import Cells

_TYPED = frozenset({float, int})
_FEW_ROWS = 4  # Up to here, a call for each column would cost more than its cells.


class NumberEncoder:
    def __init__(self, field: NumericField, start: int, missing: tuple[str, ...]) -> None:
        self._field, self._start, self._spelling = field, start, field.spelling
        self.marks = Marks(missing + field.stray_words, field.decimal)
        reason = "" if field.flags_missing else MISSING_VALUE
        self._absent: Encoded = range(start, start + field.width), (field.fill, 1.0)[: field.width], reason

    def __call__(self, cell: Any) -> Encoded:
        value = self._value(cell)
        if value is None and self._field.required:
            raise CellError("it has no value", "give a number, since this imported model cannot fill it in")
        return self._absent if value is None else ((self._start,), (value,), "")

    def at_once(self, cells: Cells) -> tuple[tuple[Array, Array, Array], list[int]]:
        """A long column's rows, columns and values, and the rows whose blank is unfamiliar."""
        field, start = self._field, self._start
        if (values := plain_floats(cells, field.decimal or ".")) is None:
            values = np.array(read_column(field.name, cells, self._value), float)
        missing = np.isnan(values) | np.isin(values, list(self.marks.numbers))
        if field.required and missing.any():
            read_column(field.name, cells, self)
        flagged = np.flatnonzero(missing & field.flags_missing)
        entries = (
            np.concatenate([np.arange(values.size), flagged]),
            np.repeat([start, start + 1], [values.size, flagged.size]),
            np.concatenate([np.where(missing, field.fill, values), np.ones(flagged.size)]),
        )
        return entries, [] if field.flags_missing else np.flatnonzero(missing).tolist()

    def _value(self, cell: Any) -> float | None:
        try:
            value = to_number(cell, self.marks, self._spelling)
        except CellError:  # A column of 0 and 1 has one of them for its median, which an age has not.
            if self._field.fill not in (0.0, 1.0) or (truth := truth_value(cell)) is None:
                raise
            return truth
        numeral = self._field.grouped and value and isinstance(cell, str) and parse_numeral(cell)
        if numeral and "," not in numeral.readings:  # Whoever writes 2.5 would have their 8.669 misread.
            raise wrong_kind(cell, "a number, or text with a decimal comma as in training")
        return value


def bare_numbers(columns: Sequence[Cells], marked: Sequence[float]) -> tuple[list[int], FloatArray]:
    """Which columns need no reading, as each cell is a finite number and none is `marked` as missing.

    Also their values, a row for each. One look at them all costs less than reading one field does.
    """
    few = [cell for cells in columns for cell in cells] if columns and len(columns[0]) <= _FEW_ROWS else []
    try:
        if few and _TYPED.issuperset(map(type, few)):
            typed, values = list(range(len(columns))), np.array(few, np.float64).reshape(len(columns), -1)
        else:
            typed = [at for at, cells in enumerate(columns) if _is_typed(cells)]
            values = np.array([columns[at] for at in typed], np.float64)
    except OverflowError:
        return [], np.empty(0)
    sound = np.isfinite(values) & ~np.isin(values, marked) if marked else np.isfinite(values)
    if sound.all():
        return typed, values
    kept = np.flatnonzero(sound.all(axis=1))
    return [typed[at] for at in kept.tolist()], values[kept]


def _is_typed(cells: Cells) -> bool:
    return cells.dtype.kind in "fiu" if isinstance(cells, np.ndarray) else _TYPED.issuperset(map(type, cells))
