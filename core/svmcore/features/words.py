"""A text field: its words, in any script, weighed by tf-idf."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import compress
from typing import Any

from svmcore.features.encoding import MISSING_VALUE, NO_KNOWN_WORD, Encoded, Encoder
from svmcore.features.schema import TextField
from svmcore.rows.cells import SHORT_TEXT, Marks, to_category, wrong_kind
from svmcore.rows.normalisation import nfkc

MAX_WORD_LENGTH = 60
_LONGEST_REMEMBERED = 12  # Callers choose the words, and a cache of long ones would take hundreds of MiB.
RUN_MARK = "~"  # No word has it.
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


def terms(found: Iterable[str]) -> Iterator[str]:
    """Each word, with its pair with the word before, and its runs of two to five characters."""
    last = None
    for word in found:
        yield word
        if last is not None:
            yield f"{last} {word}"
        last = word
        if len(word) <= MAX_WORD_LENGTH:
            yield from _remembered_runs(word) if len(word) <= _LONGEST_REMEMBERED else _character_runs(word)


def _character_runs(word: str) -> tuple[str, ...]:
    spaced = f" {word} "
    return tuple(
        RUN_MARK + spaced[at : at + size] for size in range(2, 6) for at in range(len(spaced) - size + 1)
    )


_remembered_runs = lru_cache(maxsize=2**13)(_character_runs)


def text_of(marks: Marks, takes_numbers: bool, cell: Any) -> str | None:
    """A text field's cell as text, or None if it is missing."""
    if marks.cover(cell):
        return None
    if not isinstance(cell, str) and not (takes_numbers and (cell := to_category(cell))):
        raise wrong_kind(cell, "text")
    return str(cell)


def text_encoder(field: TextField, start: int, missing: tuple[str, ...]) -> Encoder:
    """Of the words alone. The values are not yet scaled: a row's text fields share one length."""
    marks, places, idf = Marks(missing), {word: at for at, word in enumerate(field.words)}, field.idf
    is_run, start = [word.startswith(RUN_MARK) for word in field.words], start + field.embedding_width

    def encode(cell: Any) -> Encoded:
        if (text := text_of(marks, field.takes_numbers, cell)) is None:
            return (), (), MISSING_VALUE * field.never_blank
        if field.embedding_width and not places:
            return (), (), ""
        found: Iterable[str] = words(text) if len(text) <= SHORT_TEXT else _words_in_turn(text)
        counts: Counter[Any] = Counter(map(places.get, terms(found) if field.ngrams else found))
        counts.pop(None, None)
        values = [idf[at] * (1.0 + math.log(count)) for at, count in counts.items()]
        known = bool(values)
        if field.ngrams:
            known, values = _balanced(values, [is_run[at] for at in counts])
        return [start + at for at in counts], values, NO_KNOWN_WORD * (field.closed and not known)

    return encode


def _balanced(values: list[float], runs: list[bool]) -> tuple[bool, list[float]]:
    """Whether any is a word's, and the values with the many runs weighing as much as the few words."""
    of_runs = math.hypot(*compress(values, runs))
    of_words = math.hypot(*(value for value, run in zip(values, runs, strict=True) if not run))
    factor = of_words / of_runs if of_words and of_runs else 1.0
    return of_words > 0.0, [value * factor if run else value for value, run in zip(values, runs, strict=True)]
