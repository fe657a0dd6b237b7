"""predict, evaluate, inspect and list."""

import asyncio
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_svmlight_file
from sklearn.svm import SVC

from svmcore.data import source
from svmserve.server.process.server import Server
from svmserve.server.settings import Settings

# LIBSVM keeps kernel values in float32, which moves its scores by about 1e-6.
SCORE_TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def repo_from_the_environment(monkeypatch, trained_repo):
    monkeypatch.setenv("SVMSERVE_REPO", str(trained_repo))
    monkeypatch.setattr(source, "BLOCK_CHARS", 2000)  # So that every file takes several batches.


@pytest.fixture(scope="module")
def libsvm_scores(rows_file):
    """LIBSVM's scores for rows with up to two features more than the model has seen."""

    def padded(path):
        rows, labels = load_svmlight_file(path, n_features=6, zero_based=False)
        return rows.toarray(), labels

    machine = SVC(gamma=0.25, tol=1e-7).fit(*padded(rows_file))
    return lambda path: machine.decision_function(padded(path)[0])


def test_predict_answers_each_row_in_order(run, rows_file, libsvm_scores):
    answers, scores = run("predict", "blobs", rows_file, "--t", 0.5).lines(), libsvm_scores(rows_file)

    assert list(answers[0]) == ["label", "decision", "score", "probability"]
    assert_allclose([answer["score"] for answer in answers], scores, atol=SCORE_TOLERANCE)
    assert [answer["label"] for answer in answers] == np.where(scores >= 0, "1", "-1").tolist()
    decisions = np.select([scores > 0.5, scores < -0.5], ["yes", "no"], "dont_know")
    assert [answer["decision"] for answer in answers] == decisions.tolist()


def test_predict_json_holds_the_same_answers_in_one_object(run, rows_file):
    answers = run("predict", "blobs", rows_file).lines()
    whole = run("predict", "blobs", rows_file, "--json").json()
    assert whole == {"name": "blobs", "version": 1, "predictions": answers}


def test_predict_through_a_server_matches_offline(run, trained_repo, rows_file, tmp_path):
    def ask(model, address):
        remote = ("--server", address, "--retries", 1)
        return run("predict", model, rows_file, "--t", 0.5, *remote, "--repo", tmp_path)

    async def serve_and_ask():
        async with Server(Settings(repo=trained_repo, port=0, http_port=0)).running() as server:
            address = server.grpc_address
            return address, *[await asyncio.to_thread(ask, model, address) for model in ("blobs", "absent")]

    address, served, unknown = asyncio.run(serve_and_ask())

    offline = run("predict", "blobs", rows_file, "--t", 0.5).lines()
    assert served.lines() == [pytest.approx(answer, abs=1e-9) for answer in offline]
    assert unknown.status == 2
    stopped = ask("blobs", address)
    assert stopped.status == 1
    assert stopped.err.startswith(f"error: no server answers at {address}")


@pytest.mark.parametrize("entries", ["1:0.5", "1:0.5 4:1 6:2"], ids=["narrower", "wider"])
def test_a_file_may_have_another_width_and_no_labels(run, tmp_path, libsvm_scores, entries):
    (tmp_path / "labelled").write_text(f"0 {entries}\n")
    (tmp_path / "bare").write_text(f"{entries}\n")
    score = run("predict", "blobs", tmp_path / "bare").json()["score"]
    assert_allclose([score], libsvm_scores(tmp_path / "labelled"), atol=SCORE_TOLERANCE)


def test_a_model_keeps_its_index_base(run, tmp_path):
    (tmp_path / "train").write_text("a 0:1\nb 1:1\n" * 10)
    (tmp_path / "test").write_text("1:1\n")
    run("train", tmp_path / "train", "--name", "m", "--repo", tmp_path, "--no-probabilities")

    answer = run("predict", "m", tmp_path / "test", "--repo", tmp_path).json()

    assert (answer["label"], answer["probability"]) == ("b", None)
    assert "line 1: '0:1' has index 0" in run("predict", "blobs", tmp_path / "train").err


def test_evaluate_counts_what_libsvm_would_get_right(run, rows_file, libsvm_scores):
    scores, truth = libsvm_scores(rows_file), np.repeat([-1, 1], 60)
    result = run("evaluate", "blobs@1", rows_file, "--t", 0.5, "--json").json()

    assert result["rows"] == 120
    assert result["accuracy"] == np.mean(np.sign(scores) == truth)
    assert result["coverage"] == np.mean(abs(scores) > 0.5)
    assert result["error_when_yes"] == np.mean(truth[scores > 0.5] == -1)
    assert result["per_class"]["-1"]["recall"] == np.mean(scores[:60] < 0)
    assert f"{result['accuracy']:.3%}" in run("evaluate", "blobs", rows_file).out


def test_evaluate_warns_of_a_few_unknown_labels_and_refuses_many(run, tmp_path):
    data = tmp_path / "rows"
    data.write_text("1 1:1\n-1 1:-1\n0 1:-1\n")
    status, _, err = run("evaluate", "blobs", data)
    assert status == 0
    assert err.startswith("warning: the model does not know the label of 1 of 3 rows")

    data.write_text("yes 1:1\nno 1:-1\n")
    status, _, err = run("evaluate", "blobs", data)
    assert status == 2
    assert all(part in err for part in (str(data), "'yes', 'no'", "'-1', '1'"))


def test_inspect_describes_the_model(run):
    result = run("inspect", "blobs", "--json").json()
    assert result["kernel"] == {"kind": "rbf", "gamma": 0.25}
    assert (result["version"], result["classes"], result["scale"]) == (1, ["-1", "1"], "none")
    assert "rbf(gamma=0.25)" in run("inspect", "blobs").out


@pytest.mark.parametrize("model", ["absent", "blobs@2", "blobs@stable", "../blobs"])
def test_an_unknown_model_is_bad_input(run, model):
    status, out, err = run("inspect", model)
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_a_damaged_version_fails_alone(run, trained_repo, rows_file, tmp_path):
    repo = shutil.copytree(trained_repo, tmp_path / "repo")
    shutil.copytree(repo / "blobs" / "1", repo / "blobs" / "2")
    (repo / "blobs" / "1" / "manifest.json").write_text("{")

    status, out, err = run("predict", "blobs@1", rows_file, "--repo", repo)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "manifest.json" in err

    (model,) = run("list", "--repo", repo, "--json").json()["models"]
    assert model["default_version"] == 2
    assert ["error" in version for version in model["versions"]] == [True, False]
    _, damaged, sound = (line.split() for line in run("list", "--repo", repo).out.splitlines())
    assert damaged[:4] == ["blobs@1", "-", "-", "unreadable"]
    assert sound[:7] == ["blobs@2", "yes", "-", "binary", "rbf", "4", "120"]


def test_an_empty_repository_lists_nothing(run, tmp_path):
    assert run("list", "--repo", tmp_path, "--json").json() == {"models": []}
    assert "holds no models" in run("list", "--repo", tmp_path).err
