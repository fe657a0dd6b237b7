"""Numerals and dates at the edges of their grammars."""

import pytest

from svmcore.rows.cells import CellError, Marks
from svmcore.rows.dates import timestamp_days, to_days
from svmcore.rows.numerals import Spelling, to_number


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_indian_groups_are_never_decimal_commas(decimal):
    assert to_number("12,34,300", Marks(), Spelling(decimal)) == 1_234_300
    assert to_number("12,34,300%", Marks(), Spelling(decimal)) == 12_343


def test_a_cell_is_read_to_its_end_however_many_blanks_it_holds():
    one, gap = "\N{FULLWIDTH DIGIT ONE}", " " * 300
    assert to_number(gap + one + gap, Marks(), Spelling()) == 1
    assert to_days(f"{gap}1970-01-02{gap}12:00{gap}", None) == 1.5
    with pytest.raises(CellError):
        to_number(f"{one}{gap}x", Marks(), Spelling())
    with pytest.raises(CellError):
        to_days(f"1970-01-02{gap}x", None)


def test_a_timestamp_may_be_padded_with_any_blank():
    assert timestamp_days("\x1f1728000000\x1c", 19_000.0, 21_000.0) == 20_000.0
