"""The exact solver on duals with a diagonal, and the parts of its method."""

import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from threadpoolctl import threadpool_info

from svmcore.compute.blas import single_threaded_blas
from svmcore.compute.workers import Workers
from svmcore.errors import InvalidFieldError
from svmcore.kernels.spec import Laplacian, Linear, Polynomial, Precomputed, Rbf, Stump
from svmcore.solver.active_set import Point, rounding_noise
from svmcore.solver.formulations import squared_svc, squared_svr
from svmcore.solver.gauss_seidel import sweep
from svmcore.solver.gram import Gram
from svmcore.solver.preconditioners import BlockPreconditioner, Preconditioner, precondition
from svmcore.solver.rounded import ROUNDED_ERROR
from svmcore.solver.sizes import Sizes
from svmcore.solver.solve import solve
from svmcore.solver.tubes import Tubes
from tests.oracles import blobs, general_qp, kernel_matrix, kkt_gap

BROAD = Laplacian(gamma=0.1)
KERNELS = [Linear(), Polynomial(gamma=0.2, degree=3, coef0=1.0), Rbf(gamma=0.3), BROAD, Stump()]
SMALL = Sizes(
    most_kept=32, first_stage=32, band=64, least_blocked=200, least_rounded=150, swept_ridge=300
)  # Few rows take the routes of many.
FORMS = ["classes", "rare class", "ridge", "tube"]


def dual_of(form, rows, labels, costs):
    costs, rng = np.broadcast_to(np.float64(costs), labels.shape), np.random.default_rng(0)
    if "class" in form:
        return squared_svc(2.0 * labels * (form == "classes" or rng.random(labels.size) < 0.1) - 1.0, costs)
    return squared_svr(np.sin(rows[:, 0]) + 0.2 * rng.normal(size=labels.size), costs, 0.3 * (form == "tube"))


def gram_of(kernel, rows, cache_bytes=1 << 26, sizes=SMALL):
    return Gram(kernel, rows, Workers(1), cache_bytes, sizes=sizes)


@pytest.mark.parametrize("sizes", [Sizes(), SMALL], ids=["usual", "small"])
@pytest.mark.parametrize("kernel", [Linear(), BROAD], ids=repr)
@pytest.mark.parametrize("form", FORMS)
def test_the_solution_is_a_general_qp_solvers(kernel, form, sizes):
    rows, labels = blobs(1, rows=40, spread=1.5)
    dual = dual_of(form, rows, labels, np.linspace(0.0, 5.0, 40))

    solution = solve(gram_of(kernel, rows, sizes=sizes), dual, 1e-8)

    minimum, beta = general_qp(kernel_matrix(kernel, rows, rows), dual)
    assert solution.converged
    assert solution.objective == pytest.approx(minimum, rel=1e-7)
    assert_allclose(solution.beta, beta, atol=1e-3)  # SLSQP is no more exact than that.


@given(
    seed=st.integers(0, 10**6),
    count=st.integers(2, 600),
    features=st.sampled_from([1, 2, 8, 130]),
    kernel=st.sampled_from(KERNELS),
    form=st.sampled_from(FORMS),
    c=st.sampled_from([1e-60, 1e-3, 0.3, 10.0, 1000.0]),
    tol=st.sampled_from([5e-2, 1e-3, 1e-6]),
    rounded=st.booleans(),
    cache_bytes=st.sampled_from([0, 1 << 19, 1 << 26]),
)
def test_the_kkt_conditions_hold_in_float64_from_cold_and_warm_starts(
    seed, count, features, kernel, form, c, tol, rounded, cache_bytes
):
    rows, labels = blobs(seed, count, features)
    rows = rows.round() if rounded else rows  # Rounding makes duplicates, with contradictory labels.
    gram, matrix = gram_of(kernel, rows, cache_bytes), kernel_matrix(kernel, rows, rows)
    rng, solution = np.random.default_rng(seed), None

    for growth in (1.0, 4.0):
        dual = dual_of(form, rows, labels, growth * c * rng.choice([0.0, 1e-6, 1.0, 2.5], count))
        solution = solve(gram, dual, tol, near=solution)

        beta = solution.coefficients
        assert solution.converged
        assert kkt_gap(matrix, dual, solution.beta) < tol
        rounding = 1e-12 * np.abs(matrix).max() * np.abs(beta).sum()
        assert (np.abs(solution.output - matrix @ beta) <= solution.error_bound + rounding).all()


def test_ridge_regression_takes_few_passes_and_meets_its_closed_form():
    rows, labels = blobs(2, rows=1500, features=8)
    dual, rounds = dual_of("ridge", rows, labels, 4.0), []

    solution = solve(gram_of(BROAD, rows), dual, 1e-3, on_progress=rounds.append)

    matrix = kernel_matrix(BROAD, rows, rows)
    system = np.block([[matrix + np.eye(1500) / 8.0, np.ones((1500, 1))], [np.ones(1500), 0.0]])
    *beta, bias = np.linalg.solve(system, np.append(dual.target, 0.0))
    assert_allclose(solution.output + solution.levels, matrix @ beta + bias, atol=1e-3)
    assert len(rounds) < 25  # Without the preconditioner, it takes about 60.


@pytest.mark.parametrize("form", FORMS)
def test_a_fit_that_runs_out_of_steps_says_so_and_can_be_resumed(form):
    rows, labels = blobs(3, rows=500, spread=2.0)
    dual, rounds, matrix = dual_of(form, rows, labels, 100.0), [], kernel_matrix(BROAD, rows, rows)

    stopped = solve(gram_of(BROAD, rows), dual, 1e-3, max_steps=600, on_progress=rounds.append)
    resumed = solve(gram_of(BROAD, rows), dual, 1e-3, resume=rounds[-1].beta)

    assert (stopped.converged, stopped.steps) == (False, 600)
    assert kkt_gap(matrix, dual, stopped.beta) > 1e-3
    assert resumed.converged
    assert kkt_gap(matrix, dual, resumed.beta) < 1e-3


@pytest.mark.parametrize("form", ["classes", "ridge"])
@pytest.mark.parametrize(
    ("cache_bytes", "least_rounded"),
    [(1 << 21, 9999), (1 << 25, 9999), (1 << 23, 0)],
    ids=["sweeps", "newton", "rounded"],
)
def test_neither_threads_nor_their_share_of_the_cache_change_the_solution(form, cache_bytes, least_rounded):
    rows, labels = blobs(4, rows=2500, spread=3.0)
    dual, gram = (
        dual_of(form, rows, labels, 3.0),
        gram_of(
            BROAD, rows, sizes=Sizes(band=256, least_blocked=0, least_rounded=least_rounded, swept_ridge=0)
        ),
    )

    with Workers(3) as workers:
        one = solve(gram.subset(np.arange(2500), Workers(1), cache_bytes), dual, 1e-3)
        several = solve(gram.subset(np.arange(2500), workers, cache_bytes, sharers=8), dual, 1e-3)

    assert_array_equal(one.beta, several.beta)


@pytest.mark.parametrize("form", FORMS)
def test_a_sweep_keeps_the_outputs_true_and_narrows_the_gap(form):
    rows, labels = blobs(8, rows=700, spread=2.0)
    dual, matrix = dual_of(form, rows, labels, 1.0), kernel_matrix(BROAD, rows, rows)
    gram, point = gram_of(BROAD, rows, 1 << 16), Point(Tubes.of(dual, dual.diagonal), *np.zeros((3, 700)))

    for seed in range(12):
        sweep(gram, np.arange(700), point, seed)

    assert_allclose(point.output, matrix @ point.beta, atol=1e-4)  # The tiles are float32.
    assert kkt_gap(matrix, dual, point.beta.clip(dual.lower, dual.upper)) < 0.01


@pytest.mark.parametrize("sizes", [Sizes(), SMALL], ids=["usual", "small"])
def test_an_indefinite_matrix_is_refused(sizes):
    rows, labels = blobs(5, rows=200)
    matrix = np.tanh(2.0 * rows @ rows.T + 1.0)

    with pytest.raises(InvalidFieldError, match="not positive definite"):
        solve(gram_of(Precomputed(), matrix, sizes=sizes), dual_of("classes", rows, labels, 10.0), 1e-3)


@pytest.mark.parametrize("count", [1, 70, 193, 700])
@pytest.mark.parametrize("cache_bytes", [0, 1 << 19, 1 << 26])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_symmetric_products_match_numpy_however_much_is_kept(count, cache_bytes, form):
    rng = np.random.default_rng(count)
    rows, chosen = rng.normal(size=(800, 6)).clip(0.0), np.sort(rng.choice(800, count, replace=False))
    gram, matrix = gram_of(BROAD, form(rows), cache_bytes), kernel_matrix(BROAD, rows[chosen], rows[chosen])

    for vector in rng.normal(size=(2, count)) * [[1e-50], [1e50]]:  # The second reads what the first kept.
        size = np.abs(vector).sum()
        assert_allclose(gram.product(chosen, vector), matrix @ vector, rtol=0, atol=gram.error * size)
        assert_allclose(
            gram.product_once(chosen, vector, exact=True), matrix @ vector, rtol=0, atol=1e-14 * size
        )


@pytest.mark.parametrize("cache_bytes", [1 << 19, 1 << 26], ids=["partly kept", "kept"])
@pytest.mark.parametrize("exact", [False, True], ids=["float32", "float64"])
def test_rounded_products_match_numpy_within_their_stated_error_and_noise(cache_bytes, exact):
    rng = np.random.default_rng(0)
    rows, everyone = rng.normal(size=(777, 3)), np.arange(777)
    gram, matrix = gram_of(Rbf(gamma=0.3), rows, cache_bytes), kernel_matrix(Rbf(gamma=0.3), rows, rows)
    if exact:
        gram.use_float64()
    gram.least_diagonal = 1.0

    for vector in (rng.normal(size=777), rng.normal(size=777), np.eye(777)[5]):
        errors = gram.product(everyone, vector) - matrix @ vector
        assert np.abs(errors).max() <= (ROUNDED_ERROR + gram.error) * np.abs(vector).sum()
        assert 0.3 < np.ptp(errors) / rounding_noise(vector) < 1.2


@pytest.mark.parametrize("form", FORMS[:1] + FORMS[2:])
@pytest.mark.parametrize("tol", [1e-3, 1e-8])
def test_rounded_values_take_half_the_memory_and_are_refined_to_any_tolerance(form, tol):
    rows, labels = blobs(2, rows=2000, features=8, spread=3.0)
    dual, peaks, passes = dual_of(form, rows, labels, 10.0), [], []

    for least_rounded in (9999, 0):
        gram = gram_of(BROAD, rows, sizes=Sizes(least_rounded=least_rounded))
        tracemalloc.start()
        solution = solve(gram, dual, tol, on_progress=(rounds := []).append)
        peaks.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        passes.append(len(rounds))

    assert solution.converged
    assert kkt_gap(kernel_matrix(BROAD, rows, rows), dual, solution.beta) < tol
    assert peaks[1] < 0.75 * peaks[0]
    assert passes[1] < 2 * passes[0]  # Each takes half as long.


@pytest.mark.parametrize("form", ["classes", "ridge"])
@pytest.mark.parametrize("tol", [1e-4, 1e-2])
def test_an_unverified_fold_on_rounded_values_stays_near_its_true_outputs(form, tol):
    rows, labels = blobs(2, rows=1200, features=8, spread=3.0)
    gram, matrix = gram_of(BROAD, rows), kernel_matrix(BROAD, rows, rows)
    full = solve(gram, dual_of(form, rows, labels, 200.0), 1e-3)
    dual = dual_of(form, rows, labels, 200.0 * (np.arange(1200) % 5 > 0))

    fold = solve(gram, dual, tol, near=full, verify=False)

    assert np.abs(fold.output - matrix @ fold.coefficients).max() < 3.0 * tol  # A sample is within 2 tol.


@pytest.mark.parametrize("values", [10, 40, 150])
def test_rounding_that_adds_up_over_copies_of_rows_costs_few_passes(values):
    rng = np.random.default_rng(values)
    rows, kernel = rng.integers(values, size=(1500, 1)) / values, Rbf(gamma=1.0)
    dual, rounds = squared_svr(rng.normal(size=1500), np.full(1500, 500.0), 0.0), []

    solution = solve(gram_of(kernel, rows), dual, 1e-3, on_progress=rounds.append)

    assert kkt_gap(kernel_matrix(kernel, rows, rows), dual, solution.beta) < 1e-3
    assert len(rounds) < 60


@pytest.mark.parametrize(("features", "kind"), [(2, BlockPreconditioner), (60, Preconditioner)])
def test_blocks_serve_only_where_rows_lie_densely(features, kind):
    rows, labels = blobs(3, rows=900, features=features)
    dual = dual_of("ridge", rows, labels, 500.0)
    gram = gram_of(Laplacian(gamma=1.0 / features), rows)

    assert type(precondition(gram, np.arange(900), Tubes.of(dual, dual.diagonal))) is kind


def test_near_rows_count_as_correlated_though_the_landmarks_leave_less_than_float32_can_subtract():
    rows = np.random.default_rng(0).random((3000, 1))
    gram, everyone = gram_of(BROAD, rows), np.arange(3000)
    approximation = gram.low_rank(everyone)._replace(least_remainder=1.0)

    assert BlockPreconditioner(gram, everyone, approximation, np.ones(3000)).correlation() > 0.5


def test_the_preconditioner_is_the_inverse_for_a_kernel_of_low_rank_as_rows_come_and_go():
    rng = np.random.default_rng(6)
    rows, diagonal, residual = (
        rng.normal(size=(300, 7)) + 3.0,
        rng.uniform(0.5, 2.0, 300),
        rng.normal(size=300),
    )
    gram = gram_of(Linear(), rows)
    gram.use_float64()
    preconditioner = Preconditioner(gram, gram.low_rank(np.arange(300)), diagonal)

    for first in (0, 20):
        free = np.isin(np.arange(300), np.arange(first, first + 250)) | (diagonal == diagonal.min())
        preconditioner.set_free(free)
        direction = preconditioner.direction(residual)

        inverse = np.linalg.inv(rows[free] @ rows[free].T + np.diag(diagonal[free]))
        ones = inverse.sum(axis=0)
        expected = inverse @ residual[free] - ones * (ones @ residual[free]) / ones.sum()
        assert_allclose(direction[free], diagonal.min() * expected, atol=1e-6)
        assert not direction[~free].any()


def test_blocks_of_near_rows_narrow_the_spectrum_where_rows_lie_densely():
    rows = np.random.default_rng(9).normal(size=(900, 1))
    gram, everyone, diagonal = gram_of(BROAD, rows), np.arange(900), np.full(900, 1e-5)
    gram.use_float64()
    approximation, free = gram.low_rank(everyone, 40), everyone % 5 > 0
    system = kernel_matrix(BROAD, rows, rows) + np.diag(diagonal)

    def condition_number(preconditioner):
        preconditioner.set_free(free)
        product = np.array([preconditioner.direction(column) for column in system[free]])
        assert not product[:, ~free].any()
        eigenvalues = np.sort(np.linalg.eigvals(product[:, free]).real)[1:]  # The fixed sum makes one 0.
        assert eigenvalues[0] > 0.0
        return eigenvalues[-1] / eigenvalues[0]

    blocked = condition_number(BlockPreconditioner(gram, everyone, approximation, diagonal))

    assert condition_number(BlockPreconditioner(gram, everyone, approximation, diagonal, cuts=2)) < blocked
    assert 10.0 * blocked < condition_number(Preconditioner(gram, approximation, diagonal))


@pytest.mark.parametrize("form", FORMS)
def test_the_line_search_finds_the_primals_minimum(form):
    rows, labels = blobs(7, rows=80)
    dual = dual_of(form, rows, labels, np.linspace(0.0, 3.0, 80))
    tubes, scores = Tubes.of(dual, dual.diagonal), rows[:, 1]
    change = tubes.pulls(scores) + rows[:, 2]

    def primal(step):
        moved = scores + step * change
        distances = np.maximum(tubes.floor - moved, 0.0) + np.maximum(moved - tubes.ceiling, 0.0)
        return 2.0 * step + 2.5 * step**2 + np.linspace(0.0, 3.0, 80) @ distances**2

    assert tubes.best_step(scores, change, 2.0, 5.0) == pytest.approx(
        optimize.minimize_scalar(primal).x, 1e-5
    )


def test_blas_gets_its_threads_back_when_the_last_of_overlapping_users_leaves():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    entered, released = threading.Event(), threading.Event()

    def linger():
        with single_threaded_blas():
            entered.set()
            released.wait()

    before, other = blas_threads(), threading.Thread(target=linger)
    if before <= {1}:
        pytest.skip("BLAS has only one thread here")
    with single_threaded_blas():
        other.start()
        entered.wait()
    during = blas_threads()
    released.set()
    other.join()

    assert (during, blas_threads()) == ({1}, before)
