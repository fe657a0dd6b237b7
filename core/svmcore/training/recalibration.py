"""Refitting a model's probabilities, bounds and intervals on fresh rows. Its scores stay as they are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.answers.decisions import Bounds
from svmcore.base.arrays import Array, FloatArray, Rows
from svmcore.base.messages import listed
from svmcore.errors import InputError, InvalidFieldError, InvalidRowError
from svmcore.model.model import Model
from svmcore.model.spec import ModelSpec, StoredBounds
from svmcore.rows.labels import LabelReader, label_values
from svmcore.rows.table import Table
from svmcore.training.answers.certification import Scored
from svmcore.training.answers.familiarity import with_policy
from svmcore.training.answers.fitting import with_answers
from svmcore.training.answers.width_machine import with_width_machine
from svmcore.training.draws import with_draws
from svmcore.training.examples import Examples, checked_weights
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.options import AnswerOptions
from svmcore.training.splits import choosing_rows
from svmcore.training.suitability import check_task
from svmcore.training.targets import Targets, weightless

_CHUNK_ROWS = 1024


def calibrate(
    model: Model,
    rows: Any,
    labels: Sequence[Any] | Array,
    options: AnswerOptions,
    weights: Any = None,
    *,
    groups: Any = None,
    order: Any = None,
    warn: Callable[[str], None] = lambda _: None,
) -> Model:
    """`rows` are raw, and new to the model. Targets, t and the level that `options` omit are the model's."""
    options = _completed(options, model.spec)
    rows = model.checked(rows)
    labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    if len(labels) != rows.shape[0]:
        raise InvalidFieldError("labels", f"got {len(labels)} for {rows.shape[0]} rows", "give one per row")
    weights = checked_weights(weights, len(labels))
    kept = np.flatnonzero(weights)
    model = with_policy(_stripped(model, options), options)
    rows = rows if kept.size == weights.size else rows[kept]
    if model.spec.task != "regression":
        reader = LabelReader(model.spec.classes, multilabel=model.spec.task == "multilabel")
        labels = reader.read_all(labels, kept.tolist())
        if remark := weightless(labels, [labels[at] for at in kept]):
            warn(remark)
    try:
        targets = _targets(model.spec, [labels[at] for at in kept], warn)
        held_out = HeldOut.of(model.score_chunks(rows), targets, model.spec.voting)
    except InvalidRowError as error:
        raise error.shifted(int(kept[error.row]) - error.row) from None
    if _holds_support_vectors(model, rows):
        warn("these look like the training rows, on which all results are too hopeful; use fresh rows")

    examples = Examples(rows=rows, targets=targets, weights=weights[kept], numbers=kept)
    examples, certifying = with_draws(examples, groups, order, options, warn), None
    if options.certifies:
        scored = Scored.of(held_out, targets, model.spec).as_served(model, rows)
        choosing = choosing_rows(examples, options.seed)
        certifying = scored.take(choosing), scored.take(~choosing)
    model, warnings = with_answers(model, examples, held_out, certifying, options)
    for warning in warnings:
        warn(warning)
    return model


def _completed(options: AnswerOptions, spec: ModelSpec) -> AnswerOptions:
    """`options`, checked against the task, with what they omit taken from the model."""
    if spec.task == "one-class":
        raise InputError("a one-class model has no probabilities or certified bounds to calibrate")
    check_task(options, spec.task)
    if spec.task == "regression":
        level = options.interval_level or (spec.intervals.level if spec.intervals else None)
        return replace(options, interval_level=level)
    if (old := spec.guarantee) is None or options.t is not None:
        return options
    if spec.unfamiliar is not None:
        options = replace(options, unfamiliar=options.unfamiliar or spec.unfamiliar.policy)
    if not options.certifies:
        options = replace(options, max_error_yes=old.max_error_yes, max_error_no=old.max_error_no)
    return replace(options, confidence=options.confidence or old.confidence)


def _stripped(model: Model, options: AnswerOptions) -> Model:
    """Without its intervals, and with the t that was asked for."""
    if model.spec.task == "regression":
        return with_width_machine(model, None, None)
    if options.t is None:
        return model
    bounds = (StoredBounds.of(Bounds.symmetric(options.t)),) * len(model.spec.bounds)
    return Model(model.spec.model_copy(update={"bounds": bounds, "guarantee": None}), model.arrays)


def _targets(spec: ModelSpec, labels: list[Any], warn: Callable[[str], None]) -> Targets:
    """From labels that are read already, but for regression."""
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
    values = np.array([places.get(label, -1) for label in labels], np.int64)
    if values[row := int(values.argmin())] < 0:  # To drop such rows would hide errors from the guarantee.
        raise InvalidRowError(row, "label", f"got {labels[row][:60]!r}", cure)
    if (values == values[0]).all():
        cure = "give rows like those that the model will meet, with at least two classes"
        raise InvalidFieldError("labels", f"every row has the class {labels[0]!r}", cure)
    return Targets(spec.task, spec.classes, values)


def _holds_support_vectors(model: Model, rows: Table | Rows) -> bool:
    """Whether nearly every support vector is among `rows`. A few will be, wherever rows repeat."""
    pieces = (model.features(rows[at : at + _CHUNK_ROWS]) for at in range(0, rows.shape[0], _CHUNK_ROWS))
    found = np.isin(_fingerprints(model.support_vectors), np.concatenate(list(map(_fingerprints, pieces))))
    return bool(found.sum() > 0.75 * found.size)


def _fingerprints(rows: Rows) -> FloatArray:
    cells = sparse.coo_array(rows)
    return np.asarray(np.bincount(cells.row, cells.data * np.sin(cells.col + 1.0), rows.shape[0]), np.float64)
