"""Intervals and tests for the difference between two figures that were measured on the same rows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import optimize, special

from svmcore.base.arrays import FloatArray

RESAMPLES = 2000
_DRAWS = 40_000
_BLOCK_CELLS = 2**22


def mcnemar_p_value(gained: int, lost: int) -> float:
    """The exact two-sided test, from the rows that only the second has right, and only the first."""
    return min(1.0, 2.0 * float(special.bdtr(min(gained, lost), gained + lost, 0.5)))


def share_interval(gained: float, lost: float, rows: float, confidence: float) -> tuple[float, float]:
    """Tango's score interval for (gained - lost) / rows. It keeps its width when few rows differ."""
    z = float(special.ndtri(0.5 + confidence / 2.0))
    return _lower_end(gained, lost, rows, z), -_lower_end(lost, gained, rows, z)


def _lower_end(gained: float, lost: float, rows: float, z: float) -> float:
    def excess(difference: float) -> float:
        # The likeliest chance of a lost row, given the difference, is a root of 2 rows q² + b q + c.
        b = (2 * rows - gained + lost) * difference - gained - lost
        c = -lost * difference * (1.0 - difference)
        chance_lost = (math.sqrt(max(b * b - 8 * rows * c, 0.0)) - b) / (4 * rows)
        variance = rows * (2.0 * chance_lost + difference * (1.0 - difference))
        return gained - lost - rows * difference - z * math.sqrt(max(variance, 0.0))

    if lost == rows:
        return -1.0
    # With no variance at the estimate, that is a root too, and not the one that we want.
    return float(optimize.brentq(excess, -1.0, (gained - lost) / rows - 1e-3 * z * z / (rows + z * z)))


def precision_interval(
    old: FloatArray, new: FloatArray, confidence: float, seed: int, times_copied: float = 1.0
) -> tuple[float, float]:
    """For the change in the share of hits among the rows that each model chose. Rows are (hit, chosen).

    The rows that both, one or the other chose, rightly or wrongly, make six counts. Each end is a quantile
    of their Dirichlet law, after adding a row that favours that end to each model's own, as Clopper and
    Pearson's interval does for one share. With no row in common, this is the melded interval that agrees
    with Fisher's exact test (Fay, Proschan and Brittain 2015). It keeps its width when few rows differ.
    """
    cells = 2 * (old[:, 1] + 2 * new[:, 1]) + np.maximum(old[:, 0], new[:, 0])
    # By both or one, then wrong or right.
    only_old, only_new, both = (
        np.bincount(cells.astype(np.int64), minlength=8).reshape(4, 2)[1:] / times_copied
    )
    rng, tail = np.random.default_rng(seed), (1.0 - confidence) / 2.0

    def end(extra_old: tuple[int, int], extra_new: tuple[int, int], level: float) -> float:
        shapes = np.array([both, only_old + extra_old, only_new + extra_new], np.float64)
        shared, *own = rng.gamma(shapes[:, :, None], size=(3, 2, _DRAWS))
        before, after = ((shared + one)[1] / (shared + one).sum(axis=0) for one in own)
        return float(np.quantile(after - before, level))

    return end((0, 1), (1, 0), tail), end((1, 0), (0, 1), 1.0 - tail)


def resampled_sums(tables: Sequence[Any], seed: int) -> Iterator[list[FloatArray]]:
    """Each table's column sums, (resamples, columns), a block at a time. All are given the same rows."""
    rng, rows = np.random.default_rng(seed), tables[0].shape[0]
    step = max(1, _BLOCK_CELLS // max(rows, *(table.shape[1] for table in tables)))
    for at in range(0, RESAMPLES, step):
        counts = np.empty((min(step, RESAMPLES - at), rows))
        for one in counts:
            one[:] = np.bincount(rng.integers(rows, size=rows), minlength=rows)
        yield [counts @ table for table in tables]


def percentile_interval(differences: FloatArray, confidence: float) -> tuple[float, float] | None:
    """None if the figure is so often undefined that leaving those resamples out could move an end."""
    defined, tail = differences[np.isfinite(differences)], (1.0 - confidence) / 2.0
    if defined.size < (1.0 - tail / 5.0) * differences.size:
        return None
    lower, upper = np.quantile(defined, [tail, 1.0 - tail]).tolist()
    return lower, upper
