"""Fuzz the parsers, one after another. Linux only; the exit status is 1 if there is a fault."""

import argparse
import faulthandler
import gc
import os
import random
import resource
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.fuzz.harness import Fuzzer
from benchmarks.fuzz.mutations import pattern_of
from benchmarks.peers import CHECKOUT

_KEPT = CHECKOUT / "build" / "fuzz"
_MOST_SECONDS, _MOST_BYTES = 5.0, 2**31
_WARM_UP_INPUTS = 150
_STUCK_SECONDS = 600


def _cap_memory() -> None:
    """To `_MOST_BYTES` more than is mapped now."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + _MOST_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))


def main() -> None:
    # Numba reads these on import. A read out of bounds is then an IndexError.
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    os.environ.setdefault("NUMBA_CACHE_DIR", str(_KEPT / "compiled"))
    from benchmarks.fuzz.parsers import PARSERS

    command = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    command.add_argument("--seconds", type=float, default=20.0, help="for each parser; default: 20")
    command.add_argument("--only", action="append", choices=PARSERS, help="repeat it for others")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument(
        "--patterns", action="store_true", help="first stretch each parser's listed patterns"
    )
    options, sound = command.parse_args(), True
    faulthandler.enable()
    for name in options.only or PARSERS:
        # The cap on an input's time cannot stop compiled code.
        faulthandler.dump_traceback_later(options.seconds + _STUCK_SECONDS, exit=True)
        with (
            tempfile.TemporaryDirectory(prefix="svmserve-fuzz-") as folder,
            closing(PARSERS[name](Path(folder))) as parser,
        ):
            rng = random.Random(0)
            _cap_memory()
            for _ in range(_WARM_UP_INPUTS):  # Imports and compilation are no input's fault.
                Fuzzer(parser, most_seconds=0).attempt(parser.generate(rng))
            gc.freeze()  # Or a full collection would pass for a slow input.
            fuzzer = Fuzzer(parser, _MOST_SECONDS)
            for pattern in parser.patterns if options.patterns else ():
                fuzzer.stretch(pattern_of(pattern))
            tally = fuzzer.run(options.seed, options.seconds)
        counts = f"{tally.read:,} read, {tally.refused:,} refused, {tally.patterns:,} patterns stretched"
        print(f"{name}: {counts}, {len(tally.faults)} faults", flush=True)
        for number, (fault, (content, detail)) in enumerate(tally.faults.items(), 1):
            _KEPT.mkdir(parents=True, exist_ok=True)
            (kept := _KEPT / f"{name}-{number}").write_bytes(content)
            print(f"  {kept.relative_to(CHECKOUT)}: {fault} {detail!a}", flush=True)
        sound &= not tally.faults
    sys.exit(not sound)


if __name__ == "__main__":
    main()
