"""`svmserve evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from svmcore.base.messages import listed
from svmcore.data.options import ReadOptions
from svmcore.errors import InvalidFieldError
from svmcore.evaluation.figures import FIGURES
from svmserve.cli.common import CommonOptions, DataArgument, ModelArgument, TOption
from svmserve.cli.flags.declared import with_flags
from svmserve.cli.printing import note, percent, print_json, print_table, say, warn

if TYPE_CHECKING:
    from svmcore.answers.decisions import Override
    from svmcore.evaluation.classification import Evaluation
    from svmcore.evaluation.measured import Measured
    from svmcore.evaluation.regression import RegressionEvaluation
    from svmcore.model.model import Model
    from svmcore.store.repository import StoredModel

_SHOWN_CLASSES = 30


@with_flags()
def evaluate(
    model: ModelArgument,
    data: DataArgument,
    t: TOption = None,
    baseline: Annotated[
        str | None,
        Option(metavar="TRAINING_FILE", help="Also show L2 logistic regression, fitted on this file."),
    ] = None,
    page: Annotated[
        Path | None,
        Option("--report", metavar="FILE.html", help="Also write a self-contained page of charts."),
    ] = None,
    decision_log: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Measure the answers that a server logged here. The data is then a table of request_id, "
            "row and label.",
        ),
    ] = None,
    *,
    options: ReadOptions,
    common: CommonOptions,
) -> None:
    """Measure a model on labelled rows."""
    from svmcore.answers.decisions import Override
    from svmcore.data.writers import check_destination
    from svmcore.evaluation.classification import Evaluation
    from svmcore.evaluation.promises import compare_promises
    from svmserve.cli.render.summary import describe_bounds

    override = Override.of(t=t)
    if page:
        check_destination(page, filter(None, (data, baseline)), "page")
    if decision_log and (override or baseline):
        problem = "the log holds answers that were already given, without their features"
        raise InvalidFieldError("t" if override else "baseline", problem, "leave it out, or --decision-log")
    stored = common.load(model)
    spec = stored.model.spec
    other = joined = None
    if decision_log:
        whole, shown, joined = _measure_logged(stored, data, options, decision_log)
    else:
        whole, other = _measure(stored.model, data, options, override, baseline)
        shown = whole
    certified = shown if shown and shown.prediction.certified else None
    prediction, result = whole.prediction, whole.result
    warn(*result.warnings)
    if page:
        from svmcore.data.source import source_name
        from svmcore.evaluation.report.page import write_report

        title = f"{stored.name}@{stored.version} on {Path(source_name(data)).name}"
        if shown is None:
            problem = "the page shows answers under the model's bounds, and these all had their callers'"
            raise InvalidFieldError("page", problem, "leave it out")
        if shown is not whole:
            title += ", without the answers under callers' bounds"
        write_report(
            page,
            title=title,
            spec=spec,
            prediction=shown.prediction,
            labels=shown.labels,
            evaluation=shown.result,
            baseline=other,
        )
        note(f"Wrote the report to {page}.")

    report: dict[str, Any] = {"name": stored.name, "version": stored.version, "task": spec.task}
    report |= {"positive_label": spec.positive_label, "certified": prediction.certified} | asdict(result)
    if spec.task == "regression":
        report["interval_level"] = spec.intervals.level if spec.intervals else None
    if spec.guarantee and certified and isinstance(certified.result, Evaluation):
        promises = compare_promises(spec.guarantee, certified.result)
        sides = {side: asdict(one) for side, one in promises.items()}
        report["guarantee"] = {"confidence": spec.guarantee.confidence, "sides": sides}
    elif spec.guarantee:
        cause = "the callers' own bounds replaced" if joined else "--t replaces"
        warn(f"{cause} the certified bounds, so these answers carry no guarantee")
    if joined:
        report["decision_log"] = joined
    if other:
        report["baseline"] = asdict(other)
    if common.as_json:
        print_json(report)
        return
    positive = f", positive class {spec.positive_label}" if spec.positive_label else ""
    say(f"{stored.name}@{stored.version}, {spec.task}{positive}")
    if joined:
        say(f"{joined['matched']:,} of its {joined['logged_answers']:,} logged answers have a label.")
    if bounds := describe_bounds([prediction.bounds] if prediction.bounds else prediction.class_bounds):
        say(bounds)
    _print_figures(report)
    if "guarantee" in report:
        _print_promises(report["guarantee"], per_topic=spec.task == "multilabel")
        if certified and certified is not whole:
            count = len(certified.labels)
            say(f"This counts the {count:,} certified answers alone; the others had their callers' bounds.")
    if isinstance(result, Evaluation):
        _print_classes(result, "topic" if spec.task == "multilabel" else "class")


def _measure(
    model: "Model", data: str, options: ReadOptions, override: "Override | None", baseline: str | None
) -> "tuple[Measured, Evaluation | RegressionEvaluation | None]":
    """The model's figures, and the baseline's."""
    from svmcore.data.files import read_for_model
    from svmcore.evaluation.measured import Measured, measure_file

    spec = model.spec
    if baseline is None:
        return measure_file(model, data, options, warn, override), None
    from svmcore.training.baseline import logistic_baseline

    dataset = read_for_model(data, spec, options)  # Only the baseline needs all the rows at once.
    measured = measure_file(model, data, options, warn, override, dataset)
    training = read_for_model(baseline, spec, options)
    warn(*training.warnings)
    with training.locating_errors():
        answers = logistic_baseline(model, training.rows, training.labels_for(spec.task), dataset.rows)
    return measured, Measured.of(spec, answers, measured.labels).result


def _measure_logged(
    stored: "StoredModel", data: str, options: ReadOptions, folder: Path
) -> "tuple[Measured, Measured | None, dict[str, int]]":
    """The figures of the answers with labels, of those among them under the model's bounds, and counts."""
    from svmcore.data.source import naming_errors
    from svmcore.evaluation.measured import Measured
    from svmcore.feedback.late_labels import join_labels

    spec, found = stored.model.spec, join_labels(folder, data, stored, options)
    warn(*found.warnings)
    with naming_errors(data):
        whole = Measured.of(spec, found.prediction, found.labels)
        own = whole if found.own_bounds else None
        if found.own_bounds and len(found.own_bounds[1]) < len(found.labels):
            own = Measured.of(spec, *found.own_bounds)
    certified = len(own.labels) if own and own.prediction.certified else 0
    return whole, own, found.counts | {"certified": certified}


def _print_figures(report: dict[str, Any]) -> None:
    columns = {"SVM": report} | ({"logistic regression": report["baseline"]} if "baseline" in report else {})
    say()
    print_table(
        ("", *columns),
        (
            (title, *("-" if of[key] is None else f"{of[key]:{form}}" for of in columns.values()))
            for key, (title, form) in ({"rows": ("rows", ",")} | FIGURES).items()
            if key in report
        ),
    )
    if report["task"] == "multilabel":
        say("Accuracy counts rows with exactly the right topics; answers and errors count row-topic pairs.")


def _print_promises(guarantee: dict[str, Any], *, per_topic: bool) -> None:
    say()
    scope = " for each topic" if per_topic else ""
    say(f"The guarantee{scope}, at {100 * guarantee['confidence']:g}% confidence, beside these rows:")
    sides = guarantee["sides"].items()
    print_table(
        ("answer", "promised error", "error here"),
        ((side, f"at most {100 * of['max_error']:g}%", percent(of["error"])) for side, of in sides),
    )
    for side, of in sides:
        if topics := of["topics_above"]:
            say(f"Topics above the promise for {side} ({len(topics):,}): {listed(topics)}")
    if any(of["topics_above"] or (of["error"] or 0.0) > of["max_error"] for _, of in sides):
        say("A few answers can exceed it by chance; many mean that these rows are unlike the certified ones.")


def _print_classes(result: "Evaluation", noun: str) -> None:
    classes = list(result.per_class.items())
    hidden = len(classes) - _SHOWN_CLASSES
    if hidden > 0:
        classes = sorted(classes, key=lambda item: -item[1].rows)[:_SHOWN_CLASSES]
    say()
    print_table(
        (noun, "rows", "precision", "recall", "F1", "break-even"),
        (
            (label, f"{of.rows:,}", *map(percent, (of.precision, of.recall, of.f1, of.break_even)))
            for label, of in classes
        ),
    )
    if hidden > 0:
        say(f"These are the {_SHOWN_CLASSES} largest; --json has the other {hidden:,} too.")
