"""The confusion matrix and the tuning heat map. They are shaded tables, so their text stays text."""

from collections.abc import Iterator

import numpy as np

from svmcore.answers.decisions import Decision
from svmcore.evaluation.outcomes import Outcomes
from svmcore.evaluation.report.tables import Entry, Grid, commonest_mistakes
from svmcore.model.search import ERROR_METRICS, Cell, Search
from svmcore.model.spec import ModelSpec

_MOST_CLASSES = 20
_UNKNOWN, _OTHERS = "(unknown label)", "(other classes)"


def confusion(outcomes: Outcomes, spec: ModelSpec) -> Iterator[Grid]:
    topics = spec.task == "multilabel"
    names = ("topic absent", "topic present") if topics else spec.classes
    count, answered = len(names), outcomes.decisions != Decision.DONT_KNOW.value
    # The last row is for labels that the model does not know, and the last column for don't know.
    places = outcomes.truth * (count + 1) + np.where(answered, outcomes.given, count)
    counts = np.bincount(places, minlength=(count + 1) ** 2).reshape(count + 1, -1)
    caption = f"{'Row-topic pairs' if topics else 'Rows'}, shaded by their share of the line."
    cut = count > _MOST_CLASSES + 1
    if cut:
        kept = np.sort(np.argsort(-counts[:count].sum(axis=1), kind="stable")[:_MOST_CLASSES])
        merge = np.zeros((_MOST_CLASSES + 2, count + 1), np.int64)
        merge[np.arange(kept.size), kept] = merge[-1, -1] = 1
        merge[-2] = 1 - merge.sum(axis=0)
        counts, names = merge @ counts @ merge.T, (*(names[code] for code in kept), _OTHERS)
        caption += (
            f" The {_MOST_CLASSES} largest classes are shown; the cell where the other "
            f"{count - _MOST_CLASSES} meet holds right and wrong answers."
        )

    def entry(row: int, column: int) -> Entry:
        cell = int(counts[row, column])
        mixed = cut and row == column == _MOST_CLASSES
        style = "unsure" if column == len(names) else "mixed" if mixed else "" if row == column else "wrong"
        return Entry(f"{cell:,}", cell / counts[row].sum(), style) if cell else Entry("0", style="none")

    yield Grid(
        title="Confusion matrix",
        caption=caption,
        header=(
            "truth \N{DOWNWARDS ARROW}  answer \N{RIGHTWARDS ARROW}",
            *(("no", "yes") if topics else names),
            "don't know",
        ),
        rows=[
            (name, [entry(row, column) for column in range(len(counts))])
            for row, name in enumerate((*names, _UNKNOWN))
            if row < len(names) or counts[row].any()
        ],
        style="heat upright" if len(names) > 8 else "heat",
    )
    if cut and (mistaken := answered & outcomes.wrong).any():
        yield commonest_mistakes(
            outcomes.truth[mistaken], outcomes.given[mistaken], (*spec.classes, _UNKNOWN)
        )


def tuning(search: Search) -> Iterator[Grid]:
    """A map for each number of rows that was searched, since scores compare only within one."""
    for rows in sorted({cell.rows for cell in search.cells}, reverse=True):
        yield _tuning_map(search, [cell for cell in search.cells if cell.rows == rows])


def _tuning_map(search: Search, cells: list[Cell]) -> Grid:
    sign = -1.0 if search.metric in ERROR_METRICS else 1.0
    axes = sorted(search.axes, key=lambda axis: (axis != "C", axis != "gamma"))
    across, down = (*axes, "", "")[:2]

    def merit(cell: Cell) -> float:
        return -np.inf if cell.score is None else sign * cell.score

    best = {  # A later cell replaces an earlier one.
        (cell.parameters.get(down, 0.0), cell.parameters.get(across, 0.0)): cell
        for cell in sorted(cells, key=lambda cell: (merit(cell), cell is search.winner))
    }
    merits = np.sort([merit(cell) for cell in best.values()])

    def entry(cell: Cell | None) -> Entry:
        if cell is None or cell.score is None:
            return Entry("" if cell is None else "none", style="none")
        rank = np.searchsorted(merits, merit(cell), side="right") / merits.size
        text = format(cell.score, ",.0f" if abs(cell.score) >= 1000 else "#.4g") + "*" * (not cell.converged)
        return Entry(text, float(rank) ** 2, "chosen" if cell is search.winner else "")

    lines, columns = (sorted(set(values)) for values in zip(*best, strict=True))
    notes = {
        "The outlined setting was chosen.": any(cell is search.winner for cell in cells),
        "Blank cells were not tried.": len(best) < len(lines) * len(columns),
        f"Each cell shows its best {' and '.join(axes[2:])}.": len(axes) > 2,
        "* did not converge.": not all(cell.converged for cell in best.values()),
        "Time ran out before the search ended.": search.out_of_time,
    }
    corner = f"{down} \N{DOWNWARDS ARROW}  " * bool(down) + f"{across} \N{RIGHTWARDS ARROW}" * bool(across)
    return Grid(
        title=f"Tuning, on {cells[0].rows:,} rows",
        caption=f"Scores are {search.metric} by {search.folds}-fold cross-validation; darker is better. "
        + " ".join(note for note, applies in notes.items() if applies),
        header=(corner, *(f"{value:g}" if across else "" for value in columns)),
        rows=[
            (f"{line:.4g}" if down else search.metric, [entry(best.get((line, at))) for at in columns])
            for line in lines
        ],
        style="heat",
    )
