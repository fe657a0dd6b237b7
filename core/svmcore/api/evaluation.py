"""The job of measuring a model on labelled rows, and testing its promises."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from svmcore.api.arguments import NOTHING_APART, GivenApart, check_model, split_keywords
from svmcore.api.reporting import Warn, reporting
from svmcore.base.progress import Progress, silent
from svmcore.data.options import ReadOptions
from svmcore.errors import GateError, InvalidFieldError
from svmcore.evaluation.options import EvaluateOptions
from svmcore.evaluation.results import EvaluationRun

if TYPE_CHECKING:
    from svmcore.answers.decisions import Override
    from svmcore.evaluation.classification import Evaluation
    from svmcore.evaluation.regression import RegressionEvaluation
    from svmcore.evaluation.scored_rows import ScoredRows
    from svmcore.model.model import Model
    from svmcore.model.spec import ModelSpec
    from svmcore.rows.labelled import LabelledRows


def evaluate(
    model: "Model",
    data: Any,
    labels: Any = None,
    *,
    target: str | None = None,
    t: float | None = None,
    slice: str | Sequence[str] = (),
    weights: Any = None,
    group: Any = None,
    for_each: Any = None,
    repeats: Literal["auto", "copies", "draws"] = "auto",
    progress: Progress = silent,
    warn: Warn = None,
    **options: Any,
) -> "Evaluation | RegressionEvaluation":
    """Measure `model` on labelled rows, and test its promises.

    The options are those of `svmserve evaluate`, such as `baseline`, `report` and `decision_log`. The target,
    the group and the label map default to training's. With `gate=True`, a broken promise raises `GateError`,
    and so do a model that answers nothing and labels that match nothing in the log.

    slice: a column's name, or several. The result's `slices` has the figures by its values.
    weights: a frequency per row, or the name of their column. The default is training's, if the data has it.
    group: a value per row, or the name of their column. Verdicts and intervals take a group for one draw.
    for_each: likewise, if the model's promises hold for each value. The default is training's column.
    """
    check_model(model)
    asked, reading = split_keywords(options | {"target": target, "t": t, "repeats": repeats}, EvaluateOptions)
    reading, apart = GivenApart(labels, weights, group, for_each=for_each).with_columns_in(reading)
    reading = replace(reading, slice=slice)  # type: ignore[arg-type]
    with reporting(warn) as report:
        run = run_evaluation(model, data, reading, asked, apart=apart, progress=progress, warn=report)
    if run.failure:
        raise GateError(run.failure)
    from svmcore.api.judged_rows import title_of
    from svmcore.evaluation.render.evaluation import print_evaluation

    return run.figures.summarised_by(lambda: print_evaluation(title_of(model, "the model"), run))


def run_evaluation(
    model: "Model",
    data: Any,
    reading: ReadOptions,
    options: EvaluateOptions,
    *,
    apart: GivenApart = NOTHING_APART,
    verdicts_for: str | None = None,
    repo: str | None = None,
    progress: Progress = silent,
    warn: Callable[[str], None],
) -> EvaluationRun:
    """The job behind both `evaluate` and the command.

    verdicts_for: the name of an option beside the gate that needs a verdict on every promise.
    repo: the repository that holds the model, so that the report can give its manifest's hash.
    """
    from svmcore.answers.decisions import Override
    from svmcore.api import judged_rows, report
    from svmcore.evaluation.classification import Evaluation
    from svmcore.evaluation.costs import costs_for
    from svmcore.evaluation.gates import evaluation_failure
    from svmcore.evaluation.skipped_rows import allowing_for_skipped
    from svmcore.outputs.documents import REPORT
    from svmcore.outputs.guard import check_output
    from svmcore.reading import paths_of

    spec, title, override = model.spec, judged_rows.title_of(model, "the model"), Override.of(t=options.t)
    costs = costs_for(options.cost, spec)
    judged_rows.check_source([model], data, reading, options.decision_log, apart)
    if options.report:
        check_output(options.report, REPORT, "report", filter(None, (*paths_of(data), options.baseline)))
    verdicts_for = "gate" if options.gate else verdicts_for
    if verdicts_for and override:
        raise InvalidFieldError(
            verdicts_for, "the promises are about the model's own bounds", "leave out --t"
        )
    if verdicts_for and spec.guarantee is None:
        cure = "certify it with an option such as --max-error, or gate on a figure with compare"
        raise InvalidFieldError(verdicts_for, f"{title} makes no promise to test", cure)

    judged_rows.check_for_each(spec, title, reading, apart)
    reading = judged_rows.reading_for(spec, reading, warn)
    seeks_groups = bool(spec.input.table and _has_intervals(spec, reading, options))
    # The report has the data's hash, a review's ids are checked first, and unnamed groups are read last.
    with judged_rows.opened(data, read_twice=bool(options.report or spec.reviews or seeks_groups)) as source:
        join_counts = sample = None
        if options.decision_log:
            with _gating_labels(title, model) if options.gate else nullcontext():
                scored, join_counts = judged_rows.logged_answers(
                    model, source, reading, options.decision_log, warn
                )
        else:
            judged_rows.check_unseen_reviews(source, {title: spec}, reading)
            batches = judged_rows.labelled_batches(
                source, reading, spec, apart, whole=bool(options.baseline), warn=warn
            )
            sample = report.RowSample(model) if options.report else None
            passing = sample.passing(batches) if sample else batches
            scored = _score(model, passing, reading, options, override, progress, warn)
            if seeks_groups:
                (scored,) = judged_rows.with_found_groups([scored], source, reading, apart, warn)
        leakage = judged_rows.reuse_in(scored, model, title, options.repeats)
        if spec.guarantee and (
            leakage := leakage
            or judged_rows.unverified_review_in(scored)
            or judged_rows.lost_groups_in(scored.copies, spec, reading)
        ):
            if verdicts_for:
                raise leakage.error()
            warn(f"no promise gets a verdict, and the figures may be too hopeful: {leakage.error()}")
            scored = replace(scored, spec=spec.model_copy(update={"guarantee": None}))
        elif leakage:
            warn(f"the figures may be too hopeful, since {leakage.problem}; {leakage.cure}")
        scored = replace(scored, costs=costs)
        figures = scored.evaluate()
        if join_counts and isinstance(figures, Evaluation):
            figures = allowing_for_skipped(figures, join_counts)
        if options.baseline:
            from svmcore.api.baseline import with_baseline

            (test,) = batches
            figures = with_baseline(
                figures,
                model,
                scored,
                test,
                options.baseline,
                reading,
                overridden=override is not None,
                progress=progress,
                warn=warn,
            )
        for warning in figures.warnings:
            warn(warning)
        if options.report:
            report.report_on(
                options.report,
                model,
                scored,
                figures,
                sample=sample,
                leakage=leakage,
                files=paths_of(source),
                repo=repo,
            )

    if verdicts_for and spec.guarantee and len(figures.promises) < len(spec.guarantee.stated):
        cure = "label some answers that were given under the model's own bounds"
        raise InvalidFieldError(verdicts_for, "these answers cannot test every promise", cure)
    failure = None
    if options.gate and isinstance(figures, Evaluation):  # A regression makes no promise.
        failure = evaluation_failure(title, spec, figures, join_counts, warn)
    return EvaluationRun(figures=figures, scored=scored, join_counts=join_counts, failure=failure)


@contextmanager
def _gating_labels(title: str, model: "Model") -> Iterator[None]:
    """Fail the gate if the labels match nothing, or if there are none yet and none could help."""
    from svmcore.evaluation.gates import silence
    from svmcore.feedback.late_labels import NoLabelsError, UnmatchedLabelsError

    try:
        yield
    except UnmatchedLabelsError as error:
        raise GateError(f"{title} cannot be tested, and so fails the gate: {error}") from None
    except NoLabelsError:
        if failure := silence(title, model.spec):
            raise GateError(failure) from None
        raise


def _has_intervals(spec: "ModelSpec", reading: ReadOptions, options: EvaluateOptions) -> bool:
    return bool(spec.guarantee or options.report or reading.slice)


def _score(
    model: "Model",
    batches: "Iterable[LabelledRows]",
    reading: ReadOptions,
    options: EvaluateOptions,
    override: "Override | None",
    progress: Progress,
    warn: Callable[[str], None],
) -> "ScoredRows":
    from svmcore.evaluation.scored_rows import score_batches

    # Copies matter only to intervals. Where there are none, no row need be kept to look for them.
    has_intervals = _has_intervals(model.spec, reading, options)
    repeats = "draws" if options.repeats == "auto" and not has_intervals else options.repeats
    return score_batches(
        model,
        batches,
        reading,
        override=override,
        repeats=repeats,
        progress=progress,
        warn=warn,
    )
