"""A few rows take one compiled call, and a batch several. Their answers must be the same bits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

import svmcore
from svmcore.errors import InvalidFieldError, InvalidRowError

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(300, 5)) * [1, 10, 1, 0.1, 1] + 3
NOISY = (ROWS - 3) / ROWS.std(axis=0) + 0.5 * RNG.normal(size=ROWS.shape)
FRESH = ROWS[:100] + RNG.normal(size=(100, 5)) * ROWS.std(axis=0) * np.geomspace(0.1, 20, 100)[:, None]
SIDES = NOISY[:, 0] > 0
CASES = {
    "binary": (SIDES, {"t": 0.5, "unfamiliar": "abstain"}),
    "bare": (SIDES, {"scale": "none", "probabilities": False, "unfamiliar": "ignore"}),
    "laplacian": (SIDES, {"kernel": "laplacian"}),
    "linear": (SIDES, {"kernel": "linear"}),
    "poly": (SIDES, {"kernel": "poly"}),
    "composite": (SIDES, {"kernel": "rbf + linear"}),
    "one-class": (None, {"task": "one-class"}),
    "multiclass": (NOISY[:, :4].argmax(axis=1), {"t": 0.3, "folds": 2}),
    "multilabel": ([["a"] * int(a > 0) + ["b"] * int(b > 0) for a, b in NOISY[:, :2]], {"kernel": "rbf"}),
    "regression": (NOISY[:, 0], {}),
}


@pytest.fixture(scope="module")
def model():
    return svmcore.train(ROWS, SIDES)


def assert_same_in_pieces(model, rows, t=None):
    whole = model.predict(rows, t=t)
    for step in (1, 7):
        pieces = [model.predict(rows[at : at + step], t=t) for at in range(0, len(rows), step)]
        joined = whole.concatenate(pieces)
        assert (joined.bounds, joined.certified) == (whole.bounds, whole.certified)
        assert joined.columns().keys() == whole.columns().keys()
        for name, cells in whole.columns().items():
            assert_array_equal(joined.columns()[name], cells, strict=True)
    assert_array_equal(
        model.scores(rows[:7]), np.concatenate(list(model.score_chunks(rows)))[:7], strict=True
    )
    return whole


@pytest.mark.parametrize("case", CASES)
def test_a_row_gets_the_same_answer_alone_as_in_a_batch(case):
    labels, options = CASES[case]
    model = svmcore.train(ROWS, labels, **options)

    whole = assert_same_in_pieces(model, FRESH)
    if case != "regression":
        assert_same_in_pieces(model, FRESH, t=0.8)
    assert case == "bare" or 0 < (whole.reasons != "").sum() < len(FRESH)


def test_records_get_the_same_answer_alone_as_in_a_batch():
    def records(rows):
        return [{"a": a, "b": b if at % 9 else None, "kind": "xyz"[at % 3]} for at, (a, b) in enumerate(rows)]

    fresh = records(FRESH[:, :2].tolist())
    fresh[1]["kind"] = "new"

    whole = assert_same_in_pieces(svmcore.train(records(ROWS[:, :2].tolist()), SIDES), fresh)

    assert whole.reasons[1] == "unseen_category: kind"


def test_one_rows_score_is_the_kernel_sum(model):
    values = rbf_kernel(model.features(FRESH[:1]), model.support_vectors, gamma=model.spec.kernel.gamma)

    expected = model.coefficients @ values[0] + model.spec.biases
    assert_allclose(model.predict(FRESH[:1]).scores, expected, rtol=0, atol=1e-12)


def test_any_layout_in_memory_is_read_rightly(model):
    rows = FRESH[:3]
    unaligned = np.frombuffer(b"." + rows.tobytes(), offset=1).reshape(rows.shape)
    for form in unaligned, np.asfortranarray(rows), rows.repeat(2, axis=1)[:, ::2], rows.astype(">f8"):
        assert_array_equal(model.predict(form).scores, model.scores(rows)[:, 0])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_few_bad_rows_are_refused(value):
    model, rows = svmcore.train(ROWS, SIDES, folds=2, unfamiliar="ignore"), FRESH[:3].copy()
    rows[2, 1] = value

    with pytest.raises(InvalidRowError, match=r"row 2.*column 1"):
        model.predict(rows)
    with pytest.raises(InvalidFieldError, match="4 features"):
        model.predict(FRESH[:1, :4])


def test_an_overflow_is_refused():
    model = svmcore.train(ROWS, SIDES, kernel="poly")

    for score in (model.predict, model.scores):
        with pytest.raises(InvalidRowError, match="overflows"):
            score(FRESH[:1] * 1e200)
