import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel
from xopen import xopen

from benchmarks.peers import CHECKOUT
from benchmarks.training.measure import Measurement
from benchmarks.training.objective import dual_objective
from benchmarks.training.report import render, speedups


def test_the_objective_matches_dense_algebra_across_blocks():
    rng = np.random.default_rng(0)
    vectors, c = rng.normal(size=(700, 4)), rng.normal(size=700)
    expected = 0.5 * c @ rbf_kernel(vectors, gamma=0.3) @ c - np.abs(c).sum()
    assert dual_objective(vectors + 1e6, c, 0.3) == pytest.approx(expected, rel=1e-8)  # The shift rounds.


def test_ratios_use_medians_and_the_better_precision_of_each_set():
    def timed(ours, single, double):
        times = {"svmserve": ours, "sklearnex-f32": single, "sklearnex-f64": double}
        return {tool: Measurement(release="", accuracy=1, seconds=seconds) for tool, seconds in times.items()}

    results = {"a": timed([1, 1, 50], [2], [3]), "b": timed([2], [20], [16])}
    assert speedups(results)["sklearnex, better precision"] == {"a": 2, "b": 8}
    means = [cell.strip() for cell in render(results).splitlines()[-1].split("|")[1:-1]]
    assert means == ["geometric mean", "4.47", "4.90", "4.00"]


def test_the_command_compares_our_solution_with_libsvm(tmp_path):
    rng = np.random.default_rng(0)
    for file in ("a9a.xz", "a9a.t.xz"):
        rows = rng.normal(size=(100, 5))
        with xopen(tmp_path / file, "wb") as stream:
            dump_svmlight_file(rows, np.sign(rows[:, 0]), stream, zero_based=False)
    options = [
        "--sets",
        "a9a",
        "--peers",
        "scikit-learn",
        "--peer-env",
        sys.prefix,
        "--data",
        tmp_path,
        "--json",
    ]
    output = subprocess.check_output([sys.executable, "-m", "benchmarks.training", *options], cwd=CHECKOUT)
    ours = json.loads(output)["sets"]["a9a"]["svmserve"]
    assert abs(ours["objective_gap"]) < 1e-4
    assert ours["agreement"] == 1
    assert ours["accuracy"] > 0.9
