import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmcore.rows.labels import canonical_label


@pytest.mark.parametrize(
    ("canonical", "spellings"),
    [
        ("1", ["1", "+1", "1.0", "1e0", "1.", "+1.000E+00", "10e-1"]),
        ("-1", ["-1", "-1.0"]),
        ("0", ["0", "-0", "0.0", "-0.0"]),
        ("0.1", [".1", "0.10", "1e-1", "0.10000000000000001"]),
        ("12345678901234567891", ["+12345678901234567891", "12345678901234567891.0"]),
    ],
)
def test_spellings_of_a_number_are_one_label(canonical, spellings):
    assert {canonical_label(text) for text in spellings} == {canonical}


@pytest.mark.parametrize("text", ["007", "Spam", "", "1_000", "0x10", "1e999", "nan", "\u0661"])
def test_anything_else_keeps_its_spelling(text):
    assert canonical_label(text) == text


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_canonical_label_keeps_its_value_and_is_final(number):
    label = canonical_label(repr(number))
    assert float(label) == number
    assert canonical_label(label) == label
