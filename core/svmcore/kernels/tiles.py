"""The `Engine` of a simple kernel."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows
from svmcore.base.pages import releasable_empty
from svmcore.kernels import loops
from svmcore.kernels.column_split import ColumnSplit, fit_split, largest_norm
from svmcore.kernels.operands import (
    Panels,
    Stream,
    Weights,
    aligned_empty,
    lanes_of,
    pack,
    padded,
    unlisted_panels,
)
from svmcore.kernels.spec import Form, Link, Measure

FLOAT32_ROUNDING = 2.0**-24

_PIECE_CELLS = 2**15
_LARGE = 2**19  # Multiply-adds for a row against all the packed ones, which then take some megabytes.
LINK_COST, _ROOT_COST = 20.0, 10.0
_NO_INDEX, _NO_SUMS = np.empty(0, np.int64), np.empty((0, 0))
_NO_MATRIX = {np.dtype(dtype): np.empty((0, 0), dtype) for dtype in (np.float32, np.float64)}
_NO_WEIGHTS = {dtype: (_NO_INDEX, _NO_INDEX, np.empty(0, dtype)) for dtype in _NO_MATRIX}


class Tiles:
    """Stateless after construction, so threads can share it. Callers keep indices within their arrays."""

    error_share = 1.0, 1e-9  # The error arises in the exponent, but the very least values are rounded up.

    def __init__(self, form: Form, split: ColumnSplit) -> None:
        self._form, self._split = form, split
        self._recipe: tuple[Any, ...] = tuple(_recipe(form, split))
        self.exponent_recipe = loops.Recipe(*self._recipe)._replace(link=Link.IDENTITY.value)[:]
        self.column_count, self.gamma = split.common_count, -form.scale
        self._rooted, self.norm = form.measure == Measure.DISTANCE, split.power
        self._lists_entries = self._rooted and split.has_entries
        radial = form.link == Link.EXP and not split.rare_count
        self.distance_power = (1 if self._rooted else split.power) if radial else 0
        """p, if K = exp(-gamma distance^p) and the panels hold every column. Otherwise 0."""

    @classmethod
    def fit(cls, form: Form, reference: Rows) -> tuple["Tiles", Stream]:
        """Tiles that suit these rows, and the rows as a stream. Only reference rows can be packed."""
        split, stream = fit_split(reference, form)
        return cls(form, split), stream

    @property
    def radial(self) -> "Tiles | None":
        return self if self.distance_power else None

    def compiled_operands(self, panels: Panels) -> tuple[Any, ...]:
        """Return the last arguments of `arrange`, and the recipe and the panels of `evaluate`."""
        return self._split.operands, self._recipe, panels[:]

    def stream(self, rows: Rows) -> Stream:
        return self._split.stream(rows)

    def in_float32(self, stream: Stream) -> Stream:
        block, values, terms = (
            part.astype(np.float32) for part in (stream.block, stream.values, stream.terms)
        )
        return Stream(block, stream.starts, stream.columns, values, terms)

    def pack(self, stream: Stream, rows: IntArray) -> Panels:
        return pack(
            stream, rows, self._split.common_count, self._split.rare_count, listed=self._lists_entries
        )

    def pack_reference(self, reference: Rows, order: IntArray, dtype: DTypeLike) -> Panels:
        lists = self._split.rare_count or self._lists_entries  # Those cannot be packed in pieces.
        if lists or order.size * (LINK_COST + self.column_count) <= _LARGE:
            return self.pack(self._stream_in(reference, dtype), order)
        # A stream of all the rows would be a third copy, beside the rows and their panels.
        lanes, width = lanes_of(dtype), self.column_count
        terms, step = (
            np.empty(padded(order.size, dtype), dtype),
            padded(1 + _PIECE_CELLS // (width + 1), dtype),
        )
        values = releasable_empty((terms.size // lanes, width, lanes), dtype)
        for at in range(0, order.size, step):
            stream = self._stream_in(reference[order[at : at + step]], dtype)
            piece = self.pack(stream, np.arange(stream.terms.size))
            values[at // lanes : (at + step) // lanes], terms[at : at + step] = piece.values, piece.terms
        return piece._replace(values=values, terms=terms)

    def _stream_in(self, rows: Rows, dtype: DTypeLike) -> Stream:
        return self.in_float32(self.stream(rows)) if dtype == np.float32 else self.stream(rows)

    def add_sums(
        self,
        stream: Stream,
        rows: IntArray,
        panels: Panels,
        weights: Weights,
        out: FloatArray,
        places: IntArray,
        ball_ends: IntArray = _NO_INDEX,
    ) -> None:
        matrix, meeting = _NO_MATRIX[panels.terms.dtype], self._meeting(self._recipe, stream, panels)
        loops.evaluate(*meeting, rows, panels[:], weights[:], out, matrix, places, ball_ends)

    def fill(self, stream: Stream, rows: IntArray, panels: Panels, out: Array, places: IntArray) -> None:
        _fill(self._meeting(self._recipe, stream, panels), rows, panels, out, places)

    def exponents(self, stream: Stream, rows: IntArray, panels: Panels) -> Array:
        out = aligned_empty((rows.size, panels.terms.size), panels.terms.dtype)
        _fill(self._meeting(self.exponent_recipe, stream, panels), rows, panels, out, np.arange(rows.size))
        return out

    def _meeting(self, recipe: Any, stream: Stream, panels: Panels) -> tuple[Any, Any]:
        """The recipe and the stream with which `evaluate` meets these panels."""
        return recipe, stream[:]

    def coordinates(self, panels: Panels) -> Array:
        return panels.values

    def points(self, values: Array) -> Panels:
        split = self._split
        block, others = values[:, : split.centre.size], values[:, split.centre.size :]
        terms = (np.abs(others) ** split.power).sum(axis=1)
        if not split.subtracts:
            terms += (block**split.power).sum(axis=1)
        return unlisted_panels(values, terms.ravel())

    def cost(self, stream: Stream) -> float:
        entries = stream.values.size / max(stream.terms.size, 1)
        return LINK_COST + _ROOT_COST * self._rooted + int(stream.block.shape[1]) + 2.0 * entries

    def float32_error(self, stream: Stream) -> float:
        """How far a kernel value between two of these rows can be off when computed in float32.

        A sum of n products errs by about sqrt(n) roundings of its terms' magnitude (Higham and Mary 2019,
        "A new approach to probabilistic rounding error analysis"), and the link passes that on.
        """
        form, size = self._form, largest_norm(stream, self._split)
        reach = self._reach(size)
        if self._lists_entries:  # Only the terms of the entries can cancel.
            reach += (
                abs(form.scale) * loops.ROOT_MAGNIFICATION * math.sqrt(2.0 * stream.terms.max(initial=0.0))
            )
        count = stream.block.shape[1] + int(np.diff(stream.starts[::2]).max(initial=0))
        roundings = math.sqrt(count) + 4.0
        if form.measure == Measure.ABSOLUTE_DISTANCE:  # Two-valued columns add one number again and again,
            roundings += count / 8.0  # whose roundings lean one way.
        if form.link == Link.POWER:
            reach = form.degree * self.largest_value(stream)
        if not (1e-20 < size < 1e20 and reach > 1e-6):  # Out of float32's comfortable range.
            return math.inf
        return FLOAT32_ROUNDING * (roundings * reach + (4.0 if form.link in (Link.EXP, Link.TANH) else 0.0))

    def largest_value(self, stream: Stream) -> float:
        if self._form.link in (Link.EXP, Link.TANH):
            return 1.0
        return math.prod(
            [self._reach(largest_norm(stream, self._split))] * self._form.degree
        )  # ** raises on overflow.

    def _reach(self, norm: float) -> float:
        """A bound on the terms that add up to the link's argument."""
        form, size = self._form, math.sqrt(norm) if self._rooted else norm
        return abs(form.scale) * size * (1.0 if form.measure == Measure.DOT else 2.0) + abs(form.offset)


def _fill(meeting: tuple[Any, Any], rows: IntArray, panels: Panels, out: Array, places: IntArray) -> None:
    loops.evaluate(*meeting, rows, panels[:], _NO_WEIGHTS[out.dtype], _NO_SUMS, out, places, _NO_INDEX)


def _recipe(form: Form, split: ColumnSplit) -> loops.Recipe:
    """A distance is the two rows' terms, less twice what they share, except where it subtracts directly."""
    absolute = form.measure == Measure.ABSOLUTE_DISTANCE
    shared = loops.OVERLAP if absolute else loops.PRODUCT
    if form.measure == Measure.DOT:
        sums = loops.PRODUCT, shared, 1.0, 1.0
    elif absolute:
        sums = loops.ABSOLUTE_DIFFERENCE if split.subtracts else loops.SMALLER, shared, -2.0, 1.0
    elif split.subtracts:
        sums = loops.SQUARED_DIFFERENCE, shared, -2.0, 1.0
    else:
        sums = loops.PRODUCT, shared, 1.0, -2.0
    return loops.Recipe(
        *sums,
        form.measure == Measure.DISTANCE,
        int(form.link),
        float(form.scale),
        float(form.offset),
        form.degree,
    )
