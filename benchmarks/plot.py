"""The pictures of docs/performance.md."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.bench import Ratio

_BLUE, _ORANGE = "#2a7ab0", "#d9822b"


def plot_ratios(ratios: Sequence[Ratio], path: Path) -> None:
    shown = ratios[::-1]
    figure = Figure(figsize=(9, 1.0 + 0.22 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for at, one in enumerate(shown):
        axes.barh(at, one.value - 1.0, 0.7, left=1.0, color=_BLUE if one.value >= 1.0 else _ORANGE)
        axes.plot(one.spread, (at, at), color="#555555", linewidth=1)
    axes.set_yticks(
        range(len(shown)), [f"{one.work} / {one.against}".replace("`", "") for one in shown], fontsize=8
    )
    axes.set(xscale="log", ylim=(-1, len(shown)), xlabel="Their time over ours")
    axes.xaxis.set_major_formatter("{x:g}")
    save(figure, path)


def plot_growth(
    rows: Sequence[int], seconds: Sequence[float], mebibytes: Sequence[float], path: Path
) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for at, (values, name) in enumerate(((seconds, "seconds to fit"), (mebibytes, "MiB beyond the data"))):
        axes = figure.add_subplot(1, 2, at + 1)
        axes.plot(rows, values, marker="o", color=_BLUE)
        axes.set(xlabel="rows of covtype", ylabel=name, xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_formatter("{x:,.0f}")
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "svmserve"}):
        figure.savefig(path, metadata={"Date": None})
