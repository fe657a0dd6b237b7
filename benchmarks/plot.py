"""The ratios that have a target, as bars."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.bench import Ratio


def plot(ratios: Sequence[Ratio], path: Path) -> None:
    shown = [(one, one.target) for one in reversed(ratios) if one.target is not None]
    figure = Figure(figsize=(9, 1.0 + 0.22 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for at, (one, target) in enumerate(shown):
        colour = "#2a7ab0" if one.value >= target else "#d9822b"
        axes.barh(at, one.value - 1.0, 0.7, left=1.0, color=colour)
        axes.plot(one.spread, (at, at), color="#555555", linewidth=1)
        axes.plot(target, at, "k|", markersize=11, markeredgewidth=2)
    axes.set_yticks(range(len(shown)), [f"{one.work} / {one.against}" for one, _ in shown], fontsize=8)
    axes.set(xscale="log", ylim=(-1, len(shown)))
    axes.set_xlabel("Their time over ours. A tick is the target; orange misses it.")
    axes.xaxis.set_major_formatter("{x:g}")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "svmserve"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
