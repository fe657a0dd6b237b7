"""The last steps of training, which `calibrate` shares: from a model that only scores to one that answers.

Each step returns its own part, and `assemble` puts the parts into a model.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from svmcore.base.arrays import Array
from svmcore.model.model import Model
from svmcore.model.spec import TradeOff, TrainingRecord
from svmcore.training.calibration.intervals import FittedIntervals, fit_intervals
from svmcore.training.calibration.probabilities import Probabilities, fit_probabilities
from svmcore.training.calibration.trade_offs import trade_offs
from svmcore.training.calibration.width_machine import machine_parts
from svmcore.training.certification.certify import Certification, certify
from svmcore.training.certification.counting import may_be_draws
from svmcore.training.certification.threshold_search import Split
from svmcore.training.examples import Examples
from svmcore.training.least_cost import CostPlan, requested_costs
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.options import AnswerOptions
from svmcore.training.scored import HeldOutRows


@dataclass(frozen=True, slots=True, kw_only=True)
class CalibrationResult:
    """A classifier's probabilities and trade-offs, or a regression's intervals."""

    probabilities: Probabilities = Probabilities()  # noqa: RUF009
    trade_offs: tuple[TradeOff, ...] = ()
    intervals: FittedIntervals | None = None
    cost_plan: CostPlan | None = None
    warnings: tuple[str, ...] = ()


def calibrate_scores(
    model: Model,
    examples: Examples,
    held_out: HeldOut,
    options: AnswerOptions,
    *,
    fresh: bool = False,
    threads: int | None = 1,
) -> CalibrationResult:
    """Fit probabilities or intervals. `held_out` has scores from machines that never saw `examples`.

    fresh: whether those are the model's own machines, and not the folds'.
    """
    warnings: list[str] = []
    spec, probabilities, intervals = model.spec, Probabilities(), None
    if spec.task == "regression":
        if options.probabilities:
            predicted = held_out.scores[:, 0]
            intervals = fit_intervals(model, examples, predicted, options, warnings.append, fresh=fresh)
        return CalibrationResult(intervals=intervals, warnings=tuple(warnings))
    if (counted := examples.counted) is not None:  # Probabilities describe the rows before any oversampling.
        examples, held_out = examples.take(counted), held_out.take(counted)
    if options.probabilities:
        kind, seed = options.calibration, options.seed
        probabilities = fit_probabilities(spec, examples, held_out, kind, seed, warnings.append, threads)
    scored = HeldOutRows.of(held_out, examples, spec.zero_is_positive)
    table = trade_offs(scored, examples.weights, max(spec.bounds[0].yes_above or 0.0, 0.0))
    return CalibrationResult(probabilities=probabilities, trade_offs=table, warnings=tuple(warnings))


def with_cost_plan(
    calibration: CalibrationResult,
    rows: HeldOutRows,
    options: AnswerOptions,
    measured_on: HeldOutRows | None = None,
) -> CalibrationResult:
    """Add where the costs would put the bounds. No test row may be in `rows`, or have fitted the curves.

    measured_on: the rows for the forecast of the cost, if not `rows`. It chooses nothing, so any may serve.
    """
    if (costs := requested_costs(options, rows.targets)) is None:
        return calibration
    plan = CostPlan.of(costs, rows, calibration.probabilities.curves, options.calibration)
    if measured_on is not None:
        plan = replace(plan, rows=measured_on.take(measured_on.counted))
    return replace(calibration, cost_plan=plan, warnings=(*calibration.warnings, *plan.warnings()))


def certify_promises(
    model: Model,
    calibration: CalibrationResult,
    split: Split,
    rows: tuple[Examples, Examples],
    options: AnswerOptions,
    unlinked_model: Model | None = None,
) -> Certification:
    """Find and test the thresholds that keep the promises.

    rows: those that `split.selection` starts with, and those of `split.test`.
    unlinked_model: `model` as fitted without `Holdout.linked`. The promises must hold for it too.
    """
    selection_rows, test_rows = rows

    def complete(scored: HeldOutRows, scorer: Model, own: Examples) -> HeldOutRows:
        """The test of the candidates needs the very probabilities that a server will compute."""
        if not options.promises_candidates:
            return scored
        calibrated = Model(scorer.spec.with_probabilities(*calibration.probabilities), scorer.arrays)
        return scored.with_probabilities(calibrated, own)

    split = replace(split, test=complete(split.test, model, test_rows))
    if may_be_draws(split, options):
        split = replace(split, selection=complete(split.selection, model, selection_rows))
    if unlinked_model is not None:
        test = complete(HeldOutRows.served(unlinked_model, test_rows), unlinked_model, test_rows)
        split = replace(split, rechecks=(replace(split, test=test),))
    if calibration.cost_plan is not None:
        return certify(split, options, test_rows.subgroups, calibration.cost_plan.aims)
    if not options.certifies:  # A promise about candidates alone leaves the bound where it is.
        options = replace(options, t=None, yes_above=model.spec.bounds[0].yes_above)
    return certify(split, options, test_rows.subgroups)


def assemble(
    model: Model,
    calibration: CalibrationResult,
    certification: Certification | None,
    score_reference: Mapping[str, Array],
    reviews: Iterable[str] = (),
) -> Model:
    """Return `model` with these parts in place of any that it had, and with `reviews` marked as seen."""
    spec, arrays = model.spec.with_probabilities(*calibration.probabilities), dict(model.arrays)
    changes: dict[str, Any] = {}
    if calibration.intervals is not None:
        changes["intervals"] = calibration.intervals.intervals
        changes["biases"], arrays = machine_parts(model, calibration.intervals.width_machine)
    if (plan := calibration.cost_plan) is not None:
        changes |= {"costs": plan.costs, "bounds": plan.bounds()}
    if certification is not None:
        changes |= certification.spec_fields()
    if plan is not None:
        changes["cost_forecast"] = plan.forecast(spec.model_copy(update=changes))
    if spec.training is not None:
        warnings = (*calibration.warnings, *(certification.warnings if certification else ()))
        changes["training"] = _with_calibration(spec.training, calibration.trade_offs, warnings)
    return Model(spec.model_copy(update=changes).with_reviews(reviews), {**arrays, **score_reference})


def _with_calibration(
    record: TrainingRecord, table: tuple[TradeOff, ...], warnings: tuple[str, ...]
) -> TrainingRecord:
    everything = (*record.fitting_warnings, *warnings)
    return record.model_copy(
        update={"trade_offs": table, "warnings": everything, "calibration_warnings": warnings}
    )
