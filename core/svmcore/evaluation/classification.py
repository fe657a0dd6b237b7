"""How well a classifier's answers match the true labels. A share of no rows is None."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from svmcore.evaluation.counts import break_even_hits, check_unknown, decision_shares, mean, share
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


def evaluate_outcomes(outcomes: Outcomes) -> Evaluation:
    """With topics, `macro_f1` is over those of the model that have rows here."""
    classes, members, selected = outcomes.classes, outcomes.members, outcomes.selected
    rows, given, hits = (of.sum(axis=0).tolist() for of in (members, selected, members & selected))
    even_hits = list(map(break_even_hits, outcomes.class_scores.T, members.T))
    label_count = sum(rows) + len(outcomes.unknown)  # Those that the model could not give are misses.
    noun = "row-topic pairs" if outcomes.multilabel else "rows"
    warnings = check_unknown((label for _, label in outcomes.unknown), label_count, noun, classes)
    micro = _class_metrics(label_count, sum(given), sum(hits), sum(even_hits))
    metrics = list(map(_class_metrics, rows, given, hits, even_hits))
    if outcomes.multilabel:
        by_topic = (outcomes.by_row(of).T for of in (outcomes.decisions, outcomes.wrong))
        decided: list[Any] = list(map(decision_shares, *by_topic))
        metrics = [TopicMetrics(**asdict(of) | own) for of, own in zip(metrics, decided, strict=True)]
    losses, counted = outcomes.losses(np.full(len(classes), True))
    return Evaluation(
        rows=len(members),
        accuracy=float(outcomes.exact().mean()),
        **decision_shares(outcomes.decisions, outcomes.wrong),
        log_loss=mean(losses["log_loss"][counted]) if losses else None,
        brier=mean(losses["brier"][counted]) if losses else None,
        micro_f1=micro.f1,
        macro_f1=mean(
            [of.f1 for of in metrics if of.f1 is not None and (of.rows or not outcomes.multilabel)]
        ),
        break_even=micro.break_even,
        per_class=dict(zip(classes, metrics, strict=True)),
        warnings=warnings,
    )


def _class_metrics(rows: int, selected: int, hits: int, even_hits: float) -> ClassMetrics:
    return ClassMetrics(
        rows=rows,
        precision=share(hits, selected),
        recall=share(hits, rows),
        f1=share(2 * hits, rows + selected),
        break_even=share(even_hits, rows),
    )
