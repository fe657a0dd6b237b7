"""The compiled loops behind every kernel value, in training and in scoring.

A tile is some streamed rows by the few panels that make a span. It stays in the processor's cache while it
is measured, passed through the kernel's link, and summed or copied out. Each value's sum runs in the same
order wherever its row stands in a batch, so a row scores the same alone or among others.

A `group` is a tile's first panel, and how many it has. In a tile that is short of panels, the other lanes
hold values that nothing uses.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray
from svmcore.compute.compiled import compiled, hot
from svmcore.compute.simd import (
    SPAN_BYTES,
    VECTOR_BYTES,
    add_word_products,
    as_floats,
    exp2,
    filled,
    gather_span,
    lane_count,
    lane_sum,
    lanes_above,
    larger,
    load,
    load_bytes,
    load_span,
    lowest_bit,
    magnitude,
    multiply_add,
    own_registers,
    smaller,
    square_root,
    store,
    word_sums,
)
from svmcore.kernels.operands import UNSEEN, Panels, Stream, Weights
from svmcore.kernels.spec import Link

# What two values x and z of one column add to a sum.
PRODUCT = 0  # x z
SQUARED_DIFFERENCE = 1  # (x - z)^2
ABSOLUTE_DIFFERENCE = 2  # |x - z|
OVERLAP = 3  # (|x| + |z| - |x - z|) / 2, which is 0 unless both are present
SMALLER = 4  # -2 min(x, z), which is |x - z| - x - z and takes less work
WORDS = 5  # x z for each of the integer columns in a word; see `grid`
BOTH = 6  # 1 if both are present, where the panels hold a byte for each row; see `grid`

# Outside the dense block, a squared distance is |x|^2 + |z|^2 - 2 x.z. Where it is less than this share of
# the first two, it is computed again by subtraction. That limits how much its root magnifies their rounding.
_NEAR = 2.0**-10
ROOT_MAGNIFICATION = 0.5 / math.sqrt(_NEAR)

TILE_ROWS, _TALL_TILE_ROWS = 48, 384
BALL_ROWS = 64  # Whole spans, at every width of vector.
_GROUP_PANELS = SPAN_BYTES // VECTOR_BYTES
_FIRST_LEVEL_BYTES = 2**15
_RARE_SUM_CELLS = 2**21
_ALL_BUT_ZERO = 2.0**-60  # LLVM takes the smaller of a number and 0 itself in two instructions, not one.
_LOG2_E = 1.0 / math.log(2.0)
_POWER, _EXP, _TANH = Link.POWER.value, Link.EXP.value, Link.TANH.value


Group = tuple[int, int]


class Recipe(NamedTuple):
    """K = link(scale measure + offset), in plain numbers.

    The measure is gain sum + row's term + lane's term, or if it is `rooted`, the square root of that.
    """

    dense_op: int
    entry_op: int
    entry_gain: float
    """Brings the sum over a row's entries to the units of the sum over the dense block."""
    gain: float
    rooted: bool
    link: int
    scale: float
    offset: float
    degree: int


@hot
def _accumulate(op: int, total: Any, x: Any, z: Any) -> Any:
    """Add the pairs of a streamed value x and a vector z. LLVM lifts the tests of `op` out of the loops."""
    if op == PRODUCT:
        return multiply_add(z, x, total)
    if op == WORDS:
        return add_word_products(z, x, total)
    if op == SMALLER:
        return multiply_add(smaller(z, x), -2.0, total)
    if op == OVERLAP:  # This is z, held between 0 and x.
        every = filled(z, x)
        return total + magnitude(larger(smaller(z, larger(every, 0.0)), smaller(every, 0.0)))
    difference = z - x
    if op == SQUARED_DIFFERENCE:
        return multiply_add(difference, difference, total)
    return total + magnitude(difference)


@hot
def _finished(op: int, total: Any) -> Any:
    return word_sums(total) if op == WORDS else total


@hot
def _span_lanes(tile: Array) -> int:
    return int(_GROUP_PANELS * lane_count(tile))


@hot
def _column(panels: Array, group: Group, column: Any) -> Any:
    """One column of a group's packed rows, as a span."""
    lanes = lane_count(panels)
    stride = panels.shape[1] * lanes
    return gather_span(panels, group[0] * stride + column * lanes, stride, group[1])


@hot
def _group_lanes(array: Array, start: int, group: Group) -> Any:
    """A group's part of the numbers from `start`, which are one for each packed row."""
    lanes = lane_count(array)
    return gather_span(array, start + group[0] * lanes, lanes, group[1])


def _dense_sums(operation: int, height: int = 6) -> Any:
    """height: 6, or 5 for an operation that needs the sixth row's registers for itself."""
    op: Any = np.int64(operation)  # For each literal number, Numba would compile the callees again.

    @hot
    def dense_sums(block: Array, rows: IntArray, panels: Array, group: Group, tile: Array) -> None:
        """Several rows at a time share each load from a panel, as in a GEMM's micro-kernel."""
        lanes, span, width, left = lane_count(tile), _span_lanes(tile), block.shape[1], rows.size % height
        # A last set that overlaps the one before is quicker than four rows on their own.
        together = rows.size if rows.size > height and left > 3 else rows.size - left
        for part in range(group[1]):
            base = (group[0] + part) * panels.shape[1] * lanes
            for first in range(0, together, height):
                r = min(first, together - height)
                x0, x1, x2 = block[rows[r]], block[rows[r + 1]], block[rows[r + 2]]
                x3, x4, x5 = block[rows[r + 3]], block[rows[r + 4]], block[rows[r + height - 1]]
                s0 = s1 = s2 = s3 = s4 = s5 = filled(tile, 0)
                for k in range(width):
                    z = load(panels, base + k * lanes)
                    s0, s1 = _accumulate(op, s0, x0[k], z), _accumulate(op, s1, x1[k], z)
                    s2, s3 = _accumulate(op, s2, x2[k], z), _accumulate(op, s3, x3[k], z)
                    s4, s5 = _accumulate(op, s4, x4[k], z), _accumulate(op, s5, x5[k], z)
                at = r * span + part * lanes
                store(tile, at, _finished(op, s0))
                store(tile, at + span, _finished(op, s1))
                store(tile, at + 2 * span, _finished(op, s2))
                store(tile, at + 3 * span, _finished(op, s3))
                store(tile, at + 4 * span, _finished(op, s4))
                if height == 6:
                    store(tile, at + 5 * span, _finished(op, s5))
        for r in range(together, rows.size):
            x0, total = block[rows[r]], filled(load_span(tile, 0), 0)
            for k in range(width):
                total = _accumulate(op, total, x0[k], _column(panels, group, k))
            store(tile, r * span, _finished(op, total))

    dense_sums.py_func.__qualname__ += f"_{op}"  # type: ignore[attr-defined]
    return dense_sums


_dense_products = _dense_sums(PRODUCT)
_dense_words = _dense_sums(WORDS, 5)
_dense_squares = _dense_sums(SQUARED_DIFFERENCE)
_dense_absolutes = _dense_sums(ABSOLUTE_DIFFERENCE)
_dense_minima = _dense_sums(SMALLER, 5)


@hot
def _common_entries(stream: Stream, row: int) -> range:
    """Unsigned, since Numba tests a signed index for being negative."""
    return range(
        np.uint64(stream.starts[np.uint64(2 * row)]), np.uint64(stream.starts[np.uint64(2 * row + 1)])
    )


@hot
def _sparse_sums(
    op: Any, gain: float, stream: Stream, rows: IntArray, panels: Array, group: Group, tile: Array
) -> None:
    """Visit only the common columns that a streamed row has, and add to any sums of the dense block."""
    span = _span_lanes(tile)
    for r in range(rows.size):
        total = filled(load_span(tile, 0), 0)
        for entry in _common_entries(stream, rows[r]):
            z = _column(panels, group, np.int64(stream.columns[entry]))
            total = _accumulate(op, total, stream.values[entry], z)
        if stream.block.shape[1]:
            total = multiply_add(total, gain, load_span(tile, r * span))
        elif gain != 1.0:
            total = total * gain
        store(tile, r * span, total)


@hot
def _sparse_words(stream: Stream, rows: IntArray, panels: Array, group: Group, tile: Array) -> None:
    """Two panels at a time, whose words may fit in the first-level cache. Integer sums hardly wait."""
    lanes, span, stride = lane_count(tile), _span_lanes(tile), panels.shape[1] * lane_count(tile)
    for part in range(0, group[1], 2):
        base, beside = (group[0] + part) * stride, stride * (part + 1 < group[1])
        for r in range(rows.size):
            first = second = filled(tile, 0)
            for entry in _common_entries(stream, rows[r]):
                at, x = base + np.int64(stream.columns[entry]) * lanes, stream.values[entry]
                first = add_word_products(load(panels, at), x, first)
                second = add_word_products(load(panels, at + beside), x, second)
            store(tile, r * span + part * lanes, word_sums(first))
            if _GROUP_PANELS > 1:
                store(tile, r * span + (part + 1) * lanes, word_sums(second))


@hot
def _shared_columns(stream: Stream, rows: IntArray, panels: Array, group: Group, tile: Array) -> None:
    """Count in bytes the columns that two rows both have. `panels` is (groups, columns, bytes as floats)."""
    span = _span_lanes(tile)
    step = span // tile.itemsize
    base = group[0] // _GROUP_PANELS * panels.shape[1] * step
    for r in range(rows.size):
        counts = filled(load_bytes(tile, 0), 0)
        for entry in _common_entries(stream, rows[r]):
            counts = counts + load_bytes(panels, base + np.int64(stream.columns[entry]) * step)
        store(tile, r * span, as_floats(tile, counts))


@hot
def _rare_sums(op: int, stream: Stream, rows: IntArray, panels: Panels, out: Array) -> None:
    """out[r, lane]: the sum over the rare columns that a streamed and a packed row share."""
    zero = out.dtype.type(0)
    for r in range(rows.size if out.size else 0):
        sums = out[r]
        for lane in range(sums.size):
            sums[lane] = 0
        for entry in range(stream.starts[2 * rows[r] + 1], stream.starts[2 * rows[r] + 2]):
            if stream.columns[entry] == UNSEEN:
                break
            column, x = stream.columns[entry] - panels.values.shape[1], stream.values[entry]
            for at in range(np.uint64(panels.rare_starts[column]), np.uint64(panels.rare_starts[column + 1])):
                z = panels.rare_values[at]
                sums[panels.rare_lanes[at]] += (
                    x * z if op == PRODUCT else abs(max(min(z, max(x, zero)), min(x, zero)))
                )


@hot
def _squared_distance(stream: Stream, row: int, panels: Panels, panel: int, lane: int) -> float:
    """By subtraction alone, between a streamed and a packed row. Both have their entries in rising order."""
    total, packed = 0.0, panel * panels.values.shape[2] + lane
    for column in range(stream.block.shape[1]):
        total += (stream.block[row, column] - panels.values[panel, column, lane]) ** 2
    own, own_end = stream.starts[2 * row], stream.starts[2 * row + 2]
    other, other_end = panels.entry_starts[packed], panels.entry_starts[packed + 1]
    while own < own_end or other < other_end:
        left = np.int64(stream.columns[own]) if own < own_end else UNSEEN + 1
        right = np.int64(panels.entry_columns[other]) if other < other_end else UNSEEN + 1
        x = stream.values[own] if left <= right else 0.0
        z = panels.entry_values[other] if right <= left else 0.0
        total += (x - z) ** 2
        own, other = own + (left <= right), other + (right <= left)
    return total


@hot
def _take_roots(stream: Stream, rows: IntArray, panels: Panels, group: Group, tile: Array) -> None:
    """Turn the sums into distances. Their gain is 1, since the dense block was subtracted."""
    lanes, span = lane_count(tile), _span_lanes(tile)
    for part in range(group[1]):
        panel = group[0] + part
        lane_terms = load(panels.terms, panel * lanes)
        for r in range(rows.size):
            at, terms = r * span + part * lanes, lane_terms + stream.terms[rows[r]]
            squares = load(tile, at) + terms
            store(tile, at, square_root(larger(0.0, squares)))
            near = lanes_above(terms * _NEAR, squares) if panels.entry_starts.size else 0
            while near:
                lane, near = lowest_bit(near), near & (near - 1)
                tile[at + lane] = math.sqrt(_squared_distance(stream, rows[r], panels, panel, lane))


@hot
def _exponentials(tile: Array, size: int) -> None:
    own_registers()
    for at in range(0, size, lane_count(tile)):
        store(tile, at, exp2(smaller(_ALL_BUT_ZERO, load(tile, at))))  # A distance can round below 0.


@hot
def _apply_link(recipe: Recipe, stream: Stream, rows: IntArray, lane_terms: Any, tile: Array) -> None:
    """The measure is whole before it is scaled, so that it is exact if its terms are whole numbers."""
    span = _span_lanes(tile)
    # exp(u) = 2^(u log2 e), and tanh(u) = 1 - 2 / (exp(2u) + 1).
    units = _LOG2_E if recipe.link == _EXP else 2.0 * _LOG2_E if recipe.link == _TANH else 1.0
    scale, offset = units * recipe.scale, units * recipe.offset
    share = tile.dtype.type(not recipe.rooted)  # A root has the terms in it.
    lane_terms = lane_terms * share
    for r in range(rows.size):
        terms = lane_terms + share * stream.terms[np.uint64(rows[r])]
        u = multiply_add(multiply_add(load_span(tile, r * span), recipe.gain, terms), scale, offset)
        store(tile, r * span, u)
    # Apart from the loop above, each link has the registers to itself.
    size, lanes = rows.size * span, lane_count(tile)
    if recipe.link == _EXP:
        _exponentials(tile, size)
    elif recipe.link == _TANH:
        for at in range(0, size, lanes):
            store(tile, at, 1.0 - 2.0 / (exp2(smaller(60.0, load(tile, at))) + 1.0))
    elif recipe.link == _POWER:
        for at in range(0, size, span):
            value = u = load_span(tile, at)
            for _ in range(recipe.degree - 1):
                value = value * u
            store(tile, at, value)


@hot
def _fill_tile(
    recipe: Recipe, stream: Stream, rows: IntArray, panels: Panels, group: Group, rare: Array, tile: Array
) -> None:
    """tile[r, lane] = K(streamed row r, the group's row `lane`)."""
    span = _span_lanes(tile)
    if stream.block.shape[1] == 0:
        pass
    elif recipe.dense_op == PRODUCT:
        _dense_products(stream.block, rows, panels.values, group, tile)
    elif recipe.dense_op == WORDS:
        _dense_words(stream.block, rows, panels.values, group, tile)
    elif recipe.dense_op == SMALLER:
        _dense_minima(stream.block, rows, panels.values, group, tile)
    elif recipe.dense_op == SQUARED_DIFFERENCE:
        _dense_squares(stream.block, rows, panels.values, group, tile)
    else:
        _dense_absolutes(stream.block, rows, panels.values, group, tile)
    if stream.block.shape[1] < max(panels.values.shape[1], 1):
        if recipe.entry_op == PRODUCT:
            _sparse_sums(np.int64(PRODUCT), recipe.entry_gain, stream, rows, panels.values, group, tile)
        elif recipe.entry_op == WORDS:
            _sparse_words(stream, rows, panels.values, group, tile)
        elif recipe.entry_op == BOTH:
            _shared_columns(stream, rows, panels.values, group, tile)
        else:
            _sparse_sums(np.int64(OVERLAP), recipe.entry_gain, stream, rows, panels.values, group, tile)
    for r in range(rows.size if rare.size else 0):
        sums = _group_lanes(rare, r * rare.shape[1], group)
        store(tile, r * span, multiply_add(sums, recipe.entry_gain, load_span(tile, r * span)))
    if recipe.rooted:
        _take_roots(stream, rows, panels, group, tile)
    _apply_link(recipe, stream, rows, _group_lanes(panels.terms, 0, group), tile)


@hot
def _same_machines(weights: Weights, group: Group) -> bool:
    """Whether a group is full, and all its panels have weights in the same machines."""
    first, count = weights.starts[group[0]], weights.starts[group[0] + 1] - weights.starts[group[0]]
    if group[1] < _GROUP_PANELS:
        return False
    for part in range(1, _GROUP_PANELS):
        start = weights.starts[group[0] + part]
        if weights.starts[group[0] + part + 1] != start + count:
            return False
        for at in range(count):
            if weights.machines[start + at] != weights.machines[first + at]:
                return False
    return True


@hot
def _weigh_tile(
    tile: Array, count: int, weights: Weights, group: Group, sums: FloatArray, places: IntArray
) -> None:
    """A sum across lanes is slow, so one serves the whole span where it can."""
    lanes, span = lane_count(tile), _span_lanes(tile)
    if _same_machines(weights, group):
        first, end = weights.starts[group[0]], weights.starts[group[0] + 1]
        for at in range(first, end):
            own = gather_span(weights.values, at * lanes, (end - first) * lanes, _GROUP_PANELS)
            machine = np.uint64(weights.machines[at])
            for r in range(count):
                sums[np.uint64(places[r]), machine] += lane_sum(own * load_span(tile, r * span))
        return
    for part in range(group[1]):
        for at in range(weights.starts[group[0] + part], weights.starts[group[0] + part + 1]):
            vector, machine = load(weights.values, at * lanes), np.uint64(weights.machines[at])
            for r in range(count):
                sums[np.uint64(places[r]), machine] += lane_sum(vector * load(tile, r * span + part * lanes))


@hot
def _copy_tile(tile: Array, count: int, group: Group, matrix: Array, places: IntArray) -> None:
    lanes, span = lane_count(tile), _span_lanes(tile)
    for r in range(count):
        start = places[r] * matrix.shape[1] + group[0] * lanes
        if group[1] == _GROUP_PANELS:
            store(matrix, start, load_span(tile, r * span))
        else:
            for at in range(0, group[1] * lanes, lanes):
                store(matrix, start + at, load(tile, r * span + at))


@compiled
def evaluate(
    plain_recipe: Any,
    plain_stream: Any,
    rows: IntArray,
    plain_panels: Any,
    plain_weights: Any,
    sums: FloatArray,
    matrix: Array,
    places: IntArray,
    ball_ends: IntArray,
) -> None:
    """Compute K between the stream's `rows` and the packed rows, and use it in either or both ways:

    sums[places[r], m] += sum_j weights[m, j] K[r, j], unless `sums` is empty;
    matrix[places[r], j] = K[r, j], unless `matrix` is empty. Its width is a whole number of vectors.

    Unless `ball_ends` is empty, rows[ball_ends[b]:ball_ends[b + 1]] meet only the packed rows of ball b.
    The named tuples come as plain ones, whose types Numba tells sooner.
    """
    recipe, stream = Recipe(*plain_recipe), Stream(*plain_stream)
    panels, weights = Panels(*plain_panels), Weights(*plain_weights)
    lanes = lane_count(panels.terms)
    rare_width = panels.terms.size if panels.rare_values.size else 0
    # A panel too wide for the first-level cache comes from far away, so more rows share its journey.
    wide = panels.values.strides[0] > _FIRST_LEVEL_BYTES
    height = min(
        rows.size, _TALL_TILE_ROWS if wide else TILE_ROWS, max(6, _RARE_SUM_CELLS // max(rare_width, 1))
    )
    rare = np.empty((height, rare_width), panels.terms.dtype)
    spare = np.zeros((height + 1) * _span_lanes(panels.terms), panels.terms.dtype)
    tile = spare[-np.int64(spare.ctypes.data) % 64 // spare.itemsize :]
    panel_count = panels.terms.size // lanes
    ball_panels = BALL_ROWS // lanes if ball_ends.size else panel_count
    for ball in range(max(1, ball_ends.size - 1)):
        first, end = (ball_ends[ball], ball_ends[ball + 1]) if ball_ends.size else (0, rows.size)
        end_panel = min((ball + 1) * ball_panels, panel_count)
        for start in range(first, end, max(height, 1)):
            some, own = rows[start : min(start + height, end)], places[start:]
            _rare_sums(recipe.entry_op, stream, some, panels, rare)
            for panel in range(ball * ball_panels, end_panel, _GROUP_PANELS):
                group = panel, min(_GROUP_PANELS, end_panel - panel)
                _fill_tile(recipe, stream, some, panels, group, rare, tile)
                if matrix.size:
                    _copy_tile(tile, some.size, group, matrix, own)
                if sums.size:
                    _weigh_tile(tile, some.size, weights, group, sums, own)


@compiled
def weigh(matrix: Array, weights: Weights, sums: FloatArray, places: IntArray) -> None:
    """sums[places[r], m] += sum_j weights[m, j] matrix[r, j], for kernel values that are already at hand."""
    lanes = lane_count(matrix)
    for r in range(places.size):
        for panel in range(weights.starts.size - 1):
            values = load(matrix, r * matrix.shape[1] + panel * lanes)
            for at in range(weights.starts[panel], weights.starts[panel + 1]):
                sums[places[r], weights.machines[at]] += lane_sum(load(weights.values, at * lanes) * values)
