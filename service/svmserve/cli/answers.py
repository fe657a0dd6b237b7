"""A prediction's rows as the JSON objects that `predict` prints."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import compress
from typing import Any

from svmcore.arrays import Array
from svmcore.model.decisions import Decision
from svmcore.model.explanation import Explanation
from svmcore.model.prediction import Prediction

_DECISIONS = {decision.value: decision.text for decision in Decision}


def answer_objects(prediction: Prediction) -> Iterator[dict[str, Any]]:
    fields = _fields(prediction)
    return (dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True))


def explanation_object(explanation: Explanation, index_base: int) -> dict[str, Any]:
    """Features are numbered as in the user's file, and training rows from 1."""
    return asdict(explanation) | {
        "support_vectors": [
            {
                "row": None if part.training_row is None else part.training_row + 1,
                "coefficient": part.coefficient,
                "kernel_value": part.kernel_value,
                "contribution": part.contribution,
            }
            for part in explanation.support_vectors
        ],
        "features": [
            {
                "feature": part.index + index_base,
                "weight": part.weight,
                "scaled_value": part.scaled_value,
                "contribution": part.contribution,
            }
            for part in explanation.features
        ],
    }


def _fields(prediction: Prediction) -> dict[str, Iterator[Any]]:
    """Each key's value for every row. Matrices are converted a row at a time, since they may be wide."""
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
