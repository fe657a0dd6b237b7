"""The job of comparing a candidate with the model in use, and of gating its promotion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from svmcore.api.arguments import NOTHING_APART, GivenApart, check_model, split_keywords
from svmcore.api.inherited import check_groups
from svmcore.api.reporting import Warn, reporting
from svmcore.base.progress import Progress, silent
from svmcore.data.options import ReadOptions
from svmcore.errors import GateError, InputError, InvalidFieldError
from svmcore.evaluation.options import CompareOptions
from svmcore.evaluation.results import Comparison, TrafficSummary

if TYPE_CHECKING:
    from svmcore.evaluation.common_classes import ClassRenaming
    from svmcore.evaluation.scored_rows import ScoredRows
    from svmcore.evaluation.verdicts import Verdict
    from svmcore.model.model import Model
    from svmcore.model.spec import ModelSpec


@dataclass(frozen=True, slots=True)
class _Evidence:
    """Both models' answers, with the labels, in their common classes."""

    baseline: "ScoredRows"
    candidate: "ScoredRows"
    locate: Callable[[int], dict[str, Any]]
    """Says where a user finds one of the baseline's rows."""
    own: "ScoredRows | None"
    """The candidate's answers in its own classes, of which its promises speak."""
    traffic: TrafficSummary | None = None

    @property
    def paired(self) -> bool:
        return self.traffic is None or self.traffic.design != "canary"


def compare(
    baseline: "Model",
    candidate: "Model",
    data: Any,
    labels: Any = None,
    *,
    target: str | None = None,
    weights: Any = None,
    group: Any = None,
    for_each: Any = None,
    id: str | None = None,
    progress: Progress = silent,
    warn: Warn = None,
    **options: Any,
) -> Comparison:
    """Test `candidate` against `baseline` on labelled rows that are new to both.

    The options are those of `svmserve compare`. With `margin` or `metric`, a candidate that fails the gate
    raises `GateError`. So does one that breaks callers or a promise, promises less or loses coverage, unless
    `force` is given. Classes that either model's label map merges are merged for both.

    weights: a frequency per row, or the name of their column. The default is training's, if the data has it.
    group: a value per row, or the name of their column. Intervals take a group for one draw.
    for_each: likewise, if the candidate's promises hold for each value. The default is training's column.
    """
    check_model(baseline)
    check_model(candidate)
    asked, reading = split_keywords(options | {"target": target}, CompareOptions)
    reading, apart = GivenApart(labels, weights, group, for_each=for_each).with_columns_in(reading)
    with reporting(warn) as report:
        comparison = run_comparison(
            baseline,
            candidate,
            data,
            replace(reading, id=id),
            asked,
            apart=apart,
            progress=progress,
            warn=report,
        )
    if comparison.failure:
        raise GateError(comparison.failure)
    from svmcore.api.judged_rows import title_of
    from svmcore.evaluation.render.comparison import print_comparison

    titles = title_of(baseline, "baseline"), title_of(candidate, "candidate")
    return comparison.summarised_by(lambda: print_comparison(comparison, titles, baseline.spec))


def run_comparison(
    baseline: "Model",
    candidate: "Model",
    data: Any,
    reading: ReadOptions,
    options: CompareOptions,
    *,
    apart: GivenApart = NOTHING_APART,
    progress: Progress = silent,
    warn: Callable[[str], None],
) -> Comparison:
    """The job behind both `compare` and the command."""
    from svmcore.api import judged_rows
    from svmcore.evaluation import comparison, gates
    from svmcore.evaluation.classification import Evaluation
    from svmcore.evaluation.common_classes import common_classes
    from svmcore.evaluation.costs import costs_for
    from svmcore.evaluation.flips import Flips, check_flips_file
    from svmcore.reading import paths_of

    models, warn = (baseline, candidate), _once_each(warn)
    specs = [model.spec for model in models]
    titles = [
        judged_rows.title_of(baseline, "the baseline"),
        judged_rows.title_of(candidate, "the candidate"),
    ]
    judged_rows.check_source(models, data, reading, options.decision_log, apart)
    judged_rows.check_for_each(candidate.spec, titles[1], reading, apart)
    if options.decision_log and reading.id:
        raise InvalidFieldError("id", "logged rows are named by request id and row", "leave it out")
    if options.flips:
        check_flips_file(options.flips, paths_of(data))
    breaks, weakened = _changes(models, titles, warn)
    comparison.check_comparable(*specs)
    costs = costs_for(options.cost, *reversed(specs))
    readings = _readings(specs, reading, warn)
    renamings = common_classes(specs, [one.label_map for one in readings])
    common_specs = [renaming.spec(spec) for renaming, spec in zip(renamings, specs, strict=True)]
    margin_gates = gates.gates_of(options.metric, options.margin, common_specs)
    _warn_of_merged_classes(models, titles, renamings, warn)

    with judged_rows.opened(data, read_twice=not options.decision_log) as source:
        if options.decision_log:
            # The labels are read once, and only the candidate's promises are tested.
            once = replace(readings[0], for_each=readings[1].for_each)
            evidence = _on_traffic(models, source, once, renamings, options.decision_log, progress, warn)
        else:
            judged_rows.check_unseen_reviews(source, dict(zip(titles, specs, strict=True)), readings[0])
            sides = _score_both(models, source, readings, options.repeats, apart, progress, warn)
            evidence = _on_rows(sides, renamings)
    old, new = (replace(side, costs=costs) for side in (evidence.baseline, evidence.candidate))
    for model, title, side, own in zip(models, titles, (old, new), readings, strict=True):
        if reuse := judged_rows.reuse_in(side, model, title, options.repeats):
            raise reuse.error()
        if judged_rows.lost_groups_in(side.copies, model.spec, own):
            check_groups(model.spec, refuse=bool(margin_gates), warn=warn)
    # On the same rows, the candidate's weights hold for both.
    figures = (replace(old, weights=new.weights) if evidence.paired else old).evaluate(), new.evaluate()
    for warning in (*figures[0].warnings, *figures[1].warnings):
        warn(warning)

    gated = [gate.metric for gate in margin_gates if gate.metric]
    differences = comparison.compare(
        old, new, paired=evidence.paired, metrics=gated, confidence=options.confidence, seed=options.seed
    )
    results = [gate.judge(differences) for gate in margin_gates]
    failures = [result.worst_case for result in results if not result.passed]
    by_cost = any(result.metric == "cost" for result in results)  # The costs say what each loss is worth.
    gated = [result.metric for result in results]
    if results and not options.force:
        verdicts = _verdicts(evidence.own)
        harms = (
            "it breaks the baseline's callers" if breaks else None,
            f"it promises less: {weakened[0]}" if weakened else None,
            gates.coverage_failure(differences, results, priced=bool(by_cost and costs and costs.dont_know)),
            None if by_cost else gates.lost_class(differences, gated),
            gates.broken_promise("it", verdicts) or gates.lost_subgroups("it", verdicts),
        )
        if found := ", and ".join(filter(None, harms)):
            failures.append(f"{found}; add --force if its callers are ready")
    failure = ", and ".join(failures)
    if results and not (failure or by_cost):
        for warning in gates.ungated_losses(differences, gated):
            warn(warning)

    flips = Flips(old, new, evidence.locate) if evidence.paired else None
    if options.flips:
        if flips is None:
            problem = "no row has an answer of both versions"
            raise InvalidFieldError("flips", problem, "leave it out, or serve with --log-inputs")
        flips.write(options.flips)
    return Comparison(
        rows=len(old.labels) if evidence.paired else len(old.labels) + len(new.labels),
        confidence=options.confidence,
        metrics=differences,
        cost={
            side: one.cost
            for side, one in zip(("baseline", "candidate"), figures, strict=True)
            if isinstance(one, Evaluation) and one.cost
        }
        if costs
        else None,
        flip_count=flips.count if flips else None,
        flips=flips.first(options.show) if flips else [],
        breaking_changes=breaks,
        weakened_promises=weakened,
        gates=results,
        failure=f"{titles[1]} fails the gate: {failure}" if failure else None,
        decision_log=evidence.traffic,
    )


def _verdicts(scored: "ScoredRows | None") -> "Sequence[Verdict]":
    return scored.evaluate().promises if scored and scored.spec.guarantee else ()


def _once_each(warn: Callable[[str], None]) -> Callable[[str], None]:
    """Both models read the same rows, and mostly have the same things to say of them."""
    told: set[str] = set()

    def warn_if_new(message: str) -> None:
        if message not in told:
            told.add(message)
            warn(message)

    return warn_if_new


def _readings(
    specs: "Sequence[ModelSpec]", reading: ReadOptions, warn: Callable[[str], None]
) -> list[ReadOptions]:
    """Each model has its own label map. The columns' roles are the candidate's, else the baseline's."""
    from svmcore.api.judged_rows import reading_for

    old, new = (reading_for(spec, reading, warn) for spec in specs)
    # Both must answer the same rows, so a label that one leaves out is left out for the other too.
    left_out = tuple(dict.fromkeys(pair for pair in (*old.label_map, *new.label_map) if pair.endswith("=")))
    old, new = (replace(own, label_map=(*own.label_map, *left_out)) for own in (old, new))
    stored = {role: getattr(new, role) or getattr(old, role) for role in ("group", "weight", "for_each")}
    shared = {role: column for role, column in stored.items() if column and getattr(reading, role) is None}
    return [replace(own, if_present=(*own.if_present, *shared), **shared) for own in (old, new)]


def _changes(
    models: "Sequence[Model]", titles: Sequence[str], warn: Callable[[str], None]
) -> tuple[Sequence[str], Sequence[str]]:
    """What the candidate would break for the baseline's callers, and which promises it weakens."""
    from svmcore.store import compatibility

    old, new = (model.spec for model in models)
    if titles[0] == titles[1]:
        warn(f"both are {titles[0]}; without the alias stable, a bare name means the highest version")
    if breaks := compatibility.breaking_changes(old, new):
        warn(compatibility.describe_breaks(titles[0], titles[1], breaks))
    if weakened := compatibility.weakened_promises(old, new):
        warn(compatibility.describe_weakening(titles[0], titles[1], weakened))
    return breaks, weakened


def _warn_of_merged_classes(
    models: "Sequence[Model]",
    titles: Sequence[str],
    renamings: "Sequence[ClassRenaming]",
    warn: Callable[[str], None],
) -> None:
    from svmcore.base.messages import listed

    for model, title, renaming in zip(models, titles, renamings, strict=True):
        if pairs := [f"{one}={new}" for one in model.spec.classes if (new := renaming.name(one)) != one]:
            warn(f"to judge both on the same classes, {title}'s answers are read with {listed(pairs)}")


def _score_both(
    models: "Sequence[Model]",
    data: Any,
    readings: Sequence[ReadOptions],
    repeats: str,
    apart: GivenApart,
    progress: Progress,
    warn: Callable[[str], None],
) -> "list[ScoredRows]":
    """Each model reads the rows in its own way. Copies are looked for once, in the candidate's reading."""
    from svmcore.api.judged_rows import labelled_batches, with_found_groups
    from svmcore.evaluation.scored_rows import score_batches

    sides = []
    for model, reading, own_repeats in zip(models, readings, ("draws", repeats), strict=True):
        batches = labelled_batches(data, reading, model.spec, apart, warn=warn)
        sides.append(
            score_batches(model, batches, reading, repeats=own_repeats, progress=progress, warn=warn)
        )
    # Readings that find different rows are refused next.
    same_rows = len(sides[0].labels) == len(sides[1].labels)
    return with_found_groups(sides, data, readings[1], apart, warn) if same_rows else sides


def _on_rows(sides: "Sequence[ScoredRows]", renamings: "Sequence[ClassRenaming]") -> _Evidence:
    old, new = (renaming.rows(side) for renaming, side in zip(renamings, sides, strict=True))
    if old.target != new.target:
        problem = f"one model takes its labels from {old.target!r}, the other from {new.target!r}"
        raise InvalidFieldError("target", problem, "name the column for both")
    if old.lines != new.lines:
        raise InputError(
            f"the models find different labelled rows ({len(old.lines):,} and {len(new.lines):,}); "
            "give --missing for each mark that only one was trained with, and --header or --no-header"
        )

    def locate(row: int) -> dict[str, Any]:
        place: dict[str, Any] = {"line": old.lines[row]} if old.source else {"row": int(row)}
        return place | ({"id": old.ids[row]} if old.ids else {})

    return _Evidence(old, new, locate, sides[1])


def _on_traffic(
    models: "Sequence[Model]",
    files: Sequence[str],
    reading: ReadOptions,
    renamings: "Sequence[ClassRenaming]",
    log: str,
    progress: Progress,
    warn: Callable[[str], None],
) -> _Evidence:
    """The labels are read once, as the baseline reads them."""
    from svmcore.api.judged_rows import late_label_groups
    from svmcore.evaluation.copies import with_groups
    from svmcore.evaluation.scored_rows import ScoredRows
    from svmcore.feedback.log_folder import LogFolder
    from svmcore.feedback.trials import run_trial

    trial = run_trial(LogFolder(log), files, models, reading, progress)
    for warning in trial.warnings:
        warn(warning)
    sides = []
    for model, arm, renaming in zip(models, trial.arms, renamings, strict=True):
        late = [row.truth for row in arm.rows]
        copies = late_label_groups(late, model.spec, reading, warn)
        if trial.design == "canary":  # Chance chose the version for each request, not for each row.
            copies = with_groups(copies, arm.request_numbers(), warn)
        labels = renamings[0].labels([one.label for one in late], models[0].spec)
        answers = renaming.prediction(arm.prediction)
        sides.append(
            ScoredRows(
                renaming.spec(model.spec),
                answers,
                labels,
                copies=copies,
                fingerprints=arm.fingerprints,
                subgroup_cells=[one.subgroup for one in late],
                source=late[0].source,
            )
        )

    def locate(row: int) -> dict[str, Any]:
        record, truth = trial.arms[0].rows[row]
        file = {"file": Path(truth.source).name} if files[1:] else {}
        return file | {"line": truth.line, "request_id": record["request_id"], "row": record["row"]}

    old_rows, new_rows = (len(arm.rows) for arm in trial.arms)
    summary = TrafficSummary(
        design=trial.design, baseline_rows=old_rows, candidate_rows=new_rows, period=trial.period
    )
    # Labels that were read in the baseline's classes can test the candidate's promises only if those agree.
    own = None if any(one.names for one in renamings) else replace(sides[1], spec=models[1].spec)
    return _Evidence(sides[0], sides[1], locate, own, summary)
