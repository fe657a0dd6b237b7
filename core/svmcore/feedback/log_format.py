"""An answer as the decision log holds it, and back. It has no feature values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from svmcore.answers.columns import COLUMNS
from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array
from svmcore.model.spec import ModelSpec

FILE_PREFIX, FILE_SUFFIX = "decisions-", ".jsonl"

_KEYS = {name: name if column.by_class else column.key for name, column in COLUMNS.items()}
_CODES = {decision.text: decision.value for decision in Decision}


def logged_answers(columns: Mapping[str, Array]) -> Iterator[dict[str, Any]]:
    """Row by row, from the `columns()` of a prediction."""
    keys = [_KEYS[name] for name in columns]
    cells = (COLUMNS[name].spelled(one).tolist() for name, one in columns.items())
    return (dict(zip(keys, row, strict=True)) for row in zip(*cells, strict=True))


def restored(records: Sequence[Mapping[str, Any]], like: Prediction, spec: ModelSpec) -> Prediction:
    """The prediction behind these lines. `like` is any answer of the same model, under its own bounds.

    Lines of another shape raise KeyError, TypeError or ValueError.
    """
    fields: dict[str, Any] = {}
    classes = set(spec.classes)
    for name, example in like.columns().items():
        key, dtype = _KEYS[name], COLUMNS[name].dtype
        cells = [record[key] for record in records]
        if dtype is tuple:
            if not all(type(cell) is list and cell and classes.issuperset(cell) for cell in cells):
                raise ValueError(key)
            fields[name] = np.fromiter(map(tuple, cells), object, len(cells))
            continue
        if dtype is np.uint8:
            cells = [_CODES[one] if example.ndim == 1 else [_CODES[text] for text in one] for one in cells]
        elif dtype is object and not all(type(cell) is str for cell in cells):
            raise TypeError(key)
        fields[name] = np.array(cells, dtype).reshape(len(records), *example.shape[1:])
        if dtype is float and np.isnan(fields[name]).any():
            raise ValueError(key)
    if not classes.issuperset(fields.get("labels", ())):
        raise ValueError("label")
    if not any(record.get("overridden") for record in records):
        fields |= {"bounds": like.bounds, "class_bounds": like.class_bounds}
    certified = all(record["certified"] for record in records)
    return Prediction(positive_label=like.positive_label, classes=like.classes, certified=certified, **fields)
