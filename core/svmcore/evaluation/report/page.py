"""The report: what goes on the page, and writing it."""

import os
from collections.abc import Collection, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib.style
from jinja2 import Environment, StrictUndefined

from svmcore.answers.prediction import Prediction
from svmcore.answers.tasks import ANSWERS_NO
from svmcore.data.writers import replacing
from svmcore.errors import InvalidFieldError
from svmcore.evaluation.classification import Evaluation
from svmcore.evaluation.outcomes import Outcomes
from svmcore.evaluation.regression import RegressionEvaluation
from svmcore.evaluation.report import heat_maps, tables
from svmcore.evaluation.report.class_charts import class_charts
from svmcore.evaluation.report.value_charts import value_charts
from svmcore.model.spec import ModelSpec
from svmcore.rows.labels import read_labels


def write_report(
    path: str | os.PathLike[str],
    *,
    title: str,
    spec: ModelSpec,
    prediction: Prediction,
    labels: Collection[Any],
    evaluation: Evaluation | RegressionEvaluation,
    baseline: Evaluation | RegressionEvaluation | None = None,
) -> None:
    """Write one HTML page that needs no network and no script. A failure leaves `path` as it was.

    `evaluation` is what `evaluate` gave for `prediction` and `labels`; `baseline` is the same for
    logistic regression.
    """
    lead: list[tables.Grid] = []
    details: list[tables.Grid] = []
    closing: list[tables.Grid] = []
    with matplotlib.style.context("default"):  # Whatever the user's matplotlibrc says.
        if isinstance(evaluation, RegressionEvaluation):
            charts = list(value_charts(read_labels(labels, spec.task, ()), spec, prediction))
        else:
            outcomes = Outcomes.of(prediction, labels, spec)
            charts = list(class_charts(outcomes, spec, prediction, evaluation))
            details += heat_maps.confusion(outcomes, spec)
            closing.append(tables.per_class(evaluation, topics=spec.task == "multilabel"))
            if spec.guarantee and prediction.certified:
                lead.append(tables.promises(spec.guarantee, evaluation))
    if prediction.reasons is not None:
        lead.append(tables.unfamiliar(prediction.reasons))
    if spec.training and spec.training.search:
        details += heat_maps.tuning(spec.training.search)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        title=title,
        task=spec.task,
        facts=list(_facts(spec, prediction)),
        warnings=list(_warnings(spec, prediction, evaluation)),
        figures=list(tables.figures(evaluation, baseline)),
        lead=lead,
        charts=charts,
        details=details + closing,
    )
    try:
        with replacing(Path(path)) as partial:
            partial.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        problem = f"cannot write {os.fspath(path)!r} ({error.strerror})"
        raise InvalidFieldError("report", problem, "name a file in a folder that you can write to") from None


def _facts(spec: ModelSpec, prediction: Prediction) -> Iterator[tuple[str, str]]:
    yield "task", spec.task
    yield "rows evaluated", f"{len(prediction):,}"
    if spec.positive_label is not None:
        yield "positive class", spec.positive_label
    elif spec.classes:
        yield "topics" if spec.task == "multilabel" else "classes", f"{len(spec.classes):,}"
    yield "kernel", spec.kernel.kind
    parameters = {name: getattr(spec.kernel, name, None) for name in ("gamma", "degree", "coef0")}
    if record := spec.training:
        parameters |= {"C": record.c, "nu": record.nu, "epsilon": record.epsilon}
    yield from ((name, f"{value:.4g}") for name, value in parameters.items() if value is not None)
    if record:
        yield "rows trained on", f"{record.rows:,}"
    bounds = {prediction.bounds} if prediction.bounds else set(prediction.class_bounds)
    if len(bounds) > 1:
        yield "bounds", "by topic"
    elif bounds:
        (one,) = bounds
        yield "yes", f"above {one.yes_above:.4g}" if one.yes_above < float("inf") else "never"
        if spec.task in ANSWERS_NO:
            yield "no", f"below {one.no_below:.4g}" if one.no_below > -float("inf") else "never"


def _warnings(
    spec: ModelSpec, prediction: Prediction, evaluation: Evaluation | RegressionEvaluation
) -> Iterator[str]:
    yield from evaluation.warnings
    if spec.guarantee and not prediction.certified:
        yield "the certified bounds were replaced, so these answers carry no guarantee"
    if spec.training:
        yield from (f"in training: {warning}" for warning in spec.training.warnings)
