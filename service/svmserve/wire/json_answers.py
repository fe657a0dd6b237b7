"""A prediction's rows as JSON objects, the same from `svmserve predict` and over HTTP."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array

_DECISIONS = {decision.value: decision.text for decision in Decision}
DECISION_TEXTS = np.array([_DECISIONS.get(code) for code in range(max(Decision) + 1)], dtype=object)
"""Indexed by a decision's code."""


def answer_lines(fields: Mapping[str, Iterable[Any]]) -> Iterator[str]:
    """A JSON object for each row, with a `reason` only if there is one."""
    for row in zip(*fields.values(), strict=True):
        answer = dict(zip(fields, row, strict=True))
        if "reason" in answer and not answer["reason"]:
            del answer["reason"]
        yield json.dumps(answer)


def answer_fields(prediction: Prediction) -> dict[str, Iterable[Any]]:
    """Each key's value for every row. They can be read once."""
    fields: dict[str, Iterable[Any]] = {**_task_fields(prediction)}
    if prediction.reasons is not None:
        fields["reason"] = prediction.reasons
    return fields


def _task_fields(prediction: Prediction) -> dict[str, Iterator[Any]]:
    """Matrices are converted a row at a time, since they may be wide."""
    classes = prediction.classes

    def each(column: Array | None) -> Iterator[Any]:
        if column is None or column.ndim == 1:
            return iter([None] * len(prediction) if column is None else column.tolist())
        return (dict(zip(classes, row.tolist(), strict=True)) for row in column)

    if prediction.values is not None:
        return {
            "value": each(prediction.values),
            "lower": each(prediction.lower),
            "upper": each(prediction.upper),
        }
    if prediction.class_selected is not None:
        return {
            "label": (list(compress(classes, row.tolist())) for row in prediction.class_selected),
            "decision": (
                {topic: _DECISIONS[code] for topic, code in row.items()}
                for row in each(prediction.class_decisions)
            ),
            "score": each(prediction.class_scores),
            "probability": each(prediction.class_probabilities),
        }
    fields: dict[str, Iterator[Any]] = {
        "label": each(prediction.labels),
        "decision": map(_DECISIONS.__getitem__, each(prediction.decisions)),
        "score": each(prediction.scores),
        "probability": each(prediction.probabilities),
    }
    if prediction.class_scores is not None:
        fields["class_scores"] = each(prediction.class_scores)
        fields["class_probabilities"] = each(prediction.class_probabilities)
    return fields
