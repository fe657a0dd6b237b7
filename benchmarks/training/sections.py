"""The benchmark's sections on training."""

from contextlib import AbstractContextManager
from dataclasses import replace
from statistics import median

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks.bench import Bench, Findings, Ratio, duration
from benchmarks.training.fit import LIBSVM, OURS
from benchmarks.training.measure import Result, Stage, staged
from benchmarks.training.suite import COVTYPE, GRID, KERNELS, LINEAR, PROBLEMS, SUITE
from svmcore.api import train

_INTEL = ("sklearnex-f32", "sklearnex-f64")
_GUIDE_GRID = {"C": [2.0**at for at in range(-5, 16, 2)], "gamma": [2.0**at for at in range(-15, 4, 2)]}
_SMALL_ROWS, _SMALL_REPEATS = 200, 51


def suite(bench: Bench) -> Findings:
    intel, libsvm = [], []
    for name in bench.chosen(SUITE):
        with _stage(bench, name) as stage:
            ours = stage.run(OURS)
            libsvm.append(_ratio(stage, ours, LIBSVM, stage.run(LIBSVM), None))
            intel.append(_ratio(stage, ours, "sklearnex", _fastest(stage, _INTEL)[1], 1.2))
    for ratios, target in ((intel, 4.0), (libsvm, 15.0)):
        ratios += [Ratio.mean_of(ratios, "geometric mean", target)] if ratios else []
    return Findings(ratios=intel + libsvm)


def others(bench: Bench) -> Findings:
    ratios = []
    for name in bench.chosen(KERNELS | LINEAR | GRID):
        with _stage(bench, name) as stage:
            if name in GRID:
                ours = stage.run(OURS, grid=_GUIDE_GRID, metric="accuracy", tune=True)
                ratios.append(
                    _ratio(stage, ours, "GridSearchCV", stage.run("GridSearchCV", grid=_GUIDE_GRID), 10.0)
                )
            elif name in LINEAR:
                ratios.append(_ratio(stage, stage.run(OURS), "LIBLINEAR", stage.run("LIBLINEAR"), 1.0))
            else:
                # On these RBF problems, scikit-learn takes over four times as long as sklearnex.
                peers = _INTEL if stage.machine.kernel == "rbf" else (LIBSVM,)
                ratios.append(_ratio(stage, stage.run(OURS), *_fastest(stage, peers), 3.0))
    return Findings(ratios=ratios)


def costs(bench: Bench) -> Findings:
    """What a second thread gains, what probabilities cost, and a fit so small that only overhead counts."""
    threads, probabilities, small = [], [], []
    for name in bench.chosen(("a9a", "ijcnn1", "w8a", "mnist-odd", "covtype")):
        with _stage(bench, name) as stage:
            plain = stage.run(OURS, threads=2)
            ratio = _ratio(stage, plain, "one thread", stage.run(OURS, threads=1), 1.7)
            threads.append(replace(ratio, work=f"{name}, two threads"))
            if name != "covtype":  # Its five full folds would take minutes.
                probabilities.append(_probabilities(stage, plain))
    for name in bench.chosen(("ijcnn1",)):
        with _stage(replace(bench, rows=_SMALL_ROWS, repeats=_SMALL_REPEATS), name) as stage:
            ours = stage.run(OURS)
            whole = _ratio(stage, ours, LIBSVM, stage.run(LIBSVM), 1.0)
            small.append(replace(whole, work=f"{_SMALL_ROWS} rows"))
            solver = [float(ours["solver_seconds"])]
            small.append(
                replace(whole, work=f"{_SMALL_ROWS} rows, solver alone", ours=solver, target=None, check="")
            )
    return Findings(ratios=threads + probabilities + small)


def growth(bench: Bench) -> Findings:
    figures = []
    for count in (10_000, 20_000, 50_000, 100_000):
        data = replace(COVTYPE, row_limit=count).load(bench.data, bench.rows)
        with staged(bench, f"covtype, {count:,} rows", COVTYPE.machine, data) as stage:
            result = stage.run(OURS)
        figures.append(
            {
                "Rows of covtype, 7 classes": f"{len(data.targets):,}",
                "Time": duration(median(result["seconds"])),
                "Peak MiB": f"{result['peak_mib']:.0f}",
                "Of which beyond the libraries and data": f"{result['peak_mib'] - result['start_mib']:.0f}",
                "Test accuracy": f"{np.mean(result['predicted'] == data.test_targets):.1%}",
            }
        )
    return Findings(figures=figures)


def _stage(bench: Bench, name: str) -> AbstractContextManager[Stage]:
    return staged(bench, name, PROBLEMS[name].machine, PROBLEMS[name].load(bench.data, bench.rows))


def _fastest(stage: Stage, tools: tuple[str, ...]) -> tuple[str, Result]:
    return min(((tool, stage.run(tool)) for tool in tools), key=lambda pair: median(pair[1]["seconds"]))


def _ratio(stage: Stage, ours: Result, against: str, theirs: Result, target: float | None) -> Ratio:
    return Ratio(
        work=stage.name,
        against=against,
        target=target,
        ours=ours["seconds"].tolist(),
        theirs=theirs["seconds"].tolist(),
        check=stage.compared(ours, theirs),
    )


def _probabilities(stage: Stage, plain: Result) -> Ratio:
    """The reference fits a sigmoid to the scores of five folds, each trained from nothing."""
    (rows, targets, test_rows, test_targets), folds = stage.data, np.load(stage.folder / "folds.npy")
    ours, scores = (
        stage.run(OURS, threads=2, probabilities=True, calibration="sigmoid"),
        np.empty((folds.size, 1)),
    )
    options = {**vars(stage.machine), "scale": "none", "probabilities": False}
    for fold in range(5):
        scores[folds == fold] = train(rows[folds != fold], targets[folds != fold], **options).scores(
            rows[folds == fold]
        )
    curve = LogisticRegression(C=np.inf).fit(scores, targets)
    reference = curve.predict_proba(train(rows, targets, **options).scores(test_rows))
    own, full = (log_loss(test_targets, one, labels=[0, 1]) for one in (ours["probabilities"], reference))
    return Ratio(
        work=f"{stage.name}, with probabilities",
        against="without",
        target=1 / 3,
        ours=ours["seconds"].tolist(),
        theirs=plain["seconds"].tolist(),
        check=f"log loss {own:.4f}; five full folds {full:.4f}",
    )
