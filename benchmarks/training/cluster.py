"""One fit on a cluster: what two workers gain, and what a round costs."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Findings, Ratio, Target, duration
from benchmarks.training.metered import MeteredCluster, Reading, loopback_cluster
from benchmarks.training.suite import NOISY
from svmcore.base.arrays import FloatArray
from svmcore.compute.workers import Stopped, Workers
from svmcore.kernels.spec import Rbf
from svmcore.solver.dual import Dual, Solution
from svmcore.solver.formulations import c_svc, squared_svc
from svmcore.solver.gram import Gram
from svmcore.solver.solve import solve
from svmcore.solver.split import SplitGram
from svmcore.training.options import TrainOptions

_PROBLEM, _KERNEL, _C, _DEFAULTS = NOISY["noisy-60"], Rbf(gamma=0.02), 4.0, TrainOptions()
_LOSSES = {"hinge": (c_svc, 80_000), "squared": (squared_svc, 72_000)}
_WARMING_ROWS = 8000
_ROUND_ROWS, _WORKER_COUNTS, _FIRST_ROUND, _ROUNDS = 100_000, (8, 4, 2), 5, 4
_PROJECTED_ROWS = 10**7, 10**8


def cluster(bench: Bench) -> Findings:
    """Each fit runs once, and its time includes dealing the rows."""
    findings = Findings()
    with loopback_cluster(2) as workers:
        for loss, (formulation, count) in _LOSSES.items():
            rows, signs = _noisy(bench.rows or count)
            dual, few = formulation(signs, np.full(signs.size, _C)), min(signs.size, _WARMING_ROWS)
            for own in (Workers(1), workers):  # Every process loads its compiled code.
                _fit(rows[:few], formulation(signs[:few], np.full(few, _C)), own)
            began, began_cpu = time.perf_counter(), time.process_time()
            local = _fit(rows, dual, Workers(1))
            wall, cpu, before = (
                time.perf_counter() - began,
                time.process_time() - began_cpu,
                workers.reading(),
            )
            split, used = _fit(rows, dual, workers), workers.reading().since(before)
            work = f"{signs.size:,} noisy rows, {loss} loss, two Dask workers of one thread"
            check = f"objective {_objective(split)} and {_objective(local)}"
            ratio = Ratio(work=work, against="one local thread", ours=[used.wall], theirs=[wall], check=check)
            findings.ratios.append(ratio)
            findings.figures.append(
                {"Loss": loss, "Rounds": f"{used.rounds:,}", "Local CPU time": duration(cpu)}
                | _times(used, 1)
                | {"Ratio by CPU time": f"{cpu / used.critical_path:.2f}"}
            )
            measure = f"One binary fit of a minute or more ({loss}), on two Dask workers of one thread"
            findings.targets.append(Target(measure, "1.6 times one local thread", f"{ratio.value:.2f}"))
    return findings


def rounds(bench: Bench) -> Findings:
    """Early rounds of the hinge loss, with no row set aside yet."""
    (rows, signs), readings = _noisy(bench.rows or _ROUND_ROWS), {}
    with loopback_cluster(most := _WORKER_COUNTS[0]) as workers:
        for count in _WORKER_COUNTS:
            workers.shrink_to(count)
            readings[count] = _some_rounds(rows, c_svc(signs, np.full(signs.size, _C)), workers)
    if not all(used.rounds for used in readings.values()):
        return Findings(notes=["So few rows are not split."])
    figures = [_round(f"{signs.size:,}", count, readings[count], _ROUNDS) for count in sorted(readings)]
    for size in _PROJECTED_ROWS:
        figures.append(_round(f"{size:,}, projected", most, projected(readings, size / signs.size), _ROUNDS))
    return Findings(figures=figures)


def projected(readings: dict[int, Reading], factor: float) -> Reading:
    """For `factor` times the rows, on the largest of these numbers of workers.

    Of a worker's time, the part that falls with their number grows with the rows. Of every other cost, the
    part that does not rise with their number is taken to.
    """
    counts, most, costs = np.array(list(readings)), max(readings), {}
    for name in ("sent_bytes", "received_bytes", "slowest", "scheduler", "solver"):
        values = [getattr(one, name) for one in readings.values()]
        if name == "slowest":
            growing = np.polyfit(1.0 / counts, values, 1)[0] / most
        else:
            growing = np.polyfit(counts, values, 1)[1]
        costs[name] = getattr(readings[most], name) + (factor - 1.0) * max(growing, 0.0)
    return Reading(**costs)


def _noisy(count: int) -> tuple[FloatArray, FloatArray]:
    data = replace(_PROBLEM, shape=(count, _PROBLEM.shape[1])).load(Path(), None)
    return data.rows, 2.0 * data.targets - 1.0


def _fit(rows: FloatArray, dual: Dual, workers: Workers, cache_mib: int = _DEFAULTS.cache_mib) -> Solution:
    gram = (SplitGram if workers.remote else Gram)(_KERNEL, rows, workers, cache_mib << 20)
    return solve(gram, dual, _DEFAULTS.tol)


def _some_rounds(rows: FloatArray, dual: Dual, workers: MeteredCluster) -> Reading:
    readings: list[Reading] = []

    def note() -> None:
        readings.append(workers.reading())
        if len(readings) > _FIRST_ROUND + _ROUNDS:
            raise Stopped

    workers.after_round = note
    with suppress(Stopped):
        _fit(rows, dual, workers, cache_mib=0)  # No cache would serve the sizes that are projected.
    return readings[-1].since(readings[-1 - _ROUNDS]) if len(readings) > _ROUNDS else Reading()


def _objective(solution: Solution) -> str:
    return f"{solution.objective:,.3f}" + ("" if solution.converged else " (not converged)")


def _round(rows: str, count: int, used: Reading, share: float) -> dict[str, str]:
    sizes = {"Sent": used.sent_bytes, "Received": used.received_bytes}
    megabytes = {name: f"{size / share / 1e6:,.1f} MB" for name, size in sizes.items()}
    return {"Rows": rows, "Workers": str(count)} | megabytes | _times(used, share)


def _times(used: Reading, share: float) -> dict[str, str]:
    times = {
        "Slowest worker": used.slowest,
        "Solver": used.solver,
        "Scheduler": used.scheduler,
        "Critical path": used.critical_path,
    }
    return {name: duration(seconds / share) if seconds else "0" for name, seconds in times.items()}
