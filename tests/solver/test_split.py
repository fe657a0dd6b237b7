"""A split Gram matrix, on hosts that are objects of this process. All that reaches them is pickled."""

import pickle
from collections import Counter
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from svmcore.compute.workers import HostLost, Workers
from svmcore.errors import SvmError
from svmcore.kernels.spec import Composite, Laplacian, Part, Rbf
from svmcore.solver.formulations import c_svc, epsilon_svr, squared_svc, squared_svr
from svmcore.solver.gram import Gram
from svmcore.solver.sizes import Sizes
from svmcore.solver.solve import solve
from svmcore.solver.split import SplitGram
from tests.oracles import kernel_matrix, kkt_gap
from tests.solver.test_sweeps import islands

SMALL = Sizes(
    most_kept=64,
    many_vectors=64,
    neighbourhood=96,
    whole_cost=0,
    least_skipping_rows=1,
    first_stage=32,
    band=64,
    least_split_cost=0,
    visitors=200,
)
SUM = Composite(
    kind="sum", parts=(Part(kernel=Rbf(gamma=0.3)), Part(kernel=Laplacian(gamma=0.1), weight=0.5))
)


class Pretended(Workers):
    """A cluster that loses its last host at each of the `losses`, which count its rounds."""

    remote, slots = True, 4

    def __init__(self, threads=(1, 2, 1), losses=()):
        super().__init__(1)
        self.living, self.losses, self.rounds, self.deals = list(threads), losses, Counter(), []

    def hosts(self):
        self.latest = PretendedHosts(self)
        return self.latest


class PretendedHosts:
    def __init__(self, cluster):
        self.cluster, self.threads = cluster, list(cluster.living)

    def hold(self, builders):
        self.shares = [sent(build)(Workers(1)) for build in builders]
        self.cluster.deals.append([share.size for share in self.shares])

    def start(self, tasks):
        return partial(self.run, sent(list(tasks)))

    def run(self, tasks):
        assert self is self.cluster.latest, "These hosts were released."
        answers = [sent(task(share)) for task, share in zip(tasks, self.shares, strict=True)]
        self.cluster.rounds[tasks[0].__reduce__()[1][0]] += 1
        if self.cluster.rounds.total() in self.cluster.losses:
            self.cluster.living = self.threads[:-1] or self.threads
            raise HostLost
        return answers

    def outdated(self):
        return len(self.cluster.living) > len(self.threads)


def sent(thing):
    return pickle.loads(pickle.dumps(thing))


def rows_of(kind):
    rng = np.random.default_rng(0)
    if kind == "counts":
        return rng.integers(3, size=(500, 150)) / 16.0
    if kind == "indicators":
        return sparse.csr_array(rng.random((500, 100)) < 0.1, dtype=np.float64)
    if kind == "sparse":
        return sparse.random_array((500, 1500), density=0.01, rng=rng, format="csr")
    return rng.normal(size=(500, 5)) if kind == "narrow" else rng.normal(scale=0.1, size=(500, 150))


@pytest.mark.parametrize("cache_bytes", [0, 100_000])
@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        *((Rbf(gamma=0.3), kind) for kind in ("narrow", "wide", "sparse", "counts", "indicators")),
        (SUM, "narrow"),
    ],
)
def test_split_products_are_those_of_the_dense_matrix(kernel, kind, cache_bytes):
    rows, rng, cluster = rows_of(kind), np.random.default_rng(1), Pretended(losses={5})
    dense = rows if isinstance(rows, np.ndarray) else rows.toarray()
    matrix, gram = kernel_matrix(kernel, dense, dense), SplitGram(kernel, rows, cluster, cache_bytes, SMALL)
    some, sources = np.sort(rng.choice(500, 430, replace=False)), rng.choice(500, 310, replace=False)

    for turn in range(3):  # The second time, values have been kept. The third is in float64.
        vector, weights, (added, exact) = rng.normal(size=430), rng.normal(size=310), np.zeros((2, 500))
        gram.add(added, some, sources, weights, 0.0)
        gram.add_exactly(exact, some, sources, weights, 0.0)
        within, product = 100 * gram.error + 1e-11, matrix[np.ix_(some, some)] @ vector
        assert_allclose(added[some], matrix[np.ix_(some, sources)] @ weights, rtol=0, atol=within)
        assert_allclose(exact[some], matrix[np.ix_(some, sources)] @ weights, rtol=0, atol=1e-11)
        assert not np.delete(added, some).any()
        assert_allclose(gram.product(some, vector), product, rtol=0, atol=within)
        assert_allclose(gram.product_once(some, vector, exact=True), product, rtol=0, atol=1e-11)
        assert_allclose(gram.product(some, -vector), -product, rtol=0, atol=within)
        if turn == 1:
            gram.use_float64()

    assert cluster.deals[:2] == [[125, 250, 125], [167, 333]]
    assert cluster.rounds.keys() == {"added", "both_ways"}


@pytest.mark.parametrize("losses", [(), (2, 9)])
@pytest.mark.parametrize(
    ("formulation", "kernel", "round_kind"),
    [
        (lambda values, costs: c_svc(np.sign(values), costs), Rbf(gamma=1.0), "on_visitors"),
        (lambda values, costs: epsilon_svr(values, costs, 0.2), SUM, "added"),
        (lambda values, costs: squared_svc(np.sign(values), costs), Rbf(gamma=1.0), "swept"),
        (lambda values, costs: squared_svr(values, costs, 0.0), SUM, "both_ways"),
    ],
)
def test_a_split_fit_reaches_the_local_objective_though_hosts_are_lost(
    formulation, kernel, round_kind, losses
):
    (rows, values), cluster = islands(0, 600), Pretended(losses=losses)
    dual = formulation(values, np.full(600, 2.0))

    split = solve(SplitGram(kernel, rows, cluster, 50_000, SMALL), dual, 1e-3)

    local = solve(Gram(kernel, rows, Workers(1), 50_000, sizes=SMALL), dual, 1e-3)
    assert split.converged
    assert split.objective == pytest.approx(local.objective, rel=1e-5)  # Each is within tol of the optimum.
    error = np.abs(split.output - kernel_matrix(kernel, rows, rows) @ split.coefficients)
    assert (error <= split.error_bound + 1e-10).all()
    assert cluster.rounds[round_kind]
    assert len(cluster.deals[-1]) == 3 - len(losses)


@pytest.mark.parametrize("cache_bytes", [0, 50_000, 10**6])
@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_split_strips_carry_each_move_to_every_other_band(count, cache_bytes):
    rows, rng, cluster = rows_of("narrow"), np.random.default_rng(2), Pretended(losses={4})
    matrix = kernel_matrix(Rbf(gamma=0.3), rows, rows)
    gram = SplitGram(Rbf(gamma=0.3), rows, cluster, cache_bytes, SMALL)

    for _ in range(2):
        bands, wanted = rng.permutation(500)[: 64 * count].reshape(count, 64), rng.normal(size=(count, 64))
        strips, (moves, outputs) = gram.strips(list(bands)), np.zeros((2, count, 64))
        for at, band in enumerate(bands):
            outputs[at] = strips.from_earlier(at, moves, cluster)
            assert_allclose(outputs[at], matrix[np.ix_(band, bands.ravel())] @ moves.ravel(), atol=1e-4)
            moves[at] = wanted[at]
            outputs[at] += matrix[np.ix_(band, band)] @ moves[at]
            strips.to_earlier(at, moves[at], outputs, cluster)
        assert_allclose(
            outputs.ravel(), matrix[np.ix_(bands.ravel(), bands.ravel())] @ moves.ravel(), atol=1e-4
        )


def test_hosts_cache_the_rows_of_a_noisy_fit_that_one_cache_could_not():
    rng, kernel, cluster = np.random.default_rng(3), Rbf(gamma=0.1), Pretended((1, 1, 1), losses={30})
    rows, cache_bytes, sizes = rng.normal(size=(900, 12)), 150_000, SMALL._replace(least_skipping_rows=9999)
    dual = c_svc(np.sign(rows[:, 0] + rng.normal(size=900)), np.full(900, 4.0))
    grams = [
        SplitGram(kernel, rows, cluster, cache_bytes, sizes),
        Gram(kernel, rows, Workers(1), cache_bytes, sizes=sizes),
    ]

    grams[0].product_once(np.arange(900), np.ones(900))  # So few rows would crowd before they are dealt.
    split, local = (solve(gram, dual, 1e-3) for gram in grams)

    assert not grams[1].repeats
    assert [bool(share.rounding) for share in cluster.latest.shares] == [True, True]
    assert kkt_gap(kernel_matrix(kernel, rows, rows), dual, split.beta) < 1e-3
    assert split.objective == pytest.approx(local.objective, rel=1e-6)


@pytest.mark.parametrize("losses", [(), (3,), (4, 6)])
def test_adding_ahead_serves_the_rows_that_are_needed_soon_and_all_by_the_next_add(losses):
    rows, rng, cluster = rows_of("narrow"), np.random.default_rng(4), Pretended((1, 1, 1), losses)
    gram, everyone = SplitGram(Rbf(gamma=0.3), rows, cluster, 0, SMALL), np.arange(500)
    matrix, (output, wanted) = kernel_matrix(Rbf(gamma=0.3), rows, rows), np.zeros((2, 500))
    gram.add(output, everyone, everyone[:5], np.zeros(5), 0.0)

    for count in (50, 450, 0, 50, 50, 50):
        soon, sources, weights = rng.choice(500, 40), rng.permutation(500)[:count], rng.normal(size=count)
        wanted += matrix[:, sources] @ weights
        gram.add_ahead(output, everyone, sources, weights, 0.0, soon)
        assert_allclose(output[soon], wanted[soon], atol=1e-4)
        assert np.allclose(output, wanted, atol=1e-4) == (count == 0)
    gram.add(output, everyone, everyone[:0], np.zeros(0), 0.0)

    assert_allclose(output, wanted, atol=1e-4)
    assert len(cluster.deals) == 1 + len(losses)


def test_what_hosts_skip_is_within_what_they_report():
    rows, weights = islands(1, 900)[0], np.random.default_rng(0).normal(size=900)
    gram = SplitGram(Rbf(gamma=2.0), rows, Pretended(), 0, SMALL)
    output, everyone = np.zeros(900), np.arange(900)

    assert gram.add_exactly(output, everyone, everyone, weights, 1e-4) == 1e-4

    assert_allclose(output, kernel_matrix(Rbf(gamma=2.0), rows, rows) @ weights, rtol=0, atol=1e-4)


def test_a_host_that_joins_gets_a_share():
    cluster, everyone = Pretended((1, 1)), np.arange(500)
    gram = SplitGram(Rbf(gamma=0.3), rows_of("narrow"), cluster, 0, SMALL)
    before = gram.product(everyone, np.ones(500))

    cluster.living += [2]

    assert_allclose(gram.product(everyone, np.ones(500)), before, rtol=1e-5)
    assert cluster.deals == [[250, 250], [125, 125, 250]]


@pytest.mark.parametrize(("sizes", "slots"), [(Sizes(), 4), (SMALL, 1)])
def test_small_work_and_a_small_cluster_leave_the_rows_here(sizes, slots):
    (rows, values), cluster = islands(0, 600), Pretended()
    cluster.slots = slots

    solve(SplitGram(Rbf(gamma=1.0), rows, cluster, 0, sizes), c_svc(np.sign(values), np.ones(600)), 1e-3)

    assert not cluster.deals


def test_work_that_kills_every_host_is_given_up():
    gram = SplitGram(Rbf(gamma=0.3), rows_of("narrow"), Pretended(losses=range(100)), 0, SMALL)

    with pytest.raises(SvmError, match="lost several Dask workers"):
        gram.product(np.arange(500), np.ones(500))
