import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from svmcore.compute.workers import Workers
from svmcore.kernels.spec import Laplacian, Polynomial, Rbf
from svmcore.solver.cache import RowCache
from svmcore.solver.formulations import c_svc
from svmcore.solver.gram import Gram
from svmcore.solver.rounded import ROUNDED, ROUNDED_ERROR
from svmcore.solver.sizes import Sizes
from svmcore.solver.solve import solve
from tests.oracles import kernel_matrix, kkt_gap
from tests.solver.test_sweeps import FORMULATIONS

SMALL = Sizes(most_kept=32, many_vectors=128, neighbourhood=128, whole_cost=0, least_mirrored=16)
ROOM = 2**24


def noisy(seed, count=900):
    rows, labels = make_classification(count, 20, n_informative=10, flip_y=0.1, random_state=seed)
    return rows / rows.std(axis=0), 2.0 * labels - 1.0


def fill_from(matrix, cache, sources, weights, rows, out):
    new, slots = cache.admit(sources, 0)
    for strip in (range(64), range(64, matrix.shape[1])):

        def fill(some, fresh, strip=strip):
            fresh[:] = 0.0
            fresh[: new[some].size, : len(strip)] = matrix[new[some]][:, strip]

        cache.fill_and_add(slots, weights, rows[np.isin(rows, strip)], out, strip, fill)
    return slots


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), count=st.integers(1, 230), dtype=st.sampled_from([ROUNDED, "f4", "f8"]))
def test_kept_rows_add_up_as_in_numpy_and_only_their_later_uses_are_rounded(seed, count, dtype):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    matrix, weights = rng.random((230, 151)), rng.normal(size=count)
    matrix[:, 70], matrix[:, 71] = 0.0, 1.0
    sources, rows = rng.permutation(230)[:count], np.union1d(rng.integers(151, size=60), [70, 71])
    cache, (first, again, wanted) = RowCache(matrix.shape, dtype, ROOM), np.zeros((3, 151))
    wanted[rows] = weights @ matrix[sources][:, rows]

    cache.add(fill_from(matrix, cache, sources, weights, rows, first), weights, rows, again)

    arithmetic, size = 1e-15 if dtype == np.float64 else 3e-7, np.abs(weights).sum()
    assert_allclose(first, wanted, rtol=0, atol=arithmetic * size)
    assert_allclose(again, wanted, rtol=0, atol=(arithmetic + ROUNDED_ERROR * (dtype == ROUNDED)) * size)


@pytest.mark.parametrize(("patience", "hits"), [(0, 0), (200, 50)])
def test_patience_keeps_some_of_the_rows_that_come_in_turn_and_do_not_all_fit(patience, hits):
    cache = RowCache((100, 64), ROUNDED, 50 * 64 * 2)

    def sweep():
        found = 0
        for rows in np.arange(100).reshape(10, 10):
            found += np.count_nonzero(held := cache.slots[rows] >= 0)
            cache.touch(rows)
            cache.admit(rows[~held], patience)
        return found

    assert [sweep(), sweep(), sweep()] == [0, hits, hits]


def test_released_rows_make_room_at_once():
    cache = RowCache((100, 64), ROUNDED, 10 * 64 * 2)
    cache.admit(np.arange(10), 200)

    cache.release(np.array([3, 7, 50]))

    assert_array_equal(cache.admit(np.arange(20, 25), 200)[0], [20, 21])
    assert_array_equal(np.flatnonzero(cache.slots >= 0), [0, 1, 2, 4, 5, 6, 8, 9, 20, 21])


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    name=st.sampled_from(list(FORMULATIONS)),
    kernel=st.sampled_from([Rbf(gamma=0.1), Laplacian(gamma=0.2)]),
    room=st.sampled_from([ROOM, 400_000]),
)
def test_a_fit_on_rounded_values_meets_the_tolerance_on_the_true_ones(seed, name, kernel, room):
    rows, signs = noisy(seed)
    dual = FORMULATIONS[name](signs * (1.0 + np.abs(rows[:, 0])), np.ones(len(rows)))
    gram = Gram(kernel, rows, Workers(1), room, sizes=SMALL)

    solution = solve(gram, dual, 1e-3)

    matrix = kernel_matrix(kernel, rows, rows)
    output = matrix @ solution.coefficients
    assert gram.rounding
    assert solution.converged
    assert kkt_gap(matrix, dual, solution.beta) < 1e-3
    assert np.all(np.abs(output - solution.output) <= solution.error_bound + 1e-10)
    objective = 0.5 * solution.coefficients @ output - (solution.beta * dual.target).sum()
    assert (
        abs(solution.objective - objective)
        <= 0.5 * np.abs(solution.coefficients) @ solution.error_bound + 1e-9
    )


@pytest.mark.parametrize(("room", "rounds"), [(ROOM, False), (900_000, True), (0, True)])
def test_wide_rows_are_rounded_only_if_they_would_not_all_fit(room, rounds):
    narrow, signs = noisy(3)
    rows, kernel = narrow @ np.random.default_rng(0).normal(size=(20, 150)), Rbf(gamma=0.001)
    gram, dual = Gram(kernel, rows, Workers(1), room, sizes=SMALL), c_svc(signs, np.full(signs.size, 5.0))

    solution = solve(gram, dual, 1e-3)

    assert gram.wide
    assert bool(gram.rounding) == rounds
    assert kkt_gap(kernel_matrix(kernel, rows, rows), dual, solution.beta) < 1e-3


def test_a_noisy_fit_is_libsvms_and_the_same_on_any_number_of_threads():
    rows, signs = noisy(0, 2500)
    kernel, dual = Rbf(gamma=0.1), c_svc(signs, np.full(signs.size, 60.0))
    theirs = SVC(C=60.0, gamma=0.1, tol=1e-6).fit(rows, signs)

    with Workers(3) as workers:
        one, three = (
            solve(Gram(kernel, rows, own, ROOM, sizes=SMALL), dual, 1e-3) for own in (Workers(1), workers)
        )

    assert_array_equal(one.beta, three.beta)
    output = kernel_matrix(kernel, rows, rows) @ one.coefficients
    assert_allclose(output + one.levels[0], theirs.decision_function(rows), atol=3e-3)
    assert one.objective == pytest.approx(one.coefficients @ (0.5 * output - signs), rel=1e-9)


@pytest.mark.parametrize(
    ("kernel", "c"), [(Polynomial(gamma=0.05, degree=3, coef0=1.0), 1.0), (Rbf(gamma=0.1), 1e4)]
)
def test_values_that_cannot_bear_rounding_are_kept_as_they_are(kernel, c):
    rows, signs = noisy(1)
    gram, dual = Gram(kernel, rows, Workers(1), ROOM, sizes=SMALL), c_svc(signs, np.full(signs.size, c))
    gram.expect_repeats(c, 1e-6)

    solution = solve(gram, dual, 1e-3)

    assert not gram.rounding
    assert kkt_gap(kernel_matrix(kernel, rows, rows), dual, solution.beta) < 1e-3


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), share=st.sampled_from([0.01, 0.5, 1.0]))
def test_recomputed_outputs_are_numpys_whichever_rows_are_support_vectors(seed, share):
    rng, kernel, rows = np.random.default_rng(seed), Rbf(gamma=0.1), noisy(2, 500)[0]
    weights, some = rng.normal(size=500) * (rng.random(500) < 0.6), np.flatnonzero(rng.random(500) < share)
    output, wanted = np.full((2, 500), 7.0)
    wanted[some] = (kernel_matrix(kernel, rows, rows) @ weights)[some]

    assert Gram(kernel, rows, Workers(1), 0, sizes=SMALL).recompute(output, some, weights, 1e-6) == 0.0
    assert_allclose(output, wanted, rtol=0, atol=1e-11)
