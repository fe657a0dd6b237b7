"""Ways to spoil an input: by its bytes, by its words, by its JSON, and by repeating parts of it."""

import copy
import math
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

Pattern: TypeAlias = Sequence[bytes]
"""By turns, a part that stands once and a part that is repeated."""

NUMBERS = (
    *("0", "1", "-1", "2", "3", "7", "300", "65536", "33554432", "2147483647", "2147483648", "-0", "0.5"),
    *("9223372036854775807", "18446744073709551616", "1e308", "-1e308", "1.7976931348623157e308", "1e160"),
    *(
        "5e-324",
        "1e-308",
        "1e999",
        "1e-9999",
        "0e9999",
        "nan",
        "inf",
        "1_0",
        "0x1f",
        "9" * 400,
        "0" * 5000 + "1",
    ),
    *("9" * 5000, "\N{ARABIC-INDIC DIGIT THREE}", "\N{SUPERSCRIPT TWO}", "\N{FULLWIDTH DIGIT ONE}"),
)
_CHARACTERS = (*" \t\n\r\0\x0b\x1c\x1b\x85\xa0\\\"'#,-.:é\u2028\ufeff\u0301\u0130\U0001f600", "\r\n")
_VALUES: Sequence[Any] = (
    *(None, True, False, "", " ", "x", "1", "\0", "\ud800", "é" * 5000, [], {}, [[]], [None], {"": {}}),
    *(0, 1, -1, 2, 3, 64, 10**6, 2**25, 2**31 - 1, 2**31, 2**63, -(2**63) - 1, 10**400),
    *(0.0, 0.5, -0.5, 1e160, 1e308, -1e308, 5e-324, math.inf, math.nan),
)
_COUNTER = "§".encode()
_NUMBER = re.compile(rb"-?[0-9][0-9.e+-]*")
_WORD = re.compile(rb"[\w.+-]+|.", re.DOTALL)
_UNITS = (
    _WORD,
    re.compile(rb".*\n"),
    re.compile(rb'[\w.:"+-]+[,; \t]+'),
    re.compile(rb"[\[{][^\[{]*?[\]}], ?"),
)


def mutated(content: bytes, words: Sequence[str], rng: random.Random) -> bytes:
    for _ in range(rng.choice((0, 1, 1, 1, 2, 3, 6))):
        start, end = _span(content, rng.choice(_UNITS), rng)
        new = b""
        match rng.randrange(10):
            case 0 | 1 | 2:
                (start, end), new = _span(content, _NUMBER, rng), rng.choice(NUMBERS).encode()
            case 3:
                new = _word(words, rng)
            case 4 | 5:
                end, new = start, _word(words, rng)
            case 6:
                new = content[slice(*_span(content, rng.choice(_UNITS), rng))] * rng.choice((1, 2, 12))
            case 7:
                start = rng.randint(0, len(content))
                end, new = start + rng.choice((0, 1, 1, 1, len(content))), rng.randbytes(1)
        content = content[:start] + new + content[end:]
    return content


def mutated_json(document: Any, words: Sequence[str], rng: random.Random) -> Any:
    document = copy.deepcopy(document)
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        if not (places := list(_places(document))):
            break
        (owner, key), (other, other_key) = rng.choice(places), rng.choice(places)
        old = owner[key]
        match rng.randrange(8):
            case 0:
                del owner[key]
            case 1:
                owner[key] = copy.deepcopy(other[other_key])
            case 2 if isinstance(owner, dict):
                owner[rng.choice(words)] = copy.deepcopy(rng.choice((old, *_VALUES)))
            case 2 | 3 | 4 if isinstance(old, list):
                owner[key] = copy.deepcopy(rng.choice((old * 2, old[1:], old[:1], old[::-1], [old])))
            case 3 | 4 if isinstance(old, str):
                owner[key] = rng.choice(words)
            case 3 | 4 if type(old) is int:
                owner[key] = old + rng.choice((-1, 1))
            case _:
                owner[key] = copy.deepcopy(rng.choice(_VALUES))
    return document


def pattern_of(text: str) -> Pattern:
    """What stands «so» is repeated, and a § in it counts the repeats."""
    return [part.encode() for part in re.split("[«»]", text)]


def random_pattern(content: bytes, words: Sequence[str], rng: random.Random) -> Pattern:
    parts = []
    for _ in range(rng.choice((1, 1, 2))):
        start, end = _span(content, rng.choice(_UNITS), rng)
        unit = content[start:end][:200]
        if rng.random() < 0.5:
            unit = b"".join(_word(words, rng) for _ in range(rng.randint(1, 3)))
        elif rng.random() < 0.5:
            unit = re.sub(rb"\w+", lambda word: word[0] + _COUNTER, unit, count=1)
        parts += [content[:start], unit]
        content = content[start:]
    return [*parts, content]


def stretched(pattern: Pattern, size: int) -> bytes:
    """With repeats of about `size` bytes in all."""
    count = size // max(1, sum(map(len, pattern[1::2])))
    return b"".join(_repeated(part, count) if at % 2 else part for at, part in enumerate(pattern))


def _repeated(unit: bytes, count: int) -> bytes:
    if _COUNTER not in unit:
        return unit * count
    return b"".join(unit.replace(_COUNTER, b"%d" % number) for number in range(1, count + 1))


def _word(words: Sequence[str], rng: random.Random) -> bytes:
    return rng.choice(words if rng.random() < 0.7 else _CHARACTERS).encode()


def _span(content: bytes, unit: re.Pattern[bytes], rng: random.Random) -> tuple[int, int]:
    at = rng.randint(0, len(content))
    found = unit.search(content, at, at + 500) or unit.search(content, 0, 500)
    return found.span() if found else (at, at)


def _places(document: Any) -> Iterator[tuple[Any, Any]]:
    """Of a long list only the ends, or its numbers would take every turn."""
    for key in document if isinstance(document, dict) else sorted({0, len(document) - 1} if document else ()):
        yield document, key
        if isinstance(document[key], dict | list):
            yield from _places(document[key])
