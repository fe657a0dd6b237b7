"""A classifier's answers beside the truth, in one shape for every task."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.errors import InputError
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import read_labels


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcomes:
    """The flat arrays have an entry per decision: a row, or for multilabel a row-topic pair."""

    class_scores: FloatArray
    """Rows by classes."""
    members: BoolArray
    """Rows by classes. A label that the model does not know is in no column."""
    scores: FloatArray
    decisions: Array
    probabilities: FloatArray | None
    events: BoolArray
    """What the probabilities are of: the positive class, the topic, or a multiclass label being right."""
    wrong: BoolArray
    truth: IntArray
    """Places in the model's classes, with one more for unknown labels. Multilabel: 0 is absent, 1 present."""
    given: IntArray

    @classmethod
    def of(cls, prediction: Prediction, labels: Collection[Any], spec: ModelSpec) -> Self:
        labels = read_labels(labels, spec.task, spec.classes)
        codes = {label: code for code, label in enumerate(spec.classes)}
        if spec.task == "multilabel":
            return cls._of_topics(prediction, labels, codes)
        scores, decisions = prediction.scores, prediction.decisions
        if prediction.labels is None or scores is None or decisions is None:
            raise InputError("these answers have no labels")
        truth = np.array([codes.get(label, len(codes)) for label in labels])
        given, by_class = np.array([codes[label] for label in prediction.labels]), prediction.class_scores
        return cls(
            class_scores=np.column_stack([-scores, scores]) if by_class is None else by_class,
            members=truth[:, None] == np.arange(len(codes)),
            scores=scores,
            decisions=decisions,
            probabilities=prediction.probabilities,
            events=truth == (given if spec.task == "multiclass" else 1),
            wrong=truth != given,
            truth=truth,
            given=given,
        )

    @classmethod
    def _of_topics(cls, prediction: Prediction, labels: Collection[Any], codes: dict[str, int]) -> Self:
        scores, chances = prediction.class_scores, prediction.class_probabilities
        if scores is None or prediction.class_selected is None or prediction.class_decisions is None:
            raise InputError("these answers have no topics")
        members = np.zeros(scores.shape, np.bool_)
        for row, own in zip(members, labels, strict=True):
            row[[codes[topic] for topic in own if topic in codes]] = True
        present, selected = members.ravel(), prediction.class_selected.ravel()
        return cls(
            class_scores=scores,
            members=members,
            scores=scores.ravel(),
            decisions=prediction.class_decisions.ravel(),
            probabilities=None if chances is None else chances.ravel(),
            events=present,
            wrong=present != selected,
            truth=present.astype(np.int64),
            given=selected.astype(np.int64),
        )
