import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from svmserve.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def json(self):
        (only,) = self.lines()
        return only


@pytest.fixture(scope="session")
def run():
    """Run the command in this process."""

    def run(*args):
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
            main([str(arg) for arg in args])
        return Outcome(ended.value.code, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def rows_file(tmp_path_factory):
    """120 rows of 4 features, in two classes that overlap."""
    rng = np.random.default_rng(0)
    labels = np.repeat([-1, 1], 60)
    path = tmp_path_factory.mktemp("data") / "rows.txt"
    dump_svmlight_file(rng.normal(size=(120, 4)) + 0.6 * labels[:, None], labels, str(path), zero_based=False)
    return path


@pytest.fixture(scope="session")
def trained_repo(run, rows_file, tmp_path_factory):
    """A repository that no test changes. It holds blobs@1: RBF, unscaled, gamma = 0.25."""
    repo = tmp_path_factory.mktemp("repo")
    options = ("--scale", "none", "--gamma", 0.25, "--tol", 1e-7)
    run("train", rows_file, "--name", "blobs", "--repo", repo, "--json", *options).json()
    return repo
