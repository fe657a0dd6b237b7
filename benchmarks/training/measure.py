"""Run every tool on one problem, and judge their answers alike."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.peers import CHECKOUT
from benchmarks.training.fit import LIBSVM, OURS, Job
from benchmarks.training.objective import dual_objective
from benchmarks.training.suite import Problem
from svmcore.arrays import Array


@dataclass(kw_only=True)
class Measurement:
    """One tool on one problem."""

    release: str
    accuracy: float
    seconds: list[float] = field(default_factory=list)
    peak_mib: float = 0.0
    objective: float | None = None
    objective_gap: float | None = None
    """Above LIBSVM's, relative to its size: negative is a better minimum."""
    agreement: float | None = None
    """The share of test labels that are LIBSVM's."""

    @property
    def median_seconds(self) -> float:
        return median(self.seconds)


def measure(
    problem: Problem, arrays: Mapping[str, Array], pythons: Mapping[str, Path], repeats: int, cache_mib: int
) -> dict[str, Measurement]:
    """`pythons` gives each tool's interpreter. Tools take turns, so that a busy spell hits them alike."""
    measured: dict[str, Measurement] = {}
    predicted: dict[str, Array] = {}
    with tempfile.TemporaryDirectory(prefix="svmserve-benchmark-") as folder:
        for name, array in arrays.items():
            np.save(Path(folder, name), array)
        job = Job(
            tool=OURS, folder=folder, c=problem.c, gamma=problem.gamma, cache_mib=cache_mib, answers=False
        )
        for repeat in range(repeats):
            for tool, python in pythons.items():
                result = _run(python, replace(job, tool=tool, answers=repeat == 0))
                if repeat == 0:
                    predicted[tool] = result["predicted"]
                    accuracy = float(np.mean(predicted[tool] == arrays["test_classes"]))
                    measured[tool] = Measurement(release=str(result["release"]), accuracy=accuracy)
                if "coefficients" in result:
                    measured[tool].objective = dual_objective(
                        result["support_vectors"], result["coefficients"], problem.gamma
                    )
                measured[tool].seconds.append(float(result["seconds"]))
                measured[tool].peak_mib = max(measured[tool].peak_mib, float(result["peak_mib"]))
                print(f"  {tool}: {float(result['seconds']):.2f} s", file=sys.stderr)
    if reference := measured.get(LIBSVM):
        for tool, one in measured.items():
            one.agreement = float(np.mean(predicted[tool] == predicted[LIBSVM]))
            if one.objective is not None and reference.objective is not None:
                one.objective_gap = (one.objective - reference.objective) / abs(reference.objective)
    return measured


def _run(python: Path, job: Job) -> dict[str, Array]:
    command = [str(python), "-m", "benchmarks.training.fit", json.dumps(asdict(job))]
    if subprocess.run(command, cwd=CHECKOUT, stdout=sys.stderr, check=False).returncode:
        sys.exit(f"{job.tool} failed; see its message above, and choose the rest with --peers or --sets")
    with np.load(Path(job.folder, "result.npz")) as result:
        return dict(result)
