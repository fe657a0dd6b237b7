"""The suite's results as Markdown tables."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import TypeAlias

from benchmarks.training.fit import OURS
from benchmarks.training.measure import Measurement

Results: TypeAlias = Mapping[str, Mapping[str, Measurement]]
"""By set, then tool."""

_BEST_INTEL = "sklearnex, better precision"


def speedups(results: Results) -> dict[str, dict[str, float]]:
    """A peer's median time over ours, by peer and then set."""
    ratios: dict[str, dict[str, float]] = {}
    for name, tools in results.items():
        seconds = {tool: one.median_seconds for tool, one in tools.items()}
        ours = seconds.pop(OURS)
        if len(intel := [value for tool, value in seconds.items() if tool.startswith("sklearnex")]) > 1:
            seconds[_BEST_INTEL] = min(intel)
        for peer, value in seconds.items():
            ratios.setdefault(peer, {})[name] = value / ours
    return ratios


def render(results: Results) -> str:
    header = [
        "Set",
        "Tool",
        "Seconds",
        "Range",
        "Objective",
        "Gap to LIBSVM",
        "Labels as LIBSVM",
        "Accuracy",
        "Peak MiB",
    ]
    rows = [[name, tool, *_cells(one)] for name, tools in results.items() for tool, one in tools.items()]
    tables = [_table(header, rows)]
    if ratios := speedups(results):
        rows = [[name, *(f"{by_set[name]:.2f}" for by_set in ratios.values())] for name in results]
        rows.append(
            ["geometric mean", *(f"{geometric_mean(by_set.values()):.2f}" for by_set in ratios.values())]
        )
        tables.append(_table(["Times as fast as", *ratios], rows))
    return "\n\n".join(tables)


def _cells(one: Measurement) -> list[str]:
    spread = f"{min(one.seconds):.3f} to {max(one.seconds):.3f}" if len(one.seconds) > 1 else ""
    figures = [
        (one.objective, ".3f"),
        (one.objective_gap, "+.1e"),
        (one.agreement, ".3%"),
        (one.accuracy, ".3%"),
        (one.peak_mib, ".0f"),
    ]
    return [
        f"{one.median_seconds:.3f}",
        spread,
        *("" if value is None else format(value, form) for value, form in figures),
    ]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
