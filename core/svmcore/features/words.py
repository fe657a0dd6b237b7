"""Text as words, in any script."""

import re
import unicodedata
from functools import cache
from typing import Any

MAX_WORD_LENGTH = 60
_ASCII_WORD = re.compile(r"[a-z0-9]{2,}")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"


@cache
def _patterns() -> tuple[Any, Any]:
    import regex  # The standard module knows no scripts, and its \w cuts Indic words at their vowel signs.

    letter = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
    return regex.compile(rf"(?V1){letter}{{2,}}|\p{{Hangul}}|\p{{So}}"), regex.compile(rf"[{_UNSPACED}]+")


def words(text: str) -> list[str]:
    """Runs of two or more letters or digits, and symbols such as emoji, without letter case.

    Scripts that put no spaces between words give each character, and each pair of neighbours.
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    spaced, unspaced = _patterns()
    text = unicodedata.normalize("NFKC", text).casefold()
    found: list[str] = spaced.findall(text)
    for run in unspaced.findall(text):
        found += run
        found += map(str.__add__, run, run[1:])
    return found
