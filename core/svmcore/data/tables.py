"""From a table's columns to rows, labels, weights and ids."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray
from svmcore.base.messages import listed, shown
from svmcore.data.chunks import Cells, Chunk, as_list, joined
from svmcore.data.dataset import AnyRows, Dataset, located
from svmcore.data.options import Layout, ReadOptions
from svmcore.data.targets import TargetReader, texts
from svmcore.errors import DataFileError, InvalidFieldError, InvalidRowError
from svmcore.rows.cells import Marks
from svmcore.rows.labels import LabelReader, cell_text, holds_lists, is_number, may_be_topics
from svmcore.rows.numerals import Spelling, read_numbers
from svmcore.rows.spelling import SpellingReader, mostly_numerals
from svmcore.rows.table import Dialect, Table, matching_name

_TARGET_NAMES = ("label", "target", "class", "y")


@dataclass(frozen=True, slots=True)
class _Roles:
    """The columns that are not features."""

    target: str | None
    weight: str | None
    id: str | None
    dropped: frozenset[str]

    def others(self, names: Collection[str]) -> list[str]:
        return [
            name
            for name in names
            if name not in (self.target, self.weight, self.id) and name not in self.dropped
        ]


def training_dataset(source: str, chunks: Iterator[Chunk], options: ReadOptions) -> Dataset:
    chunk = joined(source, chunks)
    roles = _roles(chunk, options)
    if roles.target is None and options.task != "one-class":
        roles = replace(roles, target=next(reversed(roles.others(chunk.columns)), None))
    if not (features := roles.others(chunk.columns)):
        problem = f"no column is left to learn from, of {listed(chunk.columns)}"
        raise DataFileError(source, None, problem, "check --drop, or name the separator with --delimiter")
    multilabel = options.task == "multilabel" or (
        options.task is None and holds_lists(chunk.columns[roles.target or ""])
    )
    spelling = SpellingReader(Dialect(options.decimal, chunk.dots_may_group), Marks(options.missing))
    with located(source, chunk.lines):
        columns = spelling.typed(
            chunk.columns,
            {},
            others=features,
            target=None if multilabel else roles.target,
            weight=roles.weight,
        )
        rows: AnyRows = Table({name: columns[name] for name in features}, chunk.lines.size, spelling.dialect)
        if options.precomputed or _is_bare_matrix(chunk, features, options):
            rows = _matrix({name: spelling.numbers(name, columns[name]) for name in features}, spelling.marks)
    targets = TargetReader(
        source, multilabel=multilabel, missing=options.missing, label_map=options.label_map
    )
    dataset, present = _dataset(source, chunk, columns, rows, roles, targets, spelling.marks)
    if options.task is None and not multilabel and may_be_topics(chunk.columns[roles.target or ""]):
        hint = f"each {shown(roles.target)} is read as one label; for lists of topics, use --task multilabel"
        dataset = replace(dataset, warnings=(*dataset.warnings, hint))
    if options.task != "one-class" and not present.all():
        if not present.any():
            raise _no_targets(source, roles.target)
        weights = np.where(present, 1.0 if dataset.weights is None else dataset.weights, 0.0)
        dataset = replace(
            dataset, weights=weights, warnings=dataset.warnings + targets.warnings(roles.target or "")
        )
    return replace(
        dataset,
        index_base=0 if options.index_base == 0 else 1,
        warnings=(*dataset.warnings, *spelling.warnings),
    )


def model_datasets(
    source: str, chunks: Iterator[Chunk], layout: Layout, options: ReadOptions, *, labelled: bool
) -> Iterator[Dataset]:
    reader = _ModelReader(source, layout, options, labelled)
    datasets = filter(len, map(reader.read, chunks))
    if not labelled:
        yield from datasets
        return
    # The count of rows without a target is known only at the end, so the last batch waits for it.
    if (first := next(datasets, None)) is None:
        raise _no_targets(source, reader.target)
    for dataset, following in pairwise(chain([first], datasets, [None])):
        if dataset is not None:
            last_words = reader.targets.warnings(reader.target or "") if following is None else ()
            yield replace(dataset, warnings=dataset.warnings + last_words)


class _ModelReader:
    """Reads the batches of one file in the same way."""

    def __init__(self, source: str, layout: Layout, options: ReadOptions, labelled: bool) -> None:
        self._source, self._layout, self._options, self._labelled = source, layout, options, labelled
        missing = (*layout.missing, *options.missing)
        self._marks = Marks(missing)
        self._spelling = SpellingReader(Dialect(options.decimal), self._marks, options.date_order)
        self._warned: set[str] = set()
        self._pending: list[str] = []
        self._knows_columns = bool(layout.file_columns or layout.target)  # An estimator saw only features.
        self._by_position: tuple[_Roles, list[str]] | None = None
        self.target: str | None = None
        self.targets = TargetReader(
            source,
            multilabel=layout.task == "multilabel",
            missing=missing,
            label_map=options.label_map,
            known=layout.labels,
        )

    def read(self, chunk: Chunk) -> Dataset:
        layout, count = self._layout, chunk.lines.size
        if layout.fields and (chunk.named or self._knows_columns):
            chunk = self._named(chunk)
            roles, features = self._fields(chunk)
        else:
            roles, features = self._by_position = self._by_position or self._positions(chunk)
        self.target = roles.target
        if self._labelled and roles.target is None and layout.task != "one-class":
            problem = (
                f"it has no column {shown(layout.target)} of true labels"
                if layout.target
                else "it has no true labels"
            )
            raise DataFileError(self._source, None, problem, "add the column, or name it with --target")
        absent: dict[str, Cells] = {name: [None] * count for name in features if name not in chunk.columns}
        chunk = replace(chunk, columns=absent | chunk.columns)
        with located(self._source, chunk.lines):
            columns, rows = self._typed(chunk, roles, features)
        dataset, present = _dataset(self._source, chunk, columns, rows, roles, self.targets, self._marks)
        if self._labelled and roles.target is not None and not present.all():
            dataset = dataset.take(np.flatnonzero(present))
        self._pending += [
            one for one in (*chunk.warnings, *self._spelling.warnings) if one not in self._warned
        ]
        self._warned.update(self._pending)
        if len(dataset):
            dataset = replace(dataset, index_base=layout.index_base, warnings=tuple(self._pending))
            self._pending = []
        return dataset

    def _typed(self, chunk: Chunk, roles: _Roles, features: list[str]) -> tuple[dict[str, Cells], AnyRows]:
        """The columns as the file spells them, and the model's rows."""
        layout, spelling = self._layout, self._spelling
        spelling.dialect = replace(spelling.dialect, european=chunk.dots_may_group)
        fields = dict(zip(features, layout.fields or [("", "numeric")] * len(features), strict=True))
        numeric = {
            name: layout.spellings.get(field) for name, (field, kind) in fields.items() if kind == "numeric"
        }
        # Such a field may have been trained on `5%` as 0.05, and cannot tell by itself that they are one.
        categories = [
            name
            for name, (field, kind) in fields.items()
            if kind == "categorical" and field not in layout.by_number
        ]
        target = roles.target if layout.task != "multilabel" and all(map(is_number, layout.labels)) else None
        columns = spelling.typed(
            chunk.columns, numeric, others=categories, target=target, weight=roles.weight
        )
        if not layout.fields:
            return columns, _matrix({name: columns[name] for name in features}, self._marks)
        typed = {}
        for name, (field, kind) in fields.items():
            cells = columns[name]
            if kind == "date":
                cells = spelling.dates(name, cells, layout.date_orders.get(field))
            elif name in categories and mostly_numerals(cells, self._marks):
                cells = spelling.numbers(name, cells, text=True)
            if self._options.missing:  # The pipeline knows only the marks that training was told.
                cells = [None if self._marks.cover(cell) else cell for cell in as_list(cells)]
            typed[field] = cells
        return columns, Table(typed, chunk.lines.size)

    def _named(self, chunk: Chunk) -> Chunk:
        """With the training file's names, if either file had no header."""
        orders = self._layout.column_orders()
        had_header = orders[0] != tuple(str(at + 1) for at in range(len(orders[0])))
        if chunk.named and (had_header or (chunk.keyed and chunk.columns.keys() & set(orders[0]))):
            return chunk
        if chunk.named and set(orders[-1]) <= chunk.columns.keys() <= {*orders[0], self._options.id}:
            return chunk
        extra = matching_name(self._options.id or "", chunk.columns) if chunk.named else None
        names = [name for name in chunk.columns if name not in (chunk.target, extra)]
        for order in orders[1:] if chunk.target else orders:
            if len(order) == len(names):
                new = dict(zip(names, order, strict=True))
                columns = {new.get(name, name): cells for name, cells in chunk.columns.items()}
                return replace(
                    chunk, columns=columns, target=chunk.target or new.get(self._options.target or "")
                )
        problem = f"it has {len(names):,} columns, and no header that names the model's fields"
        cure = f"give the training file's {len(orders[0]):,} columns in order, with or without the target"
        raise DataFileError(
            self._source, int(chunk.lines[0]), problem, f"{cure}, or a header with {listed(orders[-1])}"
        )

    def _fields(self, chunk: Chunk) -> tuple[_Roles, list[str]]:
        """The roles, and the file's name for each of the model's fields."""
        roles = _roles(chunk, replace(self._options, drop=()))
        if roles.target is None and self._layout.target is not None:
            roles = replace(roles, target=matching_name(self._layout.target, chunk.columns))
        found = {field: matching_name(field, chunk.columns) for field, _ in self._layout.fields}
        if absent := [field for field, name in found.items() if name is None]:
            if not chunk.keyed or len(absent) == len(found):
                problem = f"it lacks the column{'s' * (len(absent) > 1)} {listed(absent)}"
                raise DataFileError(
                    self._source, None, problem, f"add or rename: it has {listed(chunk.columns, 20)}"
                )
            if not self._warned & (
                notes := {f"no row so far has the key {shown(key)}; it is read as null" for key in absent}
            ):
                self._pending += sorted(notes)
        if self._labelled and roles.target is None and not self._knows_columns:
            rest = set(_roles(chunk, self._options).others(chunk.columns)) - set(found.values())
            roles = self._with_guessed_target(roles, *rest) if len(rest) == 1 else roles
        return roles, [name or field for field, name in found.items()]

    def _with_guessed_target(self, roles: _Roles, name: str) -> _Roles:
        note = f"column {shown(name)} is read as the target; --target names another"
        if name.lower() not in _TARGET_NAMES and note not in self._warned:
            self._pending.append(note)
        return replace(roles, target=name)

    def _positions(self, chunk: Chunk) -> tuple[_Roles, list[str]]:
        """For a model or a file with no names. One column more than it has features is the target."""
        roles, width = _roles(chunk, self._options), len(self._layout.fields) or self._layout.feature_count
        names = roles.others(chunk.columns)
        if roles.target is None and len(names) == width + 1:
            named = [name for name in (names[-1], names[0]) if name.lower() in _TARGET_NAMES]
            labels = set(self._layout.labels)
            fitting = [
                n
                for n in (names[-1], names[0])
                if not holds_lists(cells := texts(chunk.columns[n]))
                and set(LabelReader(self._layout.labels).read(cells)) <= labels
            ]
            roles = self._with_guessed_target(roles, [*named, *fitting, names[-1]][0])
            names = roles.others(names)
        if len(names) != width:
            problem = f"it has {len(names):,} columns, but the model takes {width:,} numbers, by position"
            raise DataFileError(
                self._source, None, problem, "give those and at most a target; --drop leaves out others"
            )
        return roles, names


def _roles(chunk: Chunk, options: ReadOptions) -> _Roles:
    table = Table(chunk.columns, chunk.lines.size)
    roles = _Roles(
        target=chunk.target or (options.target and table.find(options.target, "target")),
        weight=options.weight and table.find(options.weight, "weight"),
        id=options.id and table.find(options.id, "id"),
        dropped=frozenset(table.find(name, "drop") for name in options.drop),
    )
    if roles.target is not None and roles.target in (roles.weight, *roles.dropped):
        raise InvalidFieldError(
            "target", f"{shown(roles.target)} is also dropped, or the weight", "give it one role"
        )
    return roles


def _dataset(
    source: str,
    chunk: Chunk,
    columns: dict[str, Cells],
    rows: AnyRows,
    roles: _Roles,
    targets: TargetReader,
    marks: Marks,
) -> tuple[Dataset, BoolArray]:
    """Also says which rows have a target."""
    labels, present = np.full(chunk.lines.size, "", np.object_), np.zeros(chunk.lines.size, np.bool_)
    if roles.target is not None:
        labels, present = targets.read(columns[roles.target], chunk.lines)
    weights = None
    if roles.weight is not None:
        with located(source, chunk.lines):
            weights = read_numbers(roles.weight, columns[roles.weight], marks, Spelling())
        if (wrong := ~(weights >= 0) & (present | (roles.target is None))).any():
            at = int(wrong.argmax())
            problem = f"the weight is {shown(chunk.columns[roles.weight][at])}"
            raise DataFileError(source, int(chunk.lines[at]), problem, "give a number of 0 or more")
        weights = np.where(weights >= 0, weights, 0.0)
    dataset = Dataset(
        rows=rows,
        labels=labels,
        source=source,
        lines=chunk.lines,
        weights=weights,
        ids=None if roles.id is None else [cell_text(cell) for cell in texts(chunk.columns[roles.id])],
        target=roles.target,
        file_columns=tuple(chunk.columns),
        warnings=chunk.warnings,
    )
    return dataset, present


def _no_targets(source: str, target: str | None) -> DataFileError:
    return DataFileError(
        source, None, f"no row has a target in {shown(target)}", "name another column with --target"
    )


def _is_bare_matrix(chunk: Chunk, features: list[str], options: ReadOptions) -> bool:
    """A NumPy matrix with no holes, and no other column but a last one of labels, needs no schema."""
    if chunk.named or options.missing or features not in (list(chunk.columns), list(chunk.columns)[:-1]):
        return False
    return all(
        isinstance(cells := chunk.columns[name], np.ndarray) and not np.isnan(cells).any()
        for name in features
    )


def _matrix(columns: Mapping[str, Any], marks: Marks) -> FloatArray:
    matrix = np.column_stack(
        [read_numbers(name, cells, marks, Spelling()) for name, cells in columns.items()]
    )
    if (holes := np.isnan(matrix)).any():
        row, at = divmod(int(holes.argmax()), len(columns))
        cure = "give a number, since only a model that was trained on a table fills holes"
        raise InvalidRowError(row, f"column {shown(list(columns)[at])}", "it has no value", cure)
    return matrix
