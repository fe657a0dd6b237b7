"""Rows with their labels and weights, from a file or from memory, as the Python API takes them."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.base.arrays import FloatArray, IntArray
from svmcore.data.files import read_for_model
from svmcore.data.options import Layout, ReadOptions
from svmcore.data.review_files import holds_review_ids
from svmcore.data.splitting import SplitColumns
from svmcore.errors import InvalidFieldError
from svmcore.model.spec import ModelSpec
from svmcore.rows.cells import Marks
from svmcore.rows.frames import as_cells, as_rows, by_position, is_column, is_frame
from svmcore.rows.labels import LabelReader, holds_lists, is_number
from svmcore.rows.roles import read_groups, read_times
from svmcore.rows.spelling import SpellingReader
from svmcore.rows.table import Cells, Dialect, Table

_COLUMNS = ("target", "weight", "drop", "group", "order_by", "slice")
_ALSO_IN_MEMORY = (
    *_COLUMNS,
    "task",
    "features",
    "missing",
    "date_order",
    "index_base",
    "precomputed",
    "out_of_scope",
)
_ALSO_IN_TRAINING = ("decimal", "date_order")


@dataclass(frozen=True, slots=True, kw_only=True)
class Labelled:
    rows: Any
    labels: Any
    """None if there are none."""
    weights: Any
    groups: FloatArray | None = None
    times: FloatArray | None = None
    """As `rows.roles` reads the group and the order."""
    slices: Mapping[str, Cells] = field(default_factory=dict)
    samples: IntArray | None = None
    """As in `rows.samples`. None if no row comes from a review."""
    reviews: tuple[str, ...] = ()
    """The names of those that rows come from."""
    recorded: dict[str, Any] = field(default_factory=dict)
    """The fields of `TrainOptions` that the data settles."""
    locating_errors: Callable[[], AbstractContextManager[None]] = nullcontext


def paths_of(data: Any) -> list[str]:
    """Of a file, or a list of files. Empty for rows in memory."""
    paths = data if isinstance(data, list | tuple) else [data]
    return list(map(os.fspath, paths)) if all(isinstance(one, str | os.PathLike) for one in paths) else []


def read_labelled(
    data: Any,
    options: ReadOptions,
    *,
    spec: ModelSpec | None = None,
    labels: Any = None,
    weights: Any = None,
    weight_file: str | None = None,
    group: Any = None,
    order_by: Any = None,
    read_files: Callable[..., Labelled] | None = None,
    warn: Callable[[str], None],
) -> Labelled:
    """For the model of `spec`, or else for training. `weights`, `group` and `order_by` may name columns.

    read_files: takes a list of paths, the options, `spec`, `weight_file` and `warn`. Without it, `data` is at
    most one file, and for a model.
    """
    if weight_file == "-" and "-" in paths_of(data):
        raise InvalidFieldError("weights", "the rows take standard input", "name a file")
    if isinstance(weights, str):
        options, weights = replace(options, weight=weights), None
    if isinstance(group, str):
        options, group = replace(options, group=group), None
    if isinstance(order_by, str):
        options, order_by = replace(options, order_by=order_by), None
    if not (paths := paths_of(data)):
        if weight_file is not None:
            raise InvalidFieldError("weight_file", "it goes with a file of rows", "give weights")
        return _with_values(_from_memory(data, options, spec, labels, weights), options, group, order_by)
    for name, given in (("labels", labels), ("weights", weights), ("group", group), ("order_by", order_by)):
        if given is not None:
            raise InvalidFieldError(name, "a file holds its own", "name its column, or give rows in memory")
    if read_files is not None:
        return read_files(paths, options, spec=spec, weight_file=weight_file, warn=warn)
    if spec is None or paths[1:]:
        raise InvalidFieldError("data", f"got {len(paths)} files", "give one")
    task = spec.task
    dataset = read_for_model(paths[0], spec, options, labelled=task != "one-class")
    for warning in dataset.warnings:
        warn(warning)
    return Labelled(
        rows=dataset.rows,
        labels=dataset.labels if task == "one-class" else dataset.labels_for(task),
        weights=dataset.weights,
        groups=dataset.groups,
        times=dataset.times,
        slices=dataset.slices,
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
    rows, recorded, groups, times = as_rows(data), dict[str, Any](), None, None
    slices: dict[str, Cells] = {}
    task, classes, schema = (spec.task, spec.classes, spec.input.table) if spec else (options.task, (), None)
    if isinstance(rows, Table):
        if holds_review_ids(rows.columns):
            problem = "review drew them, and a learning row must not pass for an ordinary one"
            raise InvalidFieldError("rows", problem, "give the path of the review's file")
        target = options.target or (schema.target if schema and labels is None else None)
        taken = [rows.find(name, "drop") for name in options.drop]
        recorded = {"file_columns": tuple(rows.columns), "target": target and rows.find(target, "target")}
        target, weight = recorded["target"], options.weight and rows.find(options.weight, "weights")
        missing = (*options.missing, *(schema.missing if schema else ()))
        reader = SpellingReader(
            replace(rows.dialect, stated=options.decimal or rows.dialect.stated),
            Marks(missing),
            options.date_order,
        )
        splitting = SplitColumns.of(rows, replace(options, features=schema.names) if schema else options)
        splitting.check_target(target)
        features = rows.without(filter(None, (*taken, target, weight, *splitting.not_features)))
        slices = {name: rows.columns[rows.find(name, "slice")] for name in options.slice}
        if spec and not schema and len(features.columns) > spec.input.feature_count:  # It reads by position.
            features = features.without(map(rows.find, slices))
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
        groups, times = splitting.read(rows.columns, reader, Layout.of(spec).date_orders if spec else {})
        labels = _without_marks(columns[target], missing, spec, options.scope_labels) if target else labels
        rows, weights = replace(features, dialect=reader.dialect), columns[weight] if weight else weights
        if not rows.size:
            raise InvalidFieldError("rows", "there are none, or no column is left", "give rows of features")
        if is_frame(data) and (options.precomputed if spec is None else schema is None):
            rows = by_position(rows)
    else:
        for name in _COLUMNS:
            if getattr(options, name):
                keyword = "weights" if name == "weight" else name
                raise InvalidFieldError(
                    keyword, "a matrix has no named columns", "give a table, or the values"
                )
    if labels is None and task != "one-class":
        raise InvalidFieldError("labels", "there are none", "give them, or name their column with target")
    try:
        weights = None if weights is None else np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidFieldError("weights", str(error), "give a number for each row") from None
    labels = None if labels is None else _labels(labels)
    return Labelled(
        rows=rows,
        labels=labels,
        weights=weights,
        groups=groups,
        times=times,
        slices=slices,
        recorded=recorded,
    )


def _with_values(given: Labelled, options: ReadOptions, group: Any, order_by: Any) -> Labelled:
    """With a group and an order that came as one value for each row."""
    marks = Marks(options.missing)
    if group is not None:
        given = replace(given, groups=read_groups("group", _per_row("group", group, given.rows), marks))
    if order_by is not None:
        spelling = SpellingReader(Dialect(options.decimal), marks, options.date_order)
        cells = _per_row("order_by", order_by, given.rows)
        given = replace(given, times=read_times("order_by", cells, spelling))
    return given


def _per_row(option: str, values: Any, rows: Any) -> Cells:
    count = rows.shape[0] if hasattr(rows, "shape") else len(rows)
    if not is_column(values) or getattr(values, "ndim", 1) != 1 or len(values) != count:
        problem = f"it is not a list of {count:,} values"
        raise InvalidFieldError(option, problem, "give a column's name, or one value for each row")
    return as_cells(values)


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


def _without_marks(
    cells: Any, missing: tuple[str, ...], spec: ModelSpec | None, scope: tuple[str, ...]
) -> Any:
    """A table's own marks of a missing value hold for its target too, as they do in a file."""
    if not missing or holds_lists(cells) or (spec and spec.task == "multilabel"):
        return cells
    labels = LabelReader((*(Layout.of(spec).labels if spec else ()), *scope), missing=missing).read(cells)
    # If the only classes are 0 and 1, a mark 0 can only be meant for the features.
    return labels if spec or len(set(labels) - {None}) > 1 else cells
