"""Whether the labelled part of an audit is still a fair sample of the traffic."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from svmcore.data.review_files import ID_COLUMN
from svmcore.errors import DataFileError
from svmcore.feedback.joining import Record, answer_of
from svmcore.feedback.learning import sureness
from svmcore.feedback.log_folder import LogFolder
from svmcore.feedback.reviews import Review, reviews_of

_BY_CHANCE = 0.001


def ahead_of_labeller(reviews: Iterable[Review], labelled: Collection[str]) -> set[str]:
    """The ids of audit rows that came with a label and cannot count yet.

    Such labels may all be complaints, so no greater share of them counts than of the rows that came blank.
    """
    ahead: set[str] = set()
    for review in reviews:
        if blank := _came_blank(review):
            done = sum(one in labelled for one in blank) / len(blank)
            ahead.update(
                [one for one in review.prefilled if one in labelled][round(done * len(review.prefilled)) :]
            )
    return ahead


def about_fairness(reviews: Collection[Review], labelled: Collection[str]) -> list[str]:
    """Warnings. `labelled` has the ids of the rows with a label."""
    warnings = []
    if ahead := ahead_of_labeller(reviews, labelled):
        warnings.append(
            f"{len(ahead):,} audit rows that came with a label test nothing until more of the blank ones "
            "are filled in, since alone they are no fair sample"
        )
    if lean := _lean_of_skipped(reviews, labelled):
        were, look = ("less", "better") if lean < 0 else ("more", "worse")
        warnings.append(
            f"the labelled audit rows are no fair sample: the model was clearly {were} sure of those without "
            f"a label, so figures and promises may look {look} than they are; label the rest"
        )
    return warnings


def check_not_drawn(
    log: LogFolder, model: str, records: Collection[Record], answers: int, source: str
) -> None:
    """A review's file that has lost its ids passes for late labels, and its learning rows for a fair sample.

    records: those that have late labels, of `answers` in the log.
    """
    versions, reviews = {one["version"] for one in records}, reviews_of(log, model)
    rows = (row for review in reviews for row in review.rows.items())
    drawn = {answer_of(record): key for key, record in rows if record["version"] in versions}
    ids = [drawn.get(answer_of(one), "") for one in records]
    if not (all(ids) and any(one.startswith("learning") for one in ids)):
        return
    if min(len(drawn) / answers, 1.0) ** len(ids) < _BY_CHANCE:
        problem = (
            f"a review drew all these rows, some for being hard, but the file has no ids in {ID_COLUMN!r}"
        )
        raise DataFileError(source, None, problem, "restore that column, which tells the two samples apart")


def _came_blank(review: Review) -> list[str]:
    prefilled = set(review.prefilled)
    return [one for one in review.rows if one.startswith("audit") and one not in prefilled]


def _lean_of_skipped(reviews: Iterable[Review], labelled: Collection[str]) -> float:
    """Below 0 if the model was less sure of the rows without a label, and 0 if chance explains it.

    A rank-sum test. Ranks are within a review and a version, since those differ in how sure they are.
    """
    strata: defaultdict[tuple[str, int], list[tuple[bool, float, bool]]] = defaultdict(list)
    for review in reviews:
        for one in _came_blank(review):
            record = review.rows[one]
            strata[review.name, record["version"]].append((*sureness(record), one not in labelled))
    lean = variance = 0.0
    for rows in map(np.array, strata.values()):
        if 0 < (skipped := rows[:, 2].sum()) < (count := len(rows)):
            _, places, ties = np.unique(rows[:, :2], axis=0, return_inverse=True, return_counts=True)
            ranks = ((np.cumsum(ties) - ties / 2) / count - 0.5)[places.ravel()]
            lean += ranks @ rows[:, 2]
            variance += ranks.var() * skipped * (count - skipped) / (count - 1)
    return lean if variance and math.erfc(abs(lean) / math.sqrt(2 * variance)) < _BY_CHANCE else 0.0
