"""The inverse of K + D as `nystrom` approximates it, F F' + S, by Woodbury's identity.

S is D plus what F F' leaves of K: its mean diagonal, or its blocks among near rows. The caller keeps BLAS to
one thread.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import blas, lapack

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.solver.gram import Gram
from svmcore.solver.nystrom import CHUNK_ROWS, ROUNDINGS, LowRank
from svmcore.solver.tubes import Tubes

_BLOCK_ROWS, _BLOCKS_AT_ONCE = 192, 16
_LEAST_THREADED_VALUES = 2**21
_JUDGED_BLOCKS, _LEAST_CORRELATION = 8, 0.25
_BLOCK_SHARE = 0.15  # Whole blocks overshoot, since each acts as if the rows around it stood still.
_LARGEST_BLOCKED_DIAGONAL = 6.0  # Times the remainder. Blocks tell little where D outweighs what they hold.
_LARGEST_OVERLAPPED_DIAGONAL = 0.25  # Likewise. With less, even passes from memory repay a second cut.


def precondition(gram: Gram, rows: IntArray, tubes: Tubes, rank: int | None = None) -> "Preconditioner":
    """For these rows, which `tubes` describe. `rank` is as for `Gram.low_rank`."""
    approximation, ridge = gram.low_rank(rows, rank), tubes.floor == tubes.ceiling
    suits = gram.local and rows.size >= gram.sizes.least_blocked and ridge.any()
    usual, remainder = np.median(tubes.diagonal[ridge]) if suits else np.inf, approximation.remainder
    if usual < _LARGEST_BLOCKED_DIAGONAL * remainder:
        overlaps = usual < _LARGEST_OVERLAPPED_DIAGONAL * remainder or not gram.keeps(rows.size)
        blocked = BlockPreconditioner(gram, rows, approximation, tubes.diagonal, 2 if overlaps else 1)
        if blocked.correlation() > _LEAST_CORRELATION:
            return blocked
    return Preconditioner(gram, approximation, tubes.diagonal)


class Preconditioner:
    """Solves the approximate problem on the free rows, with a bias, so that its answers keep beta's sum."""

    def __init__(self, gram: Gram, approximation: LowRank, diagonal: FloatArray) -> None:
        self._factor, self._workers = approximation.factor, gram.workers
        large = self._factor.size >= _LEAST_THREADED_VALUES
        step = 2 * CHUNK_ROWS if large else diagonal.size
        self._parts = [slice(at, at + step) for at in range(0, diagonal.size, step)]
        """Of the rows, for products with F. They do not depend on the threads, so neither do the sums."""
        self.larger_rank = approximation.larger_rank
        self._variances = diagonal + approximation.remainder
        self._free, self._unit = np.zeros(diagonal.size, np.bool_), 1.0
        self.weights = np.zeros(diagonal.size)
        """The inverse of the diagonal part, in units that make the largest 1, or 0 if a row is not free."""
        self._moments = self._cholesky = np.empty((0, 0))
        """F' S^-1 F in those units, and the factor of the system that it is in."""

    def set_free(self, free: BoolArray) -> None:
        """At least one row must be."""
        if np.array_equal(free, self._free):
            return
        before, last_unit = self.weights, self._unit
        self._unit = float(self._variances[free].min())
        self._free, self.weights = free, free * (self._unit / self._variances)
        self._update_moments(before if self._unit == last_unit else np.zeros(free.size))
        inflation = ROUNDINGS * float(np.finfo(self._factor.dtype).eps)
        while True:  # A larger diagonal outweighs the moments' rounding, and costs only some speed.
            system = self._moments.copy()
            diagonal = np.abs(system.diagonal()) * (1.0 + inflation) + self._unit
            diagonal[0] = self._weighted(np.ones(free.size)).sum()  # The bias has no penalty.
            np.fill_diagonal(system, diagonal)
            self._cholesky, failed = lapack.dpotrf(system.T, overwrite_a=True, clean=False)
            if not failed or inflation > 1e30:
                return
            inflation *= ROUNDINGS

    def direction(self, residual: FloatArray) -> FloatArray:
        """The move of beta that would make the free rows' residuals level, up to a positive factor."""
        fitted = self._fitted(self._image(self._weighted(residual)))
        return self._with_sum(self._weighted(residual - fitted), 0.0)

    def replacement(self, removed: FloatArray, total: float) -> FloatArray:
        """The move of the free rows that sums to `total` and best makes up for betas that were removed."""
        image = self._image(removed)
        image[0] = total
        return self._with_sum(self._weighted(self._fitted(image)), total)

    def _weighted(self, vector: FloatArray) -> FloatArray:
        """S^-1 vector."""
        return self.weights * vector

    def _image(self, vector: FloatArray) -> FloatArray:
        """F' vector."""
        size = float(np.abs(vector).max()) or 1.0  # Keeps float32 within its range.
        narrow = (vector / size).astype(self._factor.dtype)
        images = self._workers.map(lambda some: narrow[some] @ self._factor[some], self._parts)
        return np.asarray(size * np.sum(images, axis=0, dtype=np.float64))

    def _fitted(self, image: FloatArray) -> FloatArray:
        solved = blas.dtrsv(self._cholesky, blas.dtrsv(self._cholesky, image, trans=1))
        size = float(np.abs(solved).max()) or 1.0
        narrow = (solved / size).astype(self._factor.dtype)
        parts = self._workers.map(lambda some: self._factor[some] @ narrow, self._parts)
        return size * np.concatenate(parts, dtype=np.float64)

    def _with_sum(self, move: FloatArray, total: float) -> FloatArray:
        return np.asarray(move + (total - move.sum()) / self.weights.sum() * self.weights)

    def _update_moments(self, before: FloatArray) -> None:
        """From the weights `before`, if few rows have changed."""
        entering, leaving = np.flatnonzero(self.weights > before), np.flatnonzero(self.weights < before)
        if 2 * (entering.size + leaving.size) >= np.count_nonzero(self.weights):
            self._moments = self._moments_of(np.flatnonzero(self.weights), self.weights)
        else:
            self._moments += self._moments_of(entering, self.weights) - self._moments_of(leaving, before)

    def _moments_of(self, rows: IntArray, weights: FloatArray) -> FloatArray:
        def scaled(first: int) -> Array:
            some = rows[first : first + CHUNK_ROWS]
            chunk = self._factor[some]
            chunk *= np.sqrt(weights[some, None]).astype(chunk.dtype)
            return chunk

        return self._sum_of_squares(scaled, range(0, rows.size, CHUNK_ROWS))

    def _sum_of_squares(self, chunk_at: Callable[[int], Array], firsts: Sequence[int]) -> FloatArray:
        """The sum of X' X over the chunks X, in their order."""
        total, threads = np.zeros((self._factor.shape[1],) * 2), self._workers.threads

        def square(first: int) -> Array:
            return np.asarray((chunk := chunk_at(first)).T @ chunk)

        for at in range(0, len(firsts), threads):
            for part in self._workers.map(square, firsts[at : at + threads]):
                total += part
        return total


class BlockPreconditioner(Preconditioner):
    """With blocks among near rows. They halve the passes where rows lie densely and C is large.

    Any change of the free rows costs as much as the first, so it serves only ridge regression.
    """

    def __init__(
        self, gram: Gram, rows: IntArray, approximation: LowRank, diagonal: FloatArray, cuts: int = 1
    ) -> None:
        """cuts: how often the rows are cut into blocks. S^-1 is the mean over them.

        A second cut joins most near rows that the first one parted, which saves a quarter of the passes.
        """
        super().__init__(gram, approximation, diagonal)
        self._gram, self._rows, self._approximation, self._diagonal = (
            gram.alone(),
            rows,
            approximation,
            diagonal,
        )
        self._blocks = [leaf for seed in range(cuts) for leaf in gram.neighbourhoods(rows, _BLOCK_ROWS, seed)]
        self._cuts = cuts
        side = max(map(len, self._blocks))
        self._places = np.array([np.resize(leaf, side) for leaf in self._blocks])
        self._roots = np.zeros((len(self._places), side, side), self._factor.dtype)
        """G for each block, whose part of S^-1 is G' G. It is 0 for padding and for rows not free."""

    def correlation(self) -> float:
        """How closely a typical row goes with its nearest one, in what F F' leaves of K.

        Where rows lie sparsely, as they do in many dimensions, it is low, and blocks only add passes.
        """
        found = []
        for leaf in self._blocks[:: -(-len(self._blocks) // _JUDGED_BLOCKS)]:
            left = self._left(leaf)
            sizes = np.sqrt(np.abs(left.diagonal()) + np.finfo(self._factor.dtype).eps)
            np.fill_diagonal(left, 0.0)
            found.append((left / sizes).max(axis=1) / sizes)
        return float(np.median(np.concatenate(found)))

    def _left(self, places: IntArray) -> FloatArray:
        """What F F' leaves of K among these rows."""
        factor, offsets = self._factor[places, 1:], self._approximation.offsets[places]
        left = self._gram.between(self._rows[places], self._rows[places]) - offsets - offsets[:, None]
        return np.asarray(left - factor @ factor.T)

    def _weighted(self, vector: FloatArray) -> FloatArray:
        size = float(np.abs(vector).max()) or 1.0
        narrow = (vector / size).astype(self._roots.dtype)[self._places, None]
        groups = [slice(at, at + _BLOCKS_AT_ONCE) for at in range(0, len(narrow), _BLOCKS_AT_ONCE)]
        workers = self._workers if len(self._parts) > 1 else self._gram.workers
        parts = workers.map(lambda some: self._roots[some].mT @ (self._roots[some] @ narrow[some]), groups)
        sums = np.bincount(self._places.ravel(), np.concatenate(parts).ravel(), vector.size)
        return np.asarray(size * sums, np.float64)

    def _update_moments(self, before: FloatArray) -> None:
        count, side = self._places.shape
        step = max(1, CHUNK_ROWS // side)

        def whitened(first: int) -> Array:
            return np.concatenate([self._whiten(block) for block in range(first, min(first + step, count))])

        self._moments = self._sum_of_squares(whitened, range(0, count, step))

    def _whiten(self, block: int) -> Array:
        """Set the block's G, and return G F."""
        approximation, leaf = self._approximation, self._blocks[block]
        own, self._roots[block] = np.flatnonzero(self._free[leaf]), 0.0
        if not own.size:
            return self._factor[:0]
        places = leaf[own]
        factor = self._factor[places]
        system = _BLOCK_SHARE * self._left(places) + np.diag(
            self._diagonal[places] + approximation.least_remainder
        )
        lower, failed = lapack.dpotrf(system / self._unit, lower=True)
        root = np.diag(np.sqrt(self.weights[places])) if failed else lapack.dtrtri(lower, lower=True)[0]
        root /= math.sqrt(self._cuts)
        self._roots[block][np.ix_(own, own)] = root
        return np.asarray(root.astype(factor.dtype) @ factor)
