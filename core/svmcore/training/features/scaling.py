"""Fitting a `Scaling` to training rows."""

import math
from dataclasses import dataclass

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray, IntArray, Rows
from svmcore.base.choices import ScaleKind
from svmcore.compute.sparsity import nonzeros_per_column
from svmcore.errors import InvalidFieldError
from svmcore.features.scaling import Curves, Scaling
from svmcore.kernels.text import ColumnRanges
from svmcore.training.features.column_facts import column_facts
from svmcore.training.features.robust import fit_curves

MAX_MAGNITUDE = 1e100
_NEGLIGIBLE_SPAN = 1e-100  # Its square, and the factor that would stretch it, leave float64's range.
_NOISE_OF_SUMS, _NOISE_OF_FLOAT32 = 1e-11, 5e-7  # As shares of the value.
_LARGEST_NOISE, _LARGEST_RESIDUE = 1e-4, 1e-12
_NARROW = 100
_EMBEDDING_SHARPNESS = 1.25
_MAX_FILLED_CELLS = 2**26
_TWO_VALUED_GAP = math.sqrt(2.0)  # As far apart as two categories are.


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnSummary:
    """Of the columns that hold more than zeros. Absent entries count as 0, and weights as frequencies."""

    width: int
    row_count: int
    columns: IntArray
    counts: IntArray
    lowest: FloatArray
    highest: FloatArray
    mean: FloatArray
    variance: FloatArray
    scalable: BoolArray

    @property
    def varies(self) -> BoolArray:
        span = self.highest - self.lowest
        return (span > _NEGLIGIBLE_SPAN) & ~_is_rounding_noise(self.lowest, self.highest)


def _is_rounding_noise(lowest: FloatArray, highest: FloatArray) -> BoolArray:
    """Whether each column's extremes are one number, rounded in two ways. Scaling would make a feature of it.

    Measurements that are merely tiny, or close together and far from 0, do not count.
    """
    span, size = highest - lowest, np.maximum(-lowest, highest)
    noise = (span <= _NOISE_OF_SUMS * size) & (span < _LARGEST_NOISE)
    for at in np.flatnonzero(~noise & (span <= _NOISE_OF_FLOAT32 * size) & (span < _LARGEST_NOISE)):
        noise[at] = _is_float32(lowest[at]) and _is_float32(highest[at])
    # What a subtraction leaves in the place of 0, such as 0.1 + 0.2 - 0.3, has only a few bits.
    tiny = np.flatnonzero(size < _LARGEST_RESIDUE)
    noise[tiny] |= (np.frexp([lowest[tiny], highest[tiny]])[0] * 256 % 1 == 0).all(axis=0)
    return noise


def _is_float32(value: float) -> bool:
    """Whether a float32 holds this number, or is printed as it."""
    return value in (float(single := np.float32(value)), float(str(single)))


def summarise(rows: Rows, weights: FloatArray) -> ColumnSummary:
    counts, shares = nonzeros_per_column(rows), weights / weights.sum()
    columns = np.flatnonzero(counts)
    extremes, mean, variance = column_facts(rows, columns, shares)
    lowest, highest = extremes[:, 0], extremes[:, -1]
    if (largest := np.maximum(-lowest, highest)).max(initial=0.0) > MAX_MAGNITUDE:
        problem = f"it holds a value of magnitude {largest.max():g}"
        raise InvalidFieldError(
            f"column {columns[largest.argmax()]}", problem, f"keep within {MAX_MAGNITUDE:g}"
        )
    return ColumnSummary(
        width=counts.size,
        row_count=weights.size,
        columns=columns,
        counts=counts[columns],
        lowest=lowest,
        highest=highest,
        mean=mean,
        variance=variance,
        scalable=np.ones(columns.size, np.bool_),
    )


def _origin_and_factor(summary: ColumnSummary, kind: ScaleKind) -> tuple[FloatArray, FloatArray]:
    lowest, highest = summary.lowest, summary.highest
    zeros = np.zeros(lowest.size)
    if kind == "none":
        return zeros, zeros + 1.0
    origin, spread = {
        "minmax": ((lowest + highest) / 2.0, (highest - lowest) / 2.0),
        "unit": (lowest, highest - lowest),
        "standard": (summary.mean, np.sqrt(summary.variance)),
        "maxabs": (zeros, np.maximum(-lowest, highest)),
        "robust": (lowest, (highest - lowest) / _TWO_VALUED_GAP),  # Of the columns that get no curve.
    }[kind]
    origin, spread = np.where(summary.scalable, origin, 0.0), np.where(summary.scalable, spread, 1.0)
    return origin, np.divide(1.0, spread, out=zeros.copy(), where=summary.varies & (spread > 0.0))


def fit_scaling(
    rows: Rows, weights: FloatArray, summary: ColumnSummary, kind: ScaleKind, *, shift_matters: bool
) -> Scaling | None:
    """Unless `shift_matters`, mostly-zero columns keep their origin: the same machine, but still sparse."""
    if kind == "none":
        return None
    origin, factor = _origin_and_factor(summary, kind)
    kept, curves = factor != 0.0, None
    if kind == "robust":
        counts, numbers = np.zeros(kept.size, np.int64), kept & summary.scalable
        counts[numbers], knots, values = fit_curves(rows, weights, summary.columns[numbers])
        origin[counts > 0], factor[counts > 0] = 0.0, 1.0
        curves = Curves(counts[kept], knots, values)
    scaling = Scaling(summary.width, summary.columns[kept], origin[kept], factor[kept], curves)
    if not shift_matters:
        scaling = scaling.keeping_zeros(2 * summary.counts[kept] <= summary.row_count)
    cells = summary.row_count * scaling.shifted.size
    if cells > max(_MAX_FILLED_CELLS, 4 * summary.counts.sum()):
        problem = f"with this kernel, {kind} would fill {cells:,} cells of sparse data"
        raise InvalidFieldError("scale", problem, "use maxabs or none, which keep zeros")
    return scaling


def centring(summary: ColumnSummary) -> Scaling | None:
    """A pure shift of the columns that lie far from 0, whose products would drown the rest."""
    far = summary.mean**2 > 1e4 * summary.variance
    if not (far & (np.abs(summary.mean) > 100.0)).any():
        return None
    return Scaling(summary.width, summary.columns, np.where(far, summary.mean, 0.0), np.ones(far.size))


def default_scale(summary: ColumnSummary) -> ScaleKind:
    """Standard, except for wide sparse rows, whose rare features it would blow up (docs/performance.md)."""
    if summary.width <= _NARROW or 3 * summary.counts.sum() >= summary.width * summary.row_count:
        return "standard"
    return "none" if np.maximum(-summary.lowest, summary.highest).max(initial=0.0) <= 1.0 else "maxabs"


def default_gamma(summary: ColumnSummary, kind: ScaleKind, ranges: ColumnRanges | None = None) -> float:
    """1 / (features x the variance of all scaled cells), over the columns in `ranges`; or else 1."""
    edges = np.ravel(ranges or (0, summary.width))
    chosen, width = np.searchsorted(edges, summary.columns, side="right") % 2 == 1, np.diff(edges)[::2].sum()
    origin, factor = _origin_and_factor(summary, kind)
    if kind != "none":  # Scaling drops the constant columns.
        chosen &= factor != 0.0
        width = max(chosen.sum(), 1)
    means = ((summary.mean - origin) * factor)[chosen]
    grand = means.sum() / width
    between = ((means - grand) ** 2).sum() + (width - means.size) * grand**2
    total = float((summary.variance * factor**2)[chosen].sum() + between)
    return 1.0 / total if total > _NEGLIGIBLE_SPAN**2 and summary.varies[chosen].any() else 1.0


def gamma_for(length: float) -> float:
    """1 / `length`, or 1 if the rows hardly differ."""
    return 1.0 / length if length > _NEGLIGIBLE_SPAN else 1.0


def embedding_gamma(summary: ColumnSummary, ranges: ColumnRanges) -> float:
    """By the spread about the mean vector, since some encoders put all texts close to one direction."""
    total = float(
        summary.variance[np.searchsorted(np.ravel(ranges), summary.columns, side="right") % 2 == 1].sum()
    )
    return _EMBEDDING_SHARPNESS / total if total > _NEGLIGIBLE_SPAN else 1.0
