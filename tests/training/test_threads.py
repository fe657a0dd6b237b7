import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

import svmcore
from svmcore.model.voting import pairs


def classes_of(count, width, class_count):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % class_count
    return rng.normal(size=(count, width)) + 3.0 * np.eye(width)[labels], labels


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        *(("rbf", shape) for shape in [(3000, 6, 2), (2000, 130, 2), (1500, 6, 5), (300, 130, 6)]),
        ("auto", (600, 4, 3)),
    ],
    ids=str,
)
def test_any_number_of_threads_gives_the_same_model(kernel, shape):
    rows, labels = classes_of(*shape)

    first, *others = (
        svmcore.train(rows, labels, kernel=kernel, threads=threads).predict(rows) for threads in (1, 3, 3)
    )

    for other in others:
        assert_array_equal(other.scores, first.scores)
        assert_array_equal(other.probabilities, first.probabilities)


def test_threads_do_not_change_the_default_models_probabilities_when_the_cache_is_short():
    rows = np.random.default_rng(2).normal(size=(2000, 150))
    labels = rows[:, :4].sum(axis=1) + np.random.default_rng(3).normal(size=2000) > 0

    one, three = (
        svmcore.train(rows, labels, cache_mib=11, threads=threads).predict(rows) for threads in (1, 3)
    )

    assert_array_equal(one.probabilities, three.probabilities)


@pytest.mark.parametrize("cache_mib", [0, 64])
def test_small_pairs_of_wide_rows_match_libsvm_with_or_without_a_shared_table(cache_mib):
    rows, labels = classes_of(300, 130, 6)

    model = svmcore.train(rows, labels, gamma=0.005, C=3, scale="none", cache_mib=cache_mib)

    libsvm = SVC(gamma=0.005, C=3, tol=1e-6, decision_function_shape="ovo").fit(rows, labels)
    assert len(model.spec.biases) == pairs(6)[0].size
    assert_allclose(model.scores(rows), libsvm.decision_function(rows), atol=3e-3)
