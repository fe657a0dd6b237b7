"""A vector type for compiled code, so that hot loops keep their sums in registers.

A `Vector` spans a few machine registers, and LLVM splits it for the CPU at hand. Arithmetic works lane
by lane, and a plain number beside a vector stands for that number in every lane. These functions exist
only inside compiled code.

A *span* is a longer vector, for loops with one sum, which would otherwise wait on their own last result.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _has_avx512() -> bool:
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten() if config.ENABLE_AVX else ""
    return "+avx512f" in features


# Six vectors of sums, and one of operands, must fit in the registers: 32 of 64 bytes, or 16 of 32.
# Numba keys its cache by the CPU's features, so code compiled for one width never meets another.
VECTOR_BYTES = 256 if _has_avx512() else 64
SPAN_BYTES = 256
MULTIPLIES_PAIRS = binding.get_process_triple().startswith("x86_64")
"""Whether `add_word_products` outruns floats. Every x86-64 CPU has PMADDWD, to which VNNI joins the sum."""

_BYTE, _INT32 = ir.IntType(8), ir.IntType(32)
_Emit = Callable[..., Any]


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, size: int = VECTOR_BYTES) -> None:
        self.dtype, self.lanes = dtype, size * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.lanes})")

    def of(self, dtype: Any) -> "Vector":
        """As many lanes of another type."""
        return Vector(dtype, self.lanes * dtype.bitwidth // 8)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), None)
    first = builder.insert_element(empty, context.cast(builder, value, given, vector.dtype), _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, vector.lanes), None))


def _address(context: Any, builder: Any, vector: Vector, array_type: Any, array: Any, *steps: Any) -> Any:
    """Of the element at the sum of `steps`. They are taken last first, so that LLVM can lift those out."""
    struct = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        at = reduce(builder.add, steps)
        count = vector.lanes * vector.dtype.bitwidth // array_type.dtype.bitwidth
        for index in (at, builder.add(at, at.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, struct.nitems)
    address = reduce(lambda start, step: builder.gep(start, [step]), reversed(steps), struct.data)
    return builder.bitcast(address, context.get_value_type(vector).as_pointer())


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    signature = ir.FunctionType(kind, [kind] * len(operands))
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), operands)


def _lanes(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    """Some lanes of two vectors, which are numbered as if they were joined."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))


def _loaded(vector: Vector, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, vector, array, *args), align=1)

    return vector(array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, array: Any, at: Any) -> Any:
    """The vector that starts at element `at` of a C-contiguous array, counted as if it were flat."""
    return _loaded(Vector(array.dtype), array)


@intrinsic  # type: ignore[untyped-decorator]
def load_span(typing: Any, array: Any, at: Any) -> Any:
    """As `load`, for a span."""
    return _loaded(Vector(array.dtype, SPAN_BYTES), array)


@intrinsic  # type: ignore[untyped-decorator]
def gather_span(typing: Any, array: Any, at: Any, stride: Any, count: Any) -> Any:
    """A span of the vectors at `at`, `at + stride` and so on. After `count` of them, the last is repeated."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own, first, step, count = args
        parts, offset = [], first.type(0)
        for part in range(1, SPAN_BYTES // VECTOR_BYTES + 1):
            address = _address(context, builder, Vector(array.dtype), array, own, first, offset)
            parts.append(builder.load(address, align=1))
            more = builder.icmp_signed(">", count, count.type(part))
            offset = builder.select(more, builder.add(offset, step), offset)
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [_lanes(builder, parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
        return parts[0]

    return Vector(array.dtype, SPAN_BYTES)(array, types.intp, types.intp, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def load_as(typing: Any, like: Any, array: Any, at: Any) -> Any:
    """As `load`, at the precision of the array `like`. `array` has that too, or holds unsigned integers."""
    vector = Vector(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_address(context, builder, vector.of(array.dtype), array, *args[1:]), align=1)
        return values if array.dtype == like.dtype else builder.uitofp(values, context.get_value_type(vector))

    return vector(like, array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def load_bytes(typing: Any, array: Any, at: Any) -> Any:
    """As `load`, for a byte for each lane of a span. They take the room of a few of the array's floats."""
    return _loaded(Vector(array.dtype, SPAN_BYTES).of(types.uint8), array)


@intrinsic  # type: ignore[untyped-decorator]
def as_floats(typing: Any, like: Any, counts: Any) -> Any:
    """What `load_bytes` gives, as a span at the precision of `like`."""
    span = Vector(like.dtype, SPAN_BYTES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(args[1], context.get_value_type(span))

    return span(like, counts), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, vector, array, args[0], args[1]), align=1)

    return (types.void(array, types.intp, vector), emit) if vector.dtype == array.dtype else None


@intrinsic  # type: ignore[untyped-decorator]
def store_whole(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """Store each lane's whole part in an array of narrow unsigned integers, within whose range it must be."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, vector.of(array.dtype), array, args[0], args[1])
        whole = builder.fptosi(args[2], ir.VectorType(_INT32, vector.lanes))
        narrow = ir.VectorType(context.get_value_type(array.dtype), vector.lanes)
        builder.store(builder.trunc(whole, narrow), address, align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic  # type: ignore[untyped-decorator]
def filled(typing: Any, like: Any, number: Any) -> Any:
    """`number` in every lane, at the precision of the array or vector `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(context, builder, args[1], number, signature.return_type)

    return (like if isinstance(like, Vector) else Vector(like.dtype))(like, number), emit


@intrinsic  # type: ignore[untyped-decorator]
def lane_count(typing: Any, like: Any) -> Any:
    """How many elements of the array `like` a vector holds."""
    count = Vector(like.dtype).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic  # type: ignore[untyped-decorator]
def lane_numbers(typing: Any, like: Any) -> Any:
    """0, 1, 2, ..."""
    vector = Vector(like.dtype)
    numbers = [float(lane) for lane in range(vector.lanes)]
    return vector(like), lambda context, *_: ir.Constant(context.get_value_type(vector), numbers)


def _vector_among(operands: Sequence[Any]) -> Vector | None:
    vectors = {operand for operand in operands if not isinstance(operand, types.Number)}
    only = vectors.pop() if len(vectors) == 1 else None
    return only if isinstance(only, Vector) else None


def _lowered(emit: _Emit) -> _Emit:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, signature.return_type) for pair in pairs))

    return lower


def _operator(symbol: Any, emit: _Emit) -> None:
    type_callable(symbol)(lambda context: lambda a, b: _vector_among((a, b)))
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *operands)(_lowered(emit))


_operator(
    operator.add, lambda builder, a, b: (builder.add if a.type.element == _BYTE else builder.fadd)(a, b)
)
_operator(operator.sub, ir.IRBuilder.fsub)
_operator(operator.mul, ir.IRBuilder.fmul)
_operator(operator.truediv, ir.IRBuilder.fdiv)


def _typed(emit: _Emit, *operands: Any) -> Any:
    vector = _vector_among(operands)
    return None if vector is None else (vector(*operands), _lowered(emit))


def _where_above(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return _where_above(builder, a, b, a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return _where_above(builder, b, a, a, b)


def _constant(kind: Any, number: float) -> Any:
    return ir.Constant(kind, [number] * kind.count)


def _as_bits(builder: Any, vector: Any) -> Any:
    width = 32 if isinstance(vector.type.element, ir.FloatType) else 64
    return builder.bitcast(vector, ir.VectorType(ir.IntType(width), vector.type.count))


def _exp2_coefficients(degree: int) -> list[float]:
    """Of 1 + r q(r), where q meets (2^r - 1) / r at the Chebyshev nodes of [-1/2, 1/2]."""
    from numpy.polynomial import Chebyshev, Polynomial

    taylor = Polynomial([math.log(2.0) ** k / math.factorial(k) for k in range(1, 20)])
    nodes = Chebyshev.basis(degree, [-0.5, 0.5]).convert(kind=Polynomial)
    return [1.0, *map(float, (taylor % nodes).coef)]


def _horner(builder: Any, coefficients: list[Any], x: Any) -> Any:
    return reduce(lambda total, lower: _llvm(builder, "fmuladd", total, x, lower), reversed(coefficients))


def _exp2(builder: Any, x: Any) -> Any:
    """2^x = 2^n 2^r, with n whole and |r| <= 1/2: a polynomial for r, and n added to the exponent."""
    kind = x.type
    single = isinstance(kind.element, ir.FloatType)
    # The floors keep products with a coefficient away from subnormal numbers, which are very slow.
    mantissa_bits, degree, floor = (
        (23, 5, _constant(kind, -64.0)) if single else (52, 11, _constant(kind, -900.0))
    )
    clamped = _larger(builder, x, floor)
    rounder = _constant(kind, 1.5 * 2.0**mantissa_bits)  # Adding it leaves n in the lowest bits.
    rounded = builder.fadd(clamped, rounder)
    r = builder.fsub(clamped, builder.fsub(rounded, rounder))
    coefficients = [_constant(kind, one) for one in _exp2_coefficients(degree)]
    if single:
        series = _horner(builder, coefficients, r)
    else:  # The even and the odd powers side by side, since one long chain would leave the processor idle.
        square = builder.fmul(r, r)
        odd, even = (_horner(builder, coefficients[first::2], square) for first in (1, 2))
        series = _horner(builder, [coefficients[0], odd, even], r)
    n = _as_bits(builder, rounded)
    bits = builder.add(_as_bits(builder, series), builder.shl(n, _constant(n.type, mantissa_bits)))
    power = builder.bitcast(bits, kind)
    return power if single else _where_above(builder, x, floor, power, _constant(kind, 0.0))


def _rough_reciprocal(builder: Any, x: Any) -> Any:
    """A float's bits are nearly its logarithm, so negating them about those of 1 nearly inverts it."""
    one = _as_bits(builder, _constant(x.type, 1.0))
    return builder.bitcast(builder.sub(builder.add(one, one), _as_bits(builder, x)), x.type)


def _even_plus_odd(builder: Any, vector: Any) -> Any:
    return builder.add(*(_lanes(builder, vector, vector, range(at, vector.type.count, 2)) for at in (0, 1)))


def _as_integers(builder: Any, vector: Any, width: int) -> Any:
    count = vector.type.count * _as_bits(builder, vector).type.element.width // width
    return builder.bitcast(vector, ir.VectorType(ir.IntType(width), count))


def _add_word_products(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """LLVM knows this pattern of plain operations, and gives it the CPU's own instruction."""
    narrow = [_as_integers(builder, one, 16) for one in (a, b)]
    products = builder.mul(*(builder.sext(one, ir.VectorType(_INT32, one.type.count)) for one in narrow))
    sums = builder.add(_even_plus_odd(builder, products), _as_integers(builder, total, 32))
    return builder.bitcast(sums, total.type)


def _word_sums(builder: Any, total: Any) -> Any:
    sums = _as_integers(builder, total, 32)
    return builder.sitofp(
        _even_plus_odd(builder, sums) if sums.type.count > total.type.count else sums, total.type
    )


@intrinsic  # type: ignore[untyped-decorator]
def add_word_products(typing: Any, a: Any, b: Any, total: Any) -> Any:
    """Take each lane's bits as 16-bit integers, and add their products to the 32-bit integers in `total`."""
    return _typed(_add_word_products, a, b, total)


@intrinsic  # type: ignore[untyped-decorator]
def word_sums(typing: Any, total: Any) -> Any:
    """What `add_word_products` has added up in each lane, as a float."""
    return _typed(_word_sums, total)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c"""
    return _typed(lambda builder, *operands: _llvm(builder, "fmuladd", *operands), a, b, c)


@intrinsic  # type: ignore[untyped-decorator]
def magnitude(typing: Any, a: Any) -> Any:
    """|a|"""
    return _typed(lambda builder, operand: _llvm(builder, "fabs", operand), a)


@intrinsic  # type: ignore[untyped-decorator]
def square_root(typing: Any, a: Any) -> Any:
    return _typed(lambda builder, operand: _llvm(builder, "sqrt", operand), a)


@intrinsic  # type: ignore[untyped-decorator]
def larger(typing: Any, a: Any, b: Any) -> Any:
    """The larger of the two; `b` if either is NaN."""
    return _typed(_larger, a, b)


@intrinsic  # type: ignore[untyped-decorator]
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """The smaller of the two; `b` if either is NaN."""
    return _typed(_smaller, a, b)


@intrinsic  # type: ignore[untyped-decorator]
def where_above(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, `otherwise` in the rest."""
    return _typed(_where_above, a, b, then, otherwise)


@intrinsic  # type: ignore[untyped-decorator]
def exp2(typing: Any, x: Any) -> Any:
    """2^x for x <= 100, to about two units in the last place. NaN counts as minus infinity."""
    return _typed(_exp2, x)


@intrinsic  # type: ignore[untyped-decorator]
def rough_reciprocal(typing: Any, x: Any) -> Any:
    """1/x for x > 0, at most an eighth too large: enough to rank by, at a fraction of a division's cost."""
    return _typed(_rough_reciprocal, x)


def _folded(vector: Any, combine: _Emit) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) > 0:
            halves = (_lanes(builder, value, value, range(at, at + half)) for at in (0, half))
            value = combine(builder, *halves)
        return builder.extract_element(value, _INT32(0))

    return vector.dtype(vector), emit


@intrinsic  # type: ignore[untyped-decorator]
def lane_sum(typing: Any, vector: Any) -> Any:
    return _folded(vector, ir.IRBuilder.fadd)


@intrinsic  # type: ignore[untyped-decorator]
def lane_max(typing: Any, vector: Any) -> Any:
    return _folded(vector, _larger)


@intrinsic  # type: ignore[untyped-decorator]
def lanes_above(typing: Any, a: Any, b: Any) -> Any:
    """An integer with a bit set for each lane in which a > b."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), emit


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic  # type: ignore[untyped-decorator]
def own_registers(typing: Any) -> Any:
    """Keep the caller from being inlined. In a long function, LLVM leaves a loop's constants in memory."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.discard("alwaysinline")
        builder.function.attributes.add("noinline")

    return types.void(), emit
