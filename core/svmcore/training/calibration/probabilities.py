"""Choosing a classifier's probabilities: its machines' curves, a softmax, or those that it has already.

The curves are Platt scaling or isotonic regression. Each choice goes by log loss on held-out scores, and no
guarantee comes with the result.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray
from svmcore.base.messages import listed
from svmcore.compute.opening import open_workers
from svmcore.model.probabilities import Curves
from svmcore.model.spec import MAX_PAIRED_CLASSES, MEASURES, Calibration, ModelSpec, Softmax
from svmcore.model.voting import Election
from svmcore.training.calibration.machine_curves import fit_curves
from svmcore.training.calibration.softmax import fit_softmax, softmax_losses
from svmcore.training.examples import Examples
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.splits import folds_of

_FOLDS = 3
_MANY_MACHINES = 2000  # So many curves are slow to fit and seldom win, so the softmax is fitted meanwhile.
_CLEAR_TOTAL_GAIN = 3.0  # A likelihood ratio of 20, by which true probabilities seldom lose to worse ones.
_MOST_GAP, _LEAST_TOTAL_GAP = 0.02, 10.0  # Between the answers' probability and accuracy: a row, and in all.

_Warn: TypeAlias = Callable[[str], None]


class Probabilities(NamedTuple):
    """The arguments of `ModelSpec.with_probabilities`. The default is a model that gives none."""

    curves: tuple[Calibration, ...] = ()
    softmax: Softmax | None = None


def fit_probabilities(
    spec: ModelSpec,
    examples: Examples,
    held_out: HeldOut,
    kind: str,
    seed: int,
    warn: _Warn,
    threads: int | None = 1,
) -> Probabilities:
    """Return the probabilities that best fit held-out rows. `kind` is that of the machines' curves.

    threads: None for all. They change no result.
    """

    def with_curves(some: Examples, scored: HeldOut, warn: _Warn) -> ModelSpec:
        return spec.with_probabilities(fit_curves(spec, some, scored, kind, warn), None)

    def with_softmax(some: Examples, scored: HeldOut, warn: _Warn) -> ModelSpec:
        return _with_softmax(spec, some, scored, warn)

    examples = replace(examples, rows=np.empty((len(examples), 0)))  # So that a fold copies no features.
    best, softmax = (_Method(fit, examples, held_out, seed) for fit in (with_curves, with_softmax))
    if spec.task != "multiclass":
        fitted = best.spec
    elif len(spec.classes) > MAX_PAIRED_CLASSES:
        best, fitted = softmax, softmax.spec
        if kind != "auto":
            warn(
                f"past {MAX_PAIRED_CLASSES} classes a softmax gives the probabilities, so {kind} is not used"
            )
    elif _prefers_softmax(spec, softmax, best, threads):
        curves = () if spec.one_vs_rest else best.spec.calibration  # A LIBSVM file holds the pairs' alone.
        best, fitted = softmax, softmax.spec.with_probabilities(curves, softmax.spec.softmax)
    else:
        fitted = best.spec
    if spec.gives_probabilities:
        fitted = _no_worse(spec, fitted, best, kind, warn)
    for remark in () if fitted is spec else best.remarks:
        warn(remark)
    return Probabilities(fitted.calibration, fitted.softmax)


@dataclass
class _Method:
    """One way to fit probabilities, with its fit and its log losses, which are computed only if needed."""

    fit: Callable[[Examples, HeldOut, _Warn], ModelSpec]
    examples: Examples
    held_out: HeldOut
    seed: int
    remarks: tuple[str, ...] = ()
    _spec: ModelSpec | None = None

    @property
    def spec(self) -> ModelSpec:
        """Not a `cached_property`, whose one lock in Python 3.11 would make two methods take turns."""
        if self._spec is None:
            remarks: list[str] = []
            self._spec = self.fit(self.examples, self.held_out, remarks.append)
            self.remarks = tuple(remarks)
        return self._spec

    @property
    def own_losses(self) -> FloatArray:
        return _losses(self.spec, self.examples, self.held_out)

    @cached_property
    def losses(self) -> FloatArray:
        """Each row's log loss under a fit to the other folds."""
        examples, scored = self.examples, self.held_out
        folds, losses = folds_of(examples, _FOLDS, self.seed), np.full(scored.scores.shape, np.nan)
        for held in (folds == fold for fold in range(folds.max() + 1)):
            if held.any() and not held.all():
                fitted = self.fit(examples.take(~held), scored.take(~held), lambda _: None)
                losses[held] = _losses(fitted, examples.take(held), scored.take(held))
        return losses


def _with_softmax(spec: ModelSpec, examples: Examples, held_out: HeldOut, warn: _Warn) -> ModelSpec:
    scored: Any = held_out
    assert spec.voting is not None
    names, count = MEASURES[spec.voting.strategy], len(spec.classes)
    softmax = fit_softmax(names, scored.measures, scored.contenders, _evidence(examples), count)
    if not softmax.ramps:
        warn("held-out scores do not tell the classes apart, so every probability is the base rate")
    if absent := [label for label, rows in examples.targets.class_rows().items() if not rows]:
        warn(
            f"no row has the class {listed(absent)}, so it gets the probabilities of an average one; "
            "calibrate on more rows"
        )
    return spec.with_probabilities((), softmax)


def _losses(spec: ModelSpec, examples: Examples, held_out: HeldOut) -> FloatArray:
    """Each row's log loss: one column, or one for each topic. NaN where too few scores were kept."""
    scored: Any = held_out
    y_true = examples.targets.values
    if spec.voting is None:
        probabilities = Curves(spec.calibration)(held_out.scores)
        return np.asarray(
            -np.log(np.where(y_true.reshape(probabilities.shape) == 1, probabilities, 1.0 - probabilities))
        )
    if spec.softmax:
        return softmax_losses(
            spec.softmax, MEASURES[spec.voting.strategy], scored.measures, scored.contenders
        )[:, None]
    losses = np.full((len(y_true), 1), np.nan)
    rows, by_class = _sampled_probabilities(spec, held_out)
    losses[rows, 0] = -np.log(by_class[np.arange(rows.size), y_true[rows]])
    return losses


def _sampled_probabilities(spec: ModelSpec, held_out: HeldOut) -> tuple[IntArray, Any]:
    """Multiclass: the rows that kept all their scores, and their probabilities by class."""
    whole_rows: Any = held_out.whole_rows
    assert spec.voting is not None
    rows = np.flatnonzero([scores is not None for scores in whole_rows])
    scores = np.array(whole_rows[rows].tolist()).reshape(rows.size, len(spec.biases))
    curves = Curves(spec.calibration) if spec.calibration else None
    return rows, Election(spec.voting, len(spec.classes)).probabilities(scores, curves)


def _misjudges_answers(spec: ModelSpec, examples: Examples, held_out: HeldOut) -> bool:
    """Whether the answers' mean probability is clearly not their accuracy, which log loss barely shows."""
    (rows, by_class), winners = _sampled_probabilities(spec, held_out), np.asarray(held_out.winners)
    gaps = by_class[np.arange(rows.size), winners[rows]] - (winners == examples.targets.values)[rows]
    weights = _evidence(examples)[rows]
    excess = abs((weights * gaps).sum()) - 2.0 * np.sqrt(((weights * gaps) ** 2).sum())
    return bool(excess > max(_MOST_GAP * weights.sum(), _LEAST_TOTAL_GAP))


def _evidence(examples: Examples) -> FloatArray:
    """Scale the weights to sum to the number of rows, since a heavy row is still only one observation."""
    count = len(examples) if examples.counted is None else max(np.count_nonzero(examples.counted), 1)
    return np.asarray(examples.weights * (count / examples.weights.sum()))


def _means(first: FloatArray, second: FloatArray, examples: Examples) -> tuple[FloatArray, FloatArray, float]:
    """Average two sets of losses by column, over the rows that both have. Also return those rows' weight."""
    known = ~np.isnan(first + second).any(axis=1)
    weights = _evidence(examples)[known]
    before, after = (np.einsum("r,rc->c", weights / weights.sum(), own[known]) for own in (first, second))
    return before, after, float(weights.sum())


def _prefers_softmax(old: ModelSpec, softmax: _Method, curves: _Method, threads: int | None) -> bool:
    examples = softmax.examples
    if (old.softmax or examples.samples is not None) and not all(examples.targets.class_rows().values()):
        return True  # Curves would gain by ruling out the classes that these rows lack.
    tasks: list[Callable[[], Any]] = [lambda: _misjudges_answers(curves.spec, examples, curves.held_out)]
    with open_workers(threads if len(old.biases) >= _MANY_MACHINES else 1) as workers:
        if workers.threads > 1:
            tasks.append(lambda: softmax.spec)
        if workers.map(operator.call, tasks)[0]:
            return True
    # Rows flatter the curves that they fitted, so losing on those saves fitting every pair three times more.
    return _is_lower(softmax.losses, curves.own_losses, examples) or _is_lower(
        softmax.losses, curves.losses, examples
    )


def _is_lower(losses: FloatArray, others: FloatArray, examples: Examples) -> bool:
    own, theirs, _ = _means(losses, others, examples)
    return bool(own[0] < theirs[0])


def _no_worse(old: ModelSpec, new: ModelSpec, method: _Method, kind: str, warn: _Warn) -> ModelSpec:
    """Keep the `old` probabilities unless the `new` ones are clearly better, or of the `kind` asked for."""
    examples = method.examples
    before, after, weight = _means(_losses(old, examples, method.held_out), method.losses, examples)
    if not (kept := weight * (before - after) < _CLEAR_TOTAL_GAIN).any():
        return new
    which = f" for {listed([old.classes[at] for at in np.flatnonzero(kept)])}" * (old.task == "multilabel")
    finding = (
        f"new probabilities{which} are not clearly better on these rows "
        f"(cross-validated log loss {after[kept].mean():.3g}, against {before[kept].mean():.3g} before)"
    )
    if kind != "auto" and new.calibration and {curve.kind for curve in old.calibration} != {kind}:
        warn(f"{finding}, but they are used, since {kind} was asked for")
        return new
    warn(f"{finding}, so the old ones are kept")
    if kept.all():
        return old
    curves = ((old if keeps else new).calibration[at] for at, keeps in enumerate(kept))
    return new.with_probabilities(tuple(curves), None)
