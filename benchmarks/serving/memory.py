"""What a large model adds to a server's memory, with one worker and with two. It needs Linux."""

from contextlib import suppress
from pathlib import Path

from benchmarks.bench import Bench, Findings
from benchmarks.drills.harness import NAME, Served, SteadyLoad, marked_model, serving
from svmcore.model.model import Model

_SUPPORT_VECTORS, _MIB = 200_000, 2**20


def memory(bench: Bench) -> Findings:
    """Each figure is less that of the same server with a tiny model."""
    model = marked_model(1, bench.rows or _SUPPORT_VECTORS)
    size = sum(array.nbytes for array in model.arrays.values())
    figures = []
    _measured(model, 1)  # A first start compiles, which takes memory of its own.
    for workers in (1, 2):
        large, tiny = (_measured(one, workers) for one in (model, marked_model(1, 100)))
        held, peak = (ours - base for ours, base in zip(large, tiny, strict=True))
        figures.append(
            {
                "Model": f"{size / _MIB:,.0f} MiB",
                "Workers": str(workers),
                "All workers hold": f"{held / _MIB:,.0f} MiB",
                "In models": f"{held / size:.2f}",
                "A worker's peak (RSS)": f"{peak / _MIB:,.0f} MiB",
            }
        )
    return Findings(figures=figures)


def _measured(model: Model, workers: int) -> tuple[int, int]:
    with serving(model, workers=workers) as served:
        with SteadyLoad(served, callers=8) as load:
            pass
        if set(load.statuses()) != {"OK"}:
            raise RuntimeError(f"{NAME} was not served: {load.statuses()}")
        return held_bytes(served), max(_bytes(worker, "status", "VmHWM") for worker in _workers(served))


def held_bytes(served: Served) -> int:
    """By all workers, with a page that they share counted once, and without the programs' files."""
    return sum(map(private_bytes, _workers(served))) + sum(shared_files(served).values())


def private_bytes(worker: int) -> int:
    return _bytes(worker, "status", "RssAnon")


def shared_files(served: Served) -> dict[int, int]:
    """The size of each file in memory that a worker holds, by inode. Pages that none has touched count."""
    links = (link for worker in _workers(served) for link in Path(f"/proc/{worker}/fd").glob("*"))
    found = {}
    for link in links:
        with suppress(FileNotFoundError):
            if link.readlink().name.startswith("memfd:svmserve"):
                status = link.stat()
                found[status.st_ino] = status.st_size
    return found


def _workers(served: Served) -> list[int]:
    return [pid for pid in served.worker_ids() or [served.process.pid] if Path(f"/proc/{pid}").exists()]


def _bytes(pid: int, file: str, field: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
