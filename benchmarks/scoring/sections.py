"""The benchmark's section on scoring."""

from functools import partial
from statistics import median

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.bench import Bench, Findings, Ratio
from benchmarks.scoring.timing import seconds_per_row, singly
from benchmarks.training.measure import Stage, staged
from benchmarks.training.suite import SUITE
from svmcore.api import train
from svmcore.base.arrays import FloatArray

_TRAINING_ROWS = {"ijcnn1": 50_000, "a9a": 10_000, "mnist-odd": 4000}


def scoring(bench: Bench) -> Findings:
    by_set = []
    for name in bench.chosen(_TRAINING_ROWS):
        data = SUITE[name].load(bench.data, bench.rows or _TRAINING_ROWS[name])
        with staged(bench, name, SUITE[name].machine, data) as stage, threadpool_limits(1):
            by_set.append(_ratios(stage))
    return Findings(ratios=[ratio for kind in zip(*by_set, strict=True) for ratio in kind])


def _ratios(stage: Stage) -> list[Ratio]:
    """Ours is a default model, so it also gives probabilities and looks for unfamiliar rows."""
    (rows, targets, test, _), machine, repeats = stage.data, stage.machine, stage.bench.repeats
    job = {"folder": str(stage.folder), "c": machine.c, "gamma": machine.gamma, "repeats": repeats}
    stage.bench.run("ONNX Runtime", "benchmarks.scoring.peer", job)
    with np.load(stage.folder / "result.npz") as saved:
        peer = {name: array.tolist() for name, array in saved.items()}
    model = train(rows, targets, c=machine.c, gamma=machine.gamma, scale="none", t=0.5)
    rounded, vectors = model.in_float32(), sparse.csr_array(model.support_vectors).toarray()
    name = "{} ({:,} by {})".format(stage.name, *vectors.shape)
    exact, rough = model.predict(test), rounded.predict(test)
    equal = np.mean((exact.decisions == rough.decisions) & (exact.labels == rough.labels))
    batch = seconds_per_row(model.predict, [test], repeats)
    in_batches = partial(Ratio, work=f"{name}, batch", ours=batch)
    return [
        Ratio(
            work=f"{name}, one row",
            against="ONNX Runtime",
            ours=seconds_per_row(model.predict, singly(test), repeats),
            theirs=peer["onnx_row"],
        ),
        in_batches(
            against="scikit-learn",
            theirs=peer["libsvm_batch"],
            check=f"scores within {np.abs(exact.scores - np.array(peer['scores'])).max():.0e}",
        ),
        in_batches(against="bare GEMM", theirs=_gemm(test, vectors, repeats)),
        Ratio(
            work=f"{name}, batch in float32",
            against="ONNX Runtime",
            ours=seconds_per_row(rounded.predict, [test], repeats),
            theirs=peer["onnx_batch"],
            check=f"{equal:.2%} of decisions as in float64",
        ),
    ]


def _gemm(rows: FloatArray, vectors: FloatArray, repeats: int) -> list[float]:
    """NumPy's float64 product alone, at its best height of block."""
    runs = []
    for height in {min(height, len(rows)) for height in (32, 128, 1024)}:
        product = partial(
            lambda out, block: np.matmul(block, vectors.T, out=out), np.empty((height, len(vectors)))
        )
        runs.append(seconds_per_row(product, [rows[:height]], repeats))
    return min(runs, key=median)
