"""A probability curve for each of a classifier's machines."""

from collections.abc import Callable, Iterator

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray
from svmcore.base.messages import listed
from svmcore.model.spec import Calibration, ModelSpec, Sigmoid
from svmcore.model.voting import pairs
from svmcore.training.answers.calibration import fit_curve
from svmcore.training.examples import Examples
from svmcore.training.machines.held_out import HeldOut

_FEW_ROWS = 10


def fit_curves(
    spec: ModelSpec, examples: Examples, held_out: HeldOut, kind: str, warn: Callable[[str], None]
) -> tuple[Calibration, ...]:
    """A machine with few rows on either side gets a sigmoid, and one with none keeps any curve it has."""
    curves: list[Calibration] = []
    for machine, (scores, positive, weights) in enumerate(_samples(spec, examples, held_out)):
        rarer = min(weights[positive].sum(), weights[~positive].sum())
        if rarer == 0.0 and spec.calibration:
            curves.append(spec.calibration[machine])
        else:
            curves.append(fit_curve(scores, positive, weights, "sigmoid" if rarer < _FEW_ROWS else kind))

    counts = _class_weights(examples)
    if rare := [label for label, count in zip(spec.classes, counts, strict=True) if count < _FEW_ROWS]:
        kept = ", or stay as they were where there is no row" if spec.calibration and 0 in counts else ""
        warn(
            f"fewer than {_FEW_ROWS} rows for or against {listed(rare)}, "
            f"so these come from a cautious sigmoid{kept}; calibrate on more rows"
        )
    elif all(curve.slope == 0 if isinstance(curve, Sigmoid) else len(curve.scores) == 1 for curve in curves):
        warn("held-out scores do not tell the classes apart, so every row gets the base rate")
    return tuple(curves)


def _samples(
    spec: ModelSpec, examples: Examples, held_out: HeldOut
) -> Iterator[tuple[FloatArray, BoolArray, FloatArray]]:
    """For each machine, its rows' scores, sides and weights."""
    values, margins = examples.targets.values, held_out.margins
    if margins is None:
        for scores, sides in zip(held_out.scores.T, values.reshape(len(values), -1).T, strict=True):
            yield scores, sides == 1, examples.weights
        return
    if spec.one_vs_rest:
        for at, scores in enumerate(margins.T):
            yield scores, values == at, examples.weights
        return
    members = [np.flatnonzero(values == at) for at in range(margins.shape[1])]
    for first, second in zip(*pairs(len(members)), strict=True):
        rows = np.concatenate([members[first], members[second]])
        scores = np.concatenate([margins[members[first], second], -margins[members[second], first]])
        yield scores, values[rows] == first, examples.weights[rows]


def _class_weights(examples: Examples) -> FloatArray:
    """Of each class; for a topic, that of the rows with it or without it, whichever is less."""
    targets, weights = examples.targets, examples.weights
    if targets.task != "multilabel":
        return np.asarray(np.bincount(targets.values, weights, len(targets.classes)), dtype=np.float64)
    present = np.einsum("r,rt->t", weights, targets.values)
    return np.asarray(np.minimum(present, weights.sum() - present))
