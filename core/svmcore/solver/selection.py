"""Which variables to work on next, and which rows to set aside. Variable v belongs to row v % rows."""

import math
from typing import NamedTuple

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.compute.compiled import brief, hot

_BINS = 256
_NO_SLACK = np.empty(0)
# Violations are ranked at between 30% and all of their size. The very worst tend to be alike, so that moving
# a few of them cures the rest, and a round would be spent on little.
_JITTER = 0.7


class Variables(NamedTuple):
    """A `Dual` in flat arrays, with the current beta and each row's output."""

    target: FloatArray
    lower: FloatArray
    upper: FloatArray
    group: Array
    beta: FloatArray
    output: FloatArray

    @property
    def free(self) -> BoolArray:
        return (self.beta > self.lower) & (self.beta < self.upper)

    def sums(self, group_count: int) -> FloatArray:
        if group_count == 1:
            return np.array([self.beta.sum()])
        return np.asarray(np.bincount(self.group, self.beta, group_count), np.float64)

    def balanced(self, sums: FloatArray) -> FloatArray:
        """`beta`, with each group's sum brought evenly to `sums`, by the free variables if they have room."""
        beta, free = self.beta.copy(), self.free
        for group, excess in enumerate(self.sums(sums.size) - sums):
            room = (beta - self.lower if excess > 0.0 else self.upper - beta).clip(max=abs(excess))
            room *= self.group == group
            if room[free].sum() >= abs(excess):
                room *= free
            if room.any():
                beta -= excess / room.sum() * room
        return np.asarray(beta.clip(self.lower, self.upper))


class Violations:
    """The variables of some rows, at one moment.

    Side 2g holds the residuals of group g's I_up, and side 2g + 1 the negated residuals of its I_low. Two
    such *pulls* from opposite sides are a violating pair if their sum is positive.
    """

    __slots__ = ("_pulls", "_rows", "_state", "_strongest", "gap")

    def __init__(
        self, state: Variables, rows: IntArray, group_count: int, slack: FloatArray = _NO_SLACK
    ) -> None:
        """With `slack`, each row's residual is taken at its worst within that distance."""
        self._state, self._rows = state, rows
        self._pulls, self._strongest, self.gap = _pulls(*state, rows, slack, group_count)

    def levels(self) -> FloatArray:
        """Each group's middle, or its one finite end if nothing can move the other way."""
        pairs = self._strongest.reshape(-1, 2).tolist()
        ends = [[end for end in (up, -low) if math.isfinite(end)] for up, low in pairs]
        return np.array([sum(finite) / max(len(finite), 1) for finite in ends])

    def contested(self) -> BoolArray:
        """Whether each row has a variable that is free or reaches the gap."""
        opposite = self._strongest.reshape(-1, 2)[:, ::-1].ravel()
        return _reaching(self._pulls, np.minimum(self._strongest, -opposite), self._rows.size)

    def outside(self, levels: FloatArray, width: float) -> BoolArray:
        """Whether each row has a variable that pulls beyond a gap of this width about its group's level."""
        least = np.stack([levels, -levels], axis=1).ravel() + 0.5 * width
        return _reaching(self._pulls, least, self._rows.size)

    def working_set(self, kept: IntArray, size: int, seed: int) -> IntArray:
        """`kept`, then strong violators from each side, the gap's own pair among them: about `size`."""
        state = self._state
        return _working_set(self._pulls, self._strongest, self._rows, state.output.size, kept, size, seed)


@brief
def _pulls(
    target: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    group: Array,
    beta: FloatArray,
    output: FloatArray,
    rows: IntArray,
    slack: FloatArray,
    group_count: int,
) -> tuple[FloatArray, FloatArray, float]:
    """Sides by variables, with -inf where a variable cannot pull; each side's largest; and the gap."""
    copies = beta.size // output.size
    barred = (-np.inf, 0.0)  # Looked up, since a branch would be mispredicted.
    pulls, strongest = np.empty((2 * group_count, copies * rows.size)), np.empty(2 * group_count)
    gap = -np.inf
    for own in range(group_count):
        top = bottom = -np.inf
        for copy in range(copies):
            i_up, i_low = pulls[2 * own, copy * rows.size :], pulls[2 * own + 1, copy * rows.size :]
            for at in range(rows.size):
                row, v = np.uint64(rows[at]), np.uint64(copy * output.size + rows[at])
                residual, leeway, member = (
                    target[v] - output[row],
                    slack[row] if slack.size else 0.0,
                    group[v] == own,
                )
                i_up[at] = up = leeway + residual + barred[np.uint8(member & (beta[v] < upper[v]))]
                i_low[at] = low = leeway - residual + barred[np.uint8(member & (beta[v] > lower[v]))]
                top, bottom = up if up > top else top, low if low > bottom else bottom
        strongest[2 * own], strongest[2 * own + 1], gap = top, bottom, max(gap, top + bottom)
    return pulls, strongest, gap


@brief
def _reaching(pulls: FloatArray, leasts: FloatArray, row_count: int) -> BoolArray:
    found = np.zeros(row_count, np.bool_)
    for side, least in enumerate(leasts):
        for first in range(0, pulls.shape[1], row_count):
            own = pulls[side, first:]
            for at in range(row_count):
                found[at] |= (own[at] >= least) & (own[at] > -np.inf)
    return found


@brief
def _working_set(
    pulls: FloatArray,
    strongest: FloatArray,
    rows: IntArray,
    row_count: int,
    kept: IntArray,
    size: int,
    seed: int,
) -> IntArray:
    """A histogram of the violations stands in for a sort."""
    sides, copies, count = strongest.size, pulls.shape[1] // rows.size, kept.size
    out, taken = np.empty(size + sides, np.int64), np.zeros(copies * row_count, np.bool_)
    variables, bins = np.empty(pulls.shape[1] + 1, np.uint64), np.empty(pulls.shape[1] + 1, np.uint16)
    shares = np.empty(variables.size)
    for at in range(count):
        out[at], taken[kept[at]] = kept[at], True
    for side in range(sides):
        opposite, found = strongest[side ^ 1], np.uint64(0)
        gap = strongest[side] + opposite
        for copy in range(copies if gap > 0.0 else 0):
            own = pulls[side, copy * rows.size :]
            for at in range(rows.size):
                v = np.uint64(copy * row_count + rows[at])
                variables[found], shares[found] = v, own[at] + opposite
                found += np.uint64((own[at] + opposite > 0.0) & (not taken[v]))
        for at in range(found):
            chance = (
                np.uint32((np.uint32(variables[at]) + np.uint32(seed)) * np.uint32(0x9E3779B1)) * 2.0**-32
            )
            bins[at] = np.int32(shares[at] * ((_BINS - 2) / gap) * (1.0 - _JITTER * chance))
        for at in range(found):
            if shares[at] == gap:
                bins[at] = _BINS - 1
                break
        wanted = max(1, (size - count) // (sides - side))
        count += _take_highest(bins[:found], variables, np.zeros(_BINS, np.int64), wanted, taken, out[count:])
    return out[:count]


@hot
def _take_highest(
    bins: Array, variables: Array, counts: IntArray, wanted: int, taken: Array, out: IntArray
) -> int:
    """Write up to `wanted` of the variables to `out`, from the highest bins down."""
    for at in range(bins.size):
        counts[bins[at]] += 1
    cutoff, above = _BINS - 1, 0
    while cutoff > 0 and above + counts[cutoff] < wanted:
        above += counts[cutoff]
        cutoff -= 1
    count, from_cutoff = 0, wanted - above
    for at in range(bins.size):
        if bins[at] >= cutoff and (bins[at] > cutoff or from_cutoff > 0):
            from_cutoff -= bins[at] == cutoff
            out[count], taken[variables[at]] = variables[at], True
            count += 1
    return count
