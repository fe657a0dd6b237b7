"""From a labelled table's rows to the logged answers that they speak of."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from svmcore.base.messages import listed, shown
from svmcore.data.chunks import Chunk, as_list
from svmcore.data.review_files import ReviewId, review_ids
from svmcore.data.source import ContentError
from svmcore.data.targets import texts
from svmcore.feedback.log_folder import LogFolder
from svmcore.feedback.reviews import PART, Review, reviews_named
from svmcore.rows.labels import canonical_label, cell_text
from svmcore.rows.table import matching_name, normal_text

Record: TypeAlias = dict[str, Any]
"""A line of the log."""

FORM = "give a file that review wrote, or a table of request_id, row if requests have several, and label"
_LEAST_MOVED, _LEAST_MOVED_SHARE, _LEAST_KEPT_SHARE = 2, 0.05, 0.9


class Place(NamedTuple):
    request_id: str
    row: int | None
    """None if the table has no such column, which means that the request had one row."""


Key: TypeAlias = ReviewId | Place


def row_keys(chunk: Chunk, needed: Iterable[int]) -> list[Key]:
    """For the rows at the positions `needed`."""
    if (ids := review_ids(chunk)) is not None:
        return [ids[at] for at in needed]
    if (id_column := matching_name("request_id", chunk.columns)) is None:
        raise ContentError(f"it has no column 'request_id', only {listed(chunk.columns)}", FORM)
    requests, row_column = texts(chunk.columns[id_column]), matching_name("row", chunk.columns)
    rows = None if row_column is None else texts(chunk.columns[row_column])
    keys: list[Key] = []
    for at in needed:
        request, line = cell_text(requests[at]), int(chunk.lines[at])
        if not request:
            raise ContentError("the request_id is empty", "give the id that the caller sent", line)
        row = None if rows is None else canonical_label(cell_text(rows[at]))
        if row is not None and not (row.isascii() and row.isdigit() and len(row) < 10):
            raise ContentError(f"the row is {shown(row)}", "count a request's rows from 0", line)
        keys.append(Place(request, None if row is None else int(row)))
    return keys


def reviewed_records(log: LogFolder, chunk: Chunk) -> tuple[list[Record], dict[str, Review]]:
    """For each row of a review's file, its line of the log; and the reviews that drew them."""
    ids = review_ids(chunk) or []
    reviews, records = reviews_named(log, {one.review for one in ids}), []
    for one, line in zip(ids, chunk.lines.tolist(), strict=True):
        if one.review not in reviews:
            problem = f"{log}/{PART} has no record of the review {one.review!r}"
            raise ContentError(problem, "name the log that it was drawn from", line)
        if (record := reviews[one.review].rows.get(str(one))) is None:
            raise ContentError(f"the review drew no row {str(one)!r}", "restore the id that it wrote", line)
        records.append(record)
    _check_rows_whole(chunk, records)
    return records, reviews


def _check_rows_whole(chunk: Chunk, records: Sequence[Record]) -> None:
    """A sort of only some columns leaves labels beside other rows' ids.

    Reformatting changes a column's cells, whereas such a sort keeps them and changes their order.
    """
    inputs = [_named_cells(record) for record in records]
    for field in dict.fromkeys(name for one in inputs for name in one):
        if (column := matching_name(field, chunk.columns)) is None:
            continue
        logged = [normal_text(cell_text(one.get(field))) for one in inputs]
        written = [normal_text(cell_text(cell)) for cell in as_list(chunk.columns[column])]
        kept = (Counter(logged) & Counter(written)).total()
        differ = np.array([ours != theirs for ours, theirs in zip(logged, written, strict=True)])
        moved = kept - int((~differ).sum())
        if kept >= _LEAST_KEPT_SHARE * len(logged) and moved >= max(_LEAST_MOVED, _LEAST_MOVED_SHARE * kept):
            problem = f"{moved:,} cells of {shown(column)} are no longer beside their own ids"
            cure = "undo the sort, and sort with all the columns selected"
            raise ContentError(problem, cure, int(chunk.lines[differ.argmax()]))


def _named_cells(record: Record) -> dict[str, Any]:
    if isinstance(cells := record.get("input"), list):
        return {f"feature_{at + 1}": cell for at, cell in enumerate(cells[:8])}
    return {"request_id": record.get("request_id")} | (cells or {})


def logged_records(lines: Iterable[str], counts: Counter[str]) -> Iterator[tuple[str, Record]]:
    """Each line that can be read, and its content. The others count as `damaged_lines`."""
    for line in lines:
        try:
            record = json.loads(line)
            kinds = [type(record[key]) for key in ("request_id", "row", "model", "version")]
        except (ValueError, KeyError, TypeError, RecursionError):
            kinds = []
        if kinds == [str, int, str, int]:
            yield line, record
        else:
            counts["damaged_lines"] += 1


class SeveralRowsError(Exception):
    """A `Place` has no row, but its request had several."""

    def __init__(self, place: Place) -> None:
        self.place, self.problem = place, f"the request {shown(place.request_id)} had several rows"
        self.cure = "add a column named row, which counts each request's rows from 0"


def records_at(
    lines: Iterable[str],
    places: Collection[Key],
    model: str | None,
    version: int | None,
    counts: Counter[str],
) -> tuple[dict[Key, Record], set[Key]]:
    """The answers of one model and version, or of any; and the `places` that are in the log at all.

    Only those are kept in memory. `counts` gets what the docs list for a join, as far as the log tells it.
    """
    answers: dict[Key, Record | None] = {}
    logged: set[Key] = set()
    for _, record in logged_records(lines, counts):
        place = next((form for form in places_of(record) if form in places), None)
        logged.update(filter(None, [place]))
        if model not in (None, record["model"]) or version not in (None, record["version"]):
            continue
        counts["logged_answers"] += 1
        if place is None:
            continue
        if place.row is None and (record["row"] or place.request_id != record["request_id"].strip()):
            raise SeveralRowsError(place)
        if (earlier := answers.setdefault(place, record)) is record:
            continue
        if earlier is not None and _alike(earlier, record):
            counts["repeated_answers"] += 1
            answers[place] = record | earlier  # Only one of them may have its input.
        else:
            answers[place] = None
    kept = {key: record for key, record in answers.items() if record is not None}
    counts["conflicting_answers"] += len(answers) - len(kept)
    counts["labels_of_other_versions"] += len(logged - answers.keys())
    return kept, logged


def answer_of(record: Record) -> tuple[Any, ...]:
    """What tells one answer from all others, though a caller may use an id again."""
    return tuple(record.get(part) for part in ("request_id", "row", "version", "time"))


def places_of(record: Record) -> list[Place]:
    """What a table may call the row. The Python client names a part of an input `ID+N`, by its first row."""
    request, row = record["request_id"].strip(), record["row"]  # A table's cells are trimmed too.
    places = [Place(request, row)]
    if part := re.fullmatch(r"(.+)\+([0-9]{1,12})", request):
        places.append(Place(part[1], int(part[2]) + row))
    return [*places, *(Place(one.request_id, None) for one in places)]


def _alike(one: Record, other: Record) -> bool:
    """Whether `other` may be a retry of `one`. In a batch of another size, a score's last digits differ."""
    inputs = {"input", "sparse_input"}
    if any(one[key] != other[key] for key in inputs & one.keys() & other.keys()):
        return False
    for key in one.keys() - {"time", *inputs}:
        ours, theirs = np.asarray(one[key]), np.asarray(other.get(key))
        if ours.shape != theirs.shape or ours.dtype.kind != theirs.dtype.kind:
            return False
        if not (np.isclose(ours, theirs, 1e-9, 1e-12) if ours.dtype.kind == "f" else ours == theirs).all():
            return False
    return True
