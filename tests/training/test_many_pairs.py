import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, NuSVC

import svmcore
from svmcore.compute.workers import Workers
from svmcore.interop import estimators
from svmcore.kernels.spec import Rbf
from svmcore.model.voting import margins_over_others, pairs
from svmcore.training.calibration.curves import fit_curve
from svmcore.training.calibration.machine_curves import fit_curves
from svmcore.training.examples import Examples
from svmcore.training.machines import small_pairs
from svmcore.training.machines.fitter import Fitter
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.machines.pair_tally import PairTally
from svmcore.training.machines.problems import Setting
from svmcore.training.options import TrainOptions
from svmcore.training.targets import Targets

LOPSIDED = [3, 520, 1, 12, 300, 250, 2, 40]
PLAIN = {"scale": "none", "probabilities": False, "warn": lambda _: None}


def classes_of(sizes, width=5):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = rng.normal(size=(labels.size, width)) + rng.normal(size=(len(sizes), width))[labels]
    return rows, labels, rng.uniform(0.2, 3.0, labels.size)


def examples_of(rows, labels, weights):
    targets = Targets("multiclass", tuple(map(str, range(labels.max() + 1))), labels)
    return Examples(rows=rows, targets=targets, weights=weights, numbers=np.arange(labels.size))


def libsvm_scores(kind, matrix, labels, weights, **parameters):
    svm = kind(kernel="precomputed", tol=1e-8, decision_function_shape="ovo", **parameters)
    return svm.fit(matrix, labels, weights).decision_function(matrix)


@pytest.mark.parametrize("form", ["dense", "sparse", "composite", "precomputed"])
def test_tiny_and_large_pairs_with_weights_match_libsvm(form):
    rows, labels, weights = classes_of(LOPSIDED)
    rows = rows * (rows > 0.8) if form == "sparse" else rows
    matrix = rbf_kernel(rows, gamma=0.2) + (form == "composite") * 0.5 * rows @ rows.T
    data = {"sparse": sparse.csr_array(rows), "precomputed": matrix}.get(form, rows)
    kernel = {"composite": "rbf(gamma=0.2) + 0.5 * linear", "precomputed": form}.get(form, "rbf(gamma=0.2)")

    model = svmcore.train(
        data, labels, weights=weights, class_weight={"3": 4}, kernel=kernel, tol=1e-5, **PLAIN
    )

    assert model.spec.training.converged
    assert_allclose(
        model.scores(data), libsvm_scores(SVC, matrix, labels, weights, class_weight={3: 4}), atol=1e-3
    )


def test_two_rare_classes_beside_a_large_one_match_libsvm_on_a_precomputed_kernel():
    rows, labels, weights = classes_of([4, 600, 7])
    matrix = rbf_kernel(rows, gamma=0.2)

    model = svmcore.train(matrix, labels, weights=weights, kernel="precomputed", tol=1e-5, **PLAIN)

    assert_allclose(model.scores(matrix), libsvm_scores(SVC, matrix, labels, weights), atol=1e-3)


def test_nu_matches_libsvm_in_several_bands():
    rows, labels, weights = classes_of([30, 60, 45] * 5)

    model = svmcore.train(rows, labels, weights=weights, nu=0.4, gamma=0.2, tol=1e-6, **PLAIN)

    expected = libsvm_scores(NuSVC, rbf_kernel(rows, gamma=0.2), labels, weights, nu=0.4)
    assert_allclose(model.scores(rows), expected, atol=1e-3)


def assert_optimal(betas, matrix, labels, c):
    for beta, output, first, second in zip(betas, betas @ matrix, *pairs(labels.max() + 1), strict=True):
        signs = 1.0 * (labels == first) - (labels == second)
        lower, upper, residuals = c * np.minimum(signs, 0), c * np.maximum(signs, 0), signs - output
        assert ((lower <= beta) & (beta <= upper)).all()
        assert abs(beta.sum()) < 1e-9 * c
        assert residuals[beta < upper].max() - residuals[beta > lower].min() < 1e-3


@pytest.mark.parametrize("c", [1.0, 1e5])
def test_converged_means_that_every_pair_is_optimal(c):
    rows, labels, _ = classes_of([5, 60, 80, 9], width=2)

    model = svmcore.train(rows, labels, C=c, gamma=0.2, **PLAIN)

    assert model.spec.training.converged
    betas = np.zeros((6, labels.size))
    betas[:, model.arrays["support_vectors.rows"]] = model.coefficients.toarray()
    assert_optimal(betas, rbf_kernel(rows, gamma=0.2), labels, c)


def test_a_pair_too_hard_for_its_batch_is_finished_by_the_whole_solver():
    (rows, labels, _), options = classes_of([5, 250, 250], width=2), TrainOptions(c=1e10)
    fitter = Fitter(examples_of(rows, labels, np.ones(505)), rows, Rbf(gamma=2.0), options, Workers(1))

    machines = fitter.fit(Setting.of(options, "multiclass"))

    support, betas = fitter.support(machines), np.zeros((3, 505))
    betas[:, support.rows] = support.coefficients.toarray()
    assert (list(machines.solutions), machines.converged) == ([2], True)
    assert_optimal(betas, np.exp(-2.0 * cdist(rows, rows, "sqeuclidean")), labels, 1e10)


def test_max_iter_stops_each_pair():
    rows, labels, _ = classes_of([40] * 4)

    with pytest.warns(Warning, match="stopped early"):
        svm = estimators.SVC(max_iter=3).fit(rows, labels)

    assert_array_equal(svm.n_iter_, [3] * 6)


@pytest.mark.parametrize("options", [{"c": 2.0}, {"nu": 0.3}], ids=str)
def test_a_fold_that_lacks_whole_classes_is_fitted_as_by_the_whole_solver(options, monkeypatch):
    rows, labels, weights = classes_of([8, 1, 20, 2, 15])
    options = TrainOptions(tol=1e-7, **options)
    included = ~np.isin(labels, (1, 3)) & (np.arange(labels.size) % 5 > 0)

    def fitted():
        fitter = Fitter(examples_of(rows, labels, weights), rows, Rbf(gamma=0.2), options, Workers(1))
        machines = fitter.fit(Setting.of(options, "multiclass"), included=included, verify=False)
        return len(machines.solutions), machines.biases, fitter.support(machines).coefficients.toarray()

    in_batches = fitted()
    monkeypatch.setattr(small_pairs, "SMALL_PAIR_ROWS", 0)
    singly = fitted()

    assert (in_batches[0], singly[0]) == (0, 10)
    assert_allclose(in_batches[1], singly[1], atol=1e-4)
    assert_allclose(in_batches[2], singly[2], atol=1e-4)


def test_a_thousand_pairs_score_held_out_rows_as_numpy_does():
    rows, labels, weights = classes_of([4] * 46)
    options, included = TrainOptions(), np.arange(labels.size) % 5 > 0
    fitter = Fitter(examples_of(rows, labels, weights), rows, Rbf(gamma=0.2), options, Workers(1))
    machines = fitter.fit(Setting.of(options, "multiclass"), included=included)

    held_out, support = fitter.held_out(machines, np.flatnonzero(~included)), fitter.support(machines)

    values = rbf_kernel(rows[~included], support.vectors, gamma=0.2)
    scores = values @ support.coefficients.T + machines.biases
    assert_allclose(held_out.margins, margins_over_others(scores, labels[~included], 46), atol=1e-12)


@pytest.mark.parametrize("kind", ["auto", "isotonic"])
def test_each_pair_gets_the_curve_of_its_own_rows(kind):
    rows, labels, weights = classes_of([150, 2, 30, 200, 12])
    spec = svmcore.train(rows, labels, **PLAIN).spec
    signs = 1.0 * (labels[:, None] == pairs(5)[0]) - (labels[:, None] == pairs(5)[1])
    scores = signs + np.random.default_rng(1).normal(size=signs.shape)
    held_out = HeldOut(scores[:, :1], margins=margins_over_others(scores, labels, 5))

    curves = fit_curves(spec, examples_of(rows, labels, weights), held_out, kind, lambda _: None)

    for curve, own, sides in zip(curves, scores.T, signs.T, strict=True):
        few = min(weights[sides > 0].sum(), weights[sides < 0].sum()) < 10
        expected = fit_curve(
            own[sides != 0], sides[sides != 0] > 0, weights[sides != 0], "sigmoid" if few else kind
        )
        assert curve.kind == expected.kind
        assert curve == expected or (curve.slope, curve.intercept) == pytest.approx(
            (expected.slope, expected.intercept), abs=1e-6
        )


@pytest.mark.parametrize("form", ["dense", "sparse", "tied"])
def test_tallies_of_many_pairs_are_the_election_of_their_scores(form):
    count, (rows, labels, _) = 23, classes_of([4] * 22 + [70])
    rows, rng = rows * (rows > 0.8) if form == "sparse" else rows, np.random.default_rng(1)
    own = (labels == np.array(pairs(count))[:, :, None]).any(axis=0)
    coefficients, biases = rng.normal(size=own.shape) * own, rng.normal(size=len(own))
    if form == "tied":  # Votes tie, and some scores are exactly 0.
        coefficients, biases = coefficients * (rng.random((len(own), 1)) < 0.1), biases * (biases > 0)
    chosen = rng.permutation(labels.size)[:149]
    sampled, data = rng.random(chosen.size) < 0.2, sparse.csr_array(rows) if form == "sparse" else rows
    tally = PairTally(
        Rbf(gamma=0.2), data, np.arange(labels.size), sparse.csr_array(coefficients), biases, count
    )
    found = tally.held_out(chosen, labels[chosen], sampled)

    scores = rbf_kernel(rows[chosen], rows, gamma=0.2) @ coefficients.T + biases
    targets = examples_of(rows, labels, np.ones(labels.size)).targets.take(chosen)
    expected = HeldOut.of([scores], targets, None, sampled)
    assert_array_equal(found.winners, expected.winners)
    assert_array_equal(found.contenders, expected.contenders)
    for name in ("scores", "margins", "affinities", "measures"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=0, atol=1e-11)
    assert [one is not None for one in found.whole_rows] == sampled.tolist()
    assert_allclose(found.whole_rows[sampled].tolist(), scores[sampled], rtol=0, atol=1e-11)


def test_threads_change_no_probability_of_many_classes():
    rows, labels, _ = classes_of([5] * 64)
    one, two = (
        svmcore.train(rows, labels, kernel="rbf", threads=threads, warn=lambda _: None) for threads in (1, 2)
    )
    assert one.spec.softmax is not None
    assert (one.spec.voting, one.spec.calibration) == (two.spec.voting, two.spec.calibration)
