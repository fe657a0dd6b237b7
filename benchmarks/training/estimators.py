"""Fits in which Python counts more than the solver: our `SVC` and scikit-learn's, taking turns."""

import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.metrics import log_loss

from benchmarks.bench import Bench, Findings, Ratio
from benchmarks.training.fit import LIBSVM
from svmcore.api import train
from svmcore.base.arrays import FloatArray, IntArray
from svmcore.interop.estimators import SVC
from svmcore.store.format import read_model

_CLASSES, _ROWS_PER_CLASS, _COLUMNS = 300, 10, 10
_WARM_UP_CLASSES = 50
_SMALL_ROWS, _SMALL_COLUMNS, _SMALL_REPEATS = 200, 20, 101
_TEST_ROWS = 300
_COMMAND = "svmserve train"


def estimators(bench: Bench) -> Findings:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Findings(ratios=[*_many_classes(bench), *_few_rows(bench)])


def _many_classes(bench: Bench) -> list[Ratio]:
    count = max(3, min(_CLASSES, (bench.rows or 2**31) // _ROWS_PER_CLASS))
    rows, labels, test_rows, test_labels = _blobs(count * _ROWS_PER_CLASS, _COLUMNS, count, 2.0)
    gamma = 1.0 / (_COLUMNS * rows.var())
    fits: dict[str, Callable[[Any, Any], Any]] = {
        LIBSVM: svm.SVC(gamma=gamma, probability=True, random_state=0).fit,
        "SVC": SVC(gamma=gamma, probability=True, random_state=0).fit,
        "train": lambda rows, labels: train(rows, labels, gamma=gamma, scale="none"),
    }
    for fit in fits.values():
        fit(rows[labels < _WARM_UP_CLASSES], labels[labels < _WARM_UP_CLASSES])
    with TemporaryDirectory() as folder:
        fits[_COMMAND] = _command(Path(folder), rows, labels)
        fits[_COMMAND](rows, labels)  # So that its compiled code is on the disk, as after any first use.
        seconds, fitted = _in_turns(fits, rows, labels, bench.repeats, bench.patience)
        fitted[_COMMAND] = read_model(fitted[_COMMAND])
    answers = {
        name: (fitted[name].predict(test_rows), fitted[name].predict_proba(test_rows))
        for name in (LIBSVM, "SVC")
    }
    for name in ("train", _COMMAND):
        said = fitted[name].predict(test_rows)
        answers[name] = said.labels.astype(int), said.class_probabilities
    losses = {name: log_loss(test_labels, one[1], labels=range(count)) for name, one in answers.items()}
    return [
        Ratio(
            work=f"`{name}`{' as a whole command' * (name == _COMMAND)}, "
            f"{count} classes, {labels.size:,} rows, with probabilities",
            against=LIBSVM,
            ours=seconds[name],
            theirs=seconds[LIBSVM],
            check=f"{np.mean(answers[name][0] == answers[LIBSVM][0]):.2%} of labels equal; "
            f"log loss {losses[name]:.2f} against {losses[LIBSVM]:.2f}",
        )
        for name in ("SVC", "train", _COMMAND)
    ]


def _command(folder: Path, rows: FloatArray, labels: IntArray) -> Callable[[Any, Any], Path]:
    """Write a CSV file. The result trains on it in a new process, and gives the version's folder."""
    file, names = folder / "rows.csv", [f"x{at}" for at in range(rows.shape[1])]
    np.savetxt(
        file, np.column_stack([rows, labels]), "%.17g", ",", header=",".join([*names, "label"]), comments=""
    )

    def run(*_: Any) -> Path:
        repo = mkdtemp(dir=folder)
        flags = ["--kernel", "rbf", "--task", "classify", "--name", "classes", "--repo", repo]
        subprocess.run(
            [sys.executable, "-m", "svmserve", "train", file, *flags], check=True, capture_output=True
        )
        return Path(repo, "classes", "1")

    return run


def _few_rows(bench: Bench) -> list[Ratio]:
    rows, labels, test_rows, _ = _blobs(_SMALL_ROWS, _SMALL_COLUMNS, 2, 0.3)
    gamma = 1.0 / (_SMALL_COLUMNS * rows.var())
    fits: dict[str, Callable[[Any, Any], Any]] = {
        LIBSVM: svm.SVC().fit,
        "SVC": SVC().fit,
        "train": partial(train, gamma=gamma, scale="none", probabilities=False),
    }
    for fit in fits.values():
        fit(rows, labels)
    seconds, fitted = _in_turns(fits, rows, labels, _SMALL_REPEATS, bench.patience)
    scores = {
        "SVC": fitted["SVC"].decision_function(test_rows),
        "train": fitted["train"].scores(test_rows)[:, 0],
    }
    return [
        Ratio(
            work=f"`{name}`, {_SMALL_ROWS} rows",
            against=LIBSVM,
            ours=seconds[name],
            theirs=seconds[LIBSVM],
            check=f"scores within {np.abs(own - fitted[LIBSVM].decision_function(test_rows)).max():.0e}",
        )
        for name, own in scores.items()
    ]


def _blobs(
    count: int, width: int, classes: int, spread: float
) -> tuple[FloatArray, IntArray, FloatArray, IntArray]:
    """Training rows and labels, then test ones. A class is a unit Gaussian about a random centre."""
    rng, labels = np.random.default_rng(0), np.arange(count + _TEST_ROWS) % classes
    rows = rng.normal(scale=spread, size=(classes, width))[labels] + rng.normal(size=(labels.size, width))
    return rows[:count], labels[:count], rows[count:], labels[count:]


def _in_turns(
    fits: dict[str, Callable[[Any, Any], Any]],
    rows: FloatArray,
    labels: IntArray,
    repeats: int,
    patience: float,
) -> tuple[dict[str, list[float]], dict[str, Any]]:
    """Each one's times, and what it fitted."""
    seconds, fitted = {name: list[float]() for name in fits}, {}
    for _ in range(repeats):
        for name, fit in fits.items():
            if sum(seconds[name]) < patience:
                began = time.perf_counter()
                fitted[name] = fit(rows, labels)
                seconds[name].append(time.perf_counter() - began)
    return seconds, fitted
