"""How well a classifier's answers match the true labels. A share of no rows is None."""

from collections.abc import Sequence
from dataclasses import dataclass

from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import FloatArray
from svmcore.evaluation.counts import Retrieval, check_unknown, decision_shares, mean
from svmcore.evaluation.outcomes import Outcomes


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassMetrics:
    """One class against the rest, by the label that every row is given."""

    rows: int
    precision: float | None
    recall: float | None
    f1: float | None
    break_even: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicMetrics(ClassMetrics):
    """A topic has decisions of its own."""

    coverage: float | None
    error_when_answered: float | None
    error_when_yes: float | None
    error_when_no: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    """`coverage` and the three errors judge decisions; the rest do not depend on the bounds.

    For a multilabel model those four, `log_loss` and `brier` are over row-topic pairs, and `accuracy` is
    the share of rows with exactly the right topics.
    """

    rows: int
    accuracy: float
    coverage: float | None
    error_when_answered: float | None
    error_when_yes: float | None
    error_when_no: float | None
    log_loss: float | None
    """Like `brier`, over the labels that the model knows; None without probabilities."""
    brier: float | None
    micro_f1: float | None
    macro_f1: float | None
    break_even: float | None
    per_class: dict[str, ClassMetrics]
    warnings: tuple[str, ...]


def evaluate_classes(prediction: Prediction, labels: Sequence[str], classes: Sequence[str]) -> Evaluation:
    """For one label a row. Two `classes` are the negative label, then the positive."""
    outcomes = Outcomes.of_classes(prediction, labels, classes)
    warnings = check_unknown((label for _, label in outcomes.unknown), len(labels), "rows", classes)
    counts, known = _retrievals(outcomes), outcomes.members.any(axis=1)
    per_class = {
        label: ClassMetrics(rows=count.rows, **count.shares())
        for label, count in zip(classes, counts, strict=True)
    }
    losses = {name: by_row[known] for name, by_row in outcomes.class_losses().items()}
    f1s = [of.f1 for of in per_class.values() if of.f1 is not None]
    return _evaluation(outcomes, counts, per_class, losses, f1s, warnings)


def evaluate_topics(prediction: Prediction, labels: Sequence[Sequence[str]]) -> Evaluation:
    """For any number of topics a row. `macro_f1` is over the model's topics that have rows here."""
    outcomes, topics = Outcomes.of_topics(prediction, labels), prediction.classes
    pair_count = int(outcomes.members.sum()) + len(outcomes.unknown)
    warnings = check_unknown((topic for _, topic in outcomes.unknown), pair_count, "row-topic pairs", topics)
    counts = _retrievals(outcomes)
    shares = map(decision_shares, outcomes.by_row(outcomes.decisions).T, outcomes.by_row(outcomes.wrong).T)
    per_class: dict[str, ClassMetrics] = {
        topic: TopicMetrics(rows=count.rows, **count.shares(), **decided)
        for topic, count, decided in zip(topics, counts, shares, strict=True)
    }
    f1s = [of.f1 or 0.0 for of in per_class.values() if of.rows]
    return _evaluation(outcomes, counts, per_class, outcomes.topic_losses(), f1s, warnings)


def _retrievals(outcomes: Outcomes) -> list[Retrieval]:
    return list(map(Retrieval.of, outcomes.members.T, outcomes.selected.T, outcomes.class_scores.T))


def _evaluation(
    outcomes: Outcomes,
    counts: list[Retrieval],
    per_class: dict[str, ClassMetrics],
    losses: dict[str, FloatArray],
    f1s: list[float],
    warnings: tuple[str, ...],
) -> Evaluation:
    micro = Retrieval.pooled(counts, len(outcomes.unknown)).shares()
    return Evaluation(
        rows=len(outcomes.members),
        accuracy=float(outcomes.exact().mean()),
        **decision_shares(outcomes.decisions, outcomes.wrong),
        log_loss=mean(losses.get("log_loss", ())),
        brier=mean(losses.get("brier", ())),
        micro_f1=micro["f1"],
        macro_f1=mean(f1s),
        break_even=micro["break_even"],
        per_class=per_class,
        warnings=warnings,
    )
