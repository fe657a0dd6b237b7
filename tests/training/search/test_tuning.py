import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from svmcore.data.formats.libsvm import read_libsvm
from svmcore.errors import InputError
from svmcore.kernels.spec import leaves
from svmcore.model.render.search import print_search
from svmcore.model.search import Search
from svmcore.training.examples import Examples
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.options import TrainOptions
from svmcore.training.search import trial, tuning
from svmcore.training.search.metrics import METRICS, measure
from svmcore.training.splits import assign_folds
from svmcore.training.targets import encode_targets
from tests.oracles import blobs
from tests.trained import train

X, LABELS = blobs(0, rows=100, features=3, spread=1.5)


def tuned(x=X, labels=LABELS, **options):
    options = {"threads": 1, "probabilities": False, "folds": 3} | options
    model = train(x, labels, TrainOptions(tune=True, **options))
    return model, model.spec.training.search


def peer_answers(machine, x, labels):
    folds = PredefinedSplit(assign_folds(encode_targets(labels.tolist(), None).strata(), 3, 0))
    return cross_val_predict(make_pipeline(StandardScaler(), machine), x, labels, cv=folds)


def test_a_grid_scores_as_libsvm_does_with_scaling_inside_each_fold():
    x = X.copy()
    x[0, 0] = 300.0  # Scaling fitted on all the rows would flatten this column in every fold.
    model, search = tuned(x, grid={"C": [0.1, 1, 10], "gamma": [0.1, 2]}, scale="standard", tol=1e-6)
    assert len(search.cells) == 6
    for cell in search.cells:
        assert cell.score == pytest.approx(
            (peer_answers(SVC(**cell.parameters, tol=1e-6), x, LABELS) == LABELS).mean()
        )
    assert search.winner.score == max(cell.score for cell in search.cells)
    assert search.winner.parameters == {"C": model.spec.training.c, "gamma": model.spec.kernel.gamma}
    assert Search.model_validate_json(search.model_dump_json()) == search


def test_a_regression_grid_scores_as_libsvm_does():
    values, x = np.sin(X[:, 0]) + X[:, 1], X
    _, search = tuned(
        x, values, grid={"C": [1, 8], "epsilon": [0.01, 0.5]}, gamma=0.2, scale="none", tol=1e-6
    )
    folds = PredefinedSplit(assign_folds(encode_targets(values.tolist(), None).strata(), 3, 0))
    for cell in search.cells:
        said = cross_val_predict(SVR(**cell.parameters, gamma=0.2, tol=1e-6), x, values, cv=folds)
        assert cell.score == pytest.approx(metrics.root_mean_squared_error(values, said), rel=1e-3)
    assert search.winner.score == min(cell.score for cell in search.cells)


@pytest.mark.parametrize(
    ("task", "metric"), [(task, one) for task in METRICS for one in METRICS[task] if one != "log-loss"]
)
def test_metrics_match_scikit_learn_under_row_and_class_weights(task, metric):
    rng = np.random.default_rng(0)
    weights, scores = rng.uniform(0.5, 2, 60), rng.normal(size=(60, 3 if task == "multilabel" else 1))
    truth = {
        "binary": rng.integers(2, size=60),
        "multiclass": rng.integers(3, size=60),
        "multilabel": rng.random((60, 3)) < 0.4,
        "regression": rng.normal(size=60),
    }[task]
    labels = [np.flatnonzero(row) for row in truth] if task == "multilabel" else truth.tolist()
    examples = Examples(
        rows=scores, targets=encode_targets(labels, None), weights=weights, numbers=np.arange(60)
    )
    single = task in ("binary", "multiclass")
    answers = rng.integers(3, size=60) if task == "multiclass" else scores
    said = answers if task == "multiclass" else (scores >= 0).squeeze().astype(int)
    oracle, given, extra = {
        "accuracy": (metrics.accuracy_score, said, {}),
        "balanced-accuracy": (metrics.balanced_accuracy_score, said, {}),
        "f1": (metrics.f1_score, said, {}),
        "micro-f1": (metrics.f1_score, said, {"average": "micro"}),
        "macro-f1": (metrics.f1_score, said, {"average": "macro"}),
        "auc": (metrics.roc_auc_score, scores, {"average": "micro"}),
        "average-precision": (metrics.average_precision_score, scores, {"average": "micro"}),
        "rmse": (metrics.root_mean_squared_error, scores, {}),
        "mae": (metrics.mean_absolute_error, scores, {}),
    }[metric]
    expected = oracle(truth, given, sample_weight=weights * (1 + 2 * (truth == 1) if single else 1), **extra)
    options = TrainOptions(class_weight={"1": 3.0} if single else None)
    said = HeldOut(answers) if answers.ndim == 2 else HeldOut(np.zeros((len(answers), 1)), answers)
    assert measure(metric, said, examples, options) == pytest.approx(expected)


def test_log_loss_is_that_of_platts_sigmoid():
    scores, positive = X[:, :1] * np.sign(np.corrcoef(X[:, 0], LABELS)[0, 1]), LABELS == 1
    targets = encode_targets(LABELS.tolist(), None)
    examples = Examples(rows=X, targets=targets, weights=np.ones(100), numbers=np.arange(100))
    goals = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    sigmoid = LogisticRegression(C=1e12, tol=1e-10).fit(
        np.tile(scores, (2, 1)), np.repeat([1, 0], 100), np.append(goals, 1 - goals)
    )
    expected = metrics.log_loss(positive, sigmoid.predict_proba(scores))
    assert measure("log-loss", HeldOut(scores), examples, TrainOptions()) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("metric", "judge", "best"), [(None, "log-loss", min), ("auc", "auc", max)])
def test_a_search_from_the_automatic_choice_leaves_it_only_for_a_better_setting(metric, judge, best):
    model, search = tuned(metric=metric)
    assert model.spec.training.automatic
    assert search.metric == judge
    assert search.winner.parameters["C"] == pytest.approx(model.spec.training.c)
    # A gain below 0.2% of the remaining error is taken for noise.
    assert search.winner.score == pytest.approx(best(cell.score for cell in search.cells), abs=2e-3)


def test_a_search_without_time_keeps_the_automatic_choice():
    model, search = tuned(tune_seconds=1e-9)
    assert (search.out_of_time, search.winner) == (True, None)
    assert model.spec.training.automatic
    assert (model.predict(X).labels.astype(int) == LABELS).mean() > 0.7


def test_the_search_widens_past_its_first_grid():
    x = np.linspace(0, 1, 200)[:, None]
    model, search = tuned(x, np.sin(45 * x[:, 0]), scale="standard")
    assert model.spec.kernel.gamma > 4.0  # The first grid ends at gamma = 4 and C = 16.
    assert max(cell.parameters["gamma"] for cell in search.cells) > 64.0  # Its farthest scout.
    assert search.winner.score < 0.05


def test_ties_go_to_the_smoother_cell():
    x, labels = blobs(1, rows=60, spread=0.05)
    _, search = tuned(x, labels, grid={"C": [100, 1, 10], "gamma": [0.2, 0.1]})
    assert {cell.score for cell in search.cells} == {1.0}
    assert search.winner.parameters == {"gamma": 0.1, "C": 1.0}
    assert search.edges == ("gamma", "C")


def test_a_sampled_search_ends_on_all_rows_and_ignores_the_thread_count(monkeypatch):
    monkeypatch.setattr(tuning, "SAMPLE_ROWS", 40)
    x, labels = blobs(2, rows=120, classes=3, spread=1.5)
    labels[0] = 3  # A class with one row.
    one, two = (tuned(x, labels, threads=threads, gamma=0.2)[1] for threads in (1, 2))
    assert (one.cells, one.best) == (two.cells, two.best)
    assert one.cells[0].rows < 45
    assert one.winner.rows == 120


@pytest.mark.parametrize(
    ("options", "axes"),
    [
        ({"kernel": "linear", "solver": "linear"}, ("C",)),
        ({"kernel": "rbf(gamma=2)"}, ("C",)),
        ({"sigma": 1.0}, ("C",)),
        ({"c": 2.0}, ("gamma",)),
        ({"nu": 0.5}, ("gamma",)),
        ({"kernel": "poly"}, ("degree", "C")),
        ({"kernel": "poly", "coef0": 1.0, "degree": 2}, ("gamma", "C")),
    ],
)
def test_only_open_parameters_are_searched(options, axes):
    assert tuned(**options)[1].axes == axes


def test_a_composite_keeps_stated_gammas_and_the_ratio_of_the_others():
    text = "rbf(columns=[1]) + 0.5 * rbf(columns=[2-3]) + rbf(gamma=3)"
    model, _ = tuned(kernel=text, c=1.0, grid={"gamma_factor": [4]}, scale="standard")
    assert [leaf.gamma for leaf in leaves(model.spec.kernel)] == pytest.approx([4.0, 2.0, 3.0])


def test_multilabel_is_judged_without_a_threshold():
    topics = [["a"] * int(row[0] > 0) + ["b"] * int(row[1] > 1) for row in X]
    _, search = tuned(labels=topics, kernel="linear", solver="linear")
    assert search.metric == "average-precision"
    assert search.winner.score > 0.95


def test_settings_without_a_solution_are_recorded_and_passed_over(capsys):
    _, search = tuned(labels=np.arange(100) % 5 == 0, grid={"nu": [0.35, 0.9]}, gamma=1.0, threads=2)
    assert search.winner.parameters == {"nu": 0.35}
    print_search(search)
    assert "1 had no solution. The first failed with: nu: 0.9 is infeasible" in capsys.readouterr().out
    _, search = tuned(c=math.inf, grid={"gamma": [1e-9, 20]}, threads=2)
    assert "cannot be separated" in search.cells[0].problem
    assert search.winner.parameters == {"gamma": 20}


def test_a_grid_is_not_advised_where_it_would_turn_the_automatic_model_off(capsys):
    _, search = tuned(c=1.0, grid={"gamma": [0.5, 1.0]})
    for automatic in (False, True):
        print_search(search, automatic=automatic)
        assert ("--grid sets another" in capsys.readouterr().out) != automatic


def test_a_budget_keeps_the_complete_cells(monkeypatch, capsys):
    _, whole = tuned(kernel="rbf")
    tick = itertools.count().__next__
    for module in (tuning, trial):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=tick, time=tick))
    _, cut = tuned(kernel="rbf", tune_seconds=200)
    assert cut.out_of_time
    assert 0 < len(cut.cells) < len(whole.cells)
    assert all(cell in whole.cells for cell in cut.cells)
    assert cut.winner.score == max(cell.score for cell in cut.cells)
    model, none = tuned(kernel="rbf", tune_seconds=0.5)
    assert (none.winner, model.spec.training.c) == (None, 1.0)
    print_search(none)
    assert "ran out of time" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "one-class"}, "no labels to score"),
        ({"metric": "rmse"}, "for a binary model use accuracy"),
        ({"c": 1.0, "gamma": 1.0}, "every parameter is fixed"),
        ({"c": 1.0, "grid": {"C": [1, 2]}}, "already has a value"),
        ({"grid": {"degree": [2]}}, "this kernel has none"),
        ({"grid": {"cost": [2]}}, "got 'cost'"),
        ({"grid": {"C": [1], "c": [2]}}, "twice"),
        ({"grid": {"C": []}}, "finite numbers"),
        ({"grid": {"C": [-1, 1]}}, "above 0"),
        ({"grid": {"epsilon": [1]}}, "means nothing to a binary"),
        ({"grid": {"C": [1], "nu": [0.5]}}, "nu takes its place"),
        ({"kernel": "poly", "grid": {"degree": [2.5]}}, "whole numbers"),
        ({"grid": {"C": range(1, 200), "gamma": range(1, 200)}}, "the most is 10,000"),
        ({"labels": np.arange(100) % 5 == 0, "nu": 0.9}, "infeasible"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        tuned(**options)


def test_tuning_the_rbf_kernel_reaches_the_practical_guides_accuracy(shared_data):
    data, test = (read_libsvm(shared_data / "libsvm" / name) for name in ("svmguide1", "svmguide1.t.xz"))
    model, _ = tuned(data.rows, data.labels, kernel="rbf", folds=5, threads=2)
    assert (model.predict(test.rows).labels == test.labels).mean() >= 0.965
