"""Rows of numbers, written into lines of JSON by compiled code.

A JSON library holds the GIL, and spends longer on a batch's digits than a small model does on its scores.
Each number gets 15 significant digits if those give it back, and else 17, which always do.
"""

from functools import lru_cache

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy import uint64

from svmcore.base.arrays import Array
from svmcore.compute.compiled import compiled, hot

_LEAST, _BEYOND = 1e-6, 1e15  # Between them, scaling to 17 digits takes a power of ten that a double holds.
_MOST_BYTES = 25  # Of a number: a sign, "0.", five zeros and 17 digits.
_POWERS = np.array([float(10**power) for power in range(23)])
_DECADES = np.array([float(f"1e{power}") for power in range(-7, 17)])
_FOUR_DIGITS = np.frombuffer("".join(f"{number:04}" for number in range(10_000)).encode(), "<u4")
_NULL, _NOUGHT, _EIGHT_ZEROS = (uint64(int.from_bytes(one, "little")) for one in (b"null", b"0.0", b"0" * 8))
_ZERO, _POINT, _MINUS, _NEWLINE = b"0.-\n"
_ONE = uint64(1)  # Positions are unsigned, which spares each access a test for a negative index.


class NumberWriter:
    """For one thread. It keeps its buffer, since fresh pages would cost as much as the digits."""

    def __init__(self) -> None:
        self._out = np.empty(0, np.uint8)

    def insert(
        self, lines: bytes, numbers: Array, drawn: Array, marks: tuple[bytes, ...]
    ) -> memoryview | None:
        """Each line that is `drawn` gets its row before its last character; valid until the next call.

        A row's numbers go between the `marks`, so there is one more of those. NaN becomes null.
        None if a number is out of range.
        """
        numbers = np.require(numbers, np.float64, ["C", "W"])
        assert numbers.shape == (drawn.size, len(marks) - 1)
        words, lengths = _in_words(marks)
        room = len(lines) + int(drawn.sum()) * (_MOST_BYTES * len(marks) + words.nbytes)
        if self._out.size < room:
            self._out = np.empty(room, np.uint8)
        size = _fill(self._out, np.frombuffer(lines, np.uint8), numbers, drawn, words, lengths)
        return self._out.data[:size] if size else None


def warm_up() -> None:
    NumberWriter().insert(b"{}\n", np.zeros((1, 1)), np.ones(1, bool), (b"[", b"]"))


@lru_cache(64)
def _in_words(marks: tuple[bytes, ...]) -> tuple[Array, Array]:
    """Each padded to whole words of eight bytes, which are copied at once; and their own lengths."""
    padded = b"".join(one + bytes(-len(one) % 8) for one in marks)
    return np.frombuffer(padded, "<u8"), np.array(list(map(len, marks)), uint64)


@compiled
def _fill(
    out: Array, lines: Array, numbers: Array, drawn: Array, words: Array, lengths: Array
) -> int | np.int64:
    """Returns the size of `out`, or 0."""
    at, start, width = uint64(0), uint64(0), numbers.shape[1]
    bits, digits, exponents = numbers.view(np.int64), np.empty(width, uint64), np.empty(width, np.int64)
    for row in range(numbers.shape[0]):
        end = start
        while end < lines.size and lines[end] != _NEWLINE:
            end += _ONE
        if end == start or end == lines.size:
            return 0
        at = _copy(out, at, lines, start, end - _ONE)
        if drawn[row]:
            for column in range(width):  # Apart from the writing, whose branches would hold it up.
                digits[column], exponents[column] = _decimal(abs(numbers[row, column]), bits[row, column])
            at, word = _put_mark(out, at, words, uint64(0), lengths[0])
            for column in range(width):
                size = abs(numbers[row, column])
                out[at] = _MINUS
                signed = at + uint64(bits[row, column] < 0)
                if _LEAST < size < _BEYOND:
                    at = _put_number(out, signed, digits[column], exponents[column])
                elif size == 0.0:
                    at = _put_bytes(out, signed, _NOUGHT, 3)
                elif np.isnan(size):
                    at = _put_bytes(out, at, _NULL, 4)
                else:
                    return 0
                at, word = _put_mark(out, at, words, word, lengths[column + 1])
        start = end + _ONE
        at = _copy(out, at, lines, end - _ONE, start)
    return np.int64(at)


@hot
def _decimal(size: float, bits: int) -> tuple[uint64, int]:
    """The 17 digits of a number, and the power of ten of the first. Out of range, they mean nothing."""
    if not _LEAST < size < _BEYOND:
        return uint64(0), 0
    exponent = ((bits >> 52 & 0x7FF) - 1023) * 78913 >> 18  # Times log10(2): right, or one too low.
    exponent += size >= _DECADES[uint64(exponent + 8)]
    digits = _rounded_product(size, _POWERS[uint64(16 - exponent)])
    fewer = (digits + uint64(50)) // uint64(100)
    enough = float(np.int64(fewer)) / _POWERS[uint64(14 - exponent)] == size  # Rounded as a parser would.
    return fewer * uint64(100) if enough else digits, exponent


@hot
def _put_number(out: Array, at: uint64, digits: uint64, exponent: int) -> uint64:
    """Returns where it ends."""
    _put_bytes(out, at, _EIGHT_ZEROS, 8)
    first, point = at + uint64(1 + max(0, -exponent)), at + uint64(1 + max(0, exponent))
    upper, lower = digits // uint64(10**8), digits % uint64(10**8)
    out[first] = _ZERO + upper // uint64(10**8)
    middle, last = _eight_digits(upper % uint64(10**8)), _eight_digits(lower)
    _put_bytes(out, _put_bytes(out, first + _ONE, middle, 8), last, 8)
    out[at] = out[at + _ONE]  # The whole part moves left, to make room for the point.
    for place in range(1, exponent + 1):
        out[at + uint64(place)] = out[at + uint64(place + 1)]
    out[point] = _POINT
    zeros = leading_zeros(last ^ _EIGHT_ZEROS) if lower else uint64(64) + leading_zeros(middle ^ _EIGHT_ZEROS)
    return max(first + uint64(17) - zeros // uint64(8), point + uint64(2))


@hot
def _rounded_product(one: float, other: float) -> uint64:
    """Of one above 2**53, whose rounding error is found exactly (Dekker 1971)."""
    product = one * other
    (one_high, one_low), (other_high, other_low) = _halves(one), _halves(other)
    error = (
        one_high * other_high - product + one_high * other_low + one_low * other_high + one_low * other_low
    )
    return uint64(np.int64(product) + np.int64(np.rint(error)))


@hot
def _halves(number: float) -> tuple[float, float]:
    scaled = number * (2.0**27 + 1.0)
    high = scaled - (scaled - number)
    return high, number - high


@hot
def _eight_digits(number: uint64) -> uint64:
    """As characters, the first in the lowest byte."""
    return uint64(_FOUR_DIGITS[number // uint64(10_000)]) | uint64(
        _FOUR_DIGITS[number % uint64(10_000)]
    ) << uint64(32)


@hot
def _put_mark(out: Array, at: uint64, words: Array, word: uint64, length: uint64) -> tuple[uint64, uint64]:
    """Returns where it ends, and the next mark's first word."""
    end = at + length
    while at < end:
        at, word = _put_bytes(out, at, words[word], 8), word + _ONE
    return end, word


@hot
def _put_bytes(out: Array, at: uint64, word: uint64, count: int) -> uint64:
    for place in range(count):
        out[at + uint64(place)] = word >> uint64(8 * place)
    return at + uint64(count)


@hot
def _copy(out: Array, at: uint64, source: Array, start: uint64, end: uint64) -> uint64:
    while start < end:
        out[at] = source[start]
        at, start = at + _ONE, start + _ONE
    return at
