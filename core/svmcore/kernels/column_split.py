"""How rows are laid out for the tiles: chosen once from reference rows, then applied to any others.

The choice depends on the values alone, never on whether they arrived dense or sparse, so both forms of
a row get the same score.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows, csr_parts, writable
from svmcore.compute.compiled import compiled
from svmcore.compute.sparsity import nonzeros_per_column
from svmcore.kernels.loops import ROOT_MAGNIFICATION
from svmcore.kernels.operands import UNSEEN, Stream
from svmcore.kernels.spec import Form, Measure

_NARROW = 1024  # Up to this many columns, a panel of them all still fits in the second-level cache.
_COMMON_SHARE = 0.03  # In a rarer column, visiting the rows that have it beats a pass over the panel.
_DENSE_SHARE = 0.3  # Fuller than this, sharing panel loads between rows beats skipping zeros.
_FULL_SHARE, _LEAST_FULL_COLUMNS = 0.9, 8
_SECOND_PASS_COST = 4.0  # Of having both a dense block and entries, in columns of the block.
_ENTRY_COST = 4.0  # Of a sparse entry, in columns of the dense block.
_LEAST_SAVED_COLUMNS = {Measure.ABSOLUTE_DISTANCE: 4.0, Measure.DISTANCE: 16.0}  # They pay for a second pass.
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
    """Subtracted from the dense block, and as wide as that."""
    power: int
    """A row's term is the sum of |value|^power; 0 for a dot product, which has no terms.

    With a power of 1 the dense block's values keep their signs, since |x - z| = x + z - 2 min(x, z).
    """
    subtracts: bool
    """Whether the dense block's differences are taken directly. It then adds nothing to the terms."""

    @property
    def has_entries(self) -> bool:
        """Whether the reference rows have any column outside the dense block."""
        return self.centre.size < self.common_count + self.rare_count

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
    rooted = form.measure == Measure.DISTANCE  # A root would magnify the cancellation near a distance of 0.
    split = _split(rows, form, used, common, _dense_columns(form, share, common), subtracts=rooted)
    stream = split.stream(rows)
    size = 0.0 if form.measure == Measure.DOT else largest_norm(stream, split)
    if abs(form.scale) * (ROOT_MAGNIFICATION * math.sqrt(size) if rooted else size) > _CANCELLATION_LIMIT:
        largest = abs(sparse.csr_array(rows)[:, used]).max(axis=0).toarray().ravel()
        widest = np.argsort(-largest, kind="stable")[:_NARROW]
        sizes = largest[widest] ** (1 if rooted else split.power)
        common[widest] |= abs(form.scale) * sizes > _CANCELLATION_LIMIT / _NARROW
        split = _split(rows, form, used, common, common, subtracts=rooted or bool(common.any()))
        stream = split.stream(rows)
    return split, stream


def _dense_columns(form: Form, share: FloatArray, common: Array) -> Array:
    """Which columns the dense block holds, given the share of the rows that have each."""
    if form.measure not in _LEAST_SAVED_COLUMNS:
        full = common & (share >= _FULL_SHARE)
        saved = (1.0 - share[common & ~full] / _DENSE_SHARE).sum()
        if np.count_nonzero(full) >= _LEAST_FULL_COLUMNS and saved > _SECOND_PASS_COST:
            return np.asarray(full)  # A table's numbers, beside its categories.
        return common & bool(common.any() and share[common].mean() > _DENSE_SHARE)
    # A table's numbers go in the block, while each of its categories costs one entry, however many it has.
    savings = np.where(common, 1.0 - _ENTRY_COST * share, 0.0).clip(0.0)
    return common & (savings == 0.0) if savings.sum() > _LEAST_SAVED_COLUMNS[form.measure] else common


def largest_norm(stream: Stream, split: ColumnSplit) -> float:
    """The largest sum of |value|^power in a row, with a power of 2 for dot products."""
    if split.power == 2 and not split.subtracts:
        return float(stream.terms.max(initial=0.0))
    return _largest_norm(stream.block, stream.starts, stream.values, stream.terms, split.power == 1)


@compiled
def _largest_norm(
    block: FloatArray, starts: IntArray, values: FloatArray, terms: FloatArray, absolute: bool
) -> float:
    largest = 0.0
    for row in range(terms.size):
        total = 0.0
        for value in block[row]:
            total += abs(value) if absolute else value * value
        for value in values[starts[2 * row] : starts[2 * row + 2]]:
            total += abs(value) if absolute else value * value
        largest = max(largest, total, terms[row])
    return largest


def _split(
    rows: Rows, form: Form, used: IntArray, common: Array, dense: Array, *, subtracts: bool
) -> ColumnSplit:
    slots = np.zeros(rows.shape[1], np.int32)
    slots[np.concatenate([used[dense], used[common & ~dense], used[~common]])] = np.arange(1, used.size + 1)
    common_count = int(common.sum())
    centre = np.zeros(np.count_nonzero(dense))
    if centre.size and form.measure != Measure.DOT and not subtracts:
        # The median of a sample, so that an outlier cannot drag the rest away from the origin.
        sample = rows[:: max(1, rows.shape[0] // 64)][:, used[dense]]
        sample = np.sort(sample if isinstance(sample, np.ndarray) else sample.toarray(), axis=0)
        centre = sample[sample.shape[0] // 2].copy()
    return ColumnSplit(
        slots=slots,
        common_count=common_count,
        rare_count=used.size - common_count,
        centre=centre,
        power={Measure.DOT: 0, Measure.ABSOLUTE_DISTANCE: 1}.get(form.measure, 2),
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
        term = unseen = 0.0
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
                    size = value * value if power == 2 else abs(value)
                    term += size
                    if slot >= 0:
                        columns[count], values[count] = slot, value
                        count += 1
                    else:
                        unseen += size
            if rare and power and capacity and unseen > 0.0:
                columns[count], values[count] = UNSEEN, math.sqrt(unseen) if power == 2 else unseen
                count += 1
            starts[2 * row + 1 + rare] = count
        for slot in range(0 if subtracts else centre.size):
            term += block[row, slot] ** 2 if power == 2 else block[row, slot]
        terms[row] = term if power else 0.0
    return block, starts, columns[:count], values[:count], terms
