"""The one feature pipeline: a table of raw fields in, sparse rows of numbers out.

Cells are read by plain Python, since a request is often one row, and NumPy costs more per call than a
row's cells do. Columns that already hold floats skip that.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Array, Rows, with_width
from svmcore.errors import InvalidRowError
from svmcore.features.schema import AnyField, CategoricalField, DateField, NumericField, Schema, TextField
from svmcore.features.words import words
from svmcore.rows.cells import CellError, Marks, to_category, to_number, wrong_kind
from svmcore.rows.dates import to_days
from svmcore.rows.table import Table

CYCLE_DAYS = {"year": 365.2425, "week": 7.0, "day": 1.0}
_DENSE_WIDTH_PER_FIELD = 16
_BULK_ROWS = 32  # From here on, arrays and remembering repeated cells pay.


@dataclass(slots=True)
class Entries:
    """Encoded values, in any order, and what the fields found unfamiliar."""

    rows: list[int] = field(default_factory=list)
    columns: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    unseen: dict[int, str] = field(default_factory=dict)
    """By row: the first field with a category that training never met."""
    wordless: dict[int, str] = field(default_factory=dict)
    """By row: the first text field that has words, but none that training met."""
    worded: dict[int, tuple[list[int], list[float]]] = field(default_factory=dict)
    """By row, if it has any: the columns and values of the known words of all its fields, still unscaled."""

    def add(self, row: int, columns: Sequence[int], values: Sequence[float]) -> None:
        self.rows += [row] * len(columns)
        self.columns += columns
        self.values += values


Encoded: TypeAlias = tuple[Sequence[int], Sequence[float], bool]
"""One cell's columns and values, and whether it is unfamiliar."""
_NOTHING: Encoded = (), (), False


class Pipeline:
    """Immutable, and safe to share between threads."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self._width, self._marks = schema, schema.width, Marks(schema.missing)
        self._starts = [first for first, _ in schema.spans().values()]
        self._encoders = [
            _encoder(one, at, schema.missing) for one, at in zip(schema.fields, self._starts, strict=True)
        ]
        self._dense = self._width <= _DENSE_WIDTH_PER_FIELD * len(schema.fields)
        self._is_identity = (
            schema.takes_matrices and self._width == len(schema.fields) and not self._marks.numbers
        )

    def encode(self, inputs: Table | Rows) -> tuple[Rows, dict[int, str]]:
        """The rows, and the reasons why some are unfamiliar. A matrix has one column per field."""
        if not isinstance(inputs, Table):
            if self._is_identity:
                return inputs, {}
            matrix = (
                inputs if isinstance(inputs, np.ndarray) else with_width(inputs, len(self._starts)).toarray()
            )
            inputs = Table(dict(zip(self.schema.names, matrix.T, strict=True)), len(matrix))
        count, entries, bulk = inputs.row_count, Entries(), []
        for one, start, encoder in zip(self.schema.fields, self._starts, self._encoders, strict=True):
            cells = inputs.columns[one.name if one.name in inputs.columns else inputs.find(one.name)]
            if count >= _BULK_ROWS and isinstance(one, NumericField) and _holds_finite_floats(cells):
                bulk.append(self._numbers_at_once(one, start, np.asarray(cells, dtype=np.float64)))
            else:
                _encode_column(one, encoder, cells, entries)
        # One length for all the texts: alone, a title of five words would weigh as much as its article.
        for row, (columns, values) in entries.worded.items():
            length = math.hypot(*values)
            entries.add(row, columns, [value / length for value in values])
        reasons = {
            row: f"no_known_word: {name}"
            for row, name in entries.wordless.items()
            if row not in entries.worded
        }
        reasons |= {row: f"unseen_category: {name}" for row, name in entries.unseen.items()}
        return self._assemble(count, [(entries.rows, entries.columns, entries.values), *bulk]), reasons

    def _numbers_at_once(self, one: NumericField, start: int, values: Array) -> tuple[Array, Array, Array]:
        missing = np.isnan(values) | np.isin(values, list(self._marks.numbers))
        flagged = np.flatnonzero(missing & one.flags_missing)
        return (
            np.concatenate([np.arange(values.size), flagged]),
            np.repeat([start, start + 1], [values.size, flagged.size]),
            np.concatenate([np.where(missing, one.fill, values), np.ones(flagged.size)]),
        )

    def _assemble(self, count: int, parts: list[tuple[Any, Any, Any]]) -> Rows:
        if self._dense:
            out = np.zeros((count, self._width))
            for rows, columns, values in parts:
                out[rows, columns] = values
            return out
        rows, columns, values = (
            np.concatenate([np.asarray(part[at], dtype) for part in parts])
            for at, dtype in enumerate((np.int64, np.int64, np.float64))
        )
        order = np.argsort(rows * self._width + columns)
        starts = np.searchsorted(rows[order], np.arange(count + 1))
        return sparse.csr_array((values[order], columns[order], starts), shape=(count, self._width))


def _holds_finite_floats(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu" and not np.isinf(cells).any()


def _encode_column(one: AnyField, encoder: Callable[[Any], Encoded], cells: Any, entries: Entries) -> None:
    is_text = isinstance(one, TextField)
    seen: dict[str, Encoded] | None = {} if len(cells) >= _BULK_ROWS and not is_text else None
    for row, cell in enumerate(cells.tolist() if isinstance(cells, np.ndarray) else cells):
        try:
            if seen is None or type(cell) is not str:
                columns, values, unfamiliar = encoder(cell)
            else:
                columns, values, unfamiliar = seen.get(cell) or seen.setdefault(cell, encoder(cell))
        except CellError as error:
            raise InvalidRowError(row, f"field {one.name!r}", *error.args) from None
        if not is_text:
            entries.add(row, columns, values)
        elif columns:
            word_columns, word_values = entries.worded.setdefault(row, ([], []))
            word_columns += columns
            word_values += values
        if unfamiliar:
            (entries.wordless if is_text else entries.unseen).setdefault(row, one.name)


def _encoder(one: AnyField, start: int, missing: tuple[str, ...]) -> Callable[[Any], Encoded]:
    match one:
        case NumericField():
            return _numeric(one, start, Marks(missing + one.stray_words))
        case CategoricalField():
            return _categorical(one, start, Marks(missing))
        case DateField():
            return _date(one, start, Marks(missing + one.stray_words))
        case TextField():
            return _text(one, start, Marks(missing))


def _numeric(one: NumericField, start: int, marks: Marks) -> Callable[[Any], Encoded]:
    column = (start,)
    absent: Encoded = range(start, start + one.width), (one.fill, 1.0)[: one.width], False

    def encode(cell: Any) -> Encoded:
        value = to_number(cell, marks)
        return absent if value is None else (column, (value,), False)

    return encode


def _categorical(one: CategoricalField, start: int, marks: Marks) -> Callable[[Any], Encoded]:
    pool = (start + len(one.categories),) if one.pooled else ()
    known: dict[str | None, Encoded] = dict.fromkeys(one.pooled, (pool, (1.0,), False))
    known |= {category: ((start + at,), (1.0,), False) for at, category in enumerate(one.categories)}
    known[None] = ((start + one.width - 1,), (1.0,), False) if one.flags_missing else _NOTHING
    unseen: Encoded = pool, (1.0,) * len(pool), one.closed

    def encode(cell: Any) -> Encoded:
        if type(cell) is str and cell in known:
            return known[cell]
        category = to_category(cell, marks)
        if category in known:
            return known[category]
        if isinstance(cell, str) or one.takes_numbers:
            return unseen
        raise wrong_kind(cell, "a category as text")

    return encode


def _date(one: DateField, start: int, marks: Marks) -> Callable[[Any], Encoded]:
    span = max(one.last_day - one.first_day, 1e-9)
    middle = [value for part in one.parts for value in ((0.5,) if part == "trend" else (0.0, 0.0))]
    absent: Encoded = range(start, start + one.width), middle + [1.0] * one.flags_missing, False

    def encode(cell: Any) -> Encoded:
        if marks.cover(cell):
            return absent
        days, values = to_days(cell, one.order), []
        for part in one.parts:
            if part == "trend":  # Flat beyond the training dates, which every served date soon is.
                values.append(min(max((days - one.first_day) / span, 0.0), 1.0))
            else:
                angle = math.tau * (days / CYCLE_DAYS[part] % 1.0)
                values += math.sin(angle), math.cos(angle)
        return range(start, start + len(values)), values, False

    return encode


def _text(one: TextField, start: int, marks: Marks) -> Callable[[Any], Encoded]:
    places, idf = {word: at for at, word in enumerate(one.words)}, one.idf

    def encode(cell: Any) -> Encoded:
        if marks.cover(cell):
            return _NOTHING
        if not isinstance(cell, str) and not (one.takes_numbers and (cell := to_category(cell, marks))):
            raise wrong_kind(cell, "text")
        counts = Counter(map(places.get, words(cell)))
        counts.pop(None, None)
        values = [idf[at or 0] * (1.0 + math.log(count)) for at, count in counts.items()]
        return [start + (at or 0) for at in counts], values, one.closed and not values

    return encode


def sample_table(schema: Schema, count: int = 4) -> Table:
    """Made-up rows that pass through every encoder. The last has every field missing."""

    def cell(one: AnyField, row: int) -> Any:
        match one:
            case NumericField():
                return one.fill * (1.0 + row / 8.0)
            case CategoricalField():
                return one.categories[row % len(one.categories)].upper() if one.categories else None
            case DateField():
                return "06:30" if one.order == "time" else f"2024-03-{10 + row}T06:30"
            case TextField():
                return " ".join(one.words[row :: max(1, len(one.words) // 12)] * (1 + row % 2)).title()

    return Table(
        {one.name: [*(cell(one, row) for row in range(count - 1)), None] for one in schema.fields}, count
    )
