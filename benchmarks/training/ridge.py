"""The squared loss without a tube, beside scikit-learn's KernelRidge, which solves the same system."""

from collections.abc import Iterator
from dataclasses import replace

from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

from benchmarks.bench import Bench, Findings, Target
from benchmarks.training.fit import KERNEL_RIDGE, OURS, Machine
from benchmarks.training.measure import staged
from benchmarks.training.suite import PROBLEMS, Data

_ROWS, _TEST_ROWS = 20_000, 1000
_REAL = "cadata-svr"


def ridge(bench: Bench) -> Findings:
    """The peer needs about 10 GB. Each peak is that of a whole process."""
    findings = Findings()
    for name, machine, data in _problems(bench):
        with staged(bench, name, machine, data) as stage:
            ours, theirs = stage.run(OURS, loss="squared"), stage.run(KERNEL_RIDGE)
            findings.ratios.append(ratio := stage.ratio(ours, KERNEL_RIDGE, theirs))
        measured = f"{ratio.value:.1f} times"
        if "peak_mib" in theirs:
            own, peer = float(ours["peak_mib"]), float(theirs["peak_mib"])
            findings.figures.append(
                {"Work": name, "Our peak": f"{own:,.0f} MiB", "Their peak": f"{peer:,.0f} MiB"}
            )
            measured += f", in {own / peer:.1%}"
        target = "10 times KernelRidge, in a tenth of its memory"
        findings.targets.append(Target(f"Squared-loss regression: {name}", target, measured))
    return findings


def _problems(bench: Bench) -> Iterator[tuple[str, Machine, Data]]:
    count = bench.rows or _ROWS
    if not bench.sets or _REAL in bench.sets:
        data = PROBLEMS[_REAL].load(bench.data, count)
        yield f"cadata, {len(data.targets):,} rows", replace(PROBLEMS[_REAL].machine, epsilon=0.0), data
    rows, values = map(scale, make_friedman1(count + _TEST_ROWS, 60, noise=1.0, random_state=0))
    data = Data(rows[:count], values[:count], rows[count:], values[count:])
    yield f"Friedman's, {count:,} rows of 60 columns", Machine(c=4.0, gamma=1 / 60, epsilon=0.0), data
