"""The benchmark's sections on training."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks.bench import Bench, Findings, Ratio
from benchmarks.training.fit import LIBSVM, OURS
from benchmarks.training.measure import INTEL, Result, Stage, staged
from benchmarks.training.suite import GRID, KERNELS, LINEAR, NOISY, PROBLEMS, SUITE
from svmcore.api import train

_GUIDE_GRID = {"C": [2.0**at for at in range(-5, 16, 2)], "gamma": [2.0**at for at in range(-15, 4, 2)]}


def suite(bench: Bench) -> Findings:
    return _suite(bench, "sklearnex", INTEL)


def libsvm(bench: Bench) -> Findings:
    return _suite(bench, LIBSVM, (LIBSVM,))


def noisy(bench: Bench) -> Findings:
    return Findings(ratios=_ratios(bench, NOISY, "sklearnex", INTEL))


def _suite(bench: Bench, against: str, tools: tuple[str, ...]) -> Findings:
    ratios = _ratios(bench, SUITE, against, tools)
    return Findings(ratios=[*ratios, Ratio.mean_of(ratios, "geometric mean")] if ratios else [])


def _ratios(bench: Bench, names: Iterable[str], against: str, tools: tuple[str, ...]) -> list[Ratio]:
    ratios = []
    for name in bench.chosen(names):
        with _stage(bench, name) as stage:
            ratios.append(stage.ratio(stage.run(OURS), against, stage.fastest(tools)[1]))
    return ratios


def others(bench: Bench) -> Findings:
    ratios = []
    for name in bench.chosen(KERNELS | LINEAR | GRID):
        with _stage(bench, name) as stage:
            if name in GRID:
                # Equal rows would otherwise stay together, in other folds than the peer's.
                ours = stage.run(OURS, grid=_GUIDE_GRID, metric="accuracy", tune=True, repeats="draws")
                ratios.append(stage.ratio(ours, "GridSearchCV", stage.run("GridSearchCV", grid=_GUIDE_GRID)))
            elif name in LINEAR:
                ratios.append(stage.ratio(stage.run(OURS), "LIBLINEAR", stage.run("LIBLINEAR")))
            else:
                # On these RBF problems, scikit-learn takes over four times as long as sklearnex.
                peers = INTEL if stage.machine.kernel == "rbf" else (LIBSVM,)
                ratios.append(stage.ratio(stage.run(OURS), *stage.fastest(peers)))
    return Findings(ratios=ratios)


def costs(bench: Bench) -> Findings:
    """What a second thread gains, and what probabilities cost."""
    threads, probabilities = [], []
    for name in bench.chosen(("a9a", "ijcnn1", "w8a", "mnist-odd", "covtype", "noisy-60")):
        with _stage(bench, name) as stage:
            plain = stage.run(OURS, threads=2)
            ratio = stage.ratio(plain, "one thread", stage.run(OURS, threads=1))
            threads.append(replace(ratio, work=f"{name}, two threads"))
            probabilities.append(_probabilities(stage, plain))
    return Findings(ratios=threads + probabilities)


def _stage(bench: Bench, name: str) -> AbstractContextManager[Stage]:
    return staged(bench, name, PROBLEMS[name].machine, PROBLEMS[name].load(bench.data, bench.rows))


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
        ours=ours["seconds"].tolist(),
        theirs=plain["seconds"].tolist(),
        check=f"log loss {own:.4f}; five full folds {full:.4f}",
    )
