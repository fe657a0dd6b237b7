import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.svm import SVC

import svmcore
from svmcore.compute.workers import Workers
from svmcore.kernels.spec import Laplacian, Linear, Polynomial, Rbf
from svmcore.solver.formulations import c_svc
from svmcore.solver.gram import Gram
from svmcore.solver.lazy_rows import LazyRows, suits
from svmcore.solver.pair_rows import PairRows
from tests.oracles import kernel_matrix, kkt_gap

TOL = 1e-3
PLAIN = {"scale": "none", "probabilities": False, "warn": lambda _: None}


def classes_of(sizes, width=6):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(labels.size, width)) + 0.7 * rng.normal(size=(len(sizes), width))[labels], labels


def solved_pairs(kernel, rows, labels, costs, cache_bytes=1 << 26, max_steps=100_000):
    """Each pair's rows, dual and solution, and how many rows of K it asked for."""
    members, workers = [np.flatnonzero(labels == one) for one in range(labels.max() + 1)], Workers(1)
    gram = Gram(kernel, rows, workers, 0)
    shared, solver = PairRows(gram, members, cache_bytes), LazyRows(labels.size, cache_bytes)
    for first, second in zip(*np.triu_indices(len(members), 1), strict=True):
        own, asked, fill = np.concatenate([members[first], members[second]]), [], shared.of(first, second)

        def counted(some, block, asked=asked, fill=fill):
            asked.extend(some)
            fill(some, block)

        dual, pair = (
            c_svc(np.where(labels[own] == first, 1.0, -1.0), costs[own]),
            gram.subset(own, workers, 0),
        )
        assert suits(pair, TOL)
        yield own, dual, solver.solve(pair, counted, dual, TOL, max_steps), len(asked)


@pytest.mark.parametrize(
    "kernel",
    [
        Rbf(gamma=0.02),
        Rbf(gamma=3.0),
        Laplacian(gamma=0.3),
        Linear(),
        Polynomial(gamma=0.1, degree=2, coef0=1.0),
    ],
    ids=repr,
)
@pytest.mark.parametrize("width", [6, 300])
@pytest.mark.parametrize("on_grid", [False, True])
def test_the_gap_and_the_error_bounds_hold_in_float64(kernel, width, on_grid):
    rows, labels = classes_of([330, 3, 281], width)
    rows = ((rows * 3).round() / 3).round(5) if on_grid else rows  # As a text file holds them.
    rows = rows if width == 6 else sparse.csr_array(rows * (rows > 1.5) / 4.0)
    costs = np.random.default_rng(1).choice([0.0, 0.5, 3.0], labels.size, p=[0.1, 0.5, 0.4])
    for own, dual, found, _ in solved_pairs(kernel, rows, labels, costs):
        matrix, beta = kernel_matrix(kernel, rows[own], rows[own]), found.beta[0]
        assert found.converged
        assert kkt_gap(matrix, dual, found.beta) < TOL
        assert abs(beta.sum()) < 1e-9
        assert (np.abs(matrix @ beta - found.output) <= found.error_bound + 1e-9).all()


def test_most_rows_of_an_easy_pair_are_never_computed():
    rows, labels = classes_of([900, 900])
    ((_, _, found, asked),) = solved_pairs(Rbf(gamma=0.05), rows + 4 * labels[:, None], labels, np.ones(1800))
    assert found.converged
    assert asked < 600


def test_it_gives_up_when_the_steps_run_out():
    rows, labels = classes_of([300, 300])
    ((_, _, found, _),) = solved_pairs(Rbf(gamma=0.5), rows, labels, np.ones(600), max_steps=30)
    assert (found.converged, found.steps) == (False, 30)


def test_neither_threads_nor_the_cache_change_a_fit():
    rows, labels = classes_of([300, 280, 310, 290])
    first, *others = (
        svmcore.train(rows, labels, gamma=0.2, C=3, **PLAIN, **options)
        for options in ({"threads": 1}, {"threads": 3}, {"threads": 2, "cache_mib": 0})
    )
    for other in others:
        assert_array_equal(other.coefficients.toarray(), first.coefficients.toarray())
        assert other.spec.biases == first.spec.biases


@pytest.mark.parametrize("c", [1.0, 3e3])
def test_pairs_match_libsvm_even_where_float32_cannot_close_the_gap(c):
    rows, labels = classes_of([270, 260, 280], 3)
    model = svmcore.train(rows, labels, gamma=0.1, C=c, **PLAIN)
    oracle = SVC(gamma=0.1, C=c, tol=1e-6, decision_function_shape="ovo").fit(rows, labels)
    assert model.spec.training.converged
    # LIBSVM's kernel values are float32, which a large C magnifies.
    assert_allclose(model.scores(rows), oracle.decision_function(rows), atol=5e-3 if c == 1.0 else 0.1)
