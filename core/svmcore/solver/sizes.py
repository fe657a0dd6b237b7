"""The problem sizes at which the exact solver changes its method. They change its speed, not its optimum."""

from typing import NamedTuple


class Sizes(NamedTuple):
    """The defaults suit a processor's caches. Smaller ones make a small problem take a large one's route."""

    most_kept: int = 1536
    """Free variables pull against each other, so up to this many stay in the working set."""
    many_vectors: int = 6144
    """With more support vectors than this, the working sets become neighbourhoods, if the kernel allows."""
    neighbourhood: int = 1536
    """The most variables in one neighbourhood."""
    whole_cost: float = 6e7
    """A cold start takes all the variables as one working set if their block costs so few multiply-adds."""
    least_skipping_rows: int = 4096
    """For an update of fewer rows, making balls costs more than skipping saves."""
    least_mirrored: int = 1024
    """A check in float64 uses each value between two support vectors twice, if it has this many."""
    first_stage: int = 256
    """With the squared loss, a cold start's first sample has up to four times this many rows."""
    band: int = 704
    """The rows that a sweep of the squared loss solves together: whole vectors, at every width."""
    least_blocked: int = 4096
    """From this many rows, ridge regression's preconditioner has blocks of near rows."""
    least_rounded: int = 12_000
    """From this many rows, the squared loss keeps its kernel values in 16 bits, if C allows."""
    swept_ridge: int = 60_000
    """Ridge regression is swept from this many rows, where memory starts to limit its preconditioner."""
    least_split_cost: float = 8e8
    """Work of fewer multiply-adds for each local thread ends sooner than a call to a cluster would."""
    visitors: int = 16_384
    """The most rows that a round of a split fit sends to the cluster's workers."""
