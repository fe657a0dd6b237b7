"""Runs as each Python in the image starts. It points Numba at the code compiled ahead for this kind of CPU.

Left alone, Numba compiles for the exact CPU model, so what the builder compiled would serve no other.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH103, PTH112, PTH123, PTH211
import os
import sys

LEVELS = {
    "x86-64-v4": "avx2 bmi1 bmi2 f16c fma movbe abm avx512f avx512bw avx512cd avx512dq avx512vl",
    "x86-64-v3": "avx2 bmi1 bmi2 f16c fma movbe abm",
    "generic": "",
}
"""LLVM's names, best first, with the flags that each needs."""
COMPILED = f"{sys.prefix}/compiled"


def target(level: str) -> dict[str, str]:
    return {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": "+avx512f" if "avx512f" in LEVELS[level] else ""}


def best_level(cpuinfo: str) -> str:
    flags = set(next((line for line in cpuinfo.splitlines() if line.startswith("flags")), "").split())
    return next(level for level, needed in LEVELS.items() if flags >= set(needed.split()))


def _writable_view(level: str) -> str:
    """Numba refuses a cache that it cannot write to, so it gets a folder of links to the image's own."""
    view = f"{os.environ.get('TMPDIR', '/tmp')}/svmserve-compiled-{os.getuid()}-{level}"
    for folder, _, files in os.walk(source := f"{COMPILED}/{level}"):
        os.makedirs(inside := view + folder.removeprefix(source), mode=0o700, exist_ok=True)
        for file in files:
            try:
                os.symlink(f"{folder}/{file}", f"{inside}/{file}")
            except FileExistsError:
                continue
    return view


def _stop(message: str) -> None:
    """An exception here would read as a fault of Python itself."""
    print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(2)


def _choose() -> None:
    with open("/proc/cpuinfo") as file:
        level = os.environ.get("SVMSERVE_CPU_LEVEL") or best_level(file.read())
    if level not in LEVELS:
        _stop(f"SVMSERVE_CPU_LEVEL: got {level!r}; use one of {', '.join(LEVELS)}")
    try:
        os.environ.update(target(level), NUMBA_CACHE_DIR=_writable_view(level))
    except OSError as error:
        _stop(f"{error.filename}: {error.strerror}; mount a writable /tmp, or set TMPDIR")


if "NUMBA_CPU_NAME" not in os.environ and os.path.isdir(COMPILED):
    _choose()
