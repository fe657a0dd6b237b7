"""The figures for any task."""

from collections.abc import Collection
from typing import Any

from svmcore.answers.prediction import Prediction
from svmcore.errors import InvalidFieldError
from svmcore.evaluation.classification import Evaluation, evaluate_outcomes
from svmcore.evaluation.outcomes import Outcomes
from svmcore.evaluation.regression import RegressionEvaluation, evaluate_regression
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import read_labels


def evaluate(
    prediction: Prediction, labels: Collection[Any], spec: ModelSpec
) -> Evaluation | RegressionEvaluation:
    """Measure a model's answers against the true `labels`, given as for training."""
    if len(labels) != len(prediction):
        raise InvalidFieldError("labels", f"got {len(labels)} for {len(prediction)} rows", "give one per row")
    if spec.task == "regression":
        return evaluate_regression(prediction, read_labels(labels, spec.task, ()))
    return evaluate_outcomes(Outcomes.of(prediction, labels, spec))
