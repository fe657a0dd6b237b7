"""What machines said about rows that they did not train on, in the form that calibration and search need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray
from svmcore.model.spec import Voting
from svmcore.model.voting import Election, pairs
from svmcore.training.targets import Targets


@dataclass(frozen=True, slots=True)
class HeldOut:
    scores: FloatArray
    """Rows by machines. For multiclass, which has too many to keep, one column: the winner's score."""
    winners: IntArray | None = None
    """Multiclass: the class that won the vote."""
    margins: FloatArray | None = None
    """Multiclass: rows by classes, the signed margin of the row's true class over each other one.

    For one-vs-rest, each class's own machine's score.
    """
    affinities: FloatArray | None = None
    """Multiclass: as `Election.affinities`."""

    @classmethod
    def of(
        cls, score_chunks: Iterable[FloatArray], targets: Targets, voting: Voting | None = None
    ) -> "HeldOut":
        """From the machines' scores for consecutive pieces of the rows that `targets` describe."""
        if targets.task != "multiclass":
            return cls(np.concatenate(list(score_chunks)))
        count, parts, at = len(targets.classes), [], 0
        voting = voting or Voting()
        elect, (first, second) = Election(voting, count), pairs(count)
        machine, sign = np.zeros((count, count), np.int64), np.zeros((count, count))
        machine[first, second] = machine[second, first] = np.arange(first.size)
        sign[first, second], sign[second, first] = 1.0, -1.0
        for scores in score_chunks:
            truth, (winners, class_scores) = targets.values[at : at + len(scores)], elect(scores)
            margins = scores
            if voting.strategy == "one-vs-one":
                margins = np.take_along_axis(scores, machine[truth], axis=1) * sign[truth]
            best = np.take_along_axis(class_scores, winners[:, None], axis=1)
            parts.append(cls(best, winners, margins, elect.affinities(scores, winners)))
            at += len(scores)
        return cls.joined(parts, np.arange(at))

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"], rows: IntArray) -> "HeldOut":
        """`parts` end to end describe `rows`, a permutation; the result is in row order."""
        columns: list[Any] = [[getattr(part, one.name) for part in parts] for one in fields(cls)]
        columns = [None if own[0] is None else np.concatenate(own) for own in columns]
        return cls(*columns).take(np.argsort(rows))

    def take(self, rows: Array) -> "HeldOut":
        columns = {one.name: getattr(self, one.name) for one in fields(self)}
        return replace(self, **{name: own[rows] for name, own in columns.items() if own is not None})
