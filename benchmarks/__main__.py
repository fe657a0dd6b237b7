"""Measure speed and accuracy beside the peers, and print the tables of docs/performance.md."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.accuracy import sections as accuracy
from benchmarks.accuracy.sets import NAMES
from benchmarks.bench import Bench, Findings, Ratio, Target, render_targets
from benchmarks.machine import describe_machine
from benchmarks.peers import CHECKOUT
from benchmarks.plot import plot_ratios
from benchmarks.scoring.reasons import reasons
from benchmarks.scoring.sections import scoring
from benchmarks.serving.decision_log import decision_log
from benchmarks.serving.memory import memory
from benchmarks.serving.sections import capacity, serving
from benchmarks.serving.texts import texts
from benchmarks.training import sections as training
from benchmarks.training.cluster import cluster, rounds
from benchmarks.training.estimators import estimators
from benchmarks.training.large import large
from benchmarks.training.ridge import ridge
from benchmarks.training.suite import PROBLEMS
from svmcore.errors import SvmError

_SPEED: dict[str, Callable[[Bench], Findings]] = {
    "suite": training.suite,
    "noisy": training.noisy,
    "libsvm": training.libsvm,
    "others": training.others,
    "costs": training.costs,
    "ridge": ridge,
    "large": large,
    "cluster": cluster,
    "rounds": rounds,
    "estimators": estimators,
    "scoring": scoring,
    "reasons": reasons,
    "serving": serving,
    "texts": texts,
    "capacity": capacity,
    "memory": memory,
    "log": decision_log,
}
_ACCURACY: dict[str, Callable[[Bench], Findings]] = {
    "tables": accuracy.tables,
    "medium-tables": accuracy.medium_tables,
    "large-tables": accuracy.large_tables,
    "answered": accuracy.answered,
    "decision-costs": accuracy.decision_costs,
    "noise": accuracy.noise,
    "ngrams": accuracy.ngrams,
    "defaults": accuracy.defaults,
    "tuning": accuracy.tuning,
}
SECTIONS = _SPEED | _ACCURACY
_GROUPS = {"speed": list(_SPEED), "accuracy": list(_ACCURACY)}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text!r}; use a whole number above 0")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "--sections",
        nargs="+",
        choices=[*_GROUPS, *SECTIONS],
        default=list(_GROUPS),
        help="speed and accuracy each stand for several; default: all",
    )
    add("--sets", nargs="+", choices=dict.fromkeys([*PROBLEMS, *NAMES]), default=[], help="default: all")
    add("--repeats", type=_positive, default=3, help="runs of each measurement")
    add("--patience", type=_positive, default=12, help="seconds after which a tool repeats a fit no more")
    add("--limit", type=_positive, default=270, help="seconds after which a peer's fit is stopped")
    add("--rows", type=_positive, help="sample this many rows of each file, for a quick trial")
    add(
        "--data",
        type=Path,
        default=CHECKOUT.parent / "shared/data",
        help="has libsvm/, reuters21578/, intents/, tables/, csv/",
    )
    add("--peer-env", type=Path, help="a virtual environment that has the peers; default: make .venv-peers")
    add("--plots", type=Path, help="draw performance.svg, growth.svg and tables.svg in this folder")
    return parser.parse_args()


def main() -> None:
    settings = vars(_parse())
    sections = [name for given in settings.pop("sections") for name in _GROUPS.get(given, [given])]
    bench, ratios, targets = Bench(**settings), list[Ratio](), list[Target]()
    print(describe_machine() + (f"; samples of {bench.rows:,} rows, not the full sets" if bench.rows else ""))
    for name in sections:
        print(f"\n## {name}\n", flush=True)
        findings = SECTIONS[name](bench)
        if rendered := findings.render():
            print(rendered, flush=True)
        ratios += findings.ratios
        targets += findings.targets
    if targets:
        print(f"\n## targets\n\n{render_targets(targets)}")
    if bench.plots and ratios:
        plot_ratios(ratios, bench.plots / "performance.svg")


if __name__ == "__main__":
    try:
        main()
    except SvmError as error:
        sys.exit(str(error))
