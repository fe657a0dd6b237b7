"""One tool's fits, in a process of their own: `python -m benchmarks.training.fit JOB_JSON`.

A peer runs this in the peers' environment, so each tool's imports stay inside its function.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from benchmarks.machine import peak_mib

OURS, LIBSVM, KERNEL_RIDGE = "svmserve", "scikit-learn", "KernelRidge"
TOLERANCE, CACHE_MIB = 1e-3, 1024
_WARM_UP_ROWS, _RESTARTED = 60, "SVMSERVE_BENCHMARK_RESTARTED"

Answers: TypeAlias = Callable[[Any], dict[str, Any]]
"""From test rows: `predicted`, and for one machine its `support` and `coefficients`, or else `w`."""
Fit: TypeAlias = Callable[[Any, Any], Answers]


@dataclass(frozen=True, kw_only=True)
class Machine:
    kernel: str = "rbf"
    c: float | None = None
    gamma: float | None = None
    epsilon: float | None = None
    """None for classes."""


@dataclass(frozen=True, kw_only=True)
class Job:
    tool: str
    folder: str
    """Holds the problem's arrays, and receives result.npz."""
    machine: Machine
    repeats: int
    patience: float
    limit: float
    """Seconds for one fit; 0 is no limit."""
    publishes: bool = False
    """Whether our model goes to the folder, as `fitted`."""
    options: dict[str, Any] = field(default_factory=dict)
    """More of `svmcore.train`'s. A peer knows only `grid`."""


def save_rows(path: Path, rows: Any) -> None:
    sparse.save_npz(path, rows, compressed=False) if sparse.issparse(rows) else np.save(path, rows)


def load_rows(path: Path) -> Any:
    packed = path.with_suffix(".npz")
    return (
        sparse.csr_matrix(sparse.load_npz(packed)) if packed.exists() else np.load(path.with_suffix(".npy"))
    )


def _ours(job: Job) -> Fit:
    from svmcore.api import publish, train

    machine = job.machine
    options: dict[str, Any] = {"scale": "none", "probabilities": False, "tol": TOLERANCE, **vars(machine)}
    options["task"] = "classify" if machine.epsilon is None else "regress"
    options["solver"] = "linear" if machine.kernel == "linear" else "exact"

    def answers(model: Any, test_rows: Any) -> dict[str, Any]:
        if job.publishes:
            publish(model, "fitted", job.folder, warn=lambda _: None)
        said, record = model.predict(test_rows), model.spec.training
        found = {"predicted": said.labels.astype(int) if said.values is None else said.values}
        if record.objective is not None:
            found["objective"] = record.objective
        if not record.converged:
            sys.exit("svmserve did not converge")
        if said.probabilities is not None:
            found["probabilities"] = said.probabilities
        if record.search:
            found["cells"] = sorted(
                (c.parameters["C"], c.parameters["gamma"], c.score) for c in record.search.cells
            )
        if machine.kernel == "linear":
            w = sparse.csr_array(model.coefficients @ model.support_vectors).toarray()
            found["w"] = np.append(w, model.spec.biases)
        elif len(model.spec.biases) == 1:
            found |= {
                "support": model.arrays["support_vectors.rows"],
                "coefficients": model.coefficients.toarray(),
            }
        return found

    return lambda rows, targets: partial(
        answers, train(rows, targets, warn=lambda _: None, **options | job.options)
    )


def _libsvm(job: Job, package: str) -> Fit:
    from importlib import import_module

    from sklearn.metrics.pairwise import laplacian_kernel

    machine, svm = job.machine, import_module(f"{package}.svm")
    kind = svm.SVC if machine.epsilon is None else partial(svm.SVR, epsilon=machine.epsilon)
    kernel: Any = machine.kernel
    if kernel == "laplacian":  # scikit-learn then computes the whole matrix, which is its only way.
        kernel = partial(laplacian_kernel, gamma=machine.gamma)

    def answers(svm: Any, test_rows: Any) -> dict[str, Any]:
        if package == "sklearnex" and not hasattr(svm, "_onedal_estimator"):
            sys.exit("sklearnex handed the fit to scikit-learn, so the time would not be its own")
        found = {"predicted": svm.predict(test_rows)}
        if svm.dual_coef_.shape[0] == 1:
            found |= {"support": svm.support_, "coefficients": sparse.csr_array(svm.dual_coef_).toarray()}
        return found

    settings = {
        "kernel": kernel,
        "C": machine.c,
        "gamma": machine.gamma,
        "tol": TOLERANCE,
        "cache_size": CACHE_MIB,
    }
    return lambda rows, targets: partial(answers, kind(**settings).fit(rows, targets))


def _liblinear(job: Job) -> Fit:
    from sklearn.svm import LinearSVC

    def answers(svm: Any, test_rows: Any) -> dict[str, Any]:
        return {"predicted": svm.predict(test_rows), "w": np.append(svm.coef_, svm.intercept_)}

    svm = LinearSVC(loss="hinge", C=job.machine.c, random_state=0)
    return lambda rows, targets: partial(answers, svm.fit(rows, targets))


def _kernel_ridge(job: Job) -> Fit:
    """It has no bias. A second target of ones, which costs it next to nothing, gives the fit with one."""
    from sklearn.kernel_ridge import KernelRidge

    machine = job.machine
    ridge = KernelRidge(alpha=0.5 / (machine.c or 1.0), kernel=machine.kernel, gamma=machine.gamma)

    def answers(ridge: Any, test_rows: Any) -> dict[str, Any]:
        (values, ones), sums = ridge.predict(test_rows).T, ridge.dual_coef_.sum(axis=0)
        return {"predicted": values + sums[0] / sums[1] * (1.0 - ones)}

    return lambda rows, targets: partial(answers, ridge.fit(rows, np.c_[targets, np.ones(targets.size)]))


def _grid_search(job: Job) -> Fit:
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.svm import SVC

    def fit(rows: Any, targets: Any) -> Answers:
        folds = np.load(Path(job.folder, "folds.npy"))
        folds = folds if folds.size == targets.size else np.arange(targets.size) % 2  # The warm-up.
        search = GridSearchCV(SVC(tol=TOLERANCE), job.options["grid"], cv=PredefinedSplit(folds), n_jobs=2)
        table = search.fit(rows, targets).cv_results_
        sizes = np.bincount(folds)
        scores: Any = sum(table[f"split{at}_test_score"] * size for at, size in enumerate(sizes)) / folds.size
        cells = sorted(zip(table["param_C"], table["param_gamma"], scores, strict=True))
        return lambda test_rows: {"predicted": search.predict(test_rows), "cells": cells}

    return fit


TOOLS: dict[str, Callable[[Job], Fit]] = {
    OURS: _ours,
    LIBSVM: partial(_libsvm, package="sklearn"),
    "sklearnex-f32": partial(_libsvm, package="sklearnex"),
    "sklearnex-f64": partial(_libsvm, package="sklearnex"),
    "LIBLINEAR": _liblinear,
    KERNEL_RIDGE: _kernel_ridge,
    "GridSearchCV": _grid_search,
}


@contextmanager
def _compilations(job: Job) -> Iterator[list[Any]]:
    """Lists what Numba compiles meanwhile, unless this process was itself started for that reason."""
    if job.tool != OURS or _RESTARTED in os.environ:
        yield []
        return
    from numba.core.event import install_recorder

    with install_recorder("numba:compile") as recorder:
        yield recorder.buffer
    if recorder.buffer:
        os.environ[_RESTARTED] = "1"


def run(job: Job) -> None:
    folder, fit = Path(job.folder), TOOLS[job.tool](job)
    dtype = np.float32 if job.tool.endswith("f32") else np.float64
    rows, targets = load_rows(folder / "rows").astype(dtype, copy=False), np.load(folder / "targets.npy")
    # Every tool loads its libraries and starts its threads before the clock does.
    order = np.argsort(targets, kind="stable")
    few = np.concatenate([order[: _WARM_UP_ROWS // 2], order[-_WARM_UP_ROWS // 2 :]])
    fit(rows[few], targets[few])
    seconds: list[float] = []
    result: dict[str, Any] = {"start_mib": peak_mib()}
    while len(seconds) < job.repeats and sum(seconds) < job.patience:
        signal.setitimer(signal.ITIMER_REAL, job.limit)
        with _compilations(job) as compiled:
            began = time.perf_counter()
            answers = fit(rows, targets)
            seconds.append(time.perf_counter() - began)
        if compiled:  # The code is on disk now. A new process measures without the compiler's time or memory.
            os.execv(sys.executable, sys.orig_argv)
        result.setdefault("peak_mib", peak_mib())
    signal.setitimer(signal.ITIMER_REAL, 0)
    result |= answers(load_rows(folder / "test_rows").astype(dtype, copy=False))
    np.savez(folder / "result.npz", seconds=seconds, **result)


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    run(Job(**given | {"machine": Machine(**given["machine"])}))
