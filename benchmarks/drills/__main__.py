"""Run the drills: `python -m benchmarks.drills [NAME ...]`. Linux only; the exit status is 1 if one fails."""

import argparse
import subprocess
import sys
from collections.abc import Callable

from benchmarks.drills import garbage, load, processes, rollouts, unkind
from benchmarks.drills.harness import Outcome
from benchmarks.machine import describe_machine
from benchmarks.peers import CHECKOUT


def _publishing() -> Outcome:
    """Killed trainers, a full disk and eight at once are quick, so the tests hold their full versions."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/store"],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        check=False,
    )
    return Outcome(done.returncode == 0, (done.stdout or done.stderr).strip().splitlines()[-1])


def main() -> None:
    drills: dict[str, Callable[[], Outcome]] = {
        "swaps": rollouts.swaps,
        "publishing": _publishing,
        "sigterm": processes.sigterm,
        "worker-killed": processes.worker_killed,
        "overload": load.overload,
        "small-beside-large": load.small_beside_large,
        "unkind-callers": unkind.unkind_callers,
        "malformed-requests": garbage.malformed_requests,
        "damaged-models": garbage.damaged_models,
        "drift": rollouts.drift,
        "endurance": load.endurance,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drills", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(drills)}")
    names = parser.parse_args().names or list(drills)
    if unknown := set(names) - drills.keys():
        parser.error(f"there is no drill {min(unknown)}; choose from {', '.join(drills)}")
    print(f"{describe_machine()}\n\n| Drill | Result | Figures |\n|---|---|---|")
    passed = True
    for name in names:
        outcome = drills[name]()
        print(f"| {name} | {'passed' if outcome.passed else 'FAILED'} | {outcome.figures} |", flush=True)
        passed &= outcome.passed
    sys.exit(not passed)


if __name__ == "__main__":
    main()
