"""Turning `LabelledRows` into checked `Examples`: labels become targets, and weightless rows go."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray, as_matrix, checked_values
from svmcore.base.messages import listed
from svmcore.base.progress import Progress
from svmcore.compute.sparsity import compact
from svmcore.errors import InvalidFieldError, InvalidRowError, TooLargeError
from svmcore.features.kinds.columns import SettledColumn
from svmcore.model.model import Model
from svmcore.model.offline import OfflineEmbedder
from svmcore.model.promise_kinds import OUT_OF_SCOPE
from svmcore.model.spec import MAX_MODEL_FEATURES, ModelSpec
from svmcore.rows.cells import Marks
from svmcore.rows.labelled import LabelledRows
from svmcore.rows.labels import LabelReader, label_values, map_flag
from svmcore.rows.samples import LEARNING
from svmcore.rows.sentinels import check_quantities
from svmcore.rows.subgroups import Subgroups
from svmcore.rows.table import Table
from svmcore.rows.weights import checked_weights
from svmcore.training.examples import Examples
from svmcore.training.features.columns import settle_columns
from svmcore.training.options import TrainOptions
from svmcore.training.scope import out_of_scope_rows, scope_label, with_out_of_scope
from svmcore.training.strays import check_strays
from svmcore.training.targets import Targets, encode_targets, weightless


def training_examples(
    data: LabelledRows, options: TrainOptions, preferred_positive: str | None, warn: Callable[[str], None]
) -> Examples:
    """Check the rows for a new model. Their labels decide its classes, and their cells its columns."""
    rows = data.rows if isinstance(data.rows, Table) else checked_values(compact(as_matrix(data.rows)))
    count, width = rows.shape
    if not isinstance(rows, Table) and not 1 <= width <= MAX_MODEL_FEATURES:
        raise TooLargeError(
            f"{width:,} features; a model takes from 1 to {MAX_MODEL_FEATURES:,}, so renumber them"
        )
    unlabelled = data.labels is None or options.task == "one-class"
    labels = [None] * count if unlabelled else _label_list(data.labels, count)
    weights = checked_weights(data.weights, count)
    kept = np.flatnonzero(weights)
    outside = out_of_scope_rows(labels, scope_label(options), warn)
    if outside.any():
        labels = [None if out else label for label, out in zip(labels, outside, strict=True)]
    targets = encode_targets(
        labels,
        options.task,
        options.positive,
        preferred_positive,
        multiclass=options.multiclass,
        kept=(inside := kept[~outside[kept]]),
        features=rows,
        warn=warn,
    )
    if targets.task == "regression":
        check_quantities(targets.values, inside, data.stated_labels)
    check_strays(targets, weights[inside], inside, data.stated_labels, data.earlier_labels)
    rows, outside = rows[kept] if kept.size < count else rows, outside[kept]
    columns: tuple[SettledColumn, ...] = ()
    if isinstance(rows, Table):
        with numbering_rows_as(kept):
            rows, columns = settle_columns(rows, options, data.conventions, warn)
    return Examples(
        rows=rows,
        targets=with_out_of_scope(targets, outside),
        weights=weights[kept],
        numbers=kept,
        columns=columns,
        conventions=data.conventions,
        samples=None if data.samples is None else data.samples[kept],
        subgroups=_subgroups(data, kept, data.conventions.missing),
    )


def calibration_examples(
    data: LabelledRows, model: Model, progress: Progress, warn: Callable[[str], None]
) -> Examples:
    """Check the rows against a model's columns and classes, and embed their texts."""
    rows, spec = model.checked(data.rows), model.spec
    labels = _label_list(data.labels, rows.shape[0])
    weights = checked_weights(data.weights, len(labels))
    if data.samples is not None:
        labels, weights = _without_learning_rows(labels, weights, data.samples, warn)
    kept = np.flatnonzero(weights)
    if spec.task != "regression":
        known = (*spec.classes, *filter(None, [spec.out_of_scope]))
        labels = LabelReader(known, multilabel=spec.task == "multilabel").read_all(labels, kept.tolist())
        if remark := weightless(labels, [labels[at] for at in kept]):
            warn(remark)
    with numbering_rows_as(kept):
        rows = OfflineEmbedder(model, progress)(rows if kept.size == weights.size else rows[kept])
        targets = _known_targets(spec, [labels[at] for at in kept], warn)
    samples = None if data.samples is None else data.samples[kept]
    missing = (*data.conventions.missing, *(spec.input.table.missing if spec.input.table else ()))
    return Examples(
        rows=rows,
        targets=targets,
        weights=weights[kept],
        numbers=kept,
        samples=samples,
        subgroups=_subgroups(data, kept, missing),
    )


def _subgroups(data: LabelledRows, kept: IntArray, missing: tuple[str, ...]) -> Subgroups | None:
    if (cells := data.subgroup_cells) is None:
        return None
    return Subgroups.of(data.subgroup_column, [cells[at] for at in kept.tolist()], Marks(missing))


@contextmanager
def numbering_rows_as(numbers: IntArray) -> Iterator[None]:
    """Make an error about one of the kept rows name its place among all the rows that the user gave."""
    try:
        yield
    except InvalidRowError as error:
        raise error.shifted(int(numbers[error.row]) - error.row) from None


def _label_list(labels: Any, row_count: int) -> list[Any]:
    as_list: list[Any] = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    if len(as_list) != row_count:
        raise InvalidFieldError("labels", f"got {len(as_list)} for {row_count} rows", "give one per row")
    return as_list


def _without_learning_rows(
    labels: list[Any], weights: FloatArray, samples: IntArray, warn: Callable[[str], None]
) -> tuple[list[Any], FloatArray]:
    """Give learning rows no label and no weight, since they are not a fair sample."""
    if not (learning := (samples == LEARNING) & (weights > 0)).any():
        return labels, weights
    if not (weights := np.where(learning, 0.0, weights)).any():
        problem = "they are all learning rows, which were chosen for being hard"
        raise InvalidFieldError("rows", problem, "label audit rows too, or train on these")
    warn(f"learning rows are left out, since they were chosen for being hard: {learning.sum():,}")
    return [None if out else label for label, out in zip(labels, learning, strict=True)], weights


def _known_targets(spec: ModelSpec, labels: list[Any], warn: Callable[[str], None]) -> Targets:
    """Encode labels by the model's own classes. A classifier's labels have been read already."""
    if spec.task == "regression":
        return Targets(spec.task, (), label_values(labels))
    places = {label: at for at, label in enumerate(spec.classes)}
    cure = f"the model knows {listed(spec.classes)}"
    if spec.task == "multilabel":
        present = np.zeros((len(labels), len(places) + 1), np.bool_)  # The last column takes unknown topics.
        for row, topics in enumerate(labels):
            present[row, [places.get(topic, -1) for topic in topics]] = True
        if not present[:, :-1].any():
            raise InvalidFieldError("labels", "no row has one of the model's topics", cure)
        if unknown := {topic for topics in labels for topic in topics} - places.keys():
            warn(f"topics that the model does not know are left out: {listed(sorted(unknown))}")
        return Targets(spec.task, spec.classes, present[:, :-1])
    if spec.out_of_scope is not None:
        places[spec.out_of_scope] = OUT_OF_SCOPE
    for row, label in enumerate(labels):
        if label not in places:  # To drop such rows would hide errors from the guarantee.
            hint = "; if it means no class, name it with --out-of-scope" if spec.out_of_scope is None else ""
            hint += f"; if it is a slip, mend it with {map_flag(label, 'LABEL')}"
            raise InvalidRowError(row, "label", f"got {label[:60]!r}", cure + hint)
    values = np.array([places[label] for label in labels], np.int64)
    if (values == values[0]).all():
        cure = "give rows like those that the model will meet, with at least two classes"
        raise InvalidFieldError("labels", f"every row has the class {labels[0]!r}", cure)
    return Targets(spec.task, spec.classes, values)
