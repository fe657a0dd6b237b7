"""A server's decision logs, joined by request id and row with labels that came later."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import BoolArray
from svmcore.base.messages import listed, shown
from svmcore.data.chunks import Chunk, Reading, joined
from svmcore.data.dataset import located
from svmcore.data.formats.opening import LibsvmText, open_file
from svmcore.data.options import Layout, ReadOptions
from svmcore.data.source import ContentError, Source, in_file, source_name, text_blocks
from svmcore.data.tables import Roles, TableReader, slice_cells
from svmcore.data.targets import texts
from svmcore.errors import DataFileError
from svmcore.feedback.log_format import FILE_PREFIX, FILE_SUFFIX, restored
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import canonical_label, cell_text, is_number
from svmcore.rows.table import Table, matching_name, matching_names
from svmcore.store.repository import StoredModel

_Key: TypeAlias = tuple[str, int]
"""A request's id, and a row of it."""

_FORM = "give a table with a header: request_id, row if requests have several, and label"
_REMARKS = {
    "labels_without_answer": "labels that match no logged answer",
    "labels_of_other_versions": "labels of rows that only another model or version answered",
    "repeated_labels": "labels given again, which count once",
    "conflicting_labels": "rows left out, since they have two different labels",
    "repeated_answers": "answers logged again under the same request id, which count once",
    "conflicting_answers": "rows left out, since their request id was used again with another answer",
    "damaged_lines": "lines of the log that could not be read",
}


class _Truth(NamedTuple):
    label: Any
    line: int
    place: int
    """Among the rows of the labels' table."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledAnswers:
    prediction: Prediction
    """As it was served. It is `certified` only if every row was."""
    labels: list[Any]
    overridden: BoolArray
    """The rows that were answered under their caller's bounds."""
    certified: BoolArray
    slices: dict[str, list[Any]]
    """The cells of the labels' table in each column to slice by."""
    counts: dict[str, int]
    """The version's `logged_answers`, the `matched` and `certified` ones, and all that did not match."""
    warnings: tuple[str, ...]


def join_labels(folder: Path, labels: Source, stored: StoredModel, options: ReadOptions) -> LabelledAnswers:
    """Only the answers that have a label are kept in memory. `folder` may also be one log file."""
    spec, source = stored.model.spec, source_name(labels)
    counts = Counter(dict.fromkeys(("logged_answers", "matched", *_REMARKS), 0))
    files = _log_files(folder)
    with in_file(labels):
        truths, has_rows, slices, warnings = _read_labels(labels, spec, options, counts)
    answers: dict[_Key, dict[str, Any] | None] = {}
    elsewhere: set[_Key] = set()
    for logged_key, version, record in _records(files, counts):
        key = logged_key if logged_key in truths else _in_whole_input(logged_key)
        if version != (stored.name, stored.version):
            elsewhere.update([key] if key in truths else [])
            continue
        counts["logged_answers"] += 1
        if not has_rows and key[1] and (first := truths.get((key[0], 0))):
            cure = "add a column named row, which counts each request's rows from 0"
            raise DataFileError(source, first.line, f"the request {shown(key[0])} had several rows", cure)
        if key not in truths or (earlier := answers.setdefault(key, record)) is record:
            continue
        if earlier is not None and _alike(earlier, record):
            counts["repeated_answers"] += 1
        else:
            answers[key] = None
    kept = {key: record for key, record in answers.items() if record is not None}
    counts["matched"], counts["conflicting_answers"] = len(kept), len(answers) - len(kept)
    counts["labels_of_other_versions"] = len(elsewhere := elsewhere - answers.keys())
    unmatched = [key[0] for key in truths if key not in answers and key not in elsewhere]
    counts["labels_without_answer"] = len(unmatched)
    examples = {"labels_without_answer": f", such as {listed(dict.fromkeys(unmatched), 3)}"}
    remarks = [f"{text}: {counts[k]:,}{examples.get(k, '')}" for k, text in _REMARKS.items() if counts[k]]
    ref = f"{stored.name}@{stored.version}"
    if not kept:
        problem = f"no label matches one of the {counts['logged_answers']:,} logged answers of {ref}"
        cure = "name the version that answered, and give the request ids that its callers sent"
        raise DataFileError(source, None, "; ".join([problem, *remarks]), cure)
    like = stored.model.predict(stored.model.probe_rows())
    try:
        prediction = restored(list(kept.values()), like, spec)
        overridden, certified = (
            np.array([bool(record[flag]) for record in kept.values()]) for flag in ("overridden", "certified")
        )
    except (KeyError, TypeError, ValueError, OverflowError):
        cure = "give the repository that the server used, and the log as it was written"
        raise DataFileError(str(folder), None, f"its answers are not like those of {ref}", cure) from None
    return LabelledAnswers(
        prediction=prediction,
        overridden=overridden,
        certified=certified,
        labels=[truths[key].label for key in kept],
        slices={name: [cells[truths[key].place] for key in kept] for name, cells in slices.items()},
        counts=dict(counts) | {"certified": int(certified.sum())},
        warnings=(*warnings, *remarks),
    )


def _in_whole_input(key: _Key) -> _Key:
    """The Python client names a later part of a split input `ID+N`, where N is the part's first row."""
    part = re.fullmatch(r"(.+)\+([0-9]{1,12})", key[0])
    return (part[1], int(part[2]) + key[1]) if part else key


def _alike(one: Any, other: Any) -> bool:
    """Whether `other` may be a retry of `one`. In a batch of another size, a score's last digits differ."""
    for key in one.keys() - {"time"}:
        ours, theirs = np.asarray(one[key]), np.asarray(other.get(key))
        if ours.shape != theirs.shape or ours.dtype.kind != theirs.dtype.kind:
            return False
        if not (np.isclose(ours, theirs, 1e-9, 1e-12) if ours.dtype.kind == "f" else ours == theirs).all():
            return False
    return True


def _log_files(folder: Path) -> list[Path]:
    files = [folder] if folder.is_file() else sorted(folder.rglob(f"{FILE_PREFIX}*{FILE_SUFFIX}*"))
    if not files:
        cure = "name the folder that was given to serve --decision-log"
        raise DataFileError(str(folder), None, f"there is no {FILE_PREFIX}*{FILE_SUFFIX} file there", cure)
    return files


def _records(files: list[Path], counts: Counter[str]) -> Iterator[tuple[_Key, Any, dict[str, Any]]]:
    """A worker that was killed, or that is still writing, may have left half a line."""
    for path in filter(Path.exists, files):  # A running server may have rotated it away by now.
        for line in (line for _, text in text_blocks(path) for line in text.split("\n") if line):
            try:
                record = json.loads(line)
                key = record["request_id"].strip(), int(record["row"])  # A table's cells are trimmed too.
                version = record["model"], record["version"]
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                counts["damaged_lines"] += 1
            else:
                yield key, version, record


def _read_labels(
    path: Source, spec: ModelSpec, options: ReadOptions, counts: Counter[str]
) -> tuple[dict[_Key, _Truth], bool, dict[str, Sequence[Any]], tuple[str, ...]]:
    """Each row's label, whether the file numbers the rows, the columns to slice by, and warnings."""
    reading = Reading(path, replace(options, header=options.header is not False))
    with open_file(reading) as content:
        if isinstance(content, LibsvmText):
            raise ContentError("it has no request ids", _FORM)
        chunk = joined(content)
    id_column, row_column, target = _columns(chunk, spec, options)
    reader = TableReader(reading, Layout.of(spec), multilabel=spec.task == "multilabel")
    with located(chunk.lines):
        labels, present = reader.targets.read(reader.typed(chunk, Roles(target), {})[target], chunk.lines)
    reading.warn(*reader.spelling.warnings, *reader.targets.warnings(target))
    ids = texts(chunk.columns[id_column])
    rows = ["0"] * len(ids) if row_column is None else texts(chunk.columns[row_column])
    truths: dict[_Key, _Truth] = {}
    conflicts = set()
    for at in np.flatnonzero(present).tolist():
        request, row, line = cell_text(ids[at]), canonical_label(cell_text(rows[at])), int(chunk.lines[at])
        if not request:
            raise ContentError("the request_id is empty", "give the id that the caller sent", line)
        if not (row.isascii() and row.isdigit() and len(row) < 10):
            raise ContentError(f"the row is {shown(row)}", "count a request's rows from 0", line)
        if spec.task == "regression" and not is_number(labels[at]):
            raise ContentError(f"the label is {shown(labels[at])}", "give a finite number", line)
        label = tuple(sorted(labels[at])) if spec.task == "multilabel" else labels[at]
        if (key := (request, int(row))) not in truths:
            truths[key] = _Truth(label, line, at)
        elif truths[key].label == label:
            counts["repeated_labels"] += 1
        else:
            conflicts.add(key)
    counts["conflicting_labels"] = len(conflicts)
    truths = {key: truth for key, truth in truths.items() if key not in conflicts}
    return truths, row_column is not None, slice_cells(chunk, options.slice), reading.new_warnings()


def _columns(chunk: Chunk, spec: ModelSpec, options: ReadOptions) -> tuple[str, str | None, str]:
    """Those of the request id, the row and the label."""
    names = list(chunk.columns)
    request, row = matching_name("request_id", names), matching_name("row", names)
    if request is None:
        raise ContentError(f"it has no column 'request_id', only {listed(names)}", _FORM)
    if options.target is not None:
        return request, row, Table(chunk.columns, chunk.lines.size).find(options.target, "target")
    others = [name for name in names if name not in (request, row)]
    spare = [name for name in others if name not in matching_names(options.slice, others)]
    # The training file's name comes first, since a table made from the log has the model's own `label`.
    for wanted in (spec.input.table and spec.input.table.target, "label", len(spare) == 1 and spare[0]):
        if wanted and (found := matching_name(wanted, others)):
            return request, row, found
    raise ContentError(f"which of {listed(names)} holds the labels?", "name it with --target")
