"""Bounds whose yes answers and no answers are each wrong at no more than a stated rate."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmcore.answers.decisions import Bounds, Decision, decide, is_positive
from svmcore.answers.tasks import ANSWERS_NO
from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.base.messages import listed
from svmcore.model.guarantee import Certificate, ClassOutcome, Guarantee, Side
from svmcore.model.model import Model
from svmcore.model.spec import ModelSpec, StoredBounds
from svmcore.training.answers.binomial_walk import SideRows, faultless_answers, rows_needed, walk
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.options import AnswerOptions
from svmcore.training.targets import Targets

DEFAULT_CONFIDENCE = 0.95


@dataclass(frozen=True, slots=True)
class Scored:
    """Rows that the scoring machines did not train on. Certification counts them unweighted."""

    targets: Targets
    scores: FloatArray
    """Rows by pairs of bounds."""
    wrong: BoolArray
    """Likewise: whether the label that goes with the score is wrong."""

    @classmethod
    def of(cls, held_out: HeldOut, targets: Targets, spec: ModelSpec) -> "Scored":
        winners = held_out.winners
        labels = is_positive(held_out.scores, spec.zero_is_positive) if winners is None else winners[:, None]
        return cls(targets, held_out.scores, labels != targets.values.reshape(labels.shape))

    def take(self, rows: Array) -> "Scored":
        return Scored(self.targets.take(rows), self.scores[rows], self.wrong[rows])

    def as_served(self, model: Model, rows: Any) -> "Scored":
        """These are `model`'s scores of `rows`. Where it would abstain, a score of 0 passes no bound."""
        if model.spec.unfamiliar is None or model.spec.unfamiliar.policy != "abstain":
            return self
        return Scored(self.targets, np.where(model.unfamiliar(rows)[:, None], 0.0, self.scores), self.wrong)

    def side(self, column: int, sign: float) -> SideRows:
        return SideRows(sign * self.scores[:, column], self.wrong[:, column])


def certify(
    choosing: Scored, testing: Scored, options: AnswerOptions
) -> tuple[tuple[StoredBounds, ...], Guarantee]:
    """Candidate bounds come from `choosing`. Nothing may have been fitted to, or chosen on, `testing`."""
    answers_no = testing.targets.task in ANSWERS_NO
    yes_target = options.max_error_yes or options.max_error
    no_target = (options.max_error_no or options.max_error) if answers_no else None
    confidence = options.confidence or DEFAULT_CONFIDENCE
    risk = (1.0 - confidence) / 2.0  # Half for each side.
    bounds, certificates = [], []
    for column, (topic, labels, truth) in enumerate(_questions(testing.targets)):
        yes_above, yes_needs = _bound(choosing.side(column, 1.0), testing.side(column, 1.0), yes_target, risk)
        strength, no_needs = _bound(choosing.side(column, -1.0), testing.side(column, -1.0), no_target, risk)
        decisions = decide(testing.scores[:, column], yes_above, -strength if answers_no else -math.inf)
        answered, wrong = decisions != Decision.DONT_KNOW, testing.wrong[:, column]
        outcomes = _outcomes(labels, truth, answered, wrong)
        no = _side(wrong[decisions == Decision.NO], no_target, strength, no_needs)
        bounds.append(StoredBounds.of(Bounds(yes_above=yes_above, no_below=0.0 - strength)))
        certificates.append(
            Certificate(
                topic=topic,
                yes=_side(wrong[decisions == Decision.YES], yes_target, yes_above, yes_needs),
                no=no if answers_no else None,
                classes=outcomes,
                coverage=int(answered.sum()) / max(truth.size, 1),
                baseline_accuracy=max(outcome.rows for outcome in outcomes) / max(truth.size, 1),
            )
        )
    return tuple(bounds), Guarantee(
        confidence=confidence,
        max_error_yes=yes_target,
        max_error_no=no_target,
        rows=len(testing.scores),
        faultless_answers_yes=faultless_answers(yes_target, risk) if yes_target else None,
        faultless_answers_no=faultless_answers(no_target, risk) if no_target else None,
        certificates=tuple(certificates),
    )


def warn_out_of_reach(guarantee: Guarantee, warn: Callable[[str], None]) -> None:
    for answer, target in (("yes", guarantee.max_error_yes), ("no", guarantee.max_error_no)):
        failed = [
            one.topic for one in guarantee.certificates if target and not getattr(one, answer).certified
        ]
        if target and failed:
            topics = [topic for topic in failed if topic is not None]
            where = f" for {len(topics)} of the topics ({listed(topics)})" if topics else ""
            warn(f"an error of {100 * target:g}% is out of reach{where}, so the answer is never {answer}")


def _questions(targets: Targets) -> Iterator[tuple[str | None, tuple[str, ...], IntArray]]:
    """For each pair of bounds: its topic, the true classes' names, and each row's true class."""
    if targets.task != "multilabel":
        yield None, targets.classes, targets.values
        return
    for topic, present in zip(targets.classes, targets.values.T, strict=True):
        yield topic, ("absent", "present"), present.astype(np.int64)


def _bound(
    choosing: SideRows, testing: SideRows, target: float | None, risk: float
) -> tuple[float, int | None]:
    """The strength that a side's answers need, and if none will do, about how many rows would find one."""
    if target is None:
        return 0.0, None
    bound = walk(choosing, testing, target, risk)
    return bound, rows_needed(choosing, testing.wrong.size, target, risk) if bound == math.inf else None


def _side(wrong: BoolArray, target: float | None, bound: float, needed: int | None) -> Side:
    """`wrong` has an entry for each answer of this side."""
    certified = target is not None and bound < math.inf
    return Side(certified=certified, answered=wrong.size, wrong=int(wrong.sum()), rows_needed=needed)


def _outcomes(
    labels: tuple[str, ...], truth: IntArray, answered: BoolArray, wrong: BoolArray
) -> tuple[ClassOutcome, ...]:
    counts = (
        np.bincount(part, minlength=len(labels)).tolist()
        for part in (truth, truth[answered & wrong], truth[~answered])
    )
    return tuple(
        ClassOutcome(label=label, rows=rows, missed=missed, unanswered=unanswered)
        for label, rows, missed, unanswered in zip(labels, *counts, strict=True)
    )
