"""From a table's columns to rows, labels, weights and ids."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray
from svmcore.base.messages import listed, shown
from svmcore.data.chunks import Chunk, Reading, as_list
from svmcore.data.dataset import AnyRows, Dataset, located
from svmcore.data.options import Layout, ReadOptions
from svmcore.data.review_files import bookkeeping_columns, looks_reviewed, review_ids, with_blanks_unlabelled
from svmcore.data.source import ContentError
from svmcore.data.splitting import SplitColumns
from svmcore.data.targets import TargetReader, texts
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.rows.cells import Marks
from svmcore.rows.labels import LabelReader, cell_text, holds_lists, is_number, may_be_topics
from svmcore.rows.numerals import Spelling, read_numbers
from svmcore.rows.spelling import SpellingReader, mostly_numerals
from svmcore.rows.table import Cells, Dialect, Table, matching_name, matching_names

_TARGET_NAMES = ("label", "target", "class", "y")
_LOST_IDS = (
    "if review wrote some of these rows, its learning rows count here too, though they are no fair sample; "
    "give its file as it was, with the ids"
)
_ONLY_AUDITS = (
    "review wrote this file, so only its audit rows count; without --decision-log their features are the "
    "file's own cells, and a verdict holds for one look"
)


@dataclass(frozen=True, slots=True)
class Roles:
    """The columns that are not features."""

    target: str | None
    weight: str | None = None
    id: str | None = None
    dropped: frozenset[str] = frozenset()
    splitting: SplitColumns = SplitColumns()  # noqa: RUF009

    def others(self, names: Collection[str]) -> list[str]:
        taken = {self.target, self.weight, self.id, *self.dropped, *self.splitting.not_features}
        return [name for name in names if name not in taken]


class TableReader:
    """Reads the numbers, labels, weights and ids of one file's chunks, all in the same way."""

    def __init__(self, reading: Reading, layout: Layout | None = None, *, multilabel: bool) -> None:
        self._reading, self._options = reading, reading.options
        known, missing = (layout.labels, layout.missing) if layout else ((), ())
        missing += self._options.missing
        self._date_orders = layout.date_orders if layout else {}
        self._marks = Marks(missing)
        self._numbered = not multilabel and all(map(is_number, known))
        self.spelling = SpellingReader(Dialect(self._options.decimal), self._marks, self._options.date_order)
        known += self._options.scope_labels
        self.targets = TargetReader(
            multilabel=multilabel, missing=missing, label_map=self._options.label_map, known=known
        )

    def typed(
        self, chunk: Chunk, roles: Roles, fields: Mapping[str, Spelling | None], others: Iterable[str] = ()
    ) -> dict[str, Cells]:
        """`SpellingReader.typed`, for the columns of a chunk."""
        self.spelling.dialect = replace(self.spelling.dialect, european=chunk.dots_may_group)
        target = roles.target if self._numbered else None
        return self.spelling.typed(chunk.columns, fields, others=others, target=target, weight=roles.weight)

    def dataset(
        self, chunk: Chunk, roles: Roles, typed: Mapping[str, Cells], rows: AnyRows
    ) -> tuple[Dataset, BoolArray]:
        """Also says which rows have a target."""
        labels, present = np.full(chunk.lines.size, "", np.object_), np.zeros(chunk.lines.size, np.bool_)
        if roles.target is not None:
            labels, present = self.targets.read(typed[roles.target], chunk.lines)
        weights = None
        if roles.weight is not None:
            weights = read_numbers(roles.weight, typed[roles.weight], self._marks, Spelling())
            if (wrong := ~(weights >= 0) & (present | (roles.target is None))).any():
                at = int(wrong.argmax())
                problem = f"the weight is {shown(chunk.columns[roles.weight][at])}"
                raise ContentError(problem, "give a number of 0 or more", int(chunk.lines[at]))
            weights = np.where(weights >= 0, weights, 0.0)
        groups, times = roles.splitting.read(chunk.columns, self.spelling, self._date_orders)
        dataset = Dataset(
            rows=rows,
            labels=labels,
            source=self._reading.name,
            lines=chunk.lines,
            weights=weights,
            groups=groups,
            times=times,
            ids=None if roles.id is None else [cell_text(cell) for cell in texts(chunk.columns[roles.id])],
            target=roles.target,
            file_columns=tuple(chunk.columns),
        )
        return dataset, present


def training_dataset(chunk: Chunk, reading: Reading) -> Dataset:
    """`chunk` is a whole file."""
    options = reading.options
    roles = _roles(chunk, options)
    if roles.target is None and options.task != "one-class":
        spare = (name for name in reversed(roles.others(chunk.columns)) if name not in roles.splitting.names)
        roles = replace(roles, target=next(spare, None))
    if not (features := roles.others(chunk.columns)):
        problem = f"no column is left to learn from, of {listed(chunk.columns)}"
        raise ContentError(problem, "check --drop, or name the separator with --delimiter")
    multilabel = options.task == "multilabel"
    if options.task is None:
        multilabel = holds_lists(labels := chunk.columns[roles.target or ""])
        if not multilabel and may_be_topics(labels):
            cure = "for lists of topics, use --task multilabel"
            reading.warn(f"each {shown(roles.target)} is read as one label; {cure}")
    reader = TableReader(reading, multilabel=multilabel)
    with located(chunk.lines):
        columns, spelling = reader.typed(chunk, roles, {}, features), reader.spelling
        rows: AnyRows = Table({name: columns[name] for name in features}, chunk.lines.size, spelling.dialect)
        if options.precomputed or _is_bare_matrix(chunk, features, options):
            rows = number_matrix(
                {name: spelling.numbers(name, columns[name]) for name in features}, spelling.marks
            )
        dataset, present = reader.dataset(chunk, roles, columns, rows)
    weights = dataset.weights
    if options.task != "one-class" and not present.all():
        if not present.any():
            raise _no_targets(roles.target)
        weights = np.where(present, 1.0 if weights is None else weights, 0.0)
        reading.warn(*reader.targets.warnings(roles.target))
    reading.warn(*spelling.warnings)
    index_base = 1 if options.index_base is None else options.index_base
    return replace(dataset, weights=weights, index_base=index_base, warnings=reading.new_warnings())


class ModelReader(TableReader):
    """Finds a model's fields among a file's columns."""

    def __init__(self, reading: Reading, layout: Layout, *, labelled: bool) -> None:
        super().__init__(reading, layout, multilabel=layout.task == "multilabel")
        self._layout, self._labelled = layout, labelled
        self._knows_columns = bool(layout.file_columns or layout.target)  # An estimator saw only features.
        self._by_position: tuple[Roles, list[str]] | None = None
        self._target: str | None = None

    def datasets(self, chunks: Iterable[Chunk]) -> Iterator[Dataset]:
        datasets = filter(len, map(self._read, chunks))
        if not self._labelled:
            yield from datasets
            return
        # The count of rows without a target is known only at the end, so the last batch waits for it.
        if (last := next(datasets, None)) is None:
            raise _no_targets(self._target)
        for following in datasets:
            yield last
            last = following
        self._reading.warn(*self.targets.warnings(self._target))
        yield last

    def _read(self, chunk: Chunk) -> Dataset:
        layout, count, ids = self._layout, chunk.lines.size, review_ids(chunk)
        if ids is not None:
            chunk = self._without_bookkeeping(chunk)
        elif self._labelled and looks_reviewed(chunk.columns):
            self._reading.warn(_LOST_IDS)
        if layout.fields and (chunk.named or self._knows_columns):
            chunk = self._named(chunk)
            roles, features = self._fields(chunk)
        else:
            roles, features = self._by_position = self._by_position or self._positions(chunk)
        self._target = roles.target
        if self._labelled and roles.target is None and layout.task != "one-class":
            lacking = f"column {shown(layout.target)} of true labels" if layout.target else "true labels"
            raise ContentError(f"it has no {lacking}", "add the column, or name it with --target")
        if ids is not None and roles.target is not None:
            chunk = with_blanks_unlabelled(chunk, roles.target)
        absent: dict[str, Cells] = {name: [None] * count for name in features if name not in chunk.columns}
        chunk = replace(chunk, columns=absent | chunk.columns)
        with located(chunk.lines):
            dataset, present = self.dataset(chunk, roles, *self._rows(chunk, roles, features))
        self._reading.warn(*self.spelling.warnings)
        dataset = replace(dataset, slices=slice_cells(chunk, self._options.slice))
        if self._labelled and ids is not None:
            self._reading.warn(_ONLY_AUDITS)
            present &= [one.sample == "audit" for one in ids]
        if self._labelled and roles.target is not None and not present.all():
            return dataset.take(np.flatnonzero(present))
        return dataset

    def _without_bookkeeping(self, chunk: Chunk) -> Chunk:
        """Of a review's file. A column that an option names stays."""
        fields = [field for field, _ in self._layout.fields]
        named = set(matching_names(self._reading.columns, chunk.columns))
        added = set(bookkeeping_columns(chunk, fields)) - named
        return replace(chunk, columns={name: own for name, own in chunk.columns.items() if name not in added})

    def _rows(self, chunk: Chunk, roles: Roles, features: list[str]) -> tuple[dict[str, Cells], AnyRows]:
        """The columns as the file spells them, and the model's rows."""
        layout, spelling = self._layout, self.spelling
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
        columns = self.typed(chunk, roles, numeric, categories)
        if not layout.fields:
            return columns, number_matrix({name: columns[name] for name in features}, self._marks)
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
        keyed = chunk.keyed and (
            "0" not in chunk.columns or orders[0][-1] in chunk.columns
        )  # Not pandas' numbers.
        if chunk.named and (had_header or (keyed and chunk.columns.keys() & set(orders[0]))):
            return chunk
        if chunk.named and set(orders[-1]) <= chunk.columns.keys() <= {
            *orders[0],
            self._options.id,
            *self._options.slice,
        }:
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
        raise ContentError(problem, f"{cure}, or a header with {listed(orders[-1])}", int(chunk.lines[0]))

    def _fields(self, chunk: Chunk) -> tuple[Roles, list[str]]:
        """The roles, and the file's name for each of the model's fields."""
        roles = _roles(chunk, replace(self._options, drop=()))
        fields = [field for field, _ in self._layout.fields]
        *names, target = matching_names([*fields, self._layout.target or ""], chunk.columns)
        if roles.target is None and self._layout.target is not None:
            roles = replace(roles, target=target)
            roles.splitting.check_target(target)
        found = dict(zip(fields, names, strict=True))
        if absent := [field for field, name in found.items() if name is None]:
            if not chunk.keyed or len(absent) == len(found):
                problem = f"it lacks the column{'s' * (len(absent) > 1)} {listed(absent)}"
                raise ContentError(problem, f"add or rename: it has {listed(chunk.columns, 20)}")
            for key in sorted(absent):
                self._reading.warn(f"no row so far has the key {shown(key)}; it is read as null")
        if self._labelled and roles.target is None and not self._knows_columns:
            rest = set(_roles(chunk, self._options).others(chunk.columns)) - set(found.values())
            rest.difference_update(matching_names(self._options.slice, chunk.columns))
            roles = self._with_guessed_target(roles, *rest) if len(rest) == 1 else roles
        return roles, [name or field for field, name in found.items()]

    def _with_guessed_target(self, roles: Roles, name: str) -> Roles:
        if name.lower() not in _TARGET_NAMES:
            self._reading.warn(f"column {shown(name)} is read as the target; --target names another")
        return replace(roles, target=name)

    def _positions(self, chunk: Chunk) -> tuple[Roles, list[str]]:
        """For a model or a file with no names. One column more than it has features is the target."""
        roles, width = _roles(chunk, self._options), len(self._layout.fields) or self._layout.feature_count
        names = roles.others(chunk.columns)
        if len(names) > width + (roles.target is None):  # Otherwise those to slice by are features too.
            sliced = set(matching_names(self._options.slice, names))
            names = [name for name in names if name not in sliced]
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
            raise ContentError(problem, "give those and at most a target; --drop leaves out others")
        return roles, names


def slice_cells(chunk: Chunk, names: Iterable[str]) -> dict[str, Sequence[Any]]:
    """Where rows name their own fields, a whole chunk may lack a column that the file has."""
    table = Table(chunk.columns, chunk.lines.size)
    return {
        name: [None] * table.row_count
        if chunk.keyed and matching_name(name, chunk.columns) is None
        else texts(chunk.columns[table.find(name, "slice")])
        for name in names
    }


def _roles(chunk: Chunk, options: ReadOptions) -> Roles:
    table = Table(chunk.columns, chunk.lines.size)
    roles = Roles(
        target=chunk.target or (options.target and table.find(options.target, "target")),
        weight=options.weight and table.find(options.weight, "weight"),
        id=options.id and table.find(options.id, "id"),
        dropped=frozenset(table.find(name, "drop") for name in options.drop),
        splitting=SplitColumns.of(table, options),
    )
    roles.splitting.check_target(roles.target)
    if roles.target is not None and roles.target in (roles.weight, *roles.dropped):
        raise InvalidFieldError(
            "target", f"{shown(roles.target)} is also dropped, or the weight", "give it one role"
        )
    return roles


def _no_targets(target: str | None) -> ContentError:
    return ContentError(f"no row has a target in {shown(target)}", "name another column with --target")


def _is_bare_matrix(chunk: Chunk, features: list[str], options: ReadOptions) -> bool:
    """A NumPy matrix with no holes, and no other column but a last one of labels, needs no schema."""
    if chunk.named or options.missing or options.group or options.order_by:
        return False
    if features not in (list(chunk.columns), list(chunk.columns)[:-1]):
        return False
    return all(
        isinstance(cells := chunk.columns[name], np.ndarray) and not np.isnan(cells).any()
        for name in features
    )


def number_matrix(columns: Mapping[str, Any], marks: Marks) -> FloatArray:
    matrix = np.column_stack(
        [read_numbers(name, cells, marks, Spelling()) for name, cells in columns.items()]
    )
    if (holes := np.isnan(matrix)).any():
        row, at = divmod(int(holes.argmax()), len(columns))
        cure = "give a number, since only a model that was trained on a table fills holes"
        raise InvalidRowError(row, f"column {shown(list(columns)[at])}", "it has no value", cure)
    return matrix
