"""A text field: its words, in any script, weighed by tf-idf."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from svmcore.features.encoding import MISSING_VALUE, NO_KNOWN_WORD, Encoded, Encoder
from svmcore.features.schema import TextField
from svmcore.rows.cells import SHORT_TEXT, Marks, to_category, wrong_kind
from svmcore.rows.normalisation import nfkc

MAX_WORD_LENGTH = 60
_ASCII_WORD = re.compile(r"[a-z0-9]+|[$%+#]")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"


@cache
def _patterns() -> tuple[Any, Any]:
    import regex  # The standard module knows no scripts, and its \w cuts Indic words at their vowel signs.

    letter = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
    return regex.compile(rf"(?V1){letter}+|[\p{{So}}\p{{Sc}}%+#]"), regex.compile(rf"[{_UNSPACED}]+")


def words(text: str) -> list[str]:
    """Runs of letters or digits, and symbols such as emoji, `$` and the `+` of `A+`, without letter case.

    Scripts that put no spaces between words give each character, and each pair of neighbours.
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    spaced, unspaced = _patterns()
    text = nfkc(text).casefold()
    found: list[str] = spaced.findall(text)
    for run in unspaced.findall(text):
        found += run
        found += map(str.__add__, run, run[1:])
    return found


def _words_in_turn(text: str) -> Iterator[str]:
    """The same as `words`, without a list of them all, and leaving the GIL to other threads in between."""
    if text.isascii():
        for found in _ASCII_WORD.finditer(text.lower()):
            yield found[0]
        return
    spaced, unspaced = _patterns()
    text = nfkc(text).casefold()
    for found in spaced.finditer(text):
        yield found[0]
    for found in unspaced.finditer(text):
        for character in (run := found[0]):  # noqa: UP028  # `yield from` would keep the GIL.
            yield character
        for at in range(len(run) - 1):
            yield run[at : at + 2]


def text_encoder(field: TextField, start: int, missing: tuple[str, ...]) -> Encoder:
    """The values are not yet scaled: a row's text fields share one length."""
    marks, places, idf = Marks(missing), {word: at for at, word in enumerate(field.words)}, field.idf

    def encode(cell: Any) -> Encoded:
        if marks.cover(cell):
            return (), (), MISSING_VALUE * field.never_blank
        if not isinstance(cell, str) and not (field.takes_numbers and (cell := to_category(cell))):
            raise wrong_kind(cell, "text")
        found: Iterable[str] = words(cell) if len(cell) <= SHORT_TEXT else _words_in_turn(cell)
        counts = Counter(map(places.get, found))
        counts.pop(None, None)
        values = [idf[at or 0] * (1.0 + math.log(count)) for at, count in counts.items()]
        return [start + (at or 0) for at in counts], values, NO_KNOWN_WORD * (field.closed and not values)

    return encode
