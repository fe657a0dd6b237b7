"""A candidate beside a baseline on the same labelled rows: what differs, how surely, and on which rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np

from svmcore.answers.columns import Column, columns_of
from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction, differing_rows, task_of
from svmcore.base.arrays import IntArray
from svmcore.errors import InputError, InvalidFieldError
from svmcore.evaluation import paired
from svmcore.evaluation.outcomes import Outcomes
from svmcore.evaluation.tallies import Tally, label_tallies, value_tallies
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import read_labels

MIN_BOOTSTRAP_ROWS = 30
MAX_CONFIDENCE = 0.99  # Beyond it, too few resamples lie outside the interval to place its ends.
SHARES = ("accuracy", "micro_f1", "macro_f1", "coverage", "error_when_answered", "interval_coverage")
METRICS = (*SHARES, "log_loss", "brier", "rmse", "mae", "interval_mean_width")
_HIGHER_IS_BETTER = frozenset(SHARES) - {"error_when_answered"}


@dataclass(frozen=True, slots=True)
class Answered:
    """One model's answers, and the true labels, given as for training."""

    spec: ModelSpec
    prediction: Prediction
    labels: Sequence[Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Difference:
    """One figure. None stands for what these rows cannot tell."""

    baseline: float | None
    candidate: float | None
    difference: float | None
    """The candidate's, less the baseline's."""
    interval: tuple[float, float] | None
    method: Literal["score", "bootstrap"]
    p_value: float | None
    """McNemar's exact test, for shares of rows."""
    higher_is_better: bool

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """`interval`, turned so that more is better."""
        if self.interval is None or self.higher_is_better:
            return self.interval
        return -self.interval[1], -self.interval[0]


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    metric: str
    margin: float
    worst_loss: float | None
    """The most that the candidate may be worse by, within the interval. Negative if it is surely better."""
    passed: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Gate:
    """Non-inferiority: the interval must rule out that the candidate is worse by `margin` or more."""

    metric: str | None = None
    """The default is the task's first: accuracy, micro F1 or RMSE."""
    margin: float = 0.0

    def __post_init__(self) -> None:
        if self.metric not in (None, *METRICS):
            raise InvalidFieldError("metric", f"got {self.metric!r}", f"use {', '.join(METRICS)}")
        if not 0.0 <= self.margin < math.inf:
            raise InvalidFieldError("margin", f"got {self.margin}", "use a finite number of 0 or more")

    def judge(self, differences: dict[str, Difference]) -> Verdict:
        metric = self.metric or next(iter(differences))
        if metric not in differences:
            problem = f"these two models do not both have {metric}"
            raise InvalidFieldError("metric", problem, f"use {', '.join(differences)}")
        if metric in SHARES and self.margin >= 1.0:
            problem = f"{metric} is a share, so anything would pass at {self.margin:g}"
            raise InvalidFieldError("margin", problem, "write 0.01 for one percentage point")
        gain = differences[metric].gain_interval
        loss = None if gain is None else 0.0 - gain[0]
        passed = loss is not None and loss < self.margin
        return Verdict(metric=metric, margin=self.margin, worst_loss=loss, passed=passed)


def check_comparable(baseline: ModelSpec, candidate: ModelSpec, confidence: float, seed: int) -> None:
    if {baseline.task, candidate.task} != {"binary", "multiclass"} and baseline.task != candidate.task:
        raise InputError(f"a {baseline.task} and a {candidate.task} model have no figure in common")
    if not 0.5 <= confidence <= MAX_CONFIDENCE:
        raise InvalidFieldError("confidence", f"got {confidence}", f"use 0.5 to {MAX_CONFIDENCE}")
    if seed < 0:
        raise InvalidFieldError("seed", f"got {seed}", "use 0 or more")


def compare(
    baseline: Answered, candidate: Answered, *, confidence: float = 0.95, seed: int = 0
) -> dict[str, Difference]:
    """The figures that both models have, the task's main one first. Intervals are two-sided."""
    check_comparable(baseline.spec, candidate.spec, confidence, seed)
    if len({len(of) for side in (baseline, candidate) for of in (side.prediction, side.labels)}) != 1:
        raise InputError("the two models must answer the same rows, each with a label")
    first, second = _tallies(baseline, candidate.spec), _tallies(candidate, baseline.spec)
    if baseline.spec.task != candidate.spec.task:  # It is scaled differently for two classes.
        first.pop("brier", None)
    pairs = {name: (first[name], second[name]) for name in first if name in second}
    resampled = {name: pair for name, pair in pairs.items() if not pair[0].is_share}
    intervals = _bootstrap(resampled, confidence, seed) if len(baseline.labels) >= MIN_BOOTSTRAP_ROWS else {}
    differences = {}
    for name, (old, new) in pairs.items():
        interval, p_value, before, after = intervals.get(name), None, old.value(), new.value()
        if old.is_share:
            moves = new.table[:, 0] - old.table[:, 0]
            gained, lost = int((moves > 0).sum()), int((moves < 0).sum())
            interval = paired.share_interval(gained, lost, moves.size, confidence)
            p_value = paired.mcnemar_p_value(gained, lost)
        differences[name] = Difference(
            baseline=before,
            candidate=after,
            difference=None if before is None or after is None else after - before,
            interval=interval,
            method="score" if old.is_share else "bootstrap",
            p_value=p_value,
            higher_is_better=name in _HIGHER_IS_BETTER,
        )
    return differences


def _tallies(side: Answered, other: ModelSpec) -> dict[str, Tally]:
    if side.spec.task == "regression":
        return value_tallies(side.prediction, read_labels(side.labels, side.spec.task, ()))
    return label_tallies(Outcomes.of(side.prediction, side.labels, side.spec), other.classes)


def _bootstrap(
    pairs: dict[str, tuple[Tally, Tally]], confidence: float, seed: int
) -> dict[str, tuple[float, float] | None]:
    tallies = [tally for pair in pairs.values() for tally in pair]
    figures = np.hstack(
        [
            np.array([tally.figure(own) for tally, own in zip(tallies, sums, strict=True)])
            for sums in paired.resampled_sums([tally.table for tally in tallies], seed)
        ]
    )
    differences = zip(pairs, figures[1::2] - figures[::2], strict=True)
    return {name: paired.percentile_interval(own, confidence) for name, own in differences}


def flipped_rows(baseline: Prediction, candidate: Prediction) -> IntArray:
    """The rows whose label, topics or decision differ. A value flips if it leaves the baseline's interval."""
    if candidate.values is not None:
        if baseline.lower is None or baseline.upper is None:
            return np.empty(0, np.int64)
        return np.flatnonzero((candidate.values < baseline.lower) | (candidate.values > baseline.upper))
    differ = [differing_rows(baseline, candidate, column) for column in _flipping(candidate)]
    return np.flatnonzero(np.any(differ, axis=0))


def answer_at(prediction: Prediction, row: int) -> dict[str, Any]:
    """What a flip shows of one model. Of many topics, it lists those selected and those undecided."""
    answer = {}
    for column in _flipping(prediction):
        cells = getattr(prediction, column.name)[row : row + 1]
        if not column.by_class:
            answer[column.key] = column.spelled(cells).item()
        elif column.dtype is bool:
            answer[f"{column.key}s"] = list(compress(prediction.classes, cells[0]))
        else:
            answer["dont_know"] = list(compress(prediction.classes, cells[0] == Decision.DONT_KNOW))
    return answer


def _flipping(prediction: Prediction) -> list[Column]:
    return [column for column in columns_of(task_of(prediction)).values() if column.flips]
