"""What machines said about rows that they did not train on, in the form that calibration and search need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.model.spec import MAX_PAIRED_CLASSES, Voting
from svmcore.model.voting import Election, margins_over_others
from svmcore.training.machines.contenders import pick_contenders
from svmcore.training.targets import Targets

_WHOLE_CELLS, _WHOLE_ROWS = 2**23, 20_000


@dataclass(frozen=True, slots=True)
class HeldOut:
    scores: FloatArray
    """Rows by machines. For multiclass, which has too many to keep, one column: the winner's score."""
    winners: IntArray | None = None
    """Multiclass: the class that won the vote."""
    margins: FloatArray | None = None
    """Multiclass: rows by classes, the signed margin of the row's true class over each other one.

    For one-vs-rest, each class's own machine's score. None if the classes are too many for curves.
    """
    affinities: FloatArray | None = None
    """Multiclass: as `Election.affinities`."""
    contenders: IntArray | None = None
    """Multiclass: as `pick_contenders`."""
    measures: FloatArray | None = None
    """Multiclass: the contenders' part of `Election.measures`."""
    whole_rows: Array | None = None
    """Multiclass: objects. Every machine's score for each row of a sample, and None for the other rows."""

    @classmethod
    def of(
        cls,
        score_chunks: Iterable[FloatArray],
        targets: Targets,
        voting: Voting | None = None,
        sampled: BoolArray | None = None,
    ) -> "HeldOut":
        """From the machines' scores for consecutive pieces of the rows that `targets` describe.

        sampled: these rows' part of `sample_whole_rows`, if they are part of a larger set.
        """
        if targets.task != "multiclass":
            return cls(np.concatenate(list(score_chunks)))
        count, parts, at = len(targets.classes), [], 0
        voting = voting or Voting()
        elect, paired = Election(voting, count), voting.strategy == "one-vs-one"
        for scores in score_chunks:
            if sampled is None:
                sampled = sample_whole_rows(len(targets.values), scores.shape[1])
            some, at = slice(at, at + len(scores)), at + len(scores)
            truth, (winners, class_scores) = targets.values[some], elect(scores)
            margins = margins_over_others(scores, truth, count) if paired else scores
            kept = np.flatnonzero(sampled[some])
            part = cls.of_election(
                truth,
                winners,
                class_scores=class_scores,
                margins=margins if count <= MAX_PAIRED_CLASSES else None,
                affinities=elect.affinities(scores, winners),
                measures=elect.measures(scores),
                whole_scores=dict(zip(kept.tolist(), scores[kept], strict=True)),
            )
            parts.append(part)
        return cls.joined(parts, np.arange(at))

    @classmethod
    def of_election(
        cls,
        truth: IntArray,
        winners: IntArray,
        *,
        class_scores: FloatArray,
        margins: FloatArray | None,
        affinities: FloatArray,
        measures: FloatArray,
        whole_scores: Mapping[int, FloatArray],
    ) -> "HeldOut":
        """From what an `Election` says of every class. `whole_scores` go by row, for the sampled ones."""
        contenders, whole_rows = pick_contenders(class_scores, truth), np.full(truth.size, None)
        for row, own in whole_scores.items():
            whole_rows[row] = own
        return cls(
            scores=np.take_along_axis(class_scores, winners[:, None], axis=1),
            winners=winners,
            margins=margins,
            affinities=affinities,
            contenders=contenders,
            measures=np.take_along_axis(measures, contenders[:, None], axis=2),
            whole_rows=whole_rows,
        )

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"], rows: IntArray) -> "HeldOut":
        """`parts` end to end describe `rows`, a permutation; the result is in row order."""
        columns: list[Any] = [[getattr(part, one.name) for part in parts] for one in fields(cls)]
        columns = [None if own[0] is None else np.concatenate(own) for own in columns]
        return cls(*columns).take(np.argsort(rows))

    def take(self, rows: Array) -> "HeldOut":
        columns = {one.name: getattr(self, one.name) for one in fields(self)}
        return replace(self, **{name: own[rows] for name, own in columns.items() if own is not None})


def sample_whole_rows(row_count: int, machine_count: int) -> BoolArray:
    """As many rows as can keep all their scores, by which the machines' curves are judged."""
    return (
        np.random.default_rng(0).random(row_count)
        < min(_WHOLE_CELLS / machine_count, _WHOLE_ROWS) / row_count
    )
