"""A model's answers to a batch, in columns. Importing this loads no Numba, so that clients can use it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcore.answers.decisions import Bounds


@dataclass(slots=True, kw_only=True)  # Not frozen: that would slow every one-row call.
class Prediction:
    """Every array has one entry per row along its first axis; what a model does not give is None."""

    labels: NDArray[np.object_] | None = None
    decisions: NDArray[np.uint8] | None = None
    scores: NDArray[np.float64] | None = None
    probabilities: NDArray[np.float64] | None = None
    positive_label: str | None = None
    bounds: Bounds | None = None
    """The bounds that were applied."""
    reasons: NDArray[np.object_] | None = None
    """Why each row is unfamiliar, as `CODE` or `CODE: field`; empty if it is not."""
    certified: bool = False
    """Whether the bounds carry the model's guarantee: never after an override."""

    classes: tuple[str, ...] = ()
    """Multiclass and multilabel: the columns of the `class_` matrices."""
    class_scores: NDArray[np.float64] | None = None
    class_probabilities: NDArray[np.float64] | None = None
    class_selected: NDArray[np.bool_] | None = None
    """Multilabel: the topics with a score of 0 or more."""
    class_decisions: NDArray[np.uint8] | None = None
    class_bounds: tuple[Bounds, ...] = ()
    """Multilabel: the bounds that were applied, by topic."""

    values: NDArray[np.float64] | None = None
    """Regression: the predicted values, and the ends of their prediction intervals."""
    lower: NDArray[np.float64] | None = None
    upper: NDArray[np.float64] | None = None

    def columns(self) -> dict[str, NDArray[np.generic]]:
        """The arrays that are present, by field name."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: value for name, value in values if isinstance(value, np.ndarray)}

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
