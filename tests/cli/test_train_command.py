import dataclasses
import inspect
import json

import pytest

from svmcore.training.options import TrainOptions
from svmserve.cli.train import train


def test_the_flags_have_the_library_defaults():
    flags = inspect.signature(train).parameters
    defaults = dataclasses.asdict(TrainOptions())
    assert {name: flags[name].default for name in defaults} == defaults


def test_json_has_the_documented_keys(run, rows_file, tmp_path):
    result = run("train", rows_file, "--name", "m", "--repo", tmp_path, "--json").json()
    expected = {"name": "m", "version": 1, "rows": 120, "features": 4, "converged": True, "deployed": True}
    assert {key: result[key] for key in expected} == expected
    assert 0 < result["support_vectors"] <= 120
    assert result["objective"] < 0 < result["fit_seconds"]


def test_says_what_was_made_and_whether_that_deployed_it(run, rows_file, tmp_path):
    command = ("train", rows_file, "--name", "m", "--repo", tmp_path)
    first = " ".join(run(*command).out.split())
    for fact in ("positive class 1", "objective", "t answered", "never abstains", "m@1", "That deployed it"):
        assert fact in first

    (tmp_path / "m" / "aliases.json").write_text(json.dumps({"format_version": 1, "aliases": {"stable": 1}}))
    second = run(*command, "--t", 0.5).out
    assert "not deployed: the name m still means version 1" in second
    assert "never abstains" not in second


def test_the_positive_class_carries_over_from_the_last_readable_version(run, rows_file, tmp_path):
    command = ("train", rows_file, "--name", "m", "--repo", tmp_path, "--json")
    assert run(*command, "--positive", "-1.0").json()["positive_label"] == "-1"
    assert run(*command).json()["positive_label"] == "-1"
    (tmp_path / "m" / "2" / "manifest.json").write_text("{")
    third = run(*command)
    assert third.json()["positive_label"] == "-1"
    assert "warning: cannot take the positive class from m@2" in third.err
    assert run(*command, "--positive", "+1").json()["positive_label"] == "1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:1\n+1 1:2\n", "class"),
        ("", "has no rows"),
        ("1 1:1\n-1 1:nan\n", "line 2: '1:nan'"),
        ("1 1:1\n-1 1:inf\n", "line 2: '1:inf'"),
        ("1 1:1\n-1 1=2\n", "line 2: '1=2'"),
        ("1 1:1\n1:2\n", "line 2: the row has no label"),
        ("1,0.5\n-1,0.25\n", "CSV"),
    ],
)
def test_bad_data_gets_one_message_and_publishes_nothing(run, tmp_path, content, message):
    data = tmp_path / "bad.txt"
    data.write_text(content)
    status, out, err = run("train", data, "--name", "m", "--repo", tmp_path / "repo")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"error: {data}")
    assert message in err.removeprefix(f"error: {data}")
    assert not (tmp_path / "repo").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("-C", "0"), "C: got 0.0"),
        (("-C", "nan"), "C: got nan"),
        (("--t", "-1"), "t: got -1.0"),
        (("--kernel", "gauss"), "kernel: got 'gauss'"),
        (("--scale", "z"), "scale: got 'z'"),
        (("--name", "../up"), "name: '../up' is not a safe folder name"),
        (("--repo", f"{__file__}/models"), f"repo: {__file__} is not a folder"),
    ],
)
def test_bad_options_are_refused_before_the_data_is_read(run, tmp_path, options, message):
    status, _, err = run("train", tmp_path / "absent", "--name", "m", "--repo", tmp_path, *options)
    assert status == 2
    assert err.startswith(f"error: {message}")
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_exits_130_and_publishes_nothing(run, rows_file, tmp_path, monkeypatch):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("svmcore.training.train.train", interrupted)
    assert run("train", rows_file, "--name", "m", "--repo", tmp_path) == (130, "", "")
    assert list(tmp_path.iterdir()) == []


# Hsu, Chang and Lin, "A Practical Guide to Support Vector Classification". Untuned, gamma is 1 / features.
@pytest.mark.parametrize(
    ("data", "test_data", "scale", "c", "gamma", "published_percent"),
    [
        ("svmguide1", "svmguide1.t.xz", "none", 1, 1 / 4, 66.925),
        ("svmguide1", "svmguide1.t.xz", "minmax", 1, 1 / 4, 96.15),
        ("svmguide1", "svmguide1.t.xz", "minmax", 2, 2, 96.875),
        ("svmguide3.xz", "svmguide3.t", "none", 1, 1 / 21, 2.439),
        ("svmguide3.xz", "svmguide3.t", "minmax", 1, 1 / 21, 12.195),
        ("svmguide3.xz", "svmguide3.t", "minmax", 128, 0.125, 87.805),
    ],
)
def test_published_accuracy(run, shared_data, tmp_path, data, test_data, scale, c, gamma, published_percent):
    folder, common = shared_data / "libsvm", ("--repo", tmp_path, "--json")
    machine = ("--scale", scale, "-C", c, "--gamma", gamma, "--no-probabilities")
    run("train", folder / data, "--name", "guide", *machine, *common).json()

    result = run("evaluate", "guide", folder / test_data, *common).json()

    # A row that scores within the solver's tolerance of 0 may fall either way.
    assert abs(round((result["accuracy"] - published_percent / 100) * result["rows"])) <= 2
