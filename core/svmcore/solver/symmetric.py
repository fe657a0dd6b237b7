"""Products with the kernel matrix of some rows, for which each value below the diagonal serves twice.

The rows are cut into *bands*. A band's *strip* is its square tiles with each band up to itself. As many
strips are kept as memory allows, and the others are computed again for each product. The sums run in the
same order either way, and on any number of threads.

The values may be kept `rounded`, which `active_set` makes up for.
"""

from functools import partial
from typing import Any, Protocol

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray
from svmcore.compute.compiled import compiled
from svmcore.compute.simd import (
    filled,
    lane_count,
    lane_sum,
    load,
    load_as,
    multiply_add,
    smaller,
    store,
    store_whole,
)
from svmcore.compute.workers import Workers
from svmcore.kernels.engine import Engine
from svmcore.kernels.operands import aligned_empty, lanes_of, padded
from svmcore.solver.rounded import LEVELS, ROUNDED

_BANDS, _LEAST_SIDE, _MOST_SIDE = 10, 192, 704  # The tiles on the diagonal are half wasted.
_STRIPS_AT_ONCE = 64  # Each has sums of its own, as long as all the rows.
_LEAST_THREADED_VALUES = 10**6
_ROUNDED_LANES, _ROUNDED_BYTES = lanes_of(np.float32), ROUNDED.itemsize


def _bands(count: int, dtype: np.dtype[Any]) -> tuple[int, int]:
    """How many there are, and the rows of each."""
    bands = -(-count // min(max(count // _BANDS, _LEAST_SIDE), _MOST_SIDE))
    side = padded(-(-count // bands), np.float32 if dtype == ROUNDED else dtype)
    return -(-count // side), side


def bytes_to_keep(count: int, dtype: np.dtype[Any]) -> int:
    """All the strips of so many rows."""
    bands, side = _bands(max(count, 1), dtype)
    return bands * (bands + 1) // 2 * side * side * dtype.itemsize


class Symmetric:
    def __init__(
        self, engine: Engine, stream: Any, members: IntArray, room: Array, rounded_bytes: int = 0
    ) -> None:
        """members: the rows' places in the stream. The last band is filled up with rows of weight 0.

        room: flat and aligned, of the stream's precision, for the strips that are kept.
        rounded_bytes: if any, and no fewer than the room's, the strips that fit in so many are rounded. That
            holds whether the room keeps them or not, so that its size changes no result.
        """
        self._engine, self._stream, self._dtype = engine, stream, room.dtype
        self.rounded_bytes = rounded_bytes
        room = room.view(ROUNDED) if rounded_bytes else room
        count, self._side = _bands(members.size, room.dtype)
        self._bands = np.resize(members, (count, self._side))
        self._panels = list(map(partial(engine.pack, stream), self._bands))
        self._firsts = np.cumsum(np.arange(count + 1))
        """The number of each strip's first tile."""
        self._rounded_strips = int((self._firsts[1:] * self._side**2 * _ROUNDED_BYTES <= rounded_bytes).sum())
        kept = self._firsts[self._firsts <= room.size // self._side**2][-1]
        self._tiles, self._filled = room[: kept * self._side**2].reshape(-1, self._side, self._side), False

    def product(self, vector: FloatArray, workers: Workers) -> FloatArray:
        """K vector."""
        unit = float(np.abs(vector).max()) or 1.0  # Keeps float32 within its range.
        weights, total = np.zeros(self._bands.shape, self._dtype), np.zeros(self._bands.shape)
        weights.ravel()[: vector.size] = vector / unit
        workers = workers if vector.size**2 >= 2 * _LEAST_THREADED_VALUES else workers.alone()
        strips = range(len(self._bands))[::-1]  # The longest first, so that the threads end together.
        task = partial(self._strip_sums, weights, (weights / LEVELS).astype(np.float32))
        for at in range(0, len(strips), _STRIPS_AT_ONCE):
            for sums in workers.map(task, strips[at : at + _STRIPS_AT_ONCE]):
                total[: len(sums)] += sums
        self._filled = True
        return unit * total.ravel()[: vector.size]

    def _strip_sums(self, weights: Array, level_weights: Array, strip: int) -> FloatArray:
        """What the strip and its mirror image add to the product, by band."""
        rounded = strip < self._rounded_strips
        weights = level_weights if rounded else weights
        sums, tiles = np.zeros((strip + 1, self._side)), self._tiles[slice(*self._firsts[strip : strip + 2])]
        if len(tiles) and self._filled:
            add_both_ways(tiles, strip, 0, weights, sums)
            return sums
        spare, places = aligned_empty((1, self._side, self._side), self._dtype), np.arange(self._side)
        unkept = np.empty(spare.shape, ROUNDED) if rounded else spare
        for band in range(strip + 1):
            tile = tiles[band : band + 1] if len(tiles) else unkept
            values = spare if rounded else tile
            self._engine.fill(self._stream, self._bands[strip], self._panels[band], values[0], places)
            if rounded:
                _round(values[0], tile.ravel())
            add_both_ways(tile, strip, band, weights, sums)
        return sums


class SweptStrips(Protocol):
    """For bands that move one after another. The caller keeps BLAS to one thread."""

    def from_earlier(self, strip: int, moves: FloatArray, workers: Workers) -> FloatArray:
        """What the `moves` of the bands before this one add to its outputs."""

    def to_earlier(self, strip: int, move: FloatArray, outputs: FloatArray, workers: Workers) -> None:
        """Add what this band's move does to the `outputs` of those before it. It follows `from_earlier`.

        The outputs are sure to be up to date only after the last band's call.
        """


class Strips:
    """`SweptStrips` on this machine. The last strip is kept, as far as it fits, for its second use."""

    def __init__(self, engine: Engine, stream: Any, bands: list[IntArray], side: int, room: Array) -> None:
        """bands: places in the stream. A short one is filled up with rows that must not move."""
        self._engine, self._stream, self._side = engine, stream, side
        self._bands = [np.resize(band, side) for band in bands]
        self._panels = list(map(partial(engine.pack, stream), self._bands))
        self._tiles = room[: room.size - room.size % side**2].reshape(-1, side, side)

    def from_earlier(self, strip: int, moves: FloatArray, workers: Workers) -> FloatArray:
        narrow = moves[:strip].astype(self._tiles.dtype)
        parts = workers.map(lambda band: self._computed(strip, band) @ narrow[band], range(strip))
        return np.asarray(sum(parts, np.zeros(self._side)))

    def to_earlier(self, strip: int, move: FloatArray, outputs: FloatArray, workers: Workers) -> None:
        narrow = move.astype(self._tiles.dtype)

        def add(band: int) -> None:
            outputs[band] += narrow @ (
                self._tiles[band] if band < len(self._tiles) else self._computed(strip, band)
            )

        workers.map(add, range(strip)[::-1])  # The latest tiles may still be in the processor's cache.

    def _computed(self, strip: int, band: int) -> Array:
        shape, kept = (self._side, self._side), band < len(self._tiles)
        tile: Array = self._tiles[band] if kept else aligned_empty(shape, self._tiles.dtype)
        self._engine.fill(self._stream, self._bands[strip], self._panels[band], tile, np.arange(self._side))
        return tile


@compiled
def _round(values: Array, levels: Array) -> None:
    """Round a tile's values, from 0 to 1. Memory is fastest in one stream, so they are laid out as
    `add_both_ways` reads them: four rows at a time, and of those, a vector of each in turn."""
    side = len(values)
    for row in range(side):
        first = (row - row % 4) * side + row % 4 * _ROUNDED_LANES
        for column in range(0, side, _ROUNDED_LANES):
            for part in range(0, _ROUNDED_LANES, lane_count(values)):
                scaled = multiply_add(load(values, row * side + column + part), LEVELS, 0.5)
                store_whole(levels, first + 4 * column + part, smaller(scaled, LEVELS))


@compiled
def add_both_ways(tiles: Array, strip: int, first: int, weights: Array, sums: FloatArray) -> None:
    """For the strip's tiles with the bands from `first` on: sums[strip] += tile weights[band], and off the
    diagonal also sums[band] += tile' weights[strip]. A tile's side is whole vectors."""
    lanes, side = lane_count(weights), weights.shape[1]
    across, down_one = (4, lanes) if tiles.itemsize == _ROUNDED_BYTES else (1, side)
    own, mirrored = weights[strip], np.empty(side, weights.dtype)
    for at in range(len(tiles)):
        tile, band = tiles[at], first + at
        mirrored.fill(0)
        for row in range(0, side, 4):  # Four rows share each load and store of the band's vectors.
            s0 = s1 = s2 = s3 = filled(weights, 0)
            w0, w1, w2, w3 = own[row], own[row + 1], own[row + 2], own[row + 3]
            for column in range(0, side, lanes):
                cell, other = row * side + across * column, load(weights, band * side + column)
                k0, k1 = load_as(own, tile, cell), load_as(own, tile, cell + down_one)
                s0, s1 = multiply_add(k0, other, s0), multiply_add(k1, other, s1)
                down = multiply_add(k1, w1, multiply_add(k0, w0, load(mirrored, column)))
                k2, k3 = load_as(own, tile, cell + 2 * down_one), load_as(own, tile, cell + 3 * down_one)
                s2, s3 = multiply_add(k2, other, s2), multiply_add(k3, other, s3)
                store(mirrored, column, multiply_add(k3, w3, multiply_add(k2, w2, down)))
            sums[strip, row] += lane_sum(s0)
            sums[strip, row + 1] += lane_sum(s1)
            sums[strip, row + 2] += lane_sum(s2)
            sums[strip, row + 3] += lane_sum(s3)
        for column in range(side if band < strip else 0):
            sums[band, column] += mirrored[column]
