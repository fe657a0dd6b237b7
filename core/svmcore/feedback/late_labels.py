"""Logged answers with the labels that came later: from reviews, or by request id and row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import BoolArray, IntArray
from svmcore.base.messages import listed, shown
from svmcore.data.chunks import Chunk, Reading, joined
from svmcore.data.dataset import located
from svmcore.data.formats.opening import LibsvmText, open_file
from svmcore.data.options import Layout, ReadOptions
from svmcore.data.review_files import ReviewId, bookkeeping_columns, id_column, with_blanks_unlabelled
from svmcore.data.source import ContentError, Source, in_file, source_name
from svmcore.data.tables import Roles, TableReader, slice_cells
from svmcore.errors import DataFileError
from svmcore.feedback.fairness import about_fairness, ahead_of_labeller, check_not_drawn
from svmcore.feedback.joining import (
    FORM,
    Key,
    Place,
    Record,
    SeveralRowsError,
    records_at,
    reviewed_records,
    row_keys,
)
from svmcore.feedback.log_folder import LogFolder
from svmcore.feedback.log_format import restored
from svmcore.feedback.reviews import Review
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import is_number
from svmcore.rows.table import Table, matching_name, matching_names
from svmcore.store.repository import StoredModel

_REMARKS = {
    "labels_without_answer": "labels that match no logged answer",
    "labels_of_other_versions": "labels of rows that only another model or version answered",
    "repeated_labels": "labels given again, which count once",
    "conflicting_labels": "rows left out, since they have two different labels",
    "repeated_answers": "answers logged again under the same request id, which count once",
    "conflicting_answers": "rows left out, since their request id was used again with another answer",
    "damaged_lines": "lines of the log that could not be read",
}


class NoLabelsError(DataFileError):
    """The files are sound, but label none of the answers that were asked about."""


class Truth(NamedTuple):
    label: Any
    source: str
    line: int
    slices: dict[str, Any]
    """Its cells in the columns to slice by."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledRecords:
    """Lines of the log that may test a model: a review's audit rows, or those with late labels."""

    keys: list[Key]
    records: list[Record]
    truths: list[Truth]
    counts: dict[str, int]
    """The `logged_answers`, the `matched` ones, and all that did not match."""
    reviews: dict[str, Review]
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledAnswers:
    prediction: Prediction
    """As it was served. It is `certified` only if every row was."""
    labels: list[Any]
    overridden: BoolArray
    """The rows that were answered under their caller's bounds."""
    certified: BoolArray
    audits: IntArray
    """For each row, which of the version's audits drew it, from 1. Late labels have 0."""
    slices: dict[str, list[Any]]
    counts: dict[str, int]
    warnings: tuple[str, ...]


def join_labels(
    log: LogFolder, files: Sequence[Source], stored: StoredModel, options: ReadOptions
) -> LabelledAnswers:
    """The labelled answers that `stored` gave."""
    found = labelled_records(log, files, stored.model.spec, options, stored.name, stored.version)
    prediction, overridden, certified = as_served(found.records, stored, log)
    numbers = {name: one.versions.get(stored.version) for name, one in found.reviews.items()}
    audits = (numbers[key.review] if isinstance(key, ReviewId) else None for key in found.keys)
    return LabelledAnswers(
        prediction=prediction,
        overridden=overridden,
        certified=certified,
        audits=np.array([one.audit_number if one else 0 for one in audits]),
        labels=[truth.label for truth in found.truths],
        slices={name: [truth.slices[name] for truth in found.truths] for name in options.slice},
        counts=found.counts | {"certified": int(certified.sum())},
        warnings=found.warnings,
    )


def as_served(
    records: Sequence[Record], stored: StoredModel, log: LogFolder
) -> tuple[Prediction, BoolArray, BoolArray]:
    """The answers in lines that `stored` gave, which were overridden, and which certified."""
    like = stored.model.predict(stored.model.probe_rows())
    try:
        flags = (np.array([bool(one[flag]) for one in records]) for flag in ("overridden", "certified"))
        return restored(records, like, stored.model.spec), next(flags), next(flags)
    except (KeyError, TypeError, ValueError, OverflowError):
        problem = f"its answers are not like those of {stored.name}@{stored.version}"
        cure = "give the repository that the server used, and the log as it was written"
        raise DataFileError(str(log), None, problem, cure) from None


def labelled_records(
    log: LogFolder,
    files: Sequence[Source],
    spec: ModelSpec,
    options: ReadOptions,
    model: str,
    version: int | None,
) -> LabelledRecords:
    """Of one version of `model`, or of all. `spec` says how to read the labels."""
    labels = Labels.of(log, files, spec, options)
    counts, truths = labels.counts, labels.settled()
    sources, ref = ", ".join(map(source_name, files)), f"{model}@{version}" if version else model
    notes, doubts = {}, []
    if labels.reviews:
        ids = set(map(str, truths))
        doubts, ahead = (
            about_fairness(labels.reviews.values(), ids),
            ahead_of_labeller(labels.reviews.values(), ids),
        )
        truths = {key: truth for key, truth in truths.items() if str(key) not in ahead}
        kept, cure = _audited(labels, truths, model, version)
    else:
        try:
            kept, logged = records_at(log.lines(), truths, model, version, counts)
        except SeveralRowsError as error:
            truth = truths[error.place]
            raise DataFileError(truth.source, truth.line, error.problem, error.cure) from None
        check_not_drawn(log, model, kept.values(), counts["logged_answers"], sources)
        unmatched = [key.request_id for key in truths if isinstance(key, Place) and key not in logged]
        counts["labels_without_answer"] = len(unmatched)
        notes["labels_without_answer"] = f", such as {listed(dict.fromkeys(unmatched), 3)}"
        cure = "name the version that answered, and give the request ids that its callers sent"
    counts["matched"] = len(kept)
    remarks = [f"{text}: {counts[k]:,}{notes.get(k, '')}" for k, text in _REMARKS.items() if counts[k]]
    remarks += doubts
    if not kept:
        problem = f"no label matches one of the {counts['logged_answers']:,} logged answers of {ref}"
        problem = f"no audit row that {ref} answered has a label" if labels.reviews else problem
        raise NoLabelsError(sources, None, "; ".join([problem, *remarks]), cure)
    if blank := counts["unlabelled_audit_rows"]:
        remarks.append(
            f"{blank:,} of {blank + len(kept):,} audit rows have no label; the rest are a fair sample only "
            "if rows were not skipped for what they hold, such as the hard ones"
        )
    return LabelledRecords(
        keys=list(kept),
        records=list(kept.values()),
        truths=[truths[key] for key in kept],
        counts=dict(counts),
        reviews=labels.reviews,
        warnings=(*labels.warnings, *remarks),
    )


def _audited(
    labels: "Labels", truths: dict[Key, Truth], model: str, version: int | None
) -> tuple[dict[Key, Record], str]:
    """The labelled audit rows, and the cure if there are none."""
    counts, kept, others = labels.counts, dict[Key, Record](), Counter[str]()
    counts.update(learning_rows=0, unlabelled_audit_rows=0)
    for review in sorted(labels.reviews.values(), key=lambda one: one.time):
        own = [
            of
            for number, of in review.versions.items()
            if review.model == model and version in (None, number)
        ]
        counts["logged_answers"] = sum(of.answers for of in own) or counts["logged_answers"]
        for text, record in review.rows.items():
            key, wanted = ReviewId.parse(text), review.model == model and version in (None, record["version"])
            if key is None or key.sample == "learning":
                counts["learning_rows"] += key in truths
            elif key not in truths:
                counts["unlabelled_audit_rows"] += wanted
            elif wanted:
                kept[key] = record
            else:
                others[f"{review.model}@{record['version']}"] += 1
    counts["labels_of_other_versions"] = others.total()
    if others:
        return kept, f"name {others.most_common(1)[0][0]}, or draw a new review"
    return kept, "fill in the rows whose id starts with audit"


@dataclass(slots=True)
class Labels:
    """Of several files."""

    log: LogFolder
    spec: ModelSpec
    options: ReadOptions
    counts: Counter[str] = field(
        default_factory=lambda: Counter(dict.fromkeys(("logged_answers", "matched", *_REMARKS), 0))
    )
    reviews: dict[str, Review] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _truths: dict[Key, Truth] = field(default_factory=dict)
    _conflicts: set[Key] = field(default_factory=set)
    _reviewed: bool | None = None

    @classmethod
    def of(cls, log: LogFolder, files: Sequence[Source], spec: ModelSpec, options: ReadOptions) -> Self:
        labels = cls(log, spec, options)
        for file in files:
            with in_file(file):
                labels._read(file)
        return labels

    def _read(self, path: Source) -> None:
        spec, options = self.spec, self.options
        reading = Reading(path, replace(options, header=options.header is not False))
        with open_file(reading) as content:
            if isinstance(content, LibsvmText):
                raise ContentError("it has no request ids", FORM)
            chunk = joined(content)
        row_keys(chunk, ())  # So that a file of another kind is refused as such, and not for its labels.
        target, reviewed = label_column(chunk, spec, options), id_column(chunk) is not None
        if self._reviewed not in (None, reviewed):
            problem = "files of reviews and of labels by request id are given together"
            raise ContentError(problem, "give one kind at a time, since only a review is a uniform sample")
        self._reviewed = reviewed
        if reviewed:
            chunk = with_blanks_unlabelled(chunk, target)
            self.reviews |= reviewed_records(self.log, chunk)[1]
        reader = TableReader(reading, Layout.of(spec), multilabel=spec.task == "multilabel")
        with located(chunk.lines):
            cells = reader.typed(chunk, Roles(target), {})[target]
            labels, present = reader.targets.read(cells, chunk.lines)
        reading.warn(*reader.spelling.warnings, *(() if reviewed else reader.targets.warnings(target)))
        self.warnings += reading.new_warnings()
        slices, labelled = slice_cells(chunk, options.slice), np.flatnonzero(present).tolist()
        for at, key in zip(labelled, row_keys(chunk, labelled), strict=True):
            line = int(chunk.lines[at])
            if spec.task == "regression" and not is_number(labels[at]):
                raise ContentError(f"the label is {shown(labels[at])}", "give a finite number", line)
            label = tuple(sorted(labels[at])) if spec.task == "multilabel" else labels[at]
            if key not in self._truths:
                own = {name: column[at] for name, column in slices.items()}
                self._truths[key] = Truth(label, reading.name, line, own)
            elif self._truths[key].label == label:
                self.counts["repeated_labels"] += 1
            else:
                self._conflicts.add(key)

    def settled(self) -> dict[Key, Truth]:
        self.counts["conflicting_labels"] = len(self._conflicts)
        return {key: truth for key, truth in self._truths.items() if key not in self._conflicts}


def label_column(chunk: Chunk, spec: ModelSpec, options: ReadOptions) -> str:
    if options.target is not None:
        return Table(chunk.columns, chunk.lines.size).find(options.target, "target")
    schema, names = spec.input.table, list(chunk.columns)
    taken = matching_names(["request_id", "row"], names)
    if id_column(chunk) is not None:
        fields = schema.names if schema else ()
        taken = [*bookkeeping_columns(chunk, fields), *matching_names(fields, names)]
    others = [name for name in names if name not in taken]
    spare = [name for name in others if name not in matching_names(options.slice, others)]
    # The training file's name comes first, since a table made from the log has the model's own `label`.
    for wanted in (schema and schema.target, "label", len(spare) == 1 and spare[0]):
        if wanted and (found := matching_name(wanted, others)):
            return found
    raise ContentError(f"which of {listed(names)} holds the labels?", "name it with --target")
