"""Time training, scoring and serving beside their peers, and print the tables of docs/performance.md."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.bench import Bench, Findings, Ratio
from benchmarks.machine import describe_machine
from benchmarks.peers import CHECKOUT
from benchmarks.plot import plot_ratios
from benchmarks.scoring.sections import scoring
from benchmarks.serving.decision_log import decision_log
from benchmarks.serving.memory import memory
from benchmarks.serving.sections import capacity, serving
from benchmarks.serving.texts import texts
from benchmarks.training import sections as training
from benchmarks.training.estimators import estimators
from benchmarks.training.large import large
from benchmarks.training.suite import PROBLEMS
from svmcore.errors import SvmError

SECTIONS: dict[str, Callable[[Bench], Findings]] = {
    "suite": training.suite,
    "libsvm": training.libsvm,
    "others": training.others,
    "costs": training.costs,
    "large": large,
    "estimators": estimators,
    "scoring": scoring,
    "serving": serving,
    "texts": texts,
    "capacity": capacity,
    "memory": memory,
    "log": decision_log,
}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text!r}; use a whole number above 0")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="default: all")
    add("--sets", nargs="+", choices=PROBLEMS, default=[], help="default: all")
    add("--repeats", type=_positive, default=3, help="runs of each measurement")
    add("--patience", type=_positive, default=12, help="seconds after which a tool repeats a fit no more")
    add("--limit", type=_positive, default=270, help="seconds after which a peer's fit is stopped")
    add("--rows", type=_positive, help="sample this many rows of each file, for a quick trial")
    add(
        "--data",
        type=Path,
        default=CHECKOUT.parent / "shared/data",
        help="has libsvm/, reuters21578/, intents/",
    )
    add("--peer-env", type=Path, help="a virtual environment that has the peers; default: make .venv-peers")
    add("--plots", type=Path, help="draw performance.svg and growth.svg in this folder")
    return parser.parse_args()


def main() -> None:
    settings = vars(_parse())
    sections = settings.pop("sections")
    bench, ratios = Bench(**settings), list[Ratio]()
    print(describe_machine() + (f"; samples of {bench.rows:,} rows, not the full sets" if bench.rows else ""))
    for name in sections:
        findings = SECTIONS[name](bench)
        print(f"\n## {name}\n\n{findings.render()}", flush=True)
        ratios += findings.ratios
    if bench.plots and ratios:
        plot_ratios(ratios, bench.plots / "performance.svg")


if __name__ == "__main__":
    try:
        main()
    except SvmError as error:
        sys.exit(str(error))
