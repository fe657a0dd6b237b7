"""What a measurement ran on, and what it used. Peers import this, so it needs only the standard library."""

import os
import platform
import resource
import sys
from pathlib import Path


def describe_machine() -> str:
    if sys.platform == "linux":
        processor = _proc_field("cpuinfo", "model name") or platform.machine()
        cores = len(os.sched_getaffinity(0))
    else:
        processor, cores = platform.machine(), os.cpu_count()
    return f"{processor}, {cores} cores, load average {os.getloadavg()[0]:.1f} at the start"


def peak_mib() -> float:
    """The most memory that this process has had resident."""
    if sys.platform == "linux":  # There, ru_maxrss starts from the parent's size.
        return int(_proc_field("self/status", "VmHWM").split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _proc_field(file: str, key: str) -> str:
    lines = Path("/proc", file).read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")
