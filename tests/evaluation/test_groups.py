import numpy as np
import pytest

from svmcore.evaluation.groups import group_rows


def grouped(cells, **reading):
    groups = group_rows(cells, **reading)
    assert sorted(np.concatenate([group.rows for group in groups])) == list(range(len(cells)))
    return [(group.name, group.kind, group.rows.size) for group in groups]


def test_values_are_compared_as_categories_and_only_true_holes_are_missing():
    cells = ["EU", "eu ", "EU", "NA", "NA", "(missing)", "", None, float("nan"), "zz"]
    assert grouped(cells, missing=["ZZ"]) == [
        ("EU", "value", 3),
        ("NA", "value", 2),
        ("(missing)", "value", 1),
        ("(missing)", "missing", 4),
    ]


def test_a_few_numbers_are_in_their_order_however_they_are_spelled():
    assert grouped(["10", 9, "9.0", "9", "NA", -200], missing=["-200"]) == [
        ("9", "value", 3),
        ("10", "value", 1),
        ("(missing)", "missing", 2),
    ]


@pytest.mark.parametrize("form", ["{}", "{},5", "${},000.50", "2024-01-{:02}"])
def test_many_numbers_or_dates_fall_into_ranges_of_equal_rows(form):
    cells = [form.format(at) for at in np.random.default_rng(0).permutation(20) + 1]
    expected = [(f"{form.format(at)} to {form.format(at + 3)}", "range", 4) for at in range(1, 21, 4)]
    assert grouped(cells) == expected


def test_a_very_common_number_stands_alone():
    groups = grouped([0] * 900 + list(range(-20, 0)) + list(range(1, 61)))
    assert groups[:3] == [("-20 to -1", "range", 20), ("0", "value", 900), ("1 to 20", "range", 20)]


def test_codes_are_no_amounts_and_the_rarest_values_are_pooled():
    groups = grouped([f"{at:05}" for at in range(500)] + ["00499"])
    assert (len(groups), groups[0], groups[-1]) == (
        51,
        ("00499", "value", 2),
        ("(450 other values)", "other", 450),
    )
