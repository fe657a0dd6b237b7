"""What the solver and the scorer ask of a kernel, and the kernels that are not one compiled `Form`."""

import math
import operator
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows, with_width
from svmcore.kernels.grid import fit_tiles
from svmcore.kernels.loops import weigh
from svmcore.kernels.operands import Panels, Stream, Weights, lanes_of
from svmcore.kernels.spec import Composite, Kernel, Part, Precomputed
from svmcore.kernels.tiles import FLOAT32_ROUNDING, Tiles

__all__ = ["FLOAT32_ROUNDING", "Engine", "RadialEngine", "fit_engine"]

_CHUNK_CELLS = 2**16  # A few such matrices stay in the second-level cache.


class Engine(Protocol):
    """A kernel that is fitted to some reference rows. It is all that the solver and the scorer know of it.

    A kernel value pairs a *streamed* row with a *packed* one; see `operands`. Each engine has its own form
    of streams and panels, which callers only hand back to it. Threads may share an engine.
    """

    def stream(self, rows: Rows) -> Any:
        """Lay out any rows for streaming, in float64."""

    def in_float32(self, stream: Any) -> Any:
        """Return the same rows in float32."""

    def pack(self, stream: Any, rows: IntArray) -> Any:
        """Pack some rows of the reference rows' stream into panels of the stream's precision."""

    def pack_reference(self, reference: Rows, order: IntArray, dtype: DTypeLike) -> Any:
        """Pack the reference rows in this order, for a caller that keeps no stream of them."""

    def add_sums(
        self, stream: Any, rows: IntArray, panels: Any, weights: Weights, out: FloatArray, places: IntArray
    ) -> None:
        """Compute out[places[r], m] += sum_j weights[m, j] K(rows[r], packed row j)."""

    def fill(self, stream: Any, rows: IntArray, panels: Any, out: Array, places: IntArray) -> None:
        """Compute out[places[r], j] = K(rows[r], packed row j)."""

    def cost(self, stream: Any) -> float:
        """Estimate the multiply-adds that one kernel value takes."""

    def float32_error(self, stream: Any) -> float:
        """Bound the error of a value between two of these rows in float32. Infinity rules float32 out."""

    def largest_value(self, stream: Any) -> float:
        """Bound |K| between two of these rows."""

    def compiled_operands(self, panels: Any) -> tuple[Any, ...] | None:
        """Return what compiled code needs to do the work of `stream` and `add_sums`, or None if it cannot."""

    @property
    def radial(self) -> "RadialEngine | None":
        """This engine, if its values fall with distance so that far rows can be skipped. Otherwise None."""


class RadialEngine(Engine, Protocol):
    """The engine of K = exp(-gamma distance^p), whose panels hold every column."""

    gamma: float
    distance_power: int
    norm: int
    """1 if the distance adds up absolute differences, and 2 if it is Euclidean."""
    column_count: int
    error_share: tuple[float, float]
    """(a, b): in float32, a value K is also within a (K + b) times `float32_error`."""
    exponent_recipe: tuple[Any, ...]
    """The recipe with which compiled code computes `exponents`."""

    def exponents(self, stream: Stream, rows: IntArray, panels: Panels) -> Array:
        """Return log K, as a matrix of `rows` by packed rows."""

    def coordinates(self, panels: Panels) -> Array:
        """Return the packed rows' coordinates, as (panels, columns, lanes)."""

    def points(self, values: Array) -> Panels:
        """Make panels of points that are not rows, such as centres, from their packed coordinates."""

    def add_sums(
        self,
        stream: Stream,
        rows: IntArray,
        panels: Panels,
        weights: Weights,
        out: FloatArray,
        places: IntArray,
        ball_ends: IntArray = ...,
    ) -> None:
        """With `ball_ends`, `rows` lists the visitors of each ball in turn, and they meet only that ball."""


def fit_engine(
    kernel: Kernel, reference: Rows, numbers: IntArray | None = None, *, training: bool = False
) -> tuple[Engine, Any]:
    """The engine, and the reference rows as its stream. `numbers` are their columns, if precomputed.

    training: a promise to stream only reference rows, which lets the engine use what they have in common.
    """
    if isinstance(kernel, Composite):
        fitted = [
            fit_engine(part.kernel, _chosen_columns(part, reference), training=training)
            for part in kernel.parts
        ]
        return _Combined(kernel, [engine for engine, _ in fitted]), [stream for _, stream in fitted]
    if isinstance(kernel, Precomputed):
        engine = _Lookup(np.arange(reference.shape[0]) if numbers is None else numbers)
        return engine, engine.stream(reference)
    return (fit_tiles if training else Tiles.fit)(kernel.form(), reference)


def _chosen_columns(part: Part, rows: Rows) -> Rows:
    if part.columns is None:
        return rows
    columns = np.concatenate([np.arange(first, end) for first, end in part.columns])
    if isinstance(rows, np.ndarray):
        return rows.take(columns, axis=1)
    return with_width(rows, part.columns[-1][1])[:, columns]


class _ByMatrices(ABC):
    """An engine whose values are made a chunk of rows at a time, and then used."""

    radial = None

    def compiled_operands(self, panels: Any) -> None:
        return None

    @abstractmethod
    def _values(self, stream: Any, rows: IntArray, panels: Any, width: int, dtype: np.dtype[Any]) -> Array:
        """K as a new matrix of `rows` by `width`."""

    def add_sums(
        self, stream: Any, rows: IntArray, panels: Any, weights: Weights, out: FloatArray, places: IntArray
    ) -> None:
        dtype = weights.values.dtype
        width = (weights.starts.size - 1) * lanes_of(dtype)
        for part in _chunks(rows.size, width):
            weigh(self._values(stream, rows[part], panels, width, dtype), weights, out, places[part])

    def fill(self, stream: Any, rows: IntArray, panels: Any, out: Array, places: IntArray) -> None:
        for part in _chunks(rows.size, out.shape[1]):
            out[places[part]] = self._values(stream, rows[part], panels, out.shape[1], out.dtype)


def _chunks(count: int, width: int) -> list[slice]:
    step = 6 * max(1, _CHUNK_CELLS // (6 * max(width, 1)))
    return [slice(at, at + step) for at in range(0, count, step)]


class _Combined(_ByMatrices):
    """A weighted sum or product. Its streams and panels are lists of its parts'."""

    def __init__(self, kernel: Composite, engines: list[Engine]) -> None:
        self._kernel, self._engines = kernel, engines
        self._weights = [part.weight for part in kernel.parts]
        self._combine = np.add if kernel.kind == "sum" else np.multiply

    def stream(self, rows: Rows) -> list[Any]:
        pairs = zip(self._engines, self._kernel.parts, strict=True)
        return [engine.stream(_chosen_columns(part, rows)) for engine, part in pairs]

    def _each(self, method: str, stream: list[Any], *arguments: Any) -> list[Any]:
        return [
            getattr(engine, method)(own, *arguments)
            for engine, own in zip(self._engines, stream, strict=True)
        ]

    def in_float32(self, stream: list[Any]) -> list[Any]:
        return self._each("in_float32", stream)

    def pack(self, stream: list[Any], rows: IntArray) -> list[Any]:
        return self._each("pack", stream, rows)

    def pack_reference(self, reference: Rows, order: IntArray, dtype: DTypeLike) -> list[Any]:
        pairs = zip(self._engines, self._kernel.parts, strict=True)
        return [
            engine.pack_reference(_chosen_columns(part, reference), order, dtype) for engine, part in pairs
        ]

    def cost(self, stream: list[Any]) -> float:
        return float(sum(self._each("cost", stream))) + 15.0 * len(stream)

    def largest_value(self, stream: list[Any]) -> float:
        sizes = list(map(operator.mul, self._weights, self._each("largest_value", stream)))
        return float(sum(sizes) if self._kernel.kind == "sum" else math.prod(sizes))

    def float32_error(self, stream: list[Any]) -> float:
        errors = np.multiply(self._weights, self._each("float32_error", stream))
        sizes = np.multiply(self._weights, self._each("largest_value", stream))
        if not (np.isfinite(errors).all() and 1e-6 < sizes.min() <= sizes.max() < 1e6):
            return math.inf
        largest = self._combine.reduce(sizes)
        return float(
            self._combine.reduce(sizes + errors) - largest + 2 * sizes.size * FLOAT32_ROUNDING * largest
        )

    def _values(self, stream: Any, rows: IntArray, panels: Any, width: int, dtype: np.dtype[Any]) -> Array:
        total, values = np.empty((2, rows.size, width), dtype)
        places = np.arange(rows.size)
        with np.errstate(over="ignore", invalid="ignore"):  # Callers check their results.
            for at, (engine, weight) in enumerate(zip(self._engines, self._weights, strict=True)):
                target = values if at else total
                engine.fill(stream[at], rows, panels[at], target, places)
                if weight != 1.0:
                    target *= weight
                if at:
                    self._combine(total, values, out=total)
        return np.asarray(total)


class _Lookup(_ByMatrices):
    """A precomputed kernel. A stream is the given matrix, and panels are column numbers."""

    def __init__(self, numbers: IntArray) -> None:
        self._numbers = numbers

    def stream(self, rows: Rows) -> Array:
        return rows if isinstance(rows, np.ndarray) else np.asarray(rows.toarray())

    def in_float32(self, stream: Array) -> Array:
        return stream

    def pack(self, stream: Array, rows: IntArray) -> IntArray:
        return self._numbers[rows]

    def pack_reference(self, reference: Rows, order: IntArray, dtype: DTypeLike) -> IntArray:
        return self._numbers[order]

    def cost(self, stream: Array) -> float:
        return 100.0

    def largest_value(self, stream: Array) -> float:
        return float(max(stream.max(), -stream.min()))

    def float32_error(self, stream: Array) -> float:
        return math.inf  # The values are there already, so there is nothing to gain.

    def _values(self, stream: Any, rows: IntArray, panels: Any, width: int, dtype: np.dtype[Any]) -> Array:
        values = np.zeros((rows.size, width), dtype)
        values[:, : panels.size] = stream[rows[:, None], panels]
        return values
