"""A prediction's rows as JSON objects, the same from `svmserve predict` and over HTTP."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

from svmcore.answers.columns import COLUMNS, Column, columns_of
from svmcore.answers.prediction import Prediction, task_of

REASON = COLUMNS["reasons"].key


def answer_lines(fields: Mapping[str, Iterable[Any]]) -> Iterator[str]:
    """A JSON object for each row, without an empty reason."""
    for row in zip(*fields.values(), strict=True):
        answer = dict(zip(fields, row, strict=True))
        if not answer.get(REASON, True):
            del answer[REASON]
        yield json.dumps(answer)


def answer_fields(prediction: Prediction) -> dict[str, Iterable[Any]]:
    """Each key's value for every row. They can be read once."""
    return {
        key: json_cells(prediction, column)
        for key, column in columns_of(task_of(prediction)).items()
        if not (column.remark and getattr(prediction, column.name) is None)
    }


def json_cells(prediction: Prediction, column: Column) -> Iterable[Any]:
    """Null where the model gives none. Matrices are converted a row at a time, since they may be wide."""
    cells, classes = getattr(prediction, column.name), prediction.classes
    if cells is None:
        return [None] * len(prediction)
    if not column.by_class:
        return list(column.spelled(cells).tolist())
    if column.dtype is bool:
        return (list(compress(classes, row.tolist())) for row in cells)
    return (dict(zip(classes, column.spelled(row).tolist(), strict=True)) for row in cells)
