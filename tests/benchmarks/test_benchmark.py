import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel
from xopen import xopen

from benchmarks.accuracy.fit import certified_bound
from benchmarks.bench import Findings, Ratio
from benchmarks.peers import CHECKOUT
from benchmarks.training.fit import Machine
from benchmarks.training.objective import objective


def test_the_objective_matches_dense_algebra_across_blocks():
    rng = np.random.default_rng(0)
    rows, values, c = rng.normal(size=(1300, 4)), rng.normal(size=1300), rng.normal(size=1200)
    result = {"support": np.arange(100, 1300), "coefficients": c}
    quadratic, size = 0.5 * c @ rbf_kernel(rows[100:], gamma=0.3) @ c, np.abs(c).sum()

    assert objective(Machine(gamma=0.3), rows, values, result) == pytest.approx(quadratic - size)
    regression = objective(Machine(gamma=0.3, epsilon=0.1), rows, values, result)
    assert regression == pytest.approx(quadratic - c @ values[100:] + 0.1 * size)


def test_ratios_use_medians_and_show_their_spread():
    ratios = [
        Ratio(work="a", against="peer", ours=[1, 1, 50], theirs=[2]),
        Ratio(work="b", against="peer", ours=[2], theirs=[16, 18, 8]),
    ]

    lines = Findings(ratios=[*ratios, Ratio.mean_of(ratios, "mean")]).render().splitlines()

    assert [line.split(" | ")[4:6] for line in lines[2:]] == [
        ["2.00", "0.0400 to 2.00"],
        ["8.00", "4.00 to 9.00"],
        ["4.00", "0.400 to 4.24"],
    ]


def test_the_peers_bound_is_the_lowest_that_an_exact_binomial_test_allows():
    # At a rate of 10%, 100 rows have at most 4 failures with probability 0.0237, and 5 with 0.0576.
    assert certified_bound(np.arange(100.0), 0.1) == 95
    # Even no failure in 35 rows has probability 0.02503.
    assert certified_bound(np.arange(35.0), 0.1) == np.inf


@pytest.mark.integration
def test_the_command_sets_the_rows_that_we_answer_beside_boostings(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "csv").mkdir()
    centres = rng.choice([-8, 8], size=(2500, 2))
    lines = [f"{rng.normal(a)};{rng.normal(b)};{'yes' if a == b else 'no'}" for a, b in centres]
    (tmp_path / "csv/bank.csv").write_text("\n".join(["a;b;y", *lines]))
    options = ["--sections=answered", "--sets=bank", f"--peer-env={sys.prefix}", f"--data={tmp_path}"]

    printed = subprocess.check_output([sys.executable, "-m", "benchmarks", *options], cwd=CHECKOUT, text=True)

    # The classes lie far apart, so both tools answer nearly every row.
    shares = re.search(r"level with boosting \| (\S+)% .* against (\S+)%", printed).groups()
    assert min(map(float, shares)) > 95


@pytest.mark.integration
def test_the_command_compares_our_solution_with_libsvm(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "libsvm").mkdir()
    for file in ("ijcnn1.xz", "ijcnn1.t.xz"):
        rows = rng.normal(size=(100, 5))
        with xopen(tmp_path / "libsvm" / file, "wb") as stream:
            dump_svmlight_file(rows, np.sign(rows[:, 0]), stream, zero_based=False)
    options = [
        "--sections=others",
        "--sets=ijcnn1-laplacian",
        f"--peer-env={sys.prefix}",
        f"--data={tmp_path}",
    ]
    options.append(f"--plots={tmp_path}")

    printed = subprocess.check_output([sys.executable, "-m", "benchmarks", *options], cwd=CHECKOUT, text=True)

    assert abs(float(re.search(r"objective (\S+); 100.00% of labels equal", printed)[1])) < 1e-4
    assert "ijcnn1-laplacian / scikit-learn" in (tmp_path / "performance.svg").read_text()


@pytest.mark.integration
def test_the_command_finds_our_ridge_regression_to_be_kernel_ridges_with_a_bias():
    options = ["--sections=ridge", "--sets=a9a", "--rows=300", "--repeats=1", f"--peer-env={sys.prefix}"]

    printed = subprocess.check_output([sys.executable, "-m", "benchmarks", *options], cwd=CHECKOUT, text=True)

    assert float(re.search(r"values within (\S+)", printed)[1]) <= 1e-3
    assert re.search(r"\| [\d,]+ MiB \| [\d,]+ MiB \|", printed)
