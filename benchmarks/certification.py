"""How often certified bounds break their target, and more: `python -m benchmarks.certification`."""

import argparse
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.svm import SVC

from benchmarks.peers import CHECKOUT
from svmcore.base.arrays import Array, Csr, with_width
from svmcore.data.formats.libsvm import read_libsvm
from svmcore.training.answers.certification import Scored, certify
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.options import AnswerOptions, TrainOptions
from svmcore.training.targets import encode_targets
from svmcore.training.train import train
from svmserve.cli.render.guarantee import print_guarantee

_TRAINING_ROWS, _TEST_ROWS, _CHOOSING_ROWS, _DRAWS = 10_000, 6_500, 26_000, (400, 4000)
_YES_TARGET, _NO_TARGET = 0.2, 0.05
_PEER_ROWS = 6_000


def _read(folder: Path, name: str) -> tuple[Csr, Array, int]:
    """The training and the test file end to end, and the length of the first."""
    first, second = (read_libsvm(str(folder / f"{name}{ending}")) for ending in (".xz", ".t.xz"))
    rows = sparse.vstack([first.rows, with_width(second.rows, first.rows.shape[1])], format="csr")
    return rows, np.concatenate([first.labels, second.labels]), len(first.labels)


def _draws(folder: Path) -> None:
    """The rows that the machine did not train on are the population, so a bound's true error is known."""
    rows, labels, _ = _read(folder, "a9a")
    options = TrainOptions(gamma=0.05, scale="none", probabilities=False)
    model = train(rows[:_TRAINING_ROWS], labels[:_TRAINING_ROWS], options)
    targets = encode_targets(labels[_TRAINING_ROWS:].tolist(), None)
    population = Scored.of(HeldOut(model.scores(rows[_TRAINING_ROWS:])), targets, model.spec)
    rng, size = np.random.default_rng(0), len(population.scores)
    asked, found = AnswerOptions(max_error_yes=_YES_TARGET, max_error_no=_NO_TARGET), []
    for _ in range(max(_DRAWS)):
        choosing, testing = (
            population.take(rng.integers(size, size=n)) for n in (_CHOOSING_ROWS, _TEST_ROWS)
        )
        bounds = certify(choosing, testing, asked)[0][0].bounds()
        found.append((bounds.yes_above, -bounds.no_below))
    for count in _DRAWS:  # The longer run tells a broken promise from bad luck.
        _report_draws(population, np.array(found[:count]))


def _report_draws(population: Scored, found: Array) -> None:
    print(f"a9a, {len(found):,} draws of {_TEST_ROWS:,} test rows")
    sides, size = (("yes", 1.0, _YES_TARGET), ("no", -1.0, _NO_TARGET)), len(population.scores)
    broken = []
    for (answer, sign, target), strengths in zip(sides, found.T, strict=True):
        side = population.side(0, sign)
        answered, wrong = side.counts(strengths)
        most, most_wrong = side.counts(side.strengths[side.strengths > 0])
        broken.append(wrong > target * answered)
        print(
            f"{answer}, target {target:.0%}: broken in {broken[-1].mean():.2%} of draws, "
            f"{answered.mean() / size:.1%} of rows answered; "
            f"the best bound in hindsight answers {most[most_wrong <= target * most].max() / size:.1%}"
        )
    print(f"either is broken in {np.any(broken, axis=0).mean():.2%} of draws; the confidence allows 5%")


def _rare_class(folder: Path) -> None:
    rows, labels, split = _read(folder, "w8a")
    options = TrainOptions(c=8.0, gamma=0.05, scale="none", max_error=0.05, probabilities=False)
    model = train(rows[:split], labels[:split], options)
    bounds, scores = model.spec.bounds[0].bounds(), model.scores(rows[split:])[:, 0]
    print(f"w8a: yes above {bounds.yes_above:g}, no below {bounds.no_below:g}")
    print_guarantee(model.spec)
    positive = labels[split:] == "1"
    for answer, wrong in (
        ("yes", ~positive[scores > bounds.yes_above]),
        ("no", positive[scores < bounds.no_below]),
    ):
        print(f"test file: {wrong.sum():,} of {wrong.size:,} {answer} answers are wrong")


def _log_loss(folder: Path) -> None:
    rows, labels, split = _read(folder, "a9a")
    positive = labels == "1"
    for count in _PEER_ROWS, split:
        model = train(rows[:count], labels[:count], TrainOptions(gamma=0.05, scale="none"))
        loss = log_loss(positive[split:], model.predict(rows[split:]).probabilities)
        print(f"a9a, {count:,} rows: test log loss {loss:.4f} ({model.spec.calibration[0].kind})")
    peer = CalibratedClassifierCV(SVC(gamma=0.05), method="sigmoid")
    peer.fit(rows[:_PEER_ROWS].toarray(), positive[:_PEER_ROWS])
    loss = log_loss(positive[split:], peer.predict_proba(rows[split:].toarray()))
    print(f"a9a, {_PEER_ROWS:,} rows: test log loss {loss:.4f} (scikit-learn's CalibratedClassifierCV)")


def _intervals(folder: Path) -> None:
    data = read_libsvm(str(folder / "cadata.xz"))
    values = data.labels.astype(np.float64)
    tested = np.arange(values.size) % 5 == 0
    for name, options in (
        ("defaults", TrainOptions()),
        ("C = 4, gamma = 4", TrainOptions(c=4, gamma=4, scale="minmax")),
    ):
        model = train(data.rows[~tested], values[~tested], options)
        answers, truth = model.predict(data.rows[tested]), values[tested]
        assert answers.values is not None
        assert answers.lower is not None
        assert answers.upper is not None
        covered = (answers.lower <= truth) & (truth <= answers.upper)
        fifths = ", ".join(
            f"{part.mean():.1%}" for part in np.array_split(covered[answers.values.argsort()], 5)
        )
        print(
            f"cadata, {name}: RMSE {np.sqrt(np.mean((answers.values - truth) ** 2)):,.0f}, "
            f"90% intervals cover {covered.mean():.1%} (by fifth of the prediction: {fifths}), "
            f"mean width {np.mean(answers.upper - answers.lower):,.0f}, machines {len(model.spec.biases)}"
        )


_PARTS = {"draws": _draws, "rare-class": _rare_class, "log-loss": _log_loss, "intervals": _intervals}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=CHECKOUT.parent / "shared" / "data" / "libsvm")
    parser.add_argument("--only", choices=_PARTS, action="append", help="Run this part; repeat it.")
    arguments = parser.parse_args()
    for name in arguments.only or _PARTS:
        _PARTS[name](arguments.data)
        print(flush=True)


if __name__ == "__main__":
    main()
