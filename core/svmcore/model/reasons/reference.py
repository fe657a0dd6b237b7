"""The typical row against which other rows are explained.

It is found from what every model stores, so that old and imported models have one too. A caller can find its
values, since a column that equals it contributes nothing. So none of them may be one training row's:

- A number is the median, if `LEAST_ROWS` distinct rows share that. Otherwise it is the mean of the rows
  around the median. A date's trend is such a number, and its cycles are at no time in particular.
- A category is the commonest, if so many rows have it, and otherwise none.
- A text is empty.
"""

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray, Rows
from svmcore.compute.sparsity import nonzeros_per_column
from svmcore.features.kinds.date import DateField
from svmcore.features.kinds.numeric import NumericField
from svmcore.features.schema import Schema
from svmcore.model.privacy import LEAST_ROWS, distinct_rows
from svmcore.model.view import ModelView

_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_CELLS = 100, 4000, 2**21
_MIDDLE_SHARE = 0.05
_CELLS_AT_ONCE = 2**15  # The allocator would keep larger temporaries in each of a server's workers.


def holds_rows(model: ModelView) -> bool:
    """Whether the support vectors are rows of features, and not weights or unit vectors."""
    origin = model.spec.origin
    return model.spec.kernel.kind != "precomputed" and not (origin and origin.weights_only)


def sampled_vectors(model: ModelView, count: int) -> Rows:
    """At most `count` of the support vectors, which are the same at every call."""
    total = model.support_vector_count if holds_rows(model) else 0
    return model.support_vectors[np.sort(np.random.default_rng(0).permutation(total)[:count])]


def reference_row(model: ModelView) -> FloatArray:
    """Return the typical row's features, after scaling."""
    filled = max(1, model.support_vectors.size // max(model.support_vector_count, 1))
    sample = sampled_vectors(model, min(max(_SAMPLED_CELLS // filled, _FEWEST_SAMPLED), _MOST_SAMPLED))
    if (schema := model.spec.input.table) is not None:
        return _of_table(model, schema, sample)
    sample, reference = sample[distinct_rows(sample)], np.zeros(model.spec.input.feature_count)
    if sample.shape[0] < LEAST_ROWS:  # Standard scaling puts the mean at 0. Other origins may be extremes.
        return reference if model.spec.input.scale == "standard" else _scaled(model, reference)
    columns = np.flatnonzero(2 * nonzeros_per_column(sample) >= sample.shape[0])  # Others' median is 0.
    for own in np.array_split(columns, 1 + columns.size * sample.shape[0] // _CELLS_AT_ONCE):
        reference[own] = _middles(_dense(sample, own), np.full(own.size, np.nan), 0.0)
    return reference


def _of_table(model: ModelView, schema: Schema, sample: Rows) -> FloatArray:
    raw, spans, first_of_kind = np.zeros(schema.width), schema.spans(), distinct_rows(sample)
    zeros = _scaled(model, raw)
    for role, first, end in schema.blocks():
        if role == "categories" and first < end:
            has = _dense(sample, np.arange(first, end)) != zeros[first:end]
            commonest = has.sum(axis=0).argmax()
            raw[first + commonest] = has[first_of_kind, commonest].sum() >= LEAST_ROWS
    dates = [field for field in schema.fields_of(DateField) if "trend" in field.parts]
    numbers = schema.fields_of(NumericField)
    fields: list[NumericField | DateField] = [*numbers, *dates]
    columns = np.array([spans[field.name][0] for field in fields], np.int64)
    raw[columns] = [field.fill for field in numbers] + [0.5] * len(dates)
    reference, distinct = _scaled(model, raw), sample[first_of_kind]
    cells = _dense(distinct, columns)
    flagged = np.flatnonzero([field.flags_missing for field in fields])
    flags = np.array([spans[fields[at].name][1] - 1 for at in flagged], np.int64)
    # A blank is filled with the median, which does not make that a value that many rows share.
    cells[:, flagged] = np.where(_dense(distinct, flags) != zeros[flags], np.nan, cells[:, flagged])
    has_median = np.array([not field.required for field in numbers] + [False] * len(dates), np.bool_)
    medians = np.where(has_median, reference[columns], np.nan)
    reference[columns] = _middles(cells, medians, reference[columns].round(1))
    return reference


def _middles(cells: FloatArray, medians: FloatArray, otherwise: FloatArray | float) -> FloatArray:
    """Return a value in the middle of each column that is no one row's, or `otherwise` if it has too few.

    cells: distinct rows, with NaN for a blank. medians: those of all the training rows, or NaN if unknown.
    """
    if len(cells) < LEAST_ROWS:
        return np.zeros(medians.size) + otherwise
    cells, counts = np.sort(cells, axis=0), (~np.isnan(cells)).sum(axis=0)
    medians = np.where(np.isnan(medians), cells[(counts - 1) // 2, np.arange(counts.size)], medians)
    sizes = np.maximum(LEAST_ROWS, (_MIDDLE_SHARE * counts).astype(np.int64))
    starts = np.minimum(np.maximum((cells < medians).sum(axis=0) - sizes // 2, 0), counts - sizes)
    ranks = np.arange(len(cells))[:, None]
    means = np.where((starts <= ranks) & (ranks < starts + sizes), cells, 0.0).sum(axis=0) / sizes
    is_shared = (cells == medians).sum(axis=0) >= LEAST_ROWS
    return np.where(counts < LEAST_ROWS, otherwise, np.where(is_shared, medians, means))


def _scaled(model: ModelView, raw: FloatArray) -> FloatArray:
    return raw.copy() if model.scaling is None else np.asarray(model.scaling.apply(raw[None])[0])


def _dense(rows: Rows, columns: IntArray) -> FloatArray:
    chosen = rows[:, columns]
    return np.asarray(chosen if isinstance(chosen, np.ndarray) else chosen.toarray())
