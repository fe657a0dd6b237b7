"""From held-out scores to thresholds, probabilities, bounds and intervals."""

from collections.abc import Callable

import numpy as np

from svmcore.model.model import Model
from svmcore.model.spec import ModelSpec, TradeOff
from svmcore.training.answers.certification import Scored, certify, warn_out_of_reach
from svmcore.training.answers.drift import score_reference
from svmcore.training.answers.intervals import fit_intervals
from svmcore.training.answers.machine_curves import fit_curves
from svmcore.training.answers.thresholds import tunes_thresholds, with_thresholds
from svmcore.training.answers.trade_offs import trade_offs
from svmcore.training.examples import Examples
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.options import AnswerOptions, TrainOptions

# A warning starts with its subject, by which a later calibration knows it for stale.
_PROBABILITIES, _BOUNDS, _INTERVALS = _SUBJECTS = "probabilities: ", "bounds: ", "intervals: "


def fit_answers(
    model: Model, examples: Examples, held_out: HeldOut, reserved: Examples | None, options: TrainOptions
) -> Model:
    """`held_out` has the out-of-fold scores of `examples`; `model` has seen nothing of `reserved`."""
    if tunes_thresholds(options, model.spec.task):  # First, since all the rest is fitted to the scores.
        model, held_out = with_thresholds(model, examples, held_out)
    if reserved is None:
        return with_answers(model, examples, held_out, None, options)[0]
    choosing = Scored.of(held_out, examples.targets, model.spec)
    if len(reserved):
        unseen = HeldOut.of(model.score_chunks(reserved.rows), reserved.targets)
        testing = Scored.of(unseen, reserved.targets, model.spec).as_served(model, reserved.rows)
    else:
        testing = choosing.take(np.arange(0))
    return with_answers(model, examples, held_out, (choosing, testing), options)[0]


def with_answers(
    model: Model,
    examples: Examples,
    held_out: HeldOut,
    certifying: tuple[Scored, Scored] | None,
    options: AnswerOptions,
) -> tuple[Model, list[str]]:
    """`model` with all that rests on held-out scores fitted anew, and the warnings from that.

    certifying: the rows that choose candidate bounds, and those that test them. Without, the bounds stay.
    """
    warnings: list[str] = []
    reference = score_reference(model, examples, held_out)

    def warner(subject: str) -> Callable[[str], None]:
        return lambda warning: warnings.append(subject + warning)

    if model.spec.task == "regression":
        if options.probabilities:
            model = fit_intervals(model, examples, held_out.scores[:, 0], options, warner(_INTERVALS))
        return Model(_recorded(model.spec, (), warnings), {**model.arrays, **reference}), warnings

    spec, scored = model.spec, Scored.of(held_out, examples.targets, model.spec)
    changes: dict[str, object] = {"calibration": (), "guarantee": None}
    if options.probabilities:
        changes["calibration"] = fit_curves(
            spec, examples, held_out, options.calibration, warner(_PROBABILITIES)
        )
    if certifying:
        bounds, guarantee = certify(*certifying, options)
        warn_out_of_reach(guarantee, warner(_BOUNDS))
        changes |= {"bounds": bounds, "guarantee": guarantee}
    t = 0.0 if certifying else spec.bounds[0].yes_above or 0.0
    table = trade_offs(scored, examples.weights, t)
    spec = _recorded(spec.model_copy(update=changes), table, warnings)
    return Model(spec, {**model.arrays, **reference}), warnings


def _recorded(spec: ModelSpec, table: tuple[TradeOff, ...], warnings: list[str]) -> ModelSpec:
    if spec.training is None:
        return spec
    kept = (warning for warning in spec.training.warnings if not warning.startswith(_SUBJECTS))
    record = spec.training.model_copy(update={"trade_offs": table, "warnings": (*kept, *warnings)})
    return spec.model_copy(update={"training": record})
