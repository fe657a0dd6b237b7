import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils._test_common.instance_generator import PER_ESTIMATOR_XFAIL_CHECKS
from sklearn.utils.estimator_checks import parametrize_with_checks

import svmcore
from svmcore import SVC, SVR, Decision, InvalidFieldError, NuSVC, NuSVR, OneClassSVM

KINDS = SVC, NuSVC, SVR, NuSVR, OneClassSVM
# Weighted and repeated rows agree to `tol`, not to the check's 1e-7; gamma="scale" ignores weights too.
UNEQUAL = dict.fromkeys(
    (f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")), "equal only to tol"
)


def expected_failures(estimator):
    if not isinstance(estimator, NuSVC):
        return UNEQUAL
    return UNEQUAL | {"check_class_weight_classifiers": "class_weight has no effect, as in scikit-learn"}


@pytest.mark.filterwarnings("ignore::svmcore.api.SvmWarning")
@parametrize_with_checks([kind() for kind in KINDS], expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_and_excuses_are_scikit_learns(kind):
    theirs = getattr(svm, kind.__name__)
    ours, wanted = kind().get_params(), theirs().get_params()
    assert ours == wanted | ({"probability": False} if "probability" in wanted else {})
    assert expected_failures(kind()).keys() <= PER_ESTIMATOR_XFAIL_CHECKS[theirs].keys()


def problem(classes, count=90):
    """`classes` of 0 gives a quantity."""
    rng = np.random.default_rng(classes)
    places = rng.permutation(count) % max(classes, 1)
    X = rng.normal(size=(count, 5)) + rng.normal(size=(max(classes, 1), 5))[places] * 0.6
    X[rng.random(X.shape) < 0.2] = 0.0
    y = np.array(["d", "a", "c", "b"])[places] if classes else np.sin(X[:, 0]) + X[:, 1] + 3.0
    return X, y, rng.normal(size=(300, 5)), rng.uniform(0.5, 2.0, count)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def laplacian(a, b):
    return np.exp(-0.2 * np.abs(a[:, None] - b[None]).sum(axis=2))


@pytest.mark.parametrize(
    ("kind", "classes"), [(SVC, 2), (SVC, 4), (NuSVC, 2), (NuSVC, 4), (SVR, 0), (NuSVR, 0), (OneClassSVM, 0)]
)
@pytest.mark.parametrize(
    ("form", "params"),
    [
        ("dense", {}),
        ("weighted", {"gamma": "auto"}),
        ("sparse", {"kernel": "poly", "degree": 2, "coef0": 1.0}),
        ("dense", {"kernel": "linear"}),
        ("sparse", {"kernel": "linear"}),
        ("dense", {"kernel": "sigmoid", "gamma": 0.02}),
        ("gram", {"kernel": "precomputed"}),
        ("dense", {"kernel": laplacian}),
    ],
)
def test_attributes_and_answers_are_scikit_learns(kind, classes, form, params):
    X, y, fresh, weights = problem(classes)
    if kind is OneClassSVM:  # Around the origin, a linear machine has no one solution.
        X, fresh = X + 1.0, fresh + 1.0
    if form == "gram":
        X, fresh = laplacian(X, X), laplacian(fresh, X)
    if form == "sparse":
        X, fresh = sparse.csr_matrix(X), sparse.csr_matrix(fresh)
    params = params | {"tol": 1e-8} | ({"nu": 0.7} if kind is NuSVC else {})
    if kind is SVC and form == "weighted":
        params |= {"class_weight": {"a": 3.0} if classes == 2 else "balanced"}
    weights = weights if form == "weighted" else None
    ours, theirs = (one(**params).fit(X, y, weights) for one in (kind, getattr(svm, kind.__name__)))

    for name in ("support_", "n_support_", "classes_", "fit_status_", "shape_fit_", "n_features_in_"):
        assert hasattr(ours, name) == hasattr(theirs, name), name
        assert_array_equal(getattr(ours, name, 0), getattr(theirs, name, 0), name)
    for name in ("support_vectors_", "dual_coef_", "intercept_", "coef_", "class_weight_", "offset_"):
        own, wanted = getattr(ours, name, 0.0), getattr(theirs, name, 0.0)
        assert (sparse.issparse(own), np.shape(own)) == (sparse.issparse(wanted), np.shape(wanted)), name
        # LIBSVM rounds kernel values to float32, which moves a coefficient more than it moves a score.
        assert_allclose(dense(own), dense(wanted), rtol=1e-3, atol=2e-3, err_msg=name)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    for method in ("decision_function", "score_samples", *["predict"] * (kind in (SVR, NuSVR))):
        if hasattr(theirs, method):
            assert_allclose(getattr(ours, method)(fresh), getattr(theirs, method)(fresh), atol=1e-3)
    if kind not in (SVR, NuSVR):
        assert_array_equal(ours.predict(fresh), theirs.predict(fresh))


def test_tied_votes_fall_as_in_scikit_learn_also_when_published(tmp_path):
    X, y, fresh, _ = problem(4)
    answers = []
    for params in ({"decision_function_shape": "ovo"}, {"break_ties": True}):
        ours, theirs = (kind(kernel="linear", tol=1e-8, **params).fit(X, y) for kind in (SVC, svm.SVC))
        assert_allclose(ours.decision_function(fresh), theirs.decision_function(fresh), atol=1e-4)
        answers.append(theirs.predict(fresh))
        served = svmcore.load(f"votes@{ours.publish('votes', tmp_path)}", tmp_path)
        assert ours.predict(fresh).tolist() == served.predict(fresh).labels.tolist() == answers[-1].tolist()
    assert (answers[0] != answers[1]).any()


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_near_libsvms(classes):
    X, y, fresh, _ = problem(classes, 600)
    ours = SVC(probability=True, random_state=0).fit(X, y)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Its newer releases deprecate it.
        theirs = svm.SVC(probability=True, random_state=0).fit(X, y)
    assert np.abs(ours.predict_proba(fresh) - theirs.predict_proba(fresh)).mean() < 0.02  # Other folds.
    assert_allclose(np.exp(pickle.loads(pickle.dumps(ours)).predict_log_proba(fresh)).sum(axis=1), 1.0)
    assert not hasattr(SVC(), "predict_proba")


@pytest.mark.parametrize("classes", [3, 4])
def test_a_weight_of_0_leaves_a_row_or_a_class_out(classes):
    X, y, fresh, _ = problem(classes)
    kept = (y != "c") & (np.arange(y.size) % 7 > 0)
    ours, theirs = (
        SVC(gamma=0.2, tol=1e-8).fit(X, y, kept),
        svm.SVC(gamma=0.2, tol=1e-8).fit(X[kept], y[kept]),
    )
    assert_array_equal(ours.support_, np.flatnonzero(kept)[theirs.support_])
    assert_array_equal(ours.predict(fresh), theirs.predict(fresh))
    assert ours.decision_function(fresh).shape == (len(fresh), classes)


def test_max_iter_stops_the_solver_with_a_warning():
    with pytest.warns(ConvergenceWarning):
        fitted = SVC(max_iter=3).fit(*problem(2)[:2])
    assert (fitted.fit_status_, fitted.n_iter_.tolist()) == (1, [3])


def test_a_regression_may_have_no_support_vector(tmp_path):
    X, y, fresh, _ = problem(0)
    ours = SVR(epsilon=100.0).fit(X, y)
    assert (ours.support_.size, ours.publish("flat", tmp_path)) == (0, 1)
    assert_allclose(ours.predict(fresh), svm.SVR(epsilon=100.0).fit(X, y).predict(fresh))


def test_a_search_over_a_pipeline_scores_as_scikit_learns():
    X, y, _, _ = problem(3)
    grid = {"svc__C": [0.1, 10.0], "svc__kernel": ["rbf", "linear"]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind(tol=1e-6)), grid, cv=3).fit(X, y)
        for kind in (SVC, svm.SVC)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_decide_abstains_within_t():
    X, y, fresh, _ = problem(2)
    fitted = SVC().fit(X, y)
    scores = fitted.decision_function(fresh)
    wanted = np.select([scores > 0.5, scores < -0.5], [Decision.YES, Decision.NO], Decision.DONT_KNOW)
    assert_array_equal(fitted.decide(fresh, 0.5), wanted)
    assert set(wanted) == set(Decision)


def test_a_frames_columns_become_the_served_fields(tmp_path):
    X, y, _, _ = problem(2)
    frame = pd.DataFrame(X, columns=list("vwxyz"))
    fitted = SVC().fit(frame, y)
    fitted.publish("named", tmp_path)
    served = svmcore.load("named", tmp_path).predict(frame[list("zyxwv")])
    assert_allclose(served.scores, fitted.decision_function(frame))
    with pytest.raises(InvalidFieldError, match="holds no code"):
        SVC(kernel=laplacian).fit(X, y).publish("code", tmp_path)


@pytest.mark.parametrize(
    "params",
    [
        {"C": 0},
        {"C": "1"},
        {"gamma": "wide"},
        {"gamma": -1},
        {"kernel": "cubic"},
        {"tol": 0},
        {"degree": 1.5},
    ],
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(InvalidFieldError, match=f"^{next(iter(params))}: got"):
        SVC(**params).fit(*problem(2)[:2])
