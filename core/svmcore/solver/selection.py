"""Which variables to work on next, and which rows to set aside. Variable v belongs to row v % rows."""

from typing import NamedTuple

import numpy as np

from svmcore.arrays import Array, BoolArray, FloatArray, IntArray
from svmcore.compiled import compiled, hot

_BINS = 1024


class Variables(NamedTuple):
    """A `Dual` in flat arrays, with the current beta and each row's output."""

    target: FloatArray
    lower: FloatArray
    upper: FloatArray
    group: Array
    beta: FloatArray
    output: FloatArray


@compiled
def extremes(state: Variables, rows: IntArray, slack: FloatArray, group_count: int) -> FloatArray:
    """(2, groups): the largest residual that can rise, and the smallest that can fall.

    Unless `slack` is empty, each row's residual is taken at its worst within that distance.
    """
    found = np.empty((2, group_count))
    for group in range(group_count):
        top, bottom = -np.inf, np.inf
        for offset in range(0, state.beta.size, state.output.size):
            for row in rows:
                v = offset + row
                residual, doubt = state.target[v] - state.output[row], slack[row] if slack.size else 0.0
                member = state.group[v] == group
                top = max(top, residual + doubt if member & (state.beta[v] < state.upper[v]) else -np.inf)
                bottom = min(
                    bottom, residual - doubt if member & (state.beta[v] > state.lower[v]) else np.inf
                )
        found[0, group], found[1, group] = top, bottom
    return found


@compiled
def contested(state: Variables, rows: IntArray, slack: FloatArray, limits: FloatArray) -> BoolArray:
    """Whether each row has a variable that is free or, within its `slack`, could be in a violating pair."""
    found = np.zeros(rows.size, np.bool_)
    for offset in range(0, state.beta.size, state.output.size):
        for at in range(rows.size):
            row, v = rows[at], offset + rows[at]
            residual, doubt = state.target[v] - state.output[row], slack[row] if slack.size else 0.0
            top, bottom = limits[0, state.group[v]], limits[1, state.group[v]]
            rises = (state.beta[v] < state.upper[v]) & (residual + doubt >= min(top, bottom))
            falls = (state.beta[v] > state.lower[v]) & (residual - doubt <= max(top, bottom))
            found[at] |= rises | falls
    return found


@hot
def _take_worst(
    bins: Array, variables: IntArray, counts: IntArray, wanted: int, taken: Array, out: IntArray
) -> int:
    """Write up to `wanted` of the variables not yet `taken` to `out`, from the highest bins down."""
    cutoff, above = _BINS, 0
    while cutoff > 1 and above + counts[cutoff] < wanted:
        above += counts[cutoff]
        cutoff -= 1
    count, from_cutoff = 0, wanted - above
    for at in range(bins.size):
        if bins[at] >= cutoff and not taken[variables[at]] and (bins[at] > cutoff or from_cutoff > 0):
            from_cutoff -= bins[at] == cutoff
            out[count], taken[variables[at]] = variables[at], True
            count += 1
    return count


@compiled
def working_set(state: Variables, rows: IntArray, limits: FloatArray, kept: IntArray, size: int) -> IntArray:
    """`kept`, then the worst violators on each side of each group: about `size` variables in all.

    A histogram of the violations stands in for a sort. Its top bin holds just the worst, so the pair that
    defines the gap is always taken.
    """
    group_count, copies = limits.shape[1], state.beta.size // state.output.size
    out, taken = np.empty(size + 4 * group_count, np.int64), np.zeros(state.beta.size, np.bool_)
    variables, bins = np.empty(rows.size * copies + 1, np.int64), np.empty(rows.size * copies + 1, np.int16)
    count = kept.size
    for at in range(count):
        out[at], taken[kept[at]] = kept[at], True
    for side in range(2 * group_count):
        group, rising = side // 2, side % 2 == 0
        top, bottom = limits[0, group], limits[1, group]
        if not top > bottom:
            continue
        counts, found = np.zeros(_BINS + 1, np.int64), 0
        for offset in range(0, state.beta.size, state.output.size):
            for row in rows:
                v = offset + row
                residual = state.target[v] - state.output[row]
                movable = state.beta[v] < state.upper[v] if rising else state.beta[v] > state.lower[v]
                violation = residual - bottom if rising else top - residual
                variables[found], bins[found] = (
                    v,
                    1 + int(min(max(violation / (top - bottom), 0.0), 1.0) * (_BINS - 1)),
                )
                found += movable & (violation > 0.0) & (state.group[v] == group) & (not taken[v])
        for at in range(found):
            counts[bins[at]] += 1
        wanted = max(1, (size - count) // (2 * group_count - side))
        count += _take_worst(bins[:found], variables, counts, wanted, taken, out[count:])
    return out[:count]
