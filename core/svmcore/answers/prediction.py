"""A model's answers to a batch, in columns. Importing this loads no Numba, so that clients can use it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcore.answers.columns import COLUMNS, AnswerColumns, Column
from svmcore.answers.decisions import Bounds, Decision
from svmcore.answers.tasks import Task


@dataclass(slots=True, kw_only=True)
class Prediction(AnswerColumns):
    """The arrays of `AnswerColumns`, and what holds for all their rows."""

    positive_label: str | None = None
    bounds: Bounds | None = None
    """The bounds that were applied."""
    certified: bool = False
    """Whether the bounds carry the model's guarantee: never after an override."""
    classes: tuple[str, ...] = ()
    """Multiclass and multilabel: the columns of the `class_` matrices."""
    class_bounds: tuple[Bounds, ...] = ()
    """The bounds that were applied, by topic; or by class, if a multiclass model's differ."""

    def columns(self) -> dict[str, NDArray[Any]]:
        """The arrays that are present, by field name."""
        return {name: cells for name in COLUMNS if (cells := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    @staticmethod
    def concatenate(parts: Sequence["Prediction"]) -> "Prediction":
        """Join one model's answers to consecutive batches."""
        first = parts[0]
        if len(parts) == 1:
            return first
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first.columns()
        }
        return replace(first, **joined)


def task_of(prediction: Prediction) -> Task:
    """The task that answers in this form. A one-class model's form is the binary one."""
    if prediction.labels is None:
        return "multilabel" if prediction.classes else "regression"
    return "multiclass" if prediction.classes else "binary"


def differing_rows(first: Prediction, second: Prediction, column: Column) -> NDArray[np.bool_]:
    """Where two models disagree in a column that both give. A topic that one lacks counts as its no."""
    if not column.by_class:
        return np.asarray(first.columns()[column.name] != second.columns()[column.name])
    places = {topic: at for at, topic in enumerate(dict.fromkeys(first.classes + second.classes))}
    no = Decision.NO if column.dtype is np.uint8 else False
    both: NDArray[Any] = np.full((2, len(first), len(places)), no, column.dtype)
    for aligned, side in zip(both, (first, second), strict=True):
        aligned[:, [places[topic] for topic in side.classes]] = side.columns()[column.name]
    return np.asarray((both[0] != both[1]).any(axis=1))
