import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import svmcore
from svmserve.server.registry.loader import Loader
from svmserve.server.registry.sources import RepositorySource
from svmserve.server.settings import Settings

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(400, 5))
NOISY = ROWS + 0.5 * RNG.normal(size=ROWS.shape)
LABELS = {
    "binary": NOISY[:, 0] > 0,
    "multiclass": NOISY[:, :4].argmax(axis=1),
    "multilabel": [[topic for topic, value in zip("ab", row, strict=False) if value > 0] for row in NOISY],
}
DISCRETE = ("labels", "decisions", "reasons", "class_selected", "class_decisions")


def verdicts(model, rows, t):
    columns = model.predict(rows, t=t).columns()
    return np.column_stack([columns[name].astype(str) for name in DISCRETE if name in columns])


@pytest.mark.parametrize("t", [None, 0.7])
@pytest.mark.parametrize("task", LABELS)
def test_rows_on_either_side_of_every_boundary_get_the_float64_verdict(task, t):
    model = svmcore.train(ROWS, LABELS[task], C=10, t=0.3)
    near, far = ROWS[:200], ROWS[200:] * np.linspace(1, 4, 200)[:, None]
    for _ in range(40):  # Bisection leaves each pair 1e-12 apart, astride a change of verdict.
        middle = (near + far) / 2
        same = (verdicts(model, middle, t) == verdicts(model, near, t)).all(axis=1, keepdims=True)
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    rows = np.concatenate([near, far])

    assert (verdicts(model, near, t) != verdicts(model, far, t)).any(axis=1).sum() > 100
    assert_array_equal(verdicts(model.in_float32(), rows, t), verdicts(model, rows, t))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "rbf + linear"])
def test_values_are_close_and_come_from_float32_only_when_asked(kernel):
    model = svmcore.train(ROWS, NOISY[:, 0], kernel=kernel)
    rough = pickle.loads(pickle.dumps(model.in_float32()))

    exact, values = model.predict(NOISY).values, rough.predict(NOISY).values

    assert_allclose(values, exact, atol=1e-3)
    assert (values != exact).any()
    assert_array_equal(rough.scores(NOISY), model.scores(NOISY))


def test_rows_beyond_float32_are_scored_exactly():
    model, rows = svmcore.train(ROWS, LABELS["binary"], kernel="poly"), ROWS * 1e25

    assert_array_equal(model.in_float32().predict(rows).scores, model.predict(rows).scores)


@pytest.mark.parametrize("asked", [False, True])
def test_a_server_loads_models_in_float32_if_asked(asked, tmp_path):
    version = svmcore.publish(svmcore.train(ROWS, LABELS["binary"]), "model", tmp_path)

    loaded = Loader(RepositorySource(tmp_path), Settings(float32=asked)).attempt("model", version)

    assert loaded.stored.model.float32 is asked
