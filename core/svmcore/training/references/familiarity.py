"""Setting the limits of the familiar, so that they seldom fire on rows like the training rows.

Each limit is judged by leaving a row out: how many training rows would the others have called unfamiliar?
"""

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray, Rows
from svmcore.kernels.engine import fit_engine
from svmcore.kernels.operands import padded
from svmcore.kernels.spec import Kernel, Link, Precomputed, leaves
from svmcore.model.familiarity import (
    DIRECTIONS,
    LIMITS,
    MOST_OUTSIDE,
    UNSCALED_LIMITS,
    share_outside,
    unit_vectors,
)
from svmcore.model.spec import Familiarity
from svmcore.training.examples import Examples
from svmcore.training.features.column_facts import column_extremes
from svmcore.training.features.fitting import Features
from svmcore.training.machines.solved import Support
from svmcore.training.options import AnswerOptions

FALSE_ALARM_SHARE = 0.002
"""What each test of familiarity may flag among ordinary rows."""
_MARGINS = 2.0 ** np.arange(1, 11)  # How far out of range is far, in lengths of the range.
_CURVE_MARGINS = 2.0 ** np.arange(-1, 11)  # A curve's flat ends hide from the kernel all that lies beyond.
_LEAST_VALUES = 10  # A column with fewer values than this has little of a range, and gets the widest margin.
_MOST_RARE = 1000  # Wide sparse rows have very many such columns, and each makes the model larger.
_MOST_NEARNESS = 0.05
_ENOUGH = (2.0 * _MOST_NEARNESS) ** (1 / 1.5)  # A row this near cannot lower the limit.
_BROAD, _BROAD_MARGIN = 0.02, 1.2  # A mean kernel value, and a multiple of the farthest rows' distance.
_MOST_DIRECTIONS, _LEAST_TEXTS, _MOST_TEXTS = 64, 50, 6000
_LEAST_OUTSIDE = 0.1  # A text that near the others is familiar, however alike they are.
_SAMPLE_ROWS, _FIRST_VECTORS, _MOST_VECTORS = 1500, 128, 2048
_BROAD_VECTORS, _LEAST_BROAD_CLUSTERS = 512, 100


def fit_familiarity(
    kernel: Kernel, features: Features, support: Support, examples: Examples, options: AnswerOptions
) -> tuple[Familiarity | None, dict[str, Array]]:
    if isinstance(kernel, Precomputed):
        return None, {}
    summary, scaled = features.summary, features.rows
    watched = np.flatnonzero(summary.scalable & summary.varies)
    rare = watched[summary.counts[watched] < _LEAST_VALUES]
    rarest = rare[np.argsort(-summary.counts[rare].astype(np.int8), kind="stable")[_MOST_RARE:]]
    watched = watched[np.isin(watched, rarest, invert=True, kind="table")]
    common = summary.counts[watched] >= _LEAST_VALUES
    curved = features.unscaled is not None
    rows, margins = (features.unscaled, _CURVE_MARGINS) if curved else (scaled, _MARGINS)
    columns, limits = _limits(rows, summary.columns[watched], common, examples.counted, margins)
    fades = all(leaf.form().link == Link.EXP for leaf in leaves(kernel)) and support.rows.size > 1
    clusters = np.arange(len(examples)) if examples.clusters is None else examples.clusters
    nearness = _broad_nearness(kernel, scaled, support, clusters, options.seed) if fades and curved else None
    if fades and nearness is None:
        nearness = _least_nearness(kernel, scaled, support, clusters, options.seed)
    keeps_no = examples.targets.task == "one-class" and options.unfamiliar is None
    record = Familiarity(policy=options.unfamiliar or "abstain", least_nearness=nearness, keeps_no=keeps_no)
    arrays: dict[str, Array] = {"familiar.columns": columns, (UNSCALED_LIMITS if curved else LIMITS): limits}
    if features.input.table and (spans := features.input.table.embedding_spans().values()):
        alarms = FALSE_ALARM_SHARE / len(spans)
        found = [_subspace(scaled, span, clusters, alarms, options.seed) for span in spans]
        arrays[DIRECTIONS], arrays[MOST_OUTSIDE] = map(np.array, zip(*found, strict=True))
    return record, arrays


def _limits(
    rows: Rows, columns: IntArray, common: BoolArray, counted: BoolArray | None, margins: Array
) -> tuple[IntArray, FloatArray]:
    count = rows.shape[0] if counted is None else np.count_nonzero(counted)
    lowest, next_lowest, next_highest, highest = column_extremes(rows, columns, counted).T
    with np.errstate(divide="ignore", invalid="ignore"):
        above = (highest - next_highest) / (next_highest - lowest)
        below = (next_lowest - lowest) / (highest - next_lowest)
    leaps = np.fmax(above, below)
    usable = common & (leaps <= margins[-1])
    alarms = (leaps[usable] > margins[:, None] / 2.0).sum(axis=1)
    margin = margins[min(int((alarms > FALSE_ALARM_SHARE * count).sum()), margins.size - 1)]
    reach = np.where(usable, margin, margins[-1]) * (highest - lowest)
    return columns[reach > 0.0], np.stack([lowest - reach, highest + reach], axis=1)[reach > 0.0]


def _least_nearness(
    kernel: Kernel, scaled: Rows, support: Support, clusters: IntArray, seed: int
) -> float | None:
    """A row's nearness is the sum of its kernel values with the support vectors, other than its cluster's.

    Its terms are positive, so a row drops out once it has enough. Most do after a few support vectors.
    """
    rng, (engine, vectors) = np.random.default_rng(seed), fit_engine(kernel, support.vectors)
    sample, waiting = rng.permutation(scaled.shape[0])[:_SAMPLE_ROWS], rng.permutation(support.rows.size)
    stream, nearness, step = engine.stream(scaled[sample]), np.zeros(sample.size), _FIRST_VECTORS
    while waiting.size and (far := np.flatnonzero(nearness <= _ENOUGH)).size:
        some, waiting, step = waiting[:step], waiting[step:], min(2 * step, _MOST_VECTORS)
        values = np.empty((far.size, padded(some.size, np.float64)))
        engine.fill(stream, far, engine.pack(vectors, some), values, np.arange(far.size))
        others = clusters[sample[far], None] != clusters[support.rows[some]]
        nearness[far] += values[:, : some.size].sum(axis=1, where=others)
    low = float(np.sort(nearness)[int(FALSE_ALARM_SHARE * (sample.size - 1))])
    # Nearness falls exponentially with distance, so the safety margin is a power as well as a factor.
    return min(_MOST_NEARNESS, 0.5 * min(low, 1.0) ** 1.5) or None


def _broad_nearness(
    kernel: Kernel, scaled: Rows, support: Support, clusters: IntArray, seed: int
) -> float | None:
    """The limit for a broad kernel on bounded features, whose values never fade. None if it is not broad.

    A row is far if it is clearly farther from the support vectors as a whole than nearly all training rows.
    Broad values vary little, so a sample of the support vectors gives their mean.
    """
    rng = np.random.default_rng(seed)
    sample = rng.permutation(scaled.shape[0])[:_SAMPLE_ROWS]
    some, everyone = rng.permutation(support.rows.size)[:_BROAD_VECTORS], np.arange(sample.size)
    engine, vectors = fit_engine(kernel, support.vectors[some])
    values = np.empty((sample.size, padded(some.size, np.float64)))
    panels = engine.pack(vectors, np.arange(some.size))
    engine.fill(engine.stream(scaled[sample]), everyone, panels, values, everyone)
    others, largest = clusters[sample, None] != clusters[support.rows[some]], engine.largest_value(vectors)
    means = values[:, : some.size].sum(axis=1, where=others) / others.sum(axis=1).clip(1) / largest
    low = float(np.sort(means)[int(FALSE_ALARM_SHARE * (sample.size - 1))])
    if low < _BROAD or np.unique(clusters[sample]).size < _LEAST_BROAD_CLUSTERS:
        return None
    return float(support.rows.size * largest * min(low, 1.0 - _BROAD) ** _BROAD_MARGIN)


def _subspace(
    scaled: Rows, span: tuple[int, int], clusters: IntArray, alarms: float, seed: int
) -> tuple[FloatArray, float]:
    """Half of the texts give the directions, and the others the limit. With too few, nothing is far."""
    rng, width = np.random.default_rng(seed), span[1] - span[0]
    sample = rng.permutation(scaled.shape[0])[:_MOST_TEXTS]
    vectors = unit_vectors(scaled[sample], span)
    # A text that came again would lie in the directions that it gave.
    distinct = np.unique((vectors * rng.normal(size=width)).sum(axis=1), return_index=True)[1]
    distinct = distinct[vectors[distinct].any(axis=1)]
    places = np.unique(clusters[sample[distinct]], return_inverse=True)[1]
    fitting = rng.permutation(places.max(initial=0) + 1)[places] % 2 == 0
    fitted, held = vectors[distinct[fitting]], vectors[distinct[~fitting]]
    directions = np.zeros((min(_MOST_DIRECTIONS, max(1, width // 4)), width))
    if min(len(fitted), len(held)) < _LEAST_TEXTS:
        return directions, 2.0
    count = min(len(directions), len(fitted) // 3)
    directions[:count] = np.linalg.eigh(fitted.T @ fitted)[1].T[-count:]
    outside = share_outside(held, directions)
    # Few texts show no quantile that high, so the top fifth is also continued as an exponential tail.
    start = np.quantile(outside, 0.8)
    tail = start + (outside[outside >= start] - start).mean() * np.log(0.2 / alarms)
    return directions, float(max(tail, np.quantile(outside, 1.0 - alarms), _LEAST_OUTSIDE))
