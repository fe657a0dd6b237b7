"""How `train` and `inspect` show what tuning found."""

from svmcore.base.display import print_table, say
from svmcore.model.search import ERROR_METRICS, Search

_SHOWN_CELLS = 5


def print_search(search: Search, *, automatic: bool = False) -> None:
    """The winner and its closest rivals. The JSON summary has every cell.

    automatic: whether the search was around the automatic model, which a grid would turn off.
    """
    winner = search.winner
    if winner is None:
        say("The search ran out of time before it had scored a setting, so none was compared.")
        return
    sign = 1.0 if search.metric in ERROR_METRICS else -1.0
    rivals = sorted(
        (cell for cell in search.cells if cell.rows == winner.rows and cell.score is not None),
        key=lambda cell: (cell is not winner, sign * (cell.score or 0.0)),
    )
    say(
        f"The search tried {len(search.cells):,} settings in {search.seconds:.1f} s. "
        f"The best, by {search.folds}-fold cross-validation on {winner.rows:,} rows:"
    )
    print_table(
        (*search.axes, search.metric, ""),
        (
            (
                *(f"{cell.parameters[axis]:g}" for axis in search.axes),
                f"{cell.score:.6g}",
                ", ".join(["chosen"] * (cell is winner) + ["did not converge"] * (not cell.converged)),
            )
            for cell in rivals[:_SHOWN_CELLS]
        ),
    )
    if failed := [cell for cell in search.cells if cell.problem]:
        say(f"{len(failed):,} had no solution. The first failed with: {failed[0].problem}")
    if search.out_of_time:
        say("Time ran out before the search ended. Raise --tune-seconds to let it go on.")
    elif search.edges and not automatic:
        say(
            f"The winner is at the end of the range tried for {', '.join(search.edges)}; --grid sets another."
        )
