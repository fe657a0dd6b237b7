import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

from svmcore.model.probabilities import Curves
from svmcore.model.spec import Isotonic, Sigmoid
from svmcore.model.voting import couple, pairs, vote


@pytest.mark.parametrize("count", [3, 4, 9])
def test_the_vote_matches_its_definition(count):
    scores = np.random.default_rng(0).normal(size=(200, count * (count - 1) // 2))
    margins = np.zeros((200, count, count))
    margins[:, *pairs(count)] = scores
    margins -= margins.transpose(0, 2, 1).copy()

    winners, smallest = vote(scores, count)

    assert_array_equal(winners, np.lexsort((margins.sum(axis=2), (margins > 0).sum(axis=2)))[:, -1])
    assert_array_equal(smallest, (margins + np.diag(np.full(count, np.inf))).min(axis=2))


def test_coupling_recovers_probabilities_that_the_pairs_agree_on():
    truth = np.random.default_rng(1).dirichlet(np.ones(7), 20)
    first, second = pairs(7)

    assert_allclose(
        couple(np.ascontiguousarray(truth[:, first] / (truth[:, first] + truth[:, second])), 7),
        truth,
        atol=1e-10,
    )


def test_coupling_minimises_its_objective_when_the_pairs_disagree():
    r, (first, second) = np.random.default_rng(2).random(10), pairs(5)

    best = optimize.minimize(
        lambda p: (((1 - r) * p[first] - r * p[second]) ** 2).sum(),
        np.full(5, 0.2),
        constraints=optimize.LinearConstraint(np.ones(5), 1, 1),
        tol=1e-14,
    )

    assert_allclose(couple(r[None], 5)[0], best.x, atol=1e-6)


def test_certain_pairs_give_no_probability_of_exactly_0_or_1():
    chances = couple(np.random.default_rng(3).integers(0, 2, (100, 15)).astype(float), 6)

    assert ((chances > 0) & (chances < 1)).all()
    assert_allclose(chances.sum(axis=1), 1.0)


def test_curves_match_their_formulas():
    steps = Isotonic(scores=(-1.0, 0.0, 0.5, 2.0), probabilities=(0.01, 0.4, 0.4, 0.9))
    scores = np.concatenate([np.linspace(-3, 3, 61), [-1e300, 1e300]])
    curves = Curves(
        [steps, Sigmoid(slope=2.0, intercept=-0.5), Isotonic(scores=(0.0,), probabilities=(0.3,))]
    )

    chances = curves(np.tile(scores[:, None], 3))

    assert_allclose(chances[:, 0], np.interp(scores, steps.scores, steps.probabilities))
    assert_allclose(chances[:, 1], special.expit(2 * scores - 0.5), atol=1e-11)
    assert_array_equal(chances[:, 2], 0.3)
    assert ((chances > 0) & (chances < 1)).all()
