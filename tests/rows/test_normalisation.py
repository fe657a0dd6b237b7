import random
import sys
import unicodedata

import pytest

from svmcore.features import words
from svmcore.rows import normalisation
from svmcore.rows.cells import CellError, sent_cell
from svmcore.rows.table import normal_text

CHARACTERS = list(map(chr, range(min(sys.maxunicode, 0x1FFFF))))
MARKS = [one for one in CHARACTERS if unicodedata.combining(unicodedata.normalize("NFKD", one)[0])]


def test_it_agrees_with_unicodedata():
    rng, others = (
        random.Random(0),
        list("ae =\u00e9\u1100\u1161\u2260\u304b\uff76\ufdfa\U0001f600\u2122\ud800"),
    )
    for _ in range(300):
        text = "".join(rng.choice(others if rng.random() < 0.04 else MARKS) for _ in range(200))
        text += "".join(rng.choices(others[-7:] + MARKS[:3], k=80))
        assert normalisation.nfkc(text) == unicodedata.normalize("NFKC", text)


@pytest.mark.parametrize("read", [normal_text, words.words])
def test_no_long_run_of_marks_reaches_unicodedata_out_of_order(read, monkeypatch):
    given = []
    monkeypatch.setattr(
        normalisation, "normalize", lambda form, text: given.append(text) or unicodedata.normalize(form, text)
    )

    read(" ".join("a" + (mark + "\u0334\u0301") * 14 for mark in MARKS))

    long = [text for text in given if len(text) > 32]
    assert long
    assert all(unicodedata.is_normalized("NFKD", text) for text in long)


@pytest.mark.parametrize(
    "text", ["It costs $5, A+ #1", "Stra\u00dfe \u6771\u4eac\u90fd \ufb01n \U0001f600 \u3042"]
)
def test_a_long_text_has_the_same_words(text):
    assert list(words._words_in_turn(text)) == words.words(text)


def test_a_text_is_measured_with_its_ligatures_spelled_out():
    assert sent_cell("\u00e9" * 60_000, 60_000)
    with pytest.raises(CellError, match="1,080,000 characters"):
        sent_cell("\ufdfa" * 60_000, 1_000_000)
