"""The page's tables, as data for the template."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from svmcore.base.arrays import Array
from svmcore.base.messages import listed
from svmcore.evaluation.classification import Evaluation
from svmcore.evaluation.figures import FIGURES
from svmcore.evaluation.promises import compare_promises
from svmcore.evaluation.regression import RegressionEvaluation
from svmcore.model.guarantee import Guarantee
from svmcore.model.spec import MAX_CLASSES

_MOST_REASONS = 30


@dataclass(frozen=True, slots=True)
class Entry:
    text: str
    shade: float = 0.0
    """From 0 to 1."""
    style: str = ""
    """A class of the template's style sheet."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Grid:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Entry]]]
    style: str = ""


def figures(
    result: Evaluation | RegressionEvaluation, baseline: Evaluation | RegressionEvaluation | None
) -> Iterator[tuple[str, str, str]]:
    """The name of each figure that has a value, that value, and the baseline's or nothing."""
    for key, (name, precise) in FIGURES.items():
        form = ".2%" if precise.endswith("%") else precise
        own, other = getattr(result, key, None), getattr(baseline, key, None)
        if own is not None:
            yield name, format(own, form), "" if other is None else format(other, form)


def promises(guarantee: Guarantee, result: Evaluation) -> Grid:
    per_topic, rows = guarantee.certificates[0].topic is not None, []
    for side, of in compare_promises(guarantee, result).items():
        if of.topics_above:
            verdict = Entry(
                f"topics above it ({len(of.topics_above):,}): {listed(of.topics_above)}", style="alarm"
            )
        elif of.error is None:
            verdict = Entry("no such answers")
        else:
            verdict = Entry("above it", style="alarm") if of.error > of.max_error else Entry("within it")
        rows.append((side, [Entry(f"at most {100 * of.max_error:g}%"), _percent(of.error, 2), verdict]))
    scope = " for each topic on its own" if per_topic else ""
    return Grid(
        title="Guarantee",
        caption=f"Promised{scope} with {100 * guarantee.confidence:g}% confidence, on rows like the "
        f"{guarantee.rows:,} that certified it. A few answers can exceed it by chance; "
        "many mean that these rows are unlike those.",
        header=("answer", "promised error", "error here", "against the promise"),
        rows=rows,
    )


def unfamiliar(reasons: Array) -> Grid:
    counts, total = Counter(filter(None, reasons)), len(reasons)
    shown = counts.most_common(_MOST_REASONS)
    if rest := counts.total() - sum(count for _, count in shown):
        shown.append(("(other reasons)", rest))
    return Grid(
        title="Unfamiliar rows",
        caption=f"{counts.total():,} of {total:,} rows ({counts.total() / total:.2%}) "
        "are marked as unlike the training data.",
        header=("reason", "rows", "share"),
        rows=[(reason, [Entry(f"{count:,}"), _percent(count / total, 2)]) for reason, count in shown],
    )


def per_class(result: Evaluation, *, topics: bool) -> Grid:
    columns = {"precision": "precision", "recall": "recall", "f1": "F1", "break_even": "break-even"}
    if topics:
        columns |= {key: FIGURES[key][0] for key in ("coverage", "error_when_yes", "error_when_no")}
    ranked = sorted(result.per_class.items(), key=lambda item: -item[1].rows)
    noun, hidden = "topic" if topics else "class", len(ranked) - MAX_CLASSES
    return Grid(
        title=f"Each {noun}",
        caption="Largest first. Precision, recall and F1 judge the label that every row is given, whatever "
        "its decision." + (f" The {hidden:,} smallest are left out; --json has them." if hidden > 0 else ""),
        header=(noun, "rows", *columns.values()),
        rows=[
            (label, [Entry(f"{of.rows:,}"), *(_percent(getattr(of, key), 1) for key in columns)])
            for label, of in ranked[:MAX_CLASSES]
        ],
    )


def commonest_mistakes(truth: Array, given: Array, names: Sequence[str], most: int = 15) -> Grid:
    """For a confusion matrix too large to show whole. `truth` and `given` are those of the wrong answers."""
    pairs, counts = np.unique(np.column_stack([truth, given]), axis=0, return_counts=True)
    return Grid(
        title="Commonest mistakes",
        caption="Among the rows that were answered.",
        header=("true class", "answer", "rows"),
        rows=[
            (names[pairs[at, 0]], [Entry(names[pairs[at, 1]], style="name"), Entry(f"{counts[at]:,}")])
            for at in np.argsort(-counts, kind="stable")[:most]
        ],
    )


def _percent(share: float | None, places: int) -> Entry:
    return Entry("-" if share is None else f"{share:.{places}%}")
