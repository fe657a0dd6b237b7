"""Run tools on one problem, and judge their answers alike."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.bench import Bench, Ratio, duration
from benchmarks.training.fit import OURS, Job, Machine, save_rows
from benchmarks.training.objective import objective
from benchmarks.training.suite import Data
from svmcore.base.arrays import Array
from svmcore.training.splits import assign_folds

Result = dict[str, Array]
INTEL = ("sklearnex-f32", "sklearnex-f64")


@dataclass(frozen=True)
class Stage:
    """A problem, laid out in a folder for the tools' processes."""

    bench: Bench
    name: str
    machine: Machine
    data: Data
    folder: Path

    def run(self, tool: str, *, publishes: bool = False, **options: Any) -> Result:
        job = Job(
            tool=tool,
            folder=str(self.folder),
            machine=self.machine,
            repeats=self.bench.repeats,
            patience=self.bench.patience,
            limit=0 if tool == OURS else self.bench.limit,
            publishes=publishes,
            options=options,
        )
        if not self.bench.run(tool, "benchmarks.training.fit", asdict(job)):
            return {"seconds": np.array([job.limit])}
        with np.load(self.folder / "result.npz") as saved:
            result = dict(saved)
        print(f"{self.name}, {tool}: {duration(median(result['seconds']))}", file=sys.stderr)
        return result

    def fastest(self, tools: tuple[str, ...]) -> tuple[str, Result]:
        return min(((tool, self.run(tool)) for tool in tools), key=lambda pair: median(pair[1]["seconds"]))

    def ratio(self, ours: Result, against: str, theirs: Result) -> Ratio:
        return Ratio(
            work=self.name,
            against=against,
            ours=ours["seconds"].tolist(),
            theirs=theirs["seconds"].tolist(),
            check=self.compared(ours, theirs),
        )

    def compared(self, ours: Result, theirs: Result) -> str:
        """A negative difference of objectives is a better minimum of ours."""
        if "predicted" not in theirs:
            return "the peer was stopped, so the ratio is a lower bound"
        if "cells" in theirs:
            apart = np.abs(ours["cells"] - theirs["cells"])[:, 2] * len(self.data.targets)
            return f"{(apart < 0.5).sum()} of {apart.size} scores equal; at most {apart.max():.0f} rows apart"
        said, other = ours["predicted"], theirs["predicted"]
        check = f"{np.mean(said == other):.2%} of labels equal"
        if self.machine.epsilon is not None:
            check = f"values within {np.abs(said - other).max():.0e}"
        if theirs.keys().isdisjoint(("objective", "support", "w")):
            return check
        own, peer = (
            float(one["objective"]) if "objective" in theirs else objective(self.machine, *self.data[:2], one)
            for one in (ours, theirs)
        )
        return check if own is None or peer is None else f"objective {(own - peer) / abs(peer):+.0e}; {check}"


@contextmanager
def staged(bench: Bench, name: str, machine: Machine, data: Data) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="svmserve-benchmark-") as folder:
        for part, array in {**data._asdict(), "folds": assign_folds(data.targets, 5, 0)}.items():
            save_rows(Path(folder, part), array)
        yield Stage(bench, name, machine, data, Path(folder))
