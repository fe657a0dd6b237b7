"""A prediction's rows as `predict` writes them: JSON objects, or the flat columns of a table."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array
from svmcore.model.explanation import Explanation
from svmserve.wire.json_answers import DECISION_TEXTS, answer_fields, answer_lines


@dataclass(frozen=True, slots=True)
class Answers:
    """One batch. It can be written once."""

    prediction: Prediction
    id_column: str | None
    ids: list[str] | None
    explanations: Iterator[dict[str, Any]] | None

    def lines(self) -> Iterator[str]:
        fields = answer_fields(self.prediction)
        if self.explanations is not None:
            fields["explanation"] = self.explanations
        if self.ids is not None:
            fields = {self._id_key(fields): self.ids} | fields
        return answer_lines(fields)

    def columns(self) -> dict[str, Array]:
        columns = _columns(self.prediction)
        if self.explanations is not None:
            columns["explanation"] = np.fromiter(map(json.dumps, self.explanations), object)
        return (
            columns if self.ids is None else {self._id_key(columns): np.fromiter(self.ids, object)} | columns
        )

    def _id_key(self, taken: Iterable[str]) -> str:
        return f"input_{self.id_column}" if self.id_column in (*taken, "reason") else str(self.id_column)


def explanation_object(explanation: Explanation, index_base: int) -> dict[str, Any]:
    """Features are named or numbered as in the user's file, and training rows from 1."""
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
                "feature": part.name or part.index + index_base,
                "weight": part.weight,
                "scaled_value": part.scaled_value,
                "contribution": part.contribution,
            }
            for part in explanation.features
        ],
    }


def _columns(prediction: Prediction) -> dict[str, Array]:
    """What the model does not give has no column. A class or topic has columns such as `score:wheat`."""

    def decisions(codes: Array | None) -> Array | None:
        return None if codes is None else DECISION_TEXTS[codes]

    reasons, labels = prediction.reasons, prediction.labels
    if prediction.class_selected is not None:
        labels = np.fromiter(answer_fields(prediction)["label"], object)
    by_row = {
        "label": labels,
        "decision": decisions(prediction.decisions),
        "score": prediction.scores,
        "probability": prediction.probabilities,
        "value": prediction.values,
        "lower": prediction.lower,
        "upper": prediction.upper,
        "reason": None if reasons is None else np.fromiter((one or None for one in reasons), object),
    }
    by_class = {
        "decision": decisions(prediction.class_decisions),
        "score": prediction.class_scores,
        "probability": prediction.class_probabilities,
    }
    columns: dict[str, Array] = {key: column for key, column in by_row.items() if column is not None}
    for key, matrix in by_class.items():
        if matrix is not None:
            columns |= {f"{key}:{name}": own for name, own in zip(prediction.classes, matrix.T, strict=True)}
    return columns
