"""A classifier's answers beside the truth, in one shape for every task."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array, BoolArray, FloatArray
from svmcore.errors import InputError
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import read_labels

_LEAST_CHANCE = np.finfo(np.float64).eps


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcomes:
    """The flat arrays have an entry per decision: a row, or for multilabel a row-topic pair."""

    classes: Sequence[str]
    multilabel: bool
    class_scores: FloatArray
    """Rows by classes."""
    members: BoolArray
    """Rows by classes. A label that the model does not know is in no column."""
    selected: BoolArray
    """Rows by classes: the labels that were given, whatever the decision."""
    class_probabilities: FloatArray | None
    unknown: list[tuple[int, str]]
    """Each true label that the model does not know, after its row."""
    scores: FloatArray
    decisions: Array
    probabilities: FloatArray | None
    events: BoolArray
    """What the probabilities are of: the positive class, the topic, or a multiclass label being right."""
    wrong: BoolArray
    truth: Array
    """Places in the model's classes, with one more for unknown labels. Multilabel: 0 is absent, 1 present."""
    given: Array

    @classmethod
    def of(cls, prediction: Prediction, labels: Collection[Any], spec: ModelSpec) -> Self:
        labels = read_labels(labels, spec.task, spec.classes)
        if spec.task == "multilabel":
            return cls.of_topics(prediction, labels)
        return cls.of_classes(prediction, labels, spec.classes)

    @classmethod
    def of_classes(cls, prediction: Prediction, labels: Collection[str], classes: Sequence[str]) -> Self:
        """For one label a row. Two `classes` are the negative label, then the positive."""
        scores, decisions, chances = prediction.scores, prediction.decisions, prediction.probabilities
        if prediction.labels is None or scores is None or decisions is None:
            raise InputError("these answers have no labels")
        codes, count = {label: code for code, label in enumerate(classes)}, len(classes)
        truth, given = (np.array([codes.get(one, count) for one in of]) for of in (labels, prediction.labels))
        class_scores, class_chances = prediction.class_scores, prediction.class_probabilities
        if class_scores is None:
            class_scores = np.column_stack([-scores, scores])
            class_chances = None if chances is None else np.column_stack([1.0 - chances, chances])
        return cls(
            classes=classes,
            multilabel=False,
            class_scores=class_scores,
            members=truth[:, None] == np.arange(count),
            selected=given[:, None] == np.arange(count),
            class_probabilities=class_chances,
            unknown=[(row, label) for row, label in enumerate(labels) if label not in codes],
            scores=scores,
            decisions=decisions,
            probabilities=chances,
            events=truth == (1 if count == 2 else given),
            wrong=truth != given,
            truth=truth,
            given=given,
        )

    @classmethod
    def of_topics(cls, prediction: Prediction, labels: Collection[Sequence[str]]) -> Self:
        scores = prediction.class_scores
        selected = prediction.class_selected
        chances = prediction.class_probabilities
        if scores is None or selected is None or prediction.class_decisions is None:
            raise InputError("these answers have no topics")
        codes = {topic: code for code, topic in enumerate(prediction.classes)}
        members, unknown = np.zeros(scores.shape, np.bool_), []
        for row, own in enumerate(labels):
            members[row, [codes[topic] for topic in own if topic in codes]] = True
            unknown += [(row, topic) for topic in dict.fromkeys(own) if topic not in codes]
        return cls(
            classes=prediction.classes,
            multilabel=True,
            class_scores=scores,
            members=members,
            selected=selected,
            class_probabilities=chances,
            unknown=unknown,
            scores=scores.ravel(),
            decisions=prediction.class_decisions.ravel(),
            probabilities=None if chances is None else chances.ravel(),
            events=members.ravel(),
            wrong=(members != selected).ravel(),
            truth=members.ravel().view(np.uint8),
            given=selected.ravel().view(np.uint8),
        )

    def by_row(self, flat: Array) -> Array:
        return flat.reshape(len(self.members), -1)

    def exact(self) -> BoolArray:
        """The rows that were given just their true label, or topics."""
        exact = np.asarray(~self.by_row(self.wrong).any(axis=1))
        exact[[row for row, _ in self.unknown]] = False
        return exact

    def losses(self, among: BoolArray) -> tuple[dict[str, FloatArray], BoolArray]:
        """Each row's losses, and the rows that count: those whose class is `among` the chosen.

        With topics all rows count, by their mean over the chosen. With over two classes, Brier's runs to 2.
        """
        counted = np.asarray(self.members[:, among].any(axis=1) | self.multilabel)
        if (chances := self.class_probabilities) is None or (self.multilabel and not among.any()):
            return {}, counted
        if self.multilabel:
            of_truth = np.where(self.members, chances, 1.0 - chances)[:, among]
            squares = ((1.0 - of_truth) ** 2).mean(axis=1)
        else:
            of_truth = (chances * self.members).sum(axis=1, keepdims=True)
            squares = ((chances - self.members) ** 2).sum(axis=1) / (2.0 if chances.shape[1] == 2 else 1.0)
        return {"log_loss": -np.log(of_truth.clip(min=_LEAST_CHANCE)).mean(axis=1), "brier": squares}, counted
