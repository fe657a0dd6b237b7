"""One fit, in a process of its own: `python -m benchmarks.training.fit JOB_JSON`.

A peer runs this in the peers' environment, so each tool's imports stay inside its function.
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.machine import peak_mib

OURS = "svmserve"
LIBSVM = "scikit-learn"
TOLERANCE = 1e-3
_WARM_UP_ROWS_PER_CLASS = 20


@dataclass(frozen=True, kw_only=True)
class Job:
    tool: str
    folder: str
    """Holds the problem's arrays as .npy files, and receives result.npz."""
    c: float
    gamma: float
    cache_mib: int
    answers: bool
    """Whether to return the coefficients and the test labels too."""


@dataclass(frozen=True, kw_only=True)
class Fitted:
    seconds: float
    release: str
    predict: Callable[[NDArray[Any]], Any]
    machine: Callable[[], tuple[Any, Any]]
    """The support vectors of a binary model, and their alpha y."""


def _fit_ours(job: Job, rows: NDArray[Any], classes: NDArray[Any]) -> Fitted:
    from svmcore.training.options import TrainOptions
    from svmcore.training.train import train

    options = TrainOptions(
        kernel="rbf",
        c=job.c,
        gamma=job.gamma,
        tol=TOLERANCE,
        scale="none",
        probabilities=False,
        cache_mib=job.cache_mib,
    )
    model = train(rows, classes.astype(str).astype(object), options)
    record = model.spec.training
    if record is None or not record.converged:
        sys.exit("svmserve did not converge")
    return Fitted(
        seconds=record.fit_seconds,
        release=f"svmserve {version('svmserve')}",
        predict=lambda test: model.predict(test).labels,
        machine=lambda: (sparse.csr_array(model.support_vectors).toarray(), model.coefficients.toarray()),
    )


def _fit_peer(job: Job, rows: NDArray[Any], classes: NDArray[Any], *, intel: bool, dtype: str) -> Fitted:
    if intel:
        from sklearnex.svm import SVC
    else:
        from sklearn.svm import SVC
    svc = SVC(kernel="rbf", C=job.c, gamma=job.gamma, tol=TOLERANCE, cache_size=job.cache_mib)
    cast = rows.astype(dtype, copy=False)
    start = time.perf_counter()
    svc.fit(cast, classes)
    seconds = time.perf_counter() - start
    if intel and not hasattr(svc, "_onedal_estimator"):
        sys.exit("sklearnex handed the fit to scikit-learn, so the time would not be its own")
    package = "scikit-learn-intelex" if intel else "scikit-learn"
    return Fitted(
        seconds=seconds,
        release=f"{package} {version(package)}",
        predict=lambda test: svc.predict(test.astype(dtype, copy=False)),
        machine=lambda: (rows[svc.support_], svc.dual_coef_),
    )


TOOLS: dict[str, Callable[[Job, NDArray[Any], NDArray[Any]], Fitted]] = {
    OURS: _fit_ours,
    LIBSVM: partial(_fit_peer, intel=False, dtype="float64"),
    "sklearnex-f32": partial(_fit_peer, intel=True, dtype="float32"),
    "sklearnex-f64": partial(_fit_peer, intel=True, dtype="float64"),
}


def run(job: Job) -> None:
    folder, fit = Path(job.folder), TOOLS[job.tool]
    rows, classes = np.load(folder / "train_rows.npy"), np.load(folder / "train_classes.npy")
    distinct = np.unique(classes)
    # Every tool loads its libraries and starts its threads before the clock does.
    few = np.concatenate([np.flatnonzero(classes == one)[:_WARM_UP_ROWS_PER_CLASS] for one in distinct])
    fit(job, rows[few], classes[few])
    fitted = fit(job, rows, classes)
    result: dict[str, Any] = {"seconds": fitted.seconds, "peak_mib": peak_mib(), "release": fitted.release}
    if job.answers:
        result["predicted"] = np.asarray(fitted.predict(np.load(folder / "test_rows.npy"))).astype(np.int64)
        if distinct.size == 2:
            result["support_vectors"], result["coefficients"] = fitted.machine()
    np.savez(folder / "result.npz", **result)


if __name__ == "__main__":
    run(Job(**json.loads(sys.argv[1])))
