"""Train, store, load and score a small model of every kind, so that each compiled function is called.

The calls show which types of argument each function meets. `compile_ahead.py` compiles those for every CPU.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import svmcore
from svmcore.base.arrays import BoolArray, FloatArray
from svmserve.server.registry.loader import Loader
from svmserve.server.registry.sources import RepositorySource
from svmserve.server.settings import Settings
from svmserve.server.transport.grpc import parsing, structs

Job = tuple[Any, Any, dict[str, Any]]
"""The rows, labels and options of a model."""


def training_jobs() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 4))
    sparse_rows = sparse.csr_array(rows * (rows > 1))
    # No one column decides the signs, or training would refuse it as a leak.
    signs, classes = rows[:, 0] + rows[:, 2] > 0, np.arange(300) % 3
    topics = [["a"] * int(sign) + ["b"] * int(at % 2) for at, sign in enumerate(signs)]
    notes = [f"w{at % 7} of w{at % 11} in w{at % 13}" for at in range(300)]
    table = {"size": rows[:, 0], "kind": list("abc" * 100), "note": notes}
    for svm in ({}, {"kernel": "rbf"}):
        yield rows, signs, {"max_error": 0.3, "calibration": "isotonic", **svm}
        yield rows, topics, {"tune_thresholds": True, **svm}
        yield table, signs, {"text": "note", "max_error": 0.3, **svm}
        yield {"note": notes}, classes, {"text": "note", "ngrams": True, **svm}
        for form in (rows, sparse_rows):
            yield form, rows[:, 1], svm
            yield form, classes, {"multiclass": "one-vs-rest", **svm}
    yield rows, None, {"task": "one-class"}
    yield rows, signs, {"tune": True}
    yield rows, classes, {"tune": True, "grid": {"C": [1, 2]}}
    for form in (rows, sparse_rows):
        yield form, signs, {"kernel": "linear", "solver": "linear"}
        # A large C on noisy labels brings in the linear solver's Newton steps.
        yield form, classes == 0, {"kernel": "linear", "solver": "linear", "loss": "squared", "C": 1e3}
        # The automatic model may choose any of these.
        for kernel in ("laplacian", "exponential", "rbf"):
            yield form, signs, {"kernel": kernel, "scale": "robust", "loss": "squared"}
        yield (
            form,
            np.arange(300) % 50,
            {"kernel": "rbf"},
        )  # Many pairs of small classes are solved in one batch.
    yield rows * (rows > 1), signs, {"kernel": "rbf"}  # Dense rows that are mostly zeros become sparse.
    # Larger pairs are solved from the kernel rows that they ask for.
    for width in (4, 200):
        yield rng.normal(size=(900, width)), np.arange(900) % 3, {"kernel": "rbf", "probabilities": False}
    yield from _solver_jobs(rows, signs)


def _solver_jobs(rows: FloatArray, signs: BoolArray) -> Iterator[Job]:
    """The exact solver works in float32 at the default tolerance, and in float64 at a tight one."""
    rng = np.random.default_rng(1)
    wide, many = rng.normal(size=(3000, 200)), np.random.default_rng(2).normal(size=(12_000, 2))
    clustered = rng.normal(size=(9000, 3)) + 30 * rng.integers(4, size=(9000, 3))
    for tolerance in ({}, {"tol": 1e-6}):
        bare = {"kernel": "rbf", "probabilities": False, **tolerance}
        yield rows, signs, {"kernel": "rbf + linear", **tolerance}
        yield rows, np.arange(300) % 50, bare
        # Without room for its matrix, the squared loss is solved in sweeps.
        yield clustered[:3000], wide[:, 0] > 0, {"loss": "squared", "cache_mib": 0, **bare}
        # On many rows, its kernel values are kept in 16 bits.
        yield many, np.sin(many[:, 0]), {"loss": "squared", "epsilon": 0.0, "task": "regress", **bare}
        # A large C on noisy labels brings in Newton steps.
        yield (
            rows,
            np.arange(300) % 3 == 0,
            {"C": 1e4 if tolerance else 30, "gamma": 0.01 if tolerance else 0.05, **bare},
        )
        # Wide rows fill the kernel cache, and many rows make the squared loss iterate.
        for loss in ("hinge", "squared"):
            yield wide, wide[:, 0] + wide[:, 1] > 0, {"loss": loss, **bare}
        # Noisy labels leave most rows free, so their kernel values are kept, in 16 bits if tol allows.
        yield wide.reshape(-1, 40)[:5000], rng.random(5000) > 0.5, {"C": 10, **bare}
        # Whole numbers are multiplied as integers, and indicators are counted.
        for whole in (np.rint(rows), np.rint(rows) * (rows > 1), 1.0 * (rows > 1)):
            yield whole, signs, {"scale": "none", **bare}
        # A narrow kernel on distant clusters skips the far support vectors.
        yield clustered, rng.random(9000) > 0.5, {"gamma": 2.0, "scale": "none", **bare}


def use_everything(folder: Path) -> None:
    repository = folder / "models"
    loaders = [Loader(RepositorySource(repository), Settings(float32=narrow)) for narrow in (False, True)]
    for number, (rows, labels, options) in enumerate(training_jobs()):
        name = f"model-{number}"
        model = svmcore.train(rows, labels, warn=lambda _: None, **options)
        model.predict(rows)
        model.in_float32().predict(rows)
        version = svmcore.publish(model, name, repository, warn=lambda _: None)
        svmcore.load(name, repository).predict(rows)
        for loader in loaders:
            if error := loader.attempt(name, version).error:
                sys.exit(f"A server cannot load the model that was trained with {options}: {error}")

    rows, labels, _ = next(training_jobs())
    dump_svmlight_file(rows, labels, file := str(folder / "rows.txt"))
    svmcore.evaluate(svmcore.train(file), file, warn=lambda _: None)
    parsing.warm_up()
    structs.warm_up()
