"""How rows are laid out for the tiles: chosen once from reference rows, then applied to any others.

The choice depends on the values alone, never on whether they arrived dense or sparse, so both forms of
a row get the same score.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows, csr_parts, nonzeros_per_column, writable
from svmcore.compute.compiled import compiled
from svmcore.kernels.operands import Stream
from svmcore.kernels.spec import Form, Measure

_NARROW = 1024  # Up to this many columns, a panel of them all still fits in the second-level cache.
_COMMON_SHARE = 0.03  # In a rarer column, visiting the rows that have it beats a pass over the panel.
_DENSE_SHARE = 0.3  # Fuller than this, sharing panel loads between rows beats skipping zeros.
# |x|^2 + |z|^2 - 2 x.z loses about 1e-16 scale |x|^2 of the exponent; scores must be good to 1e-9.
_CANCELLATION_LIMIT = 1e4

_NO_STARTS, _NO_INDICES = np.empty(0, np.int64), np.empty(0, np.int32)


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnSplit:
    slots: Array
    """For each input column: 1 + its new number, or 0 if no reference row has it."""
    common_count: int
    rare_count: int
    centre: FloatArray
    """Subtracted from the common columns if they are held densely; else empty."""
    power: int
    """A row's term is the sum of |value|^power; 0 for a dot product, which has no terms."""
    subtracts: bool
    """Whether the dense block's differences are taken directly. It then adds nothing to the terms."""

    @property
    def dense(self) -> bool:
        return self.centre.size > 0

    @property
    def operands(self) -> tuple[Array, int, FloatArray, int, bool]:
        """The last arguments of `arrange`."""
        return self.slots, self.common_count, self.centre, self.power, self.subtracts

    def stream(self, rows: Rows) -> Stream:
        """Columns beyond the reference rows' count as zero in those."""
        parts: tuple[Array, Array, Array]
        if isinstance(rows, np.ndarray):
            parts = _NO_STARTS, _NO_INDICES, writable(rows).ravel()
        else:
            parts = csr_parts(rows)
        count, width = rows.shape
        return Stream(*arrange(parts[0], parts[1], parts[2], count, width, *self.operands))


def fit_split(rows: Rows, form: Form) -> tuple[ColumnSplit, Stream]:
    """The split for these reference rows, and their own stream."""
    counts = nonzeros_per_column(rows)
    used = np.flatnonzero(counts)
    share = counts[used] / max(rows.shape[0], 1)
    # With very few rows every column looks common, and panels would be mostly padding.
    common = (share >= _COMMON_SHARE) & (counts[used] > 3) if used.size > _NARROW else share > 0
    dense = bool(common.any() and share[common].mean() > _DENSE_SHARE)
    split = _split(rows, form, used, common, dense=dense, subtracts=False)
    stream = split.stream(rows)
    if form.measure != Measure.DOT and abs(form.scale) * stream.terms.max(initial=0) > _CANCELLATION_LIMIT:
        largest = abs(sparse.csr_array(rows)[:, used]).max(axis=0).toarray().ravel()
        widest = np.argsort(-largest, kind="stable")[:_NARROW]
        common[widest] |= abs(form.scale) * largest[widest] ** split.power > _CANCELLATION_LIMIT / _NARROW
        direct = bool(common.any())
        split = _split(rows, form, used, common, dense=direct, subtracts=direct)
        stream = split.stream(rows)
    return split, stream


def _split(
    rows: Rows, form: Form, used: IntArray, common: Array, *, dense: bool, subtracts: bool
) -> ColumnSplit:
    slots = np.zeros(rows.shape[1], np.int32)
    slots[np.concatenate([used[common], used[~common]])] = np.arange(1, used.size + 1)
    common_count = int(common.sum())
    subtracts = subtracts or (dense and form.measure == Measure.ABSOLUTE_DISTANCE)
    centre = np.zeros(common_count if dense else 0)
    if dense and form.measure != Measure.DOT and not subtracts:
        # The median of a sample, so that an outlier cannot drag the rest away from the origin.
        sample = rows[:: max(1, rows.shape[0] // 64)][:, used[common]]
        sample = np.sort(sample if isinstance(sample, np.ndarray) else sample.toarray(), axis=0)
        centre = sample[sample.shape[0] // 2].copy()
    return ColumnSplit(
        slots=slots,
        common_count=common_count,
        rare_count=used.size - common_count,
        centre=centre,
        power={Measure.DOT: 0, Measure.ABSOLUTE_DISTANCE: 1, Measure.SQUARED_DISTANCE: 2}[form.measure],
        subtracts=subtracts,
    )


@compiled
def arrange(
    indptr: IntArray,
    indices: Array,
    data: FloatArray,
    row_count: int,
    width: int,
    slots: Array,
    common_count: int,
    centre: FloatArray,
    power: int,
    subtracts: bool,
) -> tuple[FloatArray, IntArray, Array, FloatArray, FloatArray]:
    """The fields of a `Stream`, from CSR, or from a flat dense matrix if `indptr` is empty."""
    capacity = 0
    if centre.size < slots.size:
        for value in data:
            capacity += value != 0.0
    block, terms = np.empty((row_count, centre.size)), np.empty(row_count)
    starts = np.zeros(2 * row_count + 1, np.int64)
    columns, values = np.empty(capacity, np.uint32), np.empty(capacity)
    count, has_rare = 0, False
    for row in range(row_count):
        first, end = (indptr[row], indptr[row + 1]) if indptr.size else (row * width, (row + 1) * width)
        term = 0.0
        for slot in range(centre.size):
            block[row, slot] = -centre[slot]
        for rare in (False, True):
            for at in range(first, end if has_rare or not rare else first):
                column, value = indices[at] if indptr.size else at - first, data[at]
                if value == 0.0:
                    continue
                slot = slots[column] - 1 if column < slots.size else -1
                if (slot >= common_count) != rare:
                    has_rare = True
                elif 0 <= slot < centre.size:
                    block[row, slot] += value
                else:
                    term += value * value if power == 2 else abs(value)
                    if slot >= 0:
                        columns[count], values[count] = slot, value
                        count += 1
            starts[2 * row + 1 + rare] = count
        for slot in range(0 if subtracts else centre.size):
            term += block[row, slot] ** 2
        terms[row] = term if power else 0.0
    return block, starts, columns[:count], values[:count], terms
