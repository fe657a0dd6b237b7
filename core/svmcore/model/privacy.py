"""Which of a model's features a server may speak of, without telling of a single training row.

This is threshold suppression, as in published statistics. No model stores how many rows had each feature, so
the counts are lower bounds from what every release has stored, and a doubtful feature counts as rare.
"""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from svmcore.base.arrays import BoolArray, IntArray, Rows
from svmcore.base.stored import read_matrix
from svmcore.compute.sparsity import nonzeros_per_column
from svmcore.features.kinds.date import DateField
from svmcore.model import drift
from svmcore.model.view import ModelView

LEAST_ROWS = 5
"""A value that fewer training rows had is rare."""

_NARROW = 100  # Wider rows without names may be counts of words.
_CHUNK_CELLS = 2**16
_COMMON = WeakKeyDictionary[ModelView, BoolArray]()


def common_features(model: ModelView) -> BoolArray:
    """For each encoded column, whether its name and its weight say nothing of a few training rows alone."""
    if (common := _COMMON.get(model)) is None:
        common = _COMMON[model] = _find_common(model)
    return common


def scales_by_extremes(model: ModelView) -> bool:
    """Whether a scaled value could give away a column's least or greatest value in training."""
    return model.scaling is not None and model.spec.input.scale not in ("standard", "none")


def distinct_rows(rows: Rows) -> IntArray:
    """Where the first of each row's copies is. Copies are still one person's row."""
    direction = np.random.default_rng(0).normal(size=rows.shape[1])  # Copies have one projection.
    dense = isinstance(rows, np.ndarray)  # BLAS may round two copies differently.
    projections = np.einsum("ij,j->i", rows, direction) if dense else rows @ direction
    return np.unique(projections, return_index=True)[1]


def _find_common(model: ModelView) -> BoolArray:
    (counts, vector_count), schema = _support_counts(model), model.spec.input.table
    is_imported_linear = model.spec.origin is not None and model.spec.kernel.kind == "linear"
    if is_imported_linear and schema is None and counts.size > _NARROW:
        return np.zeros(counts.size, np.bool_)  # An imported model may hold weights, and no rows to count.
    # A model may have very few support vectors. A number that all of them have is no rare value.
    common = counts >= min(LEAST_ROWS, max(vector_count, 1))
    if schema is None:
        return common
    binned = _binned_for_drift(model)
    for role, first, end in schema.blocks():
        if role in ("categories", "words", "flag"):
            common[first:end] = counts[first:end] >= LEAST_ROWS
        if role == "categories":
            common[first:end] |= binned[first:end]
    spans = schema.spans()
    for field in schema.fields_of(DateField):
        if "trend" in field.parts:  # It runs from the earliest date in training to the latest.
            common[spans[field.name][0] + field.parts.index("trend")] = False
    return common


def _support_counts(model: ModelView) -> tuple[IntArray, int]:
    """Count the distinct support vectors in which each unscaled feature is not 0, and all distinct ones."""
    vectors, width = model.support_vectors, model.spec.input.feature_count
    distinct = distinct_rows(vectors)
    scaled_zeros = np.zeros(width) if model.scaling is None else model.scaling.scaled_zeros()
    shifted, counts = np.flatnonzero(scaled_zeros), np.zeros(width, np.int64)
    step = max(1, max(_CHUNK_CELLS, width) * vectors.shape[0] // max(vectors.size, 1))
    for start in range(0, distinct.size, step):
        chunk = vectors[distinct[start : start + step]]
        found, filled = nonzeros_per_column(chunk), chunk[:, shifted]
        cells = filled if isinstance(filled, np.ndarray) else filled.toarray()
        found[shifted] = (~np.isclose(cells, scaled_zeros[shifted], rtol=1e-12, atol=0.0)).sum(axis=0)
        counts += found
    return counts, distinct.size


def _binned_for_drift(model: ModelView) -> BoolArray:
    """The columns that drift watches. A category is among them only if it had 20 rows, or a tenth of all."""
    binned = np.zeros(model.spec.input.feature_count, np.bool_)
    if (rows := model.arrays.get(f"{drift.FEATURES}.rows")) is not None and rows.min() >= 10 * LEAST_ROWS:
        binned[sparse.csr_array(read_matrix(model.arrays, drift.WEIGHTS, None, binned.size)).indices] = True
    return binned
