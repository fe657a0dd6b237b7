"""Time RBF fits beside scikit-learn (LIBSVM) and sklearnex, and compare their solutions."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.machine import describe_machine
from benchmarks.peers import CHECKOUT, peer_python
from benchmarks.training.fit import OURS, TOOLS
from benchmarks.training.measure import Measurement, measure
from benchmarks.training.report import render, speedups
from benchmarks.training.suite import BINARY, SUITE
from svmcore.errors import SvmError
from svmcore.training.options import TrainOptions

_PRIMING_ROWS = 2000


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text!r}; use a whole number above 0")
    return int(text)


def _parse() -> argparse.Namespace:
    peers = [tool for tool in TOOLS if tool != OURS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    add = parser.add_argument
    add("--sets", nargs="+", choices=SUITE, default=list(BINARY), help="default: the binary sets")
    add("--peers", nargs="*", choices=peers, default=peers, help="default: all; give none to run ours alone")
    add("--repeats", type=_positive, default=1, help="fits per tool and set; the median is reported")
    add("--rows", type=_positive, help="sample this many rows of each file, for a quick trial")
    add("--cache-mib", type=_positive, default=TrainOptions().cache_mib, help="every tool's kernel cache")
    add("--data", type=Path, default=CHECKOUT.parent / "shared/data/libsvm", help="the data sets' folder")
    add("--peer-env", type=Path, help="a virtual environment that has the peers; default: make .venv-peers")
    add("--json", action="store_true", help="print one JSON object, with every run, in place of the tables")
    arguments = parser.parse_args()
    files = {file for name in arguments.sets for file in (SUITE[name].train_file, SUITE[name].test_file)}
    if missing := sorted(file for file in files if not (arguments.data / file).is_file()):
        parser.error(f"{arguments.data} lacks {', '.join(missing)}; see docs/benchmarks.md, and use --data")
    return arguments


def main() -> None:
    arguments = _parse()
    machine, ours = describe_machine(), {OURS: Path(sys.executable)}
    peers = dict.fromkeys(arguments.peers, peer_python(arguments.peer_env)) if arguments.peers else {}
    results: dict[str, dict[str, Measurement]] = {}
    try:
        for name in arguments.sets:
            problem = SUITE[name]
            arrays = problem.load(arguments.data, arguments.rows)
            if not results:
                print("Filling Numba's cache, so that the compiler's memory is not counted", file=sys.stderr)
                step = max(1, len(arrays["train_rows"]) // _PRIMING_ROWS)
                measure(
                    problem,
                    {key: array[::step] for key, array in arrays.items()},
                    ours,
                    1,
                    arguments.cache_mib,
                )
            print("{}: {:,} rows by {:,} features".format(name, *arrays["train_rows"].shape), file=sys.stderr)
            results[name] = measure(problem, arrays, ours | peers, arguments.repeats, arguments.cache_mib)
    finally:
        if results:  # A failure or Ctrl-C late in a long run does not lose the finished sets.
            _print(results, machine, arguments)


def _print(results: dict[str, dict[str, Measurement]], machine: str, arguments: argparse.Namespace) -> None:
    if arguments.json:
        settings = {"machine": machine, "rows": arguments.rows, "cache_mib": arguments.cache_mib}
        print(json.dumps({**settings, "sets": results, "speedups": speedups(results)}, default=asdict))
        return
    releases = dict.fromkeys(one.release for tools in results.values() for one in tools.values())
    sample = f"; samples of {arguments.rows:,} rows, not the full sets" if arguments.rows else ""
    print(f"{machine}; {', '.join(releases)}; kernel cache {arguments.cache_mib} MiB{sample}\n")
    print(render(results))


if __name__ == "__main__":
    try:
        main()
    except SvmError as error:
        sys.exit(str(error))
