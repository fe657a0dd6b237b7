"""The gates that stop a promotion: a broken promise, a silent model, or a candidate that may be worse."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from svmcore.base.messages import listed, shown
from svmcore.errors import InvalidFieldError
from svmcore.evaluation.classification import Evaluation
from svmcore.evaluation.comparison import METRICS, OF_A_CLASS, Difference, figure_of, is_share
from svmcore.evaluation.intervals import exact_interval
from svmcore.evaluation.verdicts import Verdict
from svmcore.evaluation.wording import most_pressing
from svmcore.model.coverage import is_far_fewer, measured_coverage
from svmcore.model.promises import where_value
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import class_named

_COVERAGES = ("in_scope_coverage", "coverage")  # To leave out-of-scope rows unanswered is no loss.
_COVERAGE_MARGIN = 0.05  # Two sound trainings find bounds that differ by about this much coverage.
_SILENT_SHARE, _SILENCE_ALPHA = 0.1, 0.001
_HANDFUL, _FOUND_SHARE = 100, 0.1


@dataclass(frozen=True, slots=True, kw_only=True)
class GateResult:
    metric: str
    margin: float
    worst_loss: float | None
    """The most that the candidate may be worse by, within the interval. Negative if it is surely better."""
    passed: bool

    @property
    def worst_case(self) -> str:
        """The result in words."""
        if self.worst_loss is None:
            return f"too few rows count towards {self.metric} to give it an interval"
        if self.worst_loss < 0.0:
            return f"{self.metric} is better by at least {-self.worst_loss:.4g}"
        return f"{self.metric} may be worse by up to {self.worst_loss:.4g}; the margin is {self.margin:g}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Gate:
    """Non-inferiority: the interval must rule out that the candidate is worse by `margin` or more."""

    metric: str | None = None
    """The default is the cost, if there are costs, or else the task's first: accuracy, micro F1 or RMSE."""
    margin: float = 0.0

    def __post_init__(self) -> None:
        if (
            self.metric is not None
            and self.metric not in METRICS
            and figure_of(self.metric) not in OF_A_CLASS
        ):
            names = ", ".join(f"{name}:LABEL" if name in OF_A_CLASS else name for name in METRICS)
            raise InvalidFieldError("metric", f"got {self.metric!r}", f"use {names}")

    def judge(self, differences: dict[str, Difference]) -> GateResult:
        metric = self.metric or next(iter(differences))
        if metric == "cost" and metric not in differences:
            raise InvalidFieldError("metric", "there are no costs to judge by", "give them with --cost")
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


def ungated_losses(differences: Mapping[str, Difference], gated: Collection[str]) -> Iterator[str]:
    """Warn of each class that surely does worse, since accuracy can rise while a rare class is lost."""
    if (cost := differences.get("cost")) and cost.interval and cost.interval[0] > 0.0:
        rise = f"the cost rises from {cost.baseline:.4g} to {cost.candidate:.4g}, and no gate covers it"
        yield f"{rise}; --metric cost adds one"
    for name, of in differences.items():
        if name not in gated and ":" in name and of.gain_interval and of.gain_interval[1] < 0.0:
            fall = f"{name} falls from {of.baseline:.1%} to {of.candidate:.1%}, and no gate covers it"
            yield f"{fall}; --metric {shlex.quote(name)} adds one"


def lost_class(differences: Mapping[str, Difference], gated: Collection[str]) -> str | None:
    """Name a class without a gate of its own whose recall surely falls, and to under half."""
    for name, of in differences.items():
        if figure_of(name) != "recall" or name in gated or of.baseline is None or of.candidate is None:
            continue
        if of.interval and of.interval[1] < 0.0 and is_far_fewer(of.baseline, of.candidate):
            return f"{name} falls from {of.baseline:.1%} to {of.candidate:.1%}"
    return None


def coverage_failure(
    differences: Mapping[str, Difference], gates: Sequence[GateResult], *, priced: bool = False
) -> str | None:
    """Why the candidate answers too few rows, unless a gate on coverage has said how few will do.

    Accuracy judges labels, which a model gives even when it answers nothing. This guard fails only on
    evidence of a loss, so that it asks for no more rows than the gates that were chosen.

    priced: whether a gate on the cost charges for each don't know. Only silence then fails.
    """
    name = next((one for one in _COVERAGES if one in differences), None)
    if name is None or any(gate.metric in _COVERAGES for gate in gates):
        return None
    of = differences[name]
    if of.baseline is None or of.candidate is None:
        return None
    margin = max(_COVERAGE_MARGIN, min((gate.margin for gate in gates if is_share(gate.metric)), default=0.0))
    if not priced and (is_far_fewer(of.baseline, of.candidate) or (of.interval and of.interval[1] < -margin)):
        return f"{name} falls from {of.baseline:.1%} to {of.candidate:.1%} (--metric {name} sets its margin)"
    if not of.candidate:
        return "it answers none of the rows"
    return None


def evaluation_failure(
    title: str,
    spec: ModelSpec,
    figures: Evaluation,
    join_counts: Mapping[str, int] | None,
    warn: Callable[[str], None],
) -> str | None:
    """Why the model called `title` fails the gate of `evaluate`, or None.

    join_counts: how the labels matched the decision log, if the answers came from it.
    """
    verdicts = figures.promises
    if (
        failure := broken_promise(title, verdicts)
        or silence(title, spec, figures)
        or lost_subgroups(title, verdicts)
    ):
        return failure
    if unsettled := sum(one.verdict == "too_few_rows" for one in verdicts):
        if join_counts and (failure := _lost_labels(title, join_counts)):
            return failure
        warn(
            f"{unsettled:,} of {len(verdicts):,} promises had too few rows to tell, which alone fails no gate"
        )
    return None


def _lost_labels(title: str, counts: Mapping[str, int]) -> str | None:
    """Say so if only a handful of the labels found an answer, as when the log was pruned before they came."""
    lost, matched = counts["labels_without_answer"], counts["matched"]
    found = matched + counts["labels_of_other_versions"]
    if found >= _HANDFUL or found >= _FOUND_SHARE * lost:
        return None
    return (
        f"{title} cannot be tested, and so fails the gate: {lost:,} labels match no logged answer, and the "
        f"{matched:,} that do are too few; keep the log until its labels come, and check their request ids"
    )


def silence(title: str, spec: ModelSpec, figures: Evaluation | None = None) -> str | None:
    """Say so if the model keeps its promises by answering nothing, or next to nothing.

    That is so if it answered none of its test rows, and none of these; or if it answers under a tenth of the
    share that it did then, and surely less than that share. A few rows may all get don't know by chance.
    """
    expected, rows, found = measured_coverage(spec), 0, 0.0
    if figures is not None:
        rows = figures.rows - figures.out_of_scope_rows
        found = (figures.in_scope_coverage if figures.out_of_scope_rows else figures.coverage) or 0.0
    if expected == 0.0 and not found:
        return f"{title} answers nothing, so it keeps its promises in name only"
    expected = 1.0 if expected is None else expected
    if not rows or found >= _SILENT_SHARE * expected:
        return None
    if exact_interval(found * rows, rows, _SILENCE_ALPHA)[1] >= expected:
        return None
    share = f"only {found:.1%}" if found else "none"
    return f"{title} answers {share} of these {rows:,} rows, so it keeps its promises in name only"


def broken_promise(title: str, verdicts: Sequence[Verdict]) -> str | None:
    """Name the promise that the model called `title` breaks worst, if it breaks any."""
    if broken := most_pressing([one for one in verdicts if one.verdict == "broken"]):
        first, more = broken[0], f", and {len(broken) - 1:,} more" if len(broken) > 1 else ""
        where = "" if first.subgroup is None else f" {where_value(first.for_each, first.subgroup)}"
        seen = f"{first.failures:,} of {first.rows:,}{where}"
        return f'{title} breaks its promise "{first.statement}", with {seen}{more}'
    return None


def lost_subgroups(title: str, verdicts: Sequence[Verdict]) -> str | None:
    """Say so if the rows lack the values for each of which the model called `title` makes its promises."""
    if (first := next((one for one in verdicts if one.lacks_subgroups), None)) is None:
        return None
    return f'{title} cannot be tested, since the rows lack the values that "{first.statement}" speaks of'
