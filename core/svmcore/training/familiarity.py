"""Setting the limits of the familiar, so that they seldom fire on rows like the training rows.

Each limit is judged by leaving a row out: how many training rows would the others have called unfamiliar?
"""

import numpy as np
from scipy import sparse

from svmcore.arrays import Array, FloatArray, IntArray, Rows, csr_parts
from svmcore.compiled import compiled
from svmcore.kernels.spec import Kernel, Link, Precomputed, leaves
from svmcore.model.model import Model
from svmcore.model.scoring import KernelScorer
from svmcore.model.spec import Familiarity
from svmcore.training.features import Features
from svmcore.training.machines import Support
from svmcore.training.options import AnswerOptions

FALSE_ALARM_SHARE = 0.002
"""What each test of familiarity may flag among ordinary rows."""
_MARGINS = 2.0 ** np.arange(1, 11)  # How far out of range is far, in lengths of the range.
_LEAST_VALUES = 10  # A column with fewer values than this has no range to speak of.
_MOST_NEARNESS = 0.05
_SAMPLE_ROWS, _CHUNK_ROWS = 1500, 96


def fit_familiarity(
    kernel: Kernel, features: Features, support: Support, options: AnswerOptions
) -> tuple[Familiarity | None, dict[str, Array]]:
    if isinstance(kernel, Precomputed):
        return None, {}
    summary, scaled = features.summary, features.rows
    columns = summary.columns[summary.scalable & summary.varies & (summary.counts >= _LEAST_VALUES)]
    columns, limits = _limits(scaled, columns)
    fades = all(leaf.form().link == Link.EXP for leaf in leaves(kernel)) and support.rows.size > 1
    nearness = _least_nearness(kernel, scaled, support, options.seed) if fades else None
    record = Familiarity(policy=options.unfamiliar_policy or "flag", least_nearness=nearness)
    return record, {"familiar.columns": columns, "familiar.limits": limits}


def with_policy(model: Model, options: AnswerOptions) -> Model:
    """`model` with the policy that `options` state or imply."""
    if model.spec.unfamiliar is None or options.unfamiliar_policy is None:
        return model
    record = model.spec.unfamiliar.model_copy(update={"policy": options.unfamiliar_policy})
    return Model(model.spec.model_copy(update={"unfamiliar": record}), model.arrays)


def _limits(scaled: Rows, columns: IntArray) -> tuple[IntArray, FloatArray]:
    count = scaled.shape[0]
    indptr, _, values = csr_parts(sparse.csc_array(scaled[:, columns]))
    lowest, next_lowest, next_highest, highest = _two_extremes(indptr, values, count).T
    with np.errstate(divide="ignore", invalid="ignore"):
        above = (highest - next_highest) / (next_highest - lowest)
        below = (next_lowest - lowest) / (highest - next_lowest)
    leaps = np.fmax(above, below)
    usable = leaps <= _MARGINS[-1]
    alarms = (leaps[usable] > _MARGINS[:, None] / 2.0).sum(axis=1)
    margin = _MARGINS[min(int((alarms > FALSE_ALARM_SHARE * count).sum()), _MARGINS.size - 1)]
    reach = margin * (highest - lowest)
    return columns[usable], np.stack([lowest - reach, highest + reach], axis=1)[usable]


@compiled
def _two_extremes(indptr: IntArray, values: FloatArray, row_count: int) -> FloatArray:
    """Each CSC column's two lowest and two highest values, in rising order, counting absent zeros."""
    out = np.empty((indptr.size - 1, 4))
    for column in range(len(out)):
        first, end = indptr[column], indptr[column + 1]
        lowest, next_lowest, next_highest, highest = np.inf, np.inf, -np.inf, -np.inf
        for at in range(first, end + min(2, row_count - (end - first))):
            value = values[at] if at < end else 0.0
            lowest, next_lowest = min(lowest, value), min(next_lowest, max(lowest, value))
            highest, next_highest = max(highest, value), max(next_highest, min(highest, value))
        out[column, 0], out[column, 1], out[column, 2], out[column, 3] = (
            lowest,
            next_lowest,
            next_highest,
            highest,
        )
    return out


def _least_nearness(kernel: Kernel, scaled: Rows, support: Support, seed: int) -> float | None:
    """A row's nearness is the sum of its kernel values with the support vectors, other than itself."""
    scorer = KernelScorer(kernel, support.vectors, sparse.csr_array((1, support.rows.size)), np.zeros(1))
    sample, nearness = np.random.default_rng(seed).permutation(scaled.shape[0])[:_SAMPLE_ROWS], []
    for at in range(0, sample.size, _CHUNK_ROWS):
        some = sample[at : at + _CHUNK_ROWS]
        nearness.append(scorer.kernel_values(scaled[some]).sum(axis=1, where=some[:, None] != support.rows))
    low = float(np.quantile(np.concatenate(nearness), FALSE_ALARM_SHARE, method="lower"))
    # Nearness falls exponentially with distance, so the safety margin is a power as well as a factor.
    return min(_MOST_NEARNESS, 0.5 * min(low, 1.0) ** 1.5) or None
