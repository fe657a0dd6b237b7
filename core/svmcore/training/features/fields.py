"""Fitting a `Schema` to training rows: medians, categories, date ranges and vocabularies."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, FloatArray
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.features.schema import (
    AnyField,
    CategoricalField,
    DateField,
    DatePart,
    NumericField,
    Schema,
    TextField,
)
from svmcore.features.words import MAX_WORD_LENGTH, words
from svmcore.rows.cells import CellError, Marks, to_category, to_number
from svmcore.rows.dates import to_days
from svmcore.rows.table import Table
from svmcore.training.features.columns import Column
from svmcore.training.options import TrainOptions

MAX_CATEGORIES, MAX_POOLED, MAX_WORDS = 2000, 50_000, 200_000
_MANY_ROWS = 200  # From here on, a category or word that is this rare gets no column of its own:
_RARE_CATEGORY_ROWS, _RARE_WORD_ROWS = 3, 2
_UNSEEN_SHARE = 0.004  # Of ordinary rows: what all the closed fields together may be expected to flag.


def fit_schema(table: Table, columns: Sequence[Column], weights: FloatArray, options: TrainOptions) -> Schema:
    fields: list[AnyField] = []
    surprises: list[float] = []
    for column in columns:
        cells, marks = table.columns[column.name], Marks(options.missing + column.stray_words)
        field, surprise = _FITTERS[column.kind](column, cells, weights, marks)
        fields.append(field)
        surprises.append(surprise)
    order = np.argsort(surprises, kind="stable")
    for at in order[np.cumsum(np.sort(surprises)) > _UNSEEN_SHARE]:
        fields[at] = fields[at].model_copy(update={"closed": False})
    schema = Schema(
        fields=tuple(fields),
        missing=options.missing,
        target=options.target,
        file_columns=options.file_columns,
    )
    if not schema.width:
        raise InvalidFieldError(
            "columns", "they hold no usable words or values", "give features beside the target"
        )
    return schema


def read_cells(column: Column, cells: Sequence[Any] | Array, read: Callable[[Any], Any]) -> list[Any]:
    """`read` of every cell, called once for each distinct one."""
    listed = cells.tolist() if isinstance(cells, np.ndarray) else cells
    known = {}
    for cell in dict.fromkeys(listed):
        try:
            known[cell] = read(cell)
        except CellError as error:
            raise InvalidRowError(listed.index(cell), f"field {column.name!r}", *error.args) from None
    return [known[cell] for cell in listed]


def read_numbers(column: Column, cells: Sequence[Any] | Array, marks: Marks) -> FloatArray:
    """A numeric column's values, or a date column's days, with NaN where they are missing."""
    if column.kind == "date":
        values = read_cells(
            column, cells, lambda cell: None if marks.cover(cell) else to_days(cell, column.order)
        )
    elif isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu":
        return np.where(np.isin(cells, list(marks.numbers)), np.nan, cells)
    else:
        values = read_cells(column, cells, partial(to_number, marks=marks))
    return np.array(values, dtype=np.float64)


def _numeric(column: Column, cells: Any, weights: FloatArray, marks: Marks) -> tuple[AnyField, float]:
    values = read_numbers(column, cells, marks)
    known = np.isfinite(values)
    fill = (
        np.quantile(values[known], 0.5, weights=weights[known], method="inverted_cdf") if known.any() else 0.0
    )
    flags = not known.all()
    return NumericField(
        name=column.name, fill=float(fill), flags_missing=flags, stray_words=column.stray_words
    ), 0.0


def _date(column: Column, cells: Any, weights: FloatArray, marks: Marks) -> tuple[AnyField, float]:
    days = read_numbers(column, cells, marks)
    known = days[~np.isnan(days)]
    first, last = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    wanted: dict[DatePart, bool] = {
        "trend": column.order != "time",
        "year": last - first > 180,
        "week": last - first > 7,
        "day": bool((known % 1.0).any()),
    }
    field = DateField(
        name=column.name,
        order=column.order,
        parts=tuple(part for part, useful in wanted.items() if useful),
        first_day=first,
        last_day=last,
        flags_missing=known.size < days.size,
        stray_words=column.stray_words,
    )
    return field, 0.0


def _categorical(column: Column, cells: Any, weights: FloatArray, marks: Marks) -> tuple[AnyField, float]:
    """Also the chance that a new row has an unseen category: the share of those seen once (Good 1953)."""
    categories = read_cells(column, cells, partial(to_category, marks=marks))
    totals: dict[Any, float] = {}
    for category, weight in zip(categories, _frequencies(weights), strict=True):
        totals[category] = totals.get(category, 0.0) + weight
    flags_missing, rows = totals.pop(None, None) is not None, sum(totals.values())
    ranked = sorted(totals, key=lambda category: (-totals[category], category))
    least = _RARE_CATEGORY_ROWS if rows >= _MANY_ROWS else 0
    kept = min(MAX_CATEGORIES, sum(total >= least for total in totals.values()))
    surprise = sum(total for total in totals.values() if total <= 1.0) / max(rows, 1.0)
    field = CategoricalField(
        name=column.name,
        categories=tuple(sorted(ranked[:kept])),
        pooled=tuple(sorted(ranked[kept : kept + MAX_POOLED])),
        flags_missing=flags_missing,
        takes_numbers=column.takes_numbers,
    )
    return field, 1.0 if len(ranked) > kept + MAX_POOLED else surprise


def _text(column: Column, cells: Any, weights: FloatArray, marks: Marks) -> tuple[AnyField, float]:
    """Also the share of texts that would have had no known word, had they not been in training."""

    def distinct_words(cell: Any) -> frozenset[str] | None:
        text = None if marks.cover(cell) else cell if isinstance(cell, str) else to_category(cell, marks)
        return None if text is None else frozenset(map(sys.intern, words(text)))

    texts, frequencies = read_cells(column, cells, distinct_words), _frequencies(weights)
    totals: Counter[str] = Counter()
    for text, weight in zip(texts, frequencies, strict=True):
        totals.update(text if weight == 1.0 else dict.fromkeys(text or (), weight))
    rows = sum(frequencies)
    least = _RARE_WORD_ROWS if rows >= _MANY_ROWS else 0
    usable = (word for word, total in totals.items() if total >= least and len(word) <= MAX_WORD_LENGTH)
    kept = sorted(sorted(usable, key=lambda word: (-totals[word], word))[:MAX_WORDS])
    sure = {word for word in kept if totals[word] >= max(least, 1) + 1}
    field = TextField(
        name=column.name,
        words=tuple(kept),
        idf=tuple(round(1.0 + math.log((1.0 + rows) / (1.0 + totals[word])), 6) for word in kept),
        takes_numbers=column.takes_numbers,
    )
    return field, sum(text is not None and sure.isdisjoint(text) for text in texts) / len(texts)


def _frequencies(weights: FloatArray) -> list[float]:
    """Weights as counts of rows. Shares that sum to 1, say, must not make every category rare."""
    return list((weights / min(1.0, weights.mean())).tolist())


_FITTERS = {"numeric": _numeric, "date": _date, "categorical": _categorical, "text": _text}
