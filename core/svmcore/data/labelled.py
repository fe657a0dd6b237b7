"""Rows with their labels and weights, from a file or from memory, as the Python API takes them."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.data.files import read_cells, read_for_model, read_weights
from svmcore.data.options import ReadOptions
from svmcore.errors import InvalidFieldError
from svmcore.model.spec import ModelSpec
from svmcore.rows.cells import Marks
from svmcore.rows.frames import as_cells, as_rows, by_position, is_frame
from svmcore.rows.labels import LabelReader, holds_lists, is_number
from svmcore.rows.spelling import SpellingReader
from svmcore.rows.table import Table

_ALSO_IN_MEMORY = ("task", "target", "drop", "weight", "missing", "date_order", "index_base", "precomputed")
_ALSO_IN_TRAINING = ("decimal", "date_order")


@dataclass(frozen=True, slots=True, kw_only=True)
class Labelled:
    rows: Any
    labels: Any
    """None if there are none."""
    weights: Any
    recorded: dict[str, Any] = field(default_factory=dict)
    """The fields of `TrainOptions` that the data settles."""
    locating_errors: Callable[[], AbstractContextManager[None]] = nullcontext


def read_labelled(
    data: Any,
    options: ReadOptions,
    *,
    spec: ModelSpec | None = None,
    labels: Any = None,
    weights: Any = None,
    weight_file: str | None = None,
    warn: Callable[[str], None],
) -> Labelled:
    """For the model of `spec`, or else for training. `weights` may name a column."""
    if weight_file == "-" and isinstance(data, str) and data == "-":
        raise InvalidFieldError("weights", "the rows take standard input", "name a file")
    if isinstance(weights, str):
        options, weights = replace(options, weight=weights), None
    if not isinstance(data, str | os.PathLike):
        if weight_file is not None:
            raise InvalidFieldError("weight_file", "it goes with a file of rows", "give weights")
        return _from_memory(data, options, spec, labels, weights)
    for name, given in (("labels", labels), ("weights", weights)):
        if given is not None:
            raise InvalidFieldError(name, "a file holds its own", "name its column, or give rows in memory")
    task = options.task if spec is None else spec.task
    if spec is None:
        dataset = read_cells(os.fspath(data), options)
    else:
        dataset = read_for_model(os.fspath(data), spec, options, labelled=task != "one-class")
    for warning in dataset.warnings:
        warn(warning)
    return Labelled(
        rows=dataset.rows,
        labels=dataset.labels if task == "one-class" else dataset.labels_for(task),
        weights=dataset.weights if weight_file is None else read_weights(weight_file, dataset),
        recorded={name: getattr(dataset, name) for name in ("index_base", "target", "file_columns")},
        locating_errors=dataset.locating_errors,
    )


def _from_memory(
    data: Any, options: ReadOptions, spec: ModelSpec | None, labels: Any, weights: Any
) -> Labelled:
    for name in options.given():
        if name not in _ALSO_IN_MEMORY + _ALSO_IN_TRAINING * (spec is None):
            raise InvalidFieldError(name, "it is for reading a file", "leave it out")
    if labels is not None and options.target is not None:
        raise InvalidFieldError("target", "the labels are given too", "give only one of the two")
    rows, recorded = as_rows(data), dict[str, Any]()
    task, classes, schema = (spec.task, spec.classes, spec.input.table) if spec else (options.task, (), None)
    if isinstance(rows, Table):
        target = options.target or (schema.target if schema and labels is None else None)
        taken = [rows.find(name, "drop") for name in options.drop]
        recorded = {"file_columns": tuple(rows.columns), "target": target and rows.find(target, "target")}
        target, weight = recorded["target"], options.weight and rows.find(options.weight, "weights")
        missing = (*options.missing, *(schema.missing if schema else ()))
        reader = SpellingReader(
            replace(rows.dialect, stated=options.decimal or rows.dialect.stated), Marks(missing)
        )
        features = rows.without(filter(None, (*taken, target, weight)))
        numbered = task != "multilabel" and all(map(is_number, classes))
        trained = [one.spelling for one in (schema.fields if schema else ()) if one.kind == "numeric"]
        columns = reader.typed(
            rows.columns,
            {},
            others=features.columns,
            target=target if numbered else None,
            weight=weight,
            trained=trained,
        )
        labels = _without_marks(columns[target], missing, spec) if target else labels
        rows, weights = replace(features, dialect=reader.dialect), columns[weight] if weight else weights
        if not rows.size:
            raise InvalidFieldError("rows", "there are none, or no column is left", "give rows of features")
        if is_frame(data) and (options.precomputed if spec is None else schema is None):
            rows = by_position(rows)
    else:
        for name, column in (("target", options.target), ("weights", options.weight), ("drop", options.drop)):
            if column:
                raise InvalidFieldError(name, "a matrix has no named columns", "give a table, or the values")
    if labels is None and task != "one-class":
        raise InvalidFieldError("labels", "there are none", "give them, or name their column with target")
    try:
        weights = None if weights is None else np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidFieldError("weights", str(error), "give a number for each row") from None
    labels = None if labels is None else _labels(labels)
    return Labelled(rows=rows, labels=labels, weights=weights, recorded=recorded)


def _labels(labels: Any) -> list[Any]:
    if isinstance(labels, str):
        raise InvalidFieldError("labels", f"got the text {labels[:60]!r}", "to name a column, use target")
    if len(shape := getattr(labels, "shape", ())) > 1:  # Its rows would pass for lists of topics.
        if shape[1:] != (1,) or sparse.issparse(labels):
            cure = "give one label for each row, or for each a list of its topics"
            raise InvalidFieldError("labels", f"got a matrix of shape {shape}", cure)
        labels = np.asarray(labels).ravel()
    cells = as_cells(labels)
    return list(cells.tolist()) if isinstance(cells, np.ndarray) else cells


def _without_marks(cells: Any, missing: tuple[str, ...], spec: ModelSpec | None) -> Any:
    """A table's own marks of a missing value hold for its target too, as they do in a file."""
    if not missing or holds_lists(cells) or (spec and spec.task == "multilabel"):
        return cells
    labels = LabelReader(spec.classes if spec else (), missing=missing).read(cells)
    # If the only classes are 0 and 1, a mark 0 can only be meant for the features.
    return labels if spec or len(set(labels) - {None}) > 1 else cells
