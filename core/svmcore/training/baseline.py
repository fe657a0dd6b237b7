"""The baseline: what tuned logistic regression achieves with a model's features and on the model's terms.

It takes the steps of `train`. If anything is promised, a fifth of the rows is set aside, the others choose C
and are fitted, and the same certification finds its bounds. For that, and to answer, it is a `Model` whose
rows are the regression's logits, and whose machines hand them on unchanged.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.answers.prediction import Prediction
from svmcore.answers.tasks import LEARNS_CLASSES
from svmcore.base.arrays import Rows, with_width
from svmcore.base.progress import Progress, silent
from svmcore.base.stored import matrix_arrays
from svmcore.compute.sparsity import compact, nonzeros_per_column
from svmcore.errors import InvalidFieldError
from svmcore.kernels.spec import Linear
from svmcore.model.model import Model
from svmcore.model.spec import InputSpec, ModelSpec, Ramp, Sigmoid, Softmax, StoredBounds, Voting
from svmcore.rows.labelled import LabelledRows
from svmcore.training.answers import CalibrationResult, assemble, certify_promises, with_cost_plan
from svmcore.training.calibration.probabilities import Probabilities
from svmcore.training.certification.threshold_search import Split
from svmcore.training.clusters import with_clusters
from svmcore.training.examples import Examples
from svmcore.training.features.fitting import plain_scaling
from svmcore.training.features.near_copies import with_near_copies
from svmcore.training.intake import calibration_examples
from svmcore.training.logistic import Folds, Logistic
from svmcore.training.options import AnswerOptions
from svmcore.training.scope import is_in_scope
from svmcore.training.scored import HeldOutRows
from svmcore.training.splits import enough_folds, folds_of, reserve_test_rows

_FOLDS, _TUNING_ROWS, _SELECTION_ROWS, _OF_EACH_CLASS = 5, 900, 4000, 5
_LOWEST_LOGIT = -700.0  # Its exponential is near the least number that a float holds.


@dataclass(frozen=True, slots=True, kw_only=True)
class Baseline:
    spec: ModelSpec
    """It has the baseline's own bounds and guarantee."""
    prediction: Prediction
    c: float


def logistic_baseline(
    model: Model, data: LabelledRows, test_rows: Any, options: AnswerOptions, progress: Progress = silent
) -> Baseline:
    """Fit to `data`, keep what `options` promise, and answer the raw `test_rows`. Scores are log odds."""
    if (task := model.spec.task) not in LEARNS_CLASSES:
        problem = f"logistic regression is no baseline for a {task} model"
        raise InvalidFieldError("baseline", problem, "leave it out")
    options = replace(options, t=None, yes_above=None, no_below=None)  # Those are in the SVM's units.
    examples = calibration_examples(data, model, progress, _unheard)
    examples = with_clusters(examples, data, options, _unheard, model.spec.input.table)
    features = _plain_features(model, examples)
    examples, reserved = replace(examples, rows=features(examples.rows)), np.zeros(len(examples), np.bool_)
    if options.promises:
        if options.repeats != "draws":
            examples = with_near_copies(examples, examples.rows, options.seed, _unheard, tested=True)
        reserved = reserve_test_rows(examples, options.seed)
    fits = ~reserved & is_in_scope(examples.targets)
    fitted, spare, test = examples.take(fits), examples.take(~fits & ~reserved), examples.take(reserved)

    folds = folds_of(fitted, _FOLDS, options.seed)
    if not (scored := enough_folds(fitted, folds, _TUNING_ROWS, 0)):
        raise InvalidFieldError("baseline", "its rows are too few to tune it", "give more independent rows")
    tuned = Folds(fitted, folds, scored).tuned(progress)
    asked: list[Any] = [spare.rows, test.rows, features(test_rows)]
    joined = sparse.vstack(asked, format="csr") if any(map(sparse.issparse, asked)) else np.vstack(asked)
    of_spare, of_test, logits = np.split(
        Logistic(fitted).logits(tuned.c, joined), [len(spare), len(spare) + len(test)]
    )

    answerer = _answering_model(model.spec)
    if options.promises or options.cost:
        more = enough_folds(fitted, folds, _SELECTION_ROWS, _OF_EACH_CLASS)[len(scored) :]
        parts = [tuned, *(Folds(fitted, folds, [one]).at(tuned.c) for one in more)]
        selection = fitted.take(np.concatenate([one.rows for one in parts]))
        selection = replace(selection, rows=np.concatenate([one.logits for one in parts]))
        others = replace(spare, rows=of_spare), replace(test, rows=of_test)
        answerer = _certified(answerer, selection, *others, options)
    return Baseline(spec=answerer.spec, prediction=answerer.predict(logits), c=tuned.c)


def _unheard(warning: str) -> None:
    """Training has already said whatever there is to say of these rows."""


def _plain_features(model: Model, examples: Examples) -> Callable[[Any], Rows]:
    """Return what turns raw rows into the model's features, without any learned curves or weights."""
    is_robust = model.spec.input.scale == "robust"

    def own(rows: Any) -> Rows:
        features = model.features(rows, scaled=not is_robust)
        return with_width(features, model.support_vectors.shape[1]) if sparse.issparse(features) else features

    training = own(examples.rows)
    scale = plain_scaling(training, examples.weights, model.spec.input.table) if is_robust else lambda x: x
    # The other columns' weights would be 0, and there may be millions of them.
    used = np.flatnonzero(nonzeros_per_column(scale(training)))
    return lambda rows: compact(scale(own(rows))[:, used if used.size else [0]])


def _answering_model(like: ModelSpec) -> Model:
    count = 1 if like.task == "binary" else len(like.classes)
    curves, voting = (Sigmoid(slope=1.0, intercept=0.0),) * count, None
    if like.task == "multiclass":
        ramp = Ramp(values=(_LOWEST_LOGIT, 0.0), logits=(0.0, -_LOWEST_LOGIT))
        softmax = Softmax(ramps={"score": ramp}, offsets=(0.0,) * count, gains=(1.0,) * count)
        curves, voting = (), Voting(strategy="one-vs-rest", softmax=softmax)
    spec = ModelSpec(
        task=like.task,
        classes=like.classes,
        voting=voting,
        input=InputSpec(feature_count=count, scale="none"),
        kernel=Linear(),
        biases=(0.0,) * count,
        calibration=curves,
        bounds=(StoredBounds(yes_above=0.0, no_below=0.0),) * len(like.bounds),
        out_of_scope=like.out_of_scope,
    )
    identity = sparse.eye_array(count, format="csr")
    return Model(spec, matrix_arrays("support_vectors", identity) | matrix_arrays("coefficients", identity))


def _certified(
    model: Model, out_of_fold: Examples, out_of_scope: Examples, test: Examples, options: AnswerOptions
) -> Model:
    selection = HeldOutRows.served(model, out_of_fold).unseen_only_if(np.zeros(len(out_of_fold), np.bool_))
    if len(out_of_scope):
        selection = selection.joined(HeldOutRows.served(model, out_of_scope))
    tested = HeldOutRows.served(model, test) if len(test) else selection.take(np.arange(0))
    split = Split(selection, tested, ordered=test.times is not None)
    calibration = CalibrationResult(probabilities=Probabilities(model.spec.calibration, model.spec.softmax))
    calibration, certification = with_cost_plan(calibration, selection, options), None
    if options.promises:
        certification = certify_promises(model, calibration, split, (out_of_fold, test), options)
    return assemble(model, calibration, certification, {})
