"""An answer as the decision log holds it, and back. It has no feature values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array
from svmcore.model.spec import ModelSpec

FILE_PREFIX, FILE_SUFFIX = "decisions-", ".jsonl"

# Each array of `Prediction`: its key in the log, and its type.
_COLUMNS: dict[str, tuple[str, type]] = {
    "labels": ("label", np.object_),
    "decisions": ("decision", np.uint8),
    "scores": ("score", np.float64),
    "probabilities": ("probability", np.float64),
    "values": ("value", np.float64),
    "reasons": ("reason", np.object_),
    "class_selected": ("class_selected", np.bool_),
    "class_decisions": ("class_decisions", np.uint8),
    **{name: (name, np.float64) for name in ("lower", "upper", "class_scores", "class_probabilities")},
}
_CODES = {decision.text: decision.value for decision in Decision}
_TEXTS = np.array(["", *_CODES], dtype=object)


def logged_answers(columns: Mapping[str, Array]) -> Iterator[dict[str, Any]]:
    """Row by row, from the `columns()` of a prediction."""
    keys = [_COLUMNS[name][0] for name in columns]
    cells = ((_TEXTS[one] if one.dtype == np.uint8 else one).tolist() for one in columns.values())
    return (dict(zip(keys, row, strict=True)) for row in zip(*cells, strict=True))


def restored(records: Sequence[Mapping[str, Any]], like: Prediction, spec: ModelSpec) -> Prediction:
    """The prediction behind these lines. `like` is any answer of the same model, under its own bounds.

    Lines of another shape raise KeyError, TypeError or ValueError.
    """
    fields: dict[str, Any] = {}
    for name, example in like.columns().items():
        key, dtype = _COLUMNS[name]
        cells = [record[key] for record in records]
        if dtype is np.uint8:
            cells = [_CODES[one] if example.ndim == 1 else [_CODES[text] for text in one] for one in cells]
        elif dtype is np.object_ and not all(type(cell) is str for cell in cells):
            raise TypeError(key)
        fields[name] = np.array(cells, dtype).reshape(len(records), *example.shape[1:])
        if dtype is np.float64 and np.isnan(fields[name]).any():
            raise ValueError(key)
    if not set(fields.get("labels", ())) <= set(spec.classes):
        raise ValueError("label")
    if not any(record.get("overridden") for record in records):
        fields |= {"bounds": like.bounds, "class_bounds": like.class_bounds}
    certified = all(record["certified"] for record in records)
    return Prediction(positive_label=like.positive_label, classes=like.classes, certified=certified, **fields)
