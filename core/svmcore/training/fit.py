"""The final fit of a training job, its out-of-fold scores, and the model that holds its machines."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray
from svmcore.base.messages import listed
from svmcore.base.progress import Gap, Progress, tell
from svmcore.base.stored import matrix_arrays
from svmcore.compute.workers import Workers
from svmcore.kernels.spec import Kernel, Precomputed
from svmcore.model import explanation
from svmcore.model.geometry import Geometry
from svmcore.model.leakage import training_sketch
from svmcore.model.model import Model
from svmcore.model.search import Search
from svmcore.model.spec import Familiarity, ModelSpec, StoredBounds, TrainingRecord
from svmcore.rows.labelled import LabelledRows
from svmcore.training.automatic.choice import Choice
from svmcore.training.certification.requested import requested_bounds
from svmcore.training.checkpoints import Checkpoints
from svmcore.training.examples import Examples
from svmcore.training.features.fitting import Features
from svmcore.training.machines.fitter import Fitter
from svmcore.training.machines.geometry import measure_geometry
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.machines.problems import Setting, voting_of
from svmcore.training.machines.solved import Machines, Support
from svmcore.training.options import TrainOptions
from svmcore.training.references.drift import feature_reference
from svmcore.training.references.familiarity import fit_familiarity
from svmcore.training.scope import scope_label
from svmcore.training.splits import folds_of
from svmcore.training.stopwatch import stopwatch

_LEAST_THREADED_ROWS = 1000
_MOST_ROWS_SIDE_BY_SIDE = 6000  # Up to here, each fold is a task for one thread.


class FitPlan(NamedTuple):
    """What the final fit is made from."""

    examples: Examples
    options: TrainOptions
    """The user's, with the parameters that were chosen for them."""
    features: Features
    kernel: Kernel
    search: Search | None = None
    choice: Choice | None = None

    @property
    def scored(self) -> BoolArray:
        """Which rows get an out-of-fold score."""
        judging, choice = ~self.examples.learning, self.choice
        return judging & np.isin(choice.folds, list(choice.by_fold)) if choice and choice.by_fold else judging


@dataclass(frozen=True, slots=True, kw_only=True)
class FinalFit:
    """The machines that the model will hold, with what they were fitted from."""

    examples: Examples
    options: TrainOptions
    features: Features
    kernel: Kernel
    setting: Setting
    fitter: Fitter
    machines: Machines
    support: Support
    seconds: float
    choice: Choice | None
    checkpoints: Checkpoints | None


def fit_machines(
    plan: FitPlan, workers: Workers, progress: Progress, checkpoints: Checkpoints | None
) -> FinalFit:
    examples, options, features, kernel = plan.examples, plan.options, plan.features, plan.kernel
    setting = Setting.of(options, examples.targets.task)
    with stopwatch() as elapsed:
        fitter = Fitter(examples, features.rows, kernel, options, workers, checkpoints=checkpoints)
        fitter.check(setting)
        machines = fitter.fit(setting, on_progress=partial(tell, progress, "fitting"))
        support = fitter.support(machines)
    return FinalFit(
        examples=examples,
        options=options,
        features=features,
        kernel=kernel,
        setting=setting,
        fitter=fitter,
        machines=machines,
        support=support,
        seconds=elapsed.seconds,
        choice=plan.choice,
        checkpoints=checkpoints,
    )


def refit_without(fit: FinalFit, left_out: BoolArray) -> FinalFit:
    """Fit the machines again without some rows, with the same features and settings."""
    machines = fit.fitter.fit(fit.setting, included=~left_out, near=fit.machines, verify=False)
    return replace(fit, machines=machines, support=fit.fitter.support(machines))


def cross_validate(
    fitter: Fitter,
    setting: Setting,
    full: Machines,
    examples: Examples,
    options: TrainOptions,
    progress: Progress,
) -> HeldOut | None:
    """Return the out-of-fold scores of `examples.judging()`, or None if there are too few rows for two folds.

    Each fold's machines start from `full`, which were fitted to all the rows.
    """
    folds, parts = folds_of(examples, options.folds, options.seed), []
    if (count := int(folds.max()) + 1) < 2:
        return None
    scored = np.where(examples.learning, -1, folds)
    rough = examples.targets.task != "regression"  # Its errors can be far smaller than its values.
    if examples.targets.task == "multiclass" and setting.c is not None:
        # Scores grow with C times the rows, and a softmax fitted to smaller ones would be too sure.
        always = np.count_nonzero(folds < 0) / np.count_nonzero(folds >= 0) * count
        setting = replace(setting, c=setting.c * (count + always) / (count + always - 1))
    for fold in range(count):

        def report(share: float, gap: Gap | None, done: int = fold) -> None:
            tell(progress, "cross-validating", (done + share) / count, gap)

        machines = fitter.fit(
            setting, included=folds != fold, near=full, verify=False, rough=rough, on_progress=report
        )
        parts.append(fitter.held_out(machines, np.flatnonzero(scored == fold)))
    return HeldOut.joined(parts, np.argsort(scored[scored >= 0], kind="stable"))


def cross_validate_choice(
    fit: FinalFit, choice: Choice, workers: Workers, progress: Progress
) -> HeldOut | None:
    """Return the out-of-fold scores of `FitPlan.scored`, each from the kernel that its fold learned."""
    examples, folds, done = fit.examples, sorted(choice.by_fold), list[int]()
    scored = np.where(np.isin(choice.folds, folds) & ~examples.learning, choice.folds, -1)
    start = fit.machines.coefficients(len(examples))
    # Where only C was learned, the folds take turns on the final fit's kernel values.
    final = choice.final
    same = all(own.kernel == final.kernel and own.scaling is final.scaling for own in choice.by_fold.values())
    if not same:
        fit.fitter.release()
    small = len(examples) <= _MOST_ROWS_SIDE_BY_SIDE and not same
    outer, inner = (workers, workers.alone()) if small else (workers.alone(), workers)

    def report(share: float, gap: Gap | None) -> None:
        tell(progress, "cross-validating", (len(done) + share) / len(folds), gap)

    def score(fold: int) -> HeldOut:
        learned, included = choice.by_fold[fold], choice.folds != fold
        fitter, rows = fit.fitter, choice.features_with(learned, examples, fit.options).rows
        if not same:
            # By the folds, since a share for each thread would let the threads steer the solver.
            options = replace(fit.options, cache_mib=fit.options.cache_mib // (len(folds) if small else 1))
            fitter = Fitter(examples, rows, learned.kernel, options, inner, checkpoints=fit.checkpoints)
        machines = fitter.fit(
            replace(fit.setting, c=learned.c),
            included=included,
            near=fit.machines if same else None,
            start=None if same else start * (learned.c / final.c),  # A coefficient is 2 C times an error.
            verify=False,
            rough=True,
            on_progress=None if small else report,
        )
        report(1.0, None)
        done.append(fold)
        return fitter.held_out(machines, np.flatnonzero(scored == fold))

    if not folds:
        return None
    return HeldOut.joined(outer.map(score, folds), np.argsort(scored[scored >= 0], kind="stable"))


def score_remaining_rows(fit: FinalFit, scored: BoolArray) -> HeldOut:
    """Score the rows that no fold did, with one more fit to the rows that the folds did score."""
    included, clusters = scored, fit.examples.clusters
    if clusters is not None:  # A twin would vouch for a wrong label, but the fit needs rows to learn from.
        apart = scored & ~np.isin(clusters, clusters[~scored])
        included = apart if 2 * apart.sum() >= scored.sum() else scored
    machines = fit.fitter.fit(fit.setting, included=included, near=fit.machines, verify=False, rough=True)
    return fit.fitter.held_out(machines, np.flatnonzero(~scored))


@dataclass(frozen=True, slots=True)
class RowSummary:
    """What a model stores about its training rows: for drift, familiarity, leakage and diagnostics."""

    familiarity: Familiarity | None
    geometry: Geometry | None
    arrays: dict[str, Array]


def summarise_rows(fit: FinalFit, typical: Examples, workers: Workers, *, embedded: bool) -> RowSummary:
    """`typical` are the rows that stand for the traffic, against which a server measures drift."""
    examples, features, kernel = fit.examples, fit.features, fit.kernel
    unscaled = features.rows if typical is examples and features.scaling is None else None
    watches_drift = len(typical) > 0 and not isinstance(kernel, Precomputed)
    tasks: list[Callable[[], Any]] = [
        lambda: (
            feature_reference(features.input, typical, fit.options.seed, unscaled) if watches_drift else {}
        ),
        lambda: fit_familiarity(kernel, features, fit.support, examples, fit.options),
        lambda: measure_geometry(kernel, features.rows, examples, workers),
        lambda: training_sketch(features.rows, embedded=embedded),
    ]
    helpers = workers if len(examples) >= _LEAST_THREADED_ROWS else workers.alone()
    drift, (familiarity, limits), geometry, sketch = helpers.map(operator.call, tasks)
    return RowSummary(familiarity, geometry, drift | limits | sketch)


def training_record(
    fit: FinalFit,
    data: LabelledRows,
    plan: FitPlan,
    summary: RowSummary,
    topic_thresholds: FloatArray | None,
    warnings: Sequence[str],
) -> TrainingRecord:
    examples, options, setting, machines = fit.examples, fit.options, fit.setting, fit.machines
    costs = dict(zip(examples.targets.classes, fit.fitter.class_costs.tolist(), strict=True))
    return TrainingRecord(
        rows=len(examples),
        class_rows=examples.targets.class_rows(),
        learning_rows=int(examples.learning.sum()),
        grouped=data.groups is not None,
        solver="linear" if fit.fitter.linear else "exact",
        formulation=setting.formulation,
        loss=setting.loss,
        c=setting.c,
        nu=setting.nu,
        epsilon=machines.epsilon,
        class_weights=costs if options.class_weight else None,
        tol=options.tol,
        seed=options.seed,
        converged=machines.converged,
        objective=machines.objective,
        fit_seconds=fit.seconds,
        automatic=plan.choice.record if plan.choice else None,
        search=plan.search,
        thresholds=() if topic_thresholds is None else tuple(topic_thresholds.tolist()),
        geometry=summary.geometry,
        reviews=tuple(sorted(data.reviews)),
        warnings=(*warnings, *_fit_warnings(fit)),
        calibration_warnings=(),
    )


def scoring_model(
    fit: FinalFit, summary: RowSummary, record: TrainingRecord, encoder_files: Mapping[str, Array]
) -> Model:
    """Return the model that gives the final scores and labels, but no probabilities and no guarantee yet."""
    targets, support, options = fit.examples.targets, fit.support, fit.options
    biases = fit.machines.biases - np.array(record.thresholds or 0.0)
    bound_count = {"multilabel": len(targets.classes), "regression": 0}.get(targets.task, 1)
    spec = ModelSpec(
        task=targets.task,
        classes=targets.classes,
        voting=voting_of(targets, options),
        input=fit.features.input,
        kernel=fit.kernel,
        biases=tuple(biases.tolist()),
        bounds=(StoredBounds.of(requested_bounds(options)),) * bound_count,
        out_of_scope=scope_label(options),
        unfamiliar=summary.familiarity,
        training=record,
    )
    arrays = matrix_arrays("support_vectors", support.vectors)
    arrays |= matrix_arrays("coefficients", support.coefficients)
    arrays["coefficients.bounded"] = support.bounded
    arrays["support_vectors.rows"] = fit.examples.numbers[support.rows]
    if targets.task == "regression":
        arrays["support_vectors.targets"] = targets.values[support.rows]
    if encoder_files and targets.task in ("binary", "multiclass"):
        arrays[explanation.CLASSES] = targets.values[support.rows].astype(np.int64)
    if isinstance(fit.kernel, Precomputed):  # Without the features, nobody could compute these again.
        arrays["coefficients.scores"] = support.scores
    scaling = fit.features.scaling.arrays() if fit.features.scaling else {}
    return Model(spec, {**arrays, **summary.arrays, **encoder_files, **scaling})


def _fit_warnings(fit: FinalFit) -> list[str]:
    warnings, folds = [], fit.options.folds
    if not fit.features.summary.varies.any():
        warnings.append("every feature is constant, so every row gets the same answer")
    if not fit.machines.converged:
        warnings.append("the solver stopped before it converged; scale the features, or lower C")
    if rare := [label for label, rows in fit.examples.targets.class_rows().items() if rows < folds]:
        counted = f"{len(rare)} labels have" if len(rare) > 1 else "one label has"
        warnings.append(f"{counted} fewer than {folds} rows, too few to learn or judge well: {listed(rare)}")
    return warnings
