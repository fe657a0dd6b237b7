"""A candidate beside a baseline on labelled rows: what differs, how surely, and on which rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np

from svmcore.answers.columns import Column, columns_of
from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction, differing_rows, task_of
from svmcore.base.arrays import BoolArray, IntArray
from svmcore.base.messages import listed, shown
from svmcore.errors import InputError, InvalidFieldError
from svmcore.evaluation import paired, unpaired
from svmcore.evaluation.intervals import MIN_APPROXIMATE_ROWS, Interval
from svmcore.evaluation.outcomes import Outcomes, true_labels
from svmcore.evaluation.tallies import Tally, class_tallies, label_tallies, resampled, value_tallies
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import class_named

MAX_CONFIDENCE = 0.99  # Beyond it, too few resamples lie outside the interval to place its ends.
OF_A_CLASS = ("recall", "precision", "missed")
"""These are named FIGURE:LABEL."""
_ERROR_SHARES = ("error_when_answered", "out_of_scope_answered", "missed")
_GOOD_SHARES = ("accuracy", "micro_f1", "macro_f1", "recall", "precision")
_COVERAGES = ("coverage", "in_scope_coverage", "set_coverage", "interval_coverage")
_HIGHER_IS_BETTER = (*_GOOD_SHARES, *_COVERAGES)
METRICS = (
    *_HIGHER_IS_BETTER,
    *_ERROR_SHARES,
    "set_size",
    "log_loss",
    "brier",
    "rmse",
    "mae",
    "interval_mean_width",
)


def is_share(metric: str) -> bool:
    return _figure(metric) in (*_HIGHER_IS_BETTER, *_ERROR_SHARES)


def _figure(metric: str) -> str:
    return metric.partition(":")[0]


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
    method: Literal["score", "melded", "bootstrap", "newcombe"]
    p_value: float | None
    """For shares of rows: McNemar's exact test, or Fisher's if the rows are not paired."""
    higher_is_better: bool

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """`interval`, turned so that more is better."""
        if self.interval is None or self.higher_is_better:
            return self.interval
        return -self.interval[1], -self.interval[0]


@dataclass(frozen=True, slots=True, kw_only=True)
class GateResult:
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
        if self.metric is not None and self.metric not in METRICS and _figure(self.metric) not in OF_A_CLASS:
            names = ", ".join(f"{name}:LABEL" if name in OF_A_CLASS else name for name in METRICS)
            raise InvalidFieldError("metric", f"got {self.metric!r}", f"use {names}")
        if not 0.0 <= self.margin < math.inf:
            raise InvalidFieldError("margin", f"got {self.margin}", "use a finite number of 0 or more")

    def judge(self, differences: dict[str, Difference]) -> GateResult:
        metric = self.metric or next(iter(differences))
        if metric not in differences:
            problem = f"these two models do not both have {metric}"
            raise InvalidFieldError("metric", problem, f"use {', '.join(differences)}")
        if is_share(metric) and self.margin >= 1.0:
            problem = f"{metric} is a share, so anything would pass at {self.margin:g}"
            raise InvalidFieldError("margin", problem, "write 0.01 for one percentage point")
        gain = differences[metric].gain_interval
        loss = None if gain is None else 0.0 - gain[0]
        passed = loss is not None and loss < self.margin
        return GateResult(metric=metric, margin=self.margin, worst_loss=loss, passed=passed)


def gates_of(metrics: Sequence[str], margins: Sequence[float], specs: Sequence[ModelSpec]) -> list[Gate]:
    """One margin for all the metrics, or one each. A class is named as the models spell it."""
    if len(margins) > 1 and len(margins) != len(metrics):
        problem = f"got {len(margins)} margins for {len(metrics)} named metric{'s' * (len(metrics) != 1)}"
        raise InvalidFieldError("margin", problem, "give one for all, or one after each --metric")
    if not metrics:
        return [Gate(margin=margin) for margin in margins]
    each = margins if len(margins) > 1 else [margins[0] if margins else 0.0] * len(metrics)
    return [
        Gate(metric=_with_class(one, specs), margin=margin) for one, margin in zip(metrics, each, strict=True)
    ]


def _with_class(metric: str, specs: Sequence[ModelSpec]) -> str:
    figure, colon, label = metric.partition(":")
    if figure not in OF_A_CLASS:
        return metric
    if not (classes := list(dict.fromkeys(one for spec in specs for one in spec.classes))):
        raise InvalidFieldError("metric", f"a regression has no {figure}", "use rmse or mae")
    positives = {spec.positive_label for spec in specs}
    found = class_named(label, classes) if colon else positives.pop() if len(positives) == 1 else None
    if found is None:
        problem = (
            f"neither model has the class {shown(label)}" if colon else f"of which class is the {figure}?"
        )
        raise InvalidFieldError("metric", problem, f"write {figure}:LABEL, with one of {listed(classes)}")
    return f"{figure}:{found}"


def check_comparable(baseline: ModelSpec, candidate: ModelSpec, confidence: float, seed: int) -> None:
    if {baseline.task, candidate.task} != {"binary", "multiclass"} and baseline.task != candidate.task:
        raise InputError(f"a {baseline.task} and a {candidate.task} model have no figure in common")
    if not 0.5 <= confidence <= MAX_CONFIDENCE:
        raise InvalidFieldError("confidence", f"got {confidence}", f"use 0.5 to {MAX_CONFIDENCE}")
    if seed < 0:
        raise InvalidFieldError("seed", f"got {seed}", "use 0 or more")


def compare(
    baseline: Answered,
    candidate: Answered,
    *,
    metrics: Sequence[str] = (),
    units: IntArray | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> dict[str, Difference]:
    """The figures that both models have, the task's main one first. Intervals are two-sided.

    Of the figures of a class, it gives those among `metrics`, and with two classes recall and precision.
    `units` has the same number for copies of a row.
    """
    check_comparable(baseline.spec, candidate.spec, confidence, seed)
    if len({len(of) for side in (baseline, candidate) for of in (side.prediction, side.labels)}) != 1:
        raise InputError("the two models must answer the same rows, each with a label")
    pairs = _shared_tallies(baseline, candidate, metrics)
    rest = {name: pair for name, pair in pairs.items() if pair[0].kind not in ("share", "precision")}
    intervals = _bootstrap(rest, units, confidence, seed)
    differences = {}
    for name, (old, new) in pairs.items():
        interval, p_value, before, after = intervals.get(name), None, old.value(), new.value()
        difference = None if before is None or after is None else after - before
        if difference is not None and old.kind == "share":
            moves = new.table[:, 0] - old.table[:, 0]
            times = _times_copied(units, moves != 0, old.table[:, 1] > 0)
            gained, lost, rows = (of.sum() / times for of in (moves > 0, moves < 0, old.table[:, 1]))
            interval = paired.share_interval(gained, lost, rows, confidence)
            p_value = paired.mcnemar_p_value(round(gained), round(lost))
        elif difference is not None and old.kind == "precision":
            chosen = old.table[:, 1] > 0, new.table[:, 1] > 0
            times = _times_copied(units, *chosen, chosen[0] != chosen[1])
            interval = paired.precision_interval(old.table, new.table, confidence, seed, times)
        differences[name] = Difference(
            baseline=before,
            candidate=after,
            difference=difference,
            interval=interval,
            method="bootstrap" if name in rest else "score" if old.kind == "share" else "melded",
            p_value=p_value,
            higher_is_better=_figure(name) in _HIGHER_IS_BETTER,
        )
    return differences


def compare_unpaired(
    baseline: Answered,
    candidate: Answered,
    *,
    metrics: Sequence[str] = (),
    units: Sequence[IntArray | None] = (None, None),
    confidence: float = 0.95,
    seed: int = 0,
) -> dict[str, Difference]:
    """As `compare`, where each model answered other rows of the same traffic. `units` are each side's."""
    check_comparable(baseline.spec, candidate.spec, confidence, seed)
    differences = {}
    for name, pair in _shared_tallies(baseline, candidate, metrics).items():
        old, new = (tally.by_unit(own) for tally, own in zip(pair, units, strict=True))
        before, after, difference, interval, p_value = old.value(), new.value(), None, None, None
        if before is not None and after is not None:
            difference = after - before
            old_ends, new_ends = (unpaired.own_interval(one, confidence, seed) for one in (old, new))
            if old_ends and new_ends:
                interval = unpaired.difference_interval(before, old_ends, after, new_ends)
            if old.kind == "share":
                p_value = unpaired.fisher_p_value(old, new)
        differences[name] = Difference(
            baseline=before,
            candidate=after,
            difference=difference,
            interval=interval,
            method="bootstrap" if old.kind == "other" else "newcombe",
            p_value=p_value,
            higher_is_better=_figure(name) in _HIGHER_IS_BETTER,
        )
    return differences


def with_shared_scope(spec: ModelSpec, other: ModelSpec) -> ModelSpec:
    """Rows that are out of scope for one model are so for the other, unless it has a class for them."""
    if spec.out_of_scope or not other.out_of_scope or class_named(other.out_of_scope, spec.classes):
        return spec
    return spec.model_copy(update={"out_of_scope": other.out_of_scope})


def _shared_tallies(
    baseline: Answered, candidate: Answered, metrics: Sequence[str]
) -> dict[str, tuple[Tally, Tally]]:
    first, second = _tallies(baseline, candidate, metrics)
    if baseline.spec.task != candidate.spec.task:  # It is scaled differently for two classes.
        first.pop("brier", None)
    return {
        name: (first[name], second[name]) for name in first if name in second and _figure(name) in METRICS
    }


def _tallies(baseline: Answered, candidate: Answered, metrics: Sequence[str]) -> list[dict[str, Tally]]:
    sides = (baseline, candidate.spec), (candidate, baseline.spec)
    if baseline.spec.task == "regression":
        return [value_tallies(side.prediction, true_labels(side.labels, side.spec)) for side, _ in sides]
    two = baseline.spec.classes[::-1] if baseline.spec.positive_label else ()
    named = [f"{figure}:{label}" for label in two for figure in ("recall", "precision")]
    named += [metric for metric in metrics if _figure(metric) in OF_A_CLASS]
    tallies = []
    for side, other in sides:
        outcomes = Outcomes.of(side.prediction, side.labels, with_shared_scope(side.spec, other))
        inside = outcomes.in_scope
        if other.out_of_scope:
            inside = inside & [label != other.out_of_scope for label in true_labels(side.labels, other)]
        tallies.append(
            label_tallies(outcomes, other.classes, inside)
            | {name: class_tallies(outcomes, name.partition(":")[2], inside)[_figure(name)] for name in named}
        )
    return tallies


def _times_copied(units: IntArray | None, *sets: BoolArray) -> float:
    """The most that copies multiply the variance of a count over these sets of rows: Kish's factor."""
    if units is None:
        return 1.0
    return max(1.0, *(float((np.bincount(units[of]) ** 2).sum() / max(1, of.sum())) for of in sets))


def _bootstrap(
    pairs: dict[str, tuple[Tally, Tally]], units: IntArray | None, confidence: float, seed: int
) -> dict[str, Interval | None]:
    tallies = [tally.by_unit(units) for pair in pairs.values() for tally in pair]
    if tallies[0].table.shape[0] < MIN_APPROXIMATE_ROWS:
        return {}
    figures = resampled(tallies, seed)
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
