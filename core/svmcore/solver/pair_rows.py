"""The rows of K for pairs of classes, computed as they are asked for.

Half of such a row lies within its own class. That half is the same in all its pairs, so for wide
rows it is kept.
"""

import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from svmcore.base.arrays import Array, IntArray
from svmcore.compute.compiled import compiled, hot
from svmcore.compute.simd import lane_count, load, store
from svmcore.kernels.operands import aligned_empty, padded
from svmcore.solver.gram import Gram

Fill: TypeAlias = Callable[[IntArray, Array], None]
"""Computes some rising rows of a padded block of K."""


class _ClassRows:
    """One class's rows, packed, and their values with one another so far."""

    def __init__(self, gram: Gram, members: IntArray) -> None:
        self.members, self.width = members, padded(members.size, np.float32)
        self.fill, panel_bytes = gram.against(members)
        self._values = aligned_empty((members.size, self.width), np.float32)
        self._known, self._lock = np.zeros(members.size, np.bool_), threading.Lock()
        self.nbytes = panel_bytes + self._values.nbytes

    def within(self, rows: IntArray) -> Array:
        """K[members, members], of which at least these rows are filled."""
        with self._lock:
            if (new := rows[~self._known[rows]]).size:
                self.fill(self.members[new], self._values, new)
                self._known[new] = True
        return self._values


class PairRows:
    """Threads can share it. `gram` must be in float32, and `members` lists each class's rows in it."""

    def __init__(self, gram: Gram, members: Sequence[IntArray], cache_bytes: int) -> None:
        self._gram, self._members, self._room = gram, members, cache_bytes
        self._kept, self._lock = dict[int, _ClassRows](), threading.Lock()
        self._places = np.arange(max(own.size for own in members))

    def of(self, first: int, second: int) -> Fill:
        """For the block of two classes, with the first one's rows first."""
        if not self._gram.wide:  # Such values are no quicker to copy than to compute.
            members = np.concatenate([self._members[first], self._members[second]])
            whole = self._gram.against(members)[0]
            return lambda rows, block: whole(members[rows], block, rows)
        one, other = self._class(first), self._class(second)
        split = one.members.size
        room = aligned_empty((max(split * other.width, other.members.size * one.width),), np.float32)

        def fill(rows: IntArray, block: Array) -> None:
            cut = int(rows.searchsorted(split))
            for own, far, some, start in (
                (one, other, rows[:cut], 0),
                (other, one, rows[cut:] - split, split),
            ):
                if some.size:
                    between = room[: some.size * far.width].reshape(-1, far.width)
                    far.fill(own.members[some], between, self._places[: some.size])
                    _join(own.within(some), between, some, start, block)

        return fill

    def _class(self, number: int) -> _ClassRows:
        with self._lock:
            if (own := self._kept.get(number)) is None:
                own = _ClassRows(self._gram, self._members[number])
                if own.nbytes <= self._room:
                    self._kept[number], self._room = own, self._room - own.nbytes
        return own


@compiled
def _join(within: Array, between: Array, rows: IntArray, start: int, block: Array) -> None:
    """Write these `rows` of one class, whose rows and columns in `block` begin at `start`."""
    size, far_size = len(within), len(block) - len(within)
    for at in range(rows.size):
        line = block[start + rows[at]]
        own, far, padding = line[start:], line[0 if start else size :], line[len(block) :]
        _copy(within[rows[at], :size], own)
        _copy(between[at, :far_size], far)
        for column in range(padding.size):
            padding[column] = 0.0


@hot
def _copy(source: Array, out: Array) -> None:
    """By whole vectors, of which the last may overlap the one before."""
    lanes = lane_count(source)
    if source.size < lanes:
        for at in range(source.size):
            out[at] = source[at]
        return
    for at in range(0, source.size - lanes, lanes):
        store(out, at, load(source, at))
    store(out, source.size - lanes, load(source, source.size - lanes))
