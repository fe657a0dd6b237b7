"""A model's answers to a labelled file, with their figures. The rows themselves are not kept."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from svmcore.answers.decisions import Override
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import BoolArray, IntArray
from svmcore.data.dataset import Dataset
from svmcore.data.files import batches_for_model
from svmcore.data.options import Layout, ReadOptions
from svmcore.data.source import Source, naming_errors
from svmcore.evaluation.classification import Evaluation
from svmcore.evaluation.comparison import Answered
from svmcore.evaluation.evaluate import evaluate
from svmcore.evaluation.groups import Group
from svmcore.evaluation.outcomes import true_labels
from svmcore.evaluation.regression import RegressionEvaluation
from svmcore.model.model import Model
from svmcore.model.spec import ModelSpec


@dataclass(frozen=True, slots=True)
class Measured(Answered):
    result: Evaluation | RegressionEvaluation
    certified: BoolArray
    """This and the next are as in `evaluate`."""
    originals: IntArray | None = None
    lines: Sequence[int] = ()
    """This and the next two are as in `Dataset`."""
    ids: Sequence[str] = ()
    target: str | None = None

    @classmethod
    def of(
        cls,
        spec: ModelSpec,
        prediction: Prediction,
        labels: Sequence[Any],
        *,
        slices: Mapping[str, Sequence[Group]] | None = None,
        certified: BoolArray | None = None,
        originals: IntArray | None = None,
        **place: Any,
    ) -> Self:
        certified = np.full(len(labels), prediction.certified) if certified is None else certified
        result = evaluate(prediction, labels, spec, slices=slices, certified=certified, originals=originals)
        return cls(spec, prediction, labels, result, certified, originals, **place)


def measure_file(
    model: Model,
    source: Source,
    options: ReadOptions,
    warn: Callable[[str], None],
    override: Override | None = None,
    whole: Dataset | None = None,
) -> Measured:
    """`warn` gets the reader's warnings. `whole` is the file, if it has been read already."""
    spec = model.spec
    batches = [whole] if whole else batches_for_model(source, Layout.of(spec), options, labelled=True)
    labels: list[Any] = []
    ids: list[str] = []
    parts, lines = [], array("q")
    for batch in batches:
        for warning in batch.warnings:
            warn(warning)
        labels.extend(own := batch.labels_for(spec.task))
        with batch.locating_errors():
            true_labels(own, spec)  # Refuses a bad one while its line is known.
            parts.append(model.predict(batch.rows, override))
        lines.extend(batch.lines.tolist())
        ids += batch.ids or ()
    with naming_errors(source):
        prediction = Prediction.concatenate(parts)
        return Measured.of(spec, prediction, labels, lines=lines, ids=ids, target=batch.target)
