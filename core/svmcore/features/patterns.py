"""Which rows are equal, and how often each would occur by chance. Matrices and tables are treated alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray, Rows, csr_parts, writable
from svmcore.compute.compiled import compiled, hot
from svmcore.compute.sparsity import nonzeros_per_column
from svmcore.features.words import words
from svmcore.rows.cells import read_column, to_category
from svmcore.rows.table import Table

_GLANCE_COLUMNS = 4
_MOST_COLUMNS = 64  # The product of more columns' frequencies is too small to explain anything.
_NEGLIGIBLE = 1e-4
_SHORT_WORDS = 3
_ROWS_PER_CATEGORY = 10


@dataclass(frozen=True, slots=True)
class Patterns:
    """The distinct rows, in the order in which they first occur."""

    of_rows: IntArray
    counts: IntArray
    _cells: Rows
    """A row for each pattern. A table's text is numbered."""
    _guessable: dict[int, BoolArray]
    """For each numbered column, by number: whether two people might well write that text."""

    @classmethod
    def of(cls, rows: Table | Rows) -> Self | None:
        """None if no two rows are equal."""
        if _differ_at_a_glance(rows):
            return None
        cells, guessable = _numbered(rows) if isinstance(rows, Table) else (rows, {})
        of_rows, firsts = numbered_by_appearance(_hashes(cells, np.ones((1, cells.shape[1]), np.bool_))[0])
        if firsts.size == of_rows.size:
            return None
        return cls(of_rows, np.bincount(of_rows), _narrowed(cells[firsts]), guessable)

    def expected(self) -> tuple[FloatArray, FloatArray]:
        """How often chance would give each pattern: among the distinct rows, and among all the rows.

        Copying changes nothing of the first. Each is the largest of several estimates, since columns that
        depend on each other make any one of them too low.
        """
        weights = np.stack([np.ones(self.counts.size), self.counts])
        expected = np.maximum(self._from_halves(weights), self._from_columns(weights))
        filled, ones = (np.asarray(own.sum(axis=1)) for own in (self._cells != 0.0, self._cells == 1.0))
        if not self._guessable:  # An empty row, or one word or category alone, may occur any number of times.
            expected[:, (filled <= 1) & (filled == ones)] = np.inf
        return expected[0], expected[1]

    def _from_halves(self, weights: FloatArray) -> FloatArray:
        """From the other rows that share either half of the columns, if the halves were independent."""
        cells, load = self._cells, _loads(self._cells)
        places, early = np.cumsum(load > 0), 2 * np.cumsum(load) <= load.sum()
        halves = np.stack([early, places % 2 == 0, places // 2 % 2 == 0])
        whole, *lefts = _hashes(cells, np.vstack([np.ones_like(early), halves]))
        expected = np.zeros_like(weights)
        for left in lefts:
            one, other = (
                _totals(numbered_by_appearance(half)[0], weights) - weights for half in (left, whole - left)
            )
            neither = weights.sum(axis=1, keepdims=True) - weights - one - other
            expected = np.maximum(expected, one * other / (neither + 1.0))
        return expected

    def _from_columns(self, weights: FloatArray) -> FloatArray:
        """If all the columns were independent. This serves where they are too few to halve."""
        totals = weights.sum(axis=1, keepdims=True)
        expected = np.broadcast_to(totals, weights.shape).copy()
        if (columns := _varying_columns(self._cells)) is None:
            return np.zeros_like(weights)
        for at, column in columns:
            if expected[0].max() < _NEGLIGIBLE:
                return np.zeros_like(weights)
            values, places = np.unique(column, return_inverse=True)
            shares = _totals(places, weights) / totals
            if values.size**2 > totals[1, 0]:
                # A value that only one pattern has vouches for itself, which a measurement or a text cannot.
                own = np.bincount(places)[places] == 1
                known = self._guessable.get(at)
                shares[:, own] *= _occupancy(values) if known is None else known[column[own].astype(np.int64)]
            expected *= shares
        return expected


def numbered_by_appearance(keys: Array) -> tuple[IntArray, IntArray]:
    """A number from 0 for each key, equal for equal keys; and where each number first occurs."""
    if keys.dtype.kind == "f":
        keys = (keys.astype(np.float64) + 0.0).view(np.int64)  # The sum gives zero one spelling.
    return _number_keys(writable(keys.astype(np.int64, copy=False)))


@compiled
def _number_keys(keys: IntArray) -> tuple[IntArray, IntArray]:
    """By a hash table with linear probing, at most half full, whose slots hold numbers."""
    bits = 1
    while 1 << bits < 2 * keys.size:
        bits += 1
    slots, numbers = np.full(1 << bits, -1, np.int64), np.empty(keys.size, np.int64)
    firsts, count = np.empty(keys.size, np.int64), 0
    for at in range(keys.size):
        slot = np.int64(_mixed(np.uint64(keys[at])) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and keys[firsts[slots[slot]]] != keys[at]:
            slot = (slot + 1) & (slots.size - 1)
        if slots[slot] < 0:
            slots[slot], firsts[count], count = count, at, count + 1
        numbers[at] = slots[slot]
    return numbers, firsts[:count]


def _narrowed(cells: Rows) -> Rows:
    """Without the unused columns of a very wide sparse matrix."""
    if isinstance(cells, np.ndarray) or cells.shape[1] <= cells.nnz:
        return cells
    used, places = np.unique(cells.indices, return_inverse=True)
    return sparse.csr_array((cells.data, places, cells.indptr), shape=(cells.shape[0], max(used.size, 1)))


def _totals(places: IntArray, weights: FloatArray) -> FloatArray:
    """For each row of `weights`, the sum over all that have the same place."""
    return np.stack([np.bincount(places, own)[places] for own in weights])


def _occupancy(values: FloatArray) -> float:
    """The share of their grid that these rising values fill: 1 for ages, next to 0 for measurements."""
    halved = values / 2.0  # Their span may overflow.
    return float(np.diff(halved).min() / (halved[-1] - halved[0] or 1.0) * (values.size - 1))


def _varying_columns(cells: Rows) -> Iterator[tuple[int, FloatArray]] | None:
    """None if there are too many."""
    if (used := np.flatnonzero(_loads(cells))).size > _MOST_COLUMNS:
        return None
    if isinstance(cells, np.ndarray):
        return ((int(at), cells[:, at]) for at in used)
    return ((int(at), cells[:, [at]].toarray()[:, 0]) for at in used)


def _loads(cells: Rows) -> IntArray:
    """How much each column tells: its entries, or in a dense matrix whether it varies."""
    if isinstance(cells, np.ndarray):
        return np.asarray(cells.min(axis=0) < cells.max(axis=0), np.int64)
    return nonzeros_per_column(cells)


def _differ_at_a_glance(rows: Table | Rows) -> bool:
    """A few columns of measurements settle it, at a fraction of the cost."""
    if isinstance(rows, Table):
        columns = [cells for cells in rows.columns.values() if _holds_numbers(cells)]
    else:
        columns = list(rows.T) if isinstance(rows, np.ndarray) else []
    if not columns:
        return False
    some = np.column_stack(columns[:: -(-len(columns) // _GLANCE_COLUMNS)]).astype(np.float64)
    hashes = np.sort(_hashes(_without_nan(some), np.ones((1, some.shape[1]), np.bool_))[0])
    return bool((hashes[1:] != hashes[:-1]).all())


def _holds_numbers(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu"


def _without_nan(cells: FloatArray) -> FloatArray:
    """In place. NaN has many spellings, and equals none of them."""
    cells[np.isnan(cells)] = np.finfo(np.float64).min
    return cells


def _numbered(table: Table) -> tuple[FloatArray, dict[int, BoolArray]]:
    cells, guessable = np.empty(table.shape), {}
    for at, (name, column) in enumerate(table.columns.items()):
        if _holds_numbers(column):
            cells[:, at] = column
        else:
            cells[:, at], guessable[at] = _numbered_texts(name, column)
    return _without_nan(cells), guessable


def _numbered_texts(name: str, column: Any) -> tuple[list[int], BoolArray]:
    numbers: dict[int, int] = {}
    lengths: list[int] = []

    def number(cell: Any) -> int:
        found = words(cell) if isinstance(cell, str) else []
        # A text is its words, as a model sees it. In a category, such as `<50`, every sign matters.
        key = hash(tuple(found) if len(found) > _SHORT_WORDS else to_category(cell))
        if key not in numbers:
            numbers[key] = len(lengths)
            lengths.append(len(found))
        return numbers[key]

    numbered = read_column(name, column, number)
    # Where short texts are the rule and are mostly distinct, they are names, and each has one owner.
    categories = _ROWS_PER_CATEGORY * len(lengths) <= len(numbered)
    longest = _SHORT_WORDS if categories else min(_SHORT_WORDS, np.median(lengths) / 2.0)
    return numbered, np.array(lengths) <= longest


def _hashes(cells: Rows, chosen: BoolArray) -> Array:
    """For each row of `chosen`, a hash of each row's chosen columns. Those of two halves add up."""
    hashes = np.zeros((len(chosen), cells.shape[0]), np.uint64)
    if isinstance(cells, np.ndarray):
        starts, columns, values = (
            np.arange(len(cells) + 1) * cells.shape[1],
            np.empty(0, np.int32),
            cells.ravel(),
        )
    else:
        starts, columns, values = csr_parts(cells)
    bits = writable(values.astype(np.float64, copy=False)).view(np.uint64)
    _add_hashes(starts, columns, bits, np.ascontiguousarray(chosen, np.uint8), hashes)
    return hashes


@compiled
def _add_hashes(starts: IntArray, columns: Array, bits: Array, chosen: Array, hashes: Array) -> None:
    """A row's hash is the sum of its cells'. A zero adds nothing, so it need not be stored.

    columns: empty if the rows are dense.
    """
    for row in range(starts.size - 1):
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        own, own_columns = bits[first:end], columns[first:end]
        for part in range(len(hashes)):
            total, counts = np.uint64(0), chosen[part]
            for at in range(own.size):
                column = np.uint64(own_columns[at] if columns.size else at)
                mixed = _mixed(own[at] + (column + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))
                is_zero = own[at] << np.uint64(1) == 0  # Of either sign.
                total += np.uint64(0) if is_zero else mixed * np.uint64(counts[column])
            hashes[part, row] = total


@hot
def _mixed(bits: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
