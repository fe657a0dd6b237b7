"""One set of metrics from several workers. A counter never falls, not even when a worker dies."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from time import monotonic
from typing import TypeAlias

from prometheus_client import Metric

_Series: TypeAlias = tuple[str, str, tuple[tuple[str, str], ...]]
"""A family's name, a sample's name, and its labels."""

_CUMULATIVE = ("counter", "histogram")
# Other gauges describe the same thing in every worker, so the largest stands for them all.
_GAUGE_RULES: dict[str, Callable[[list[float]], float]] = {
    "process_resident_memory_bytes": sum,
    "process_virtual_memory_bytes": sum,
    "process_open_fds": sum,
    "process_start_time_seconds": min,
    "svmserve_open_streams": sum,
    "svmserve_workers": sum,
    "svmserve_repository_up": min,
    "svmserve_ready": min,
}
_FORGET_SECONDS = 600.0


class Totals:
    def __init__(self) -> None:
        self._families: dict[str, tuple[str, str]] = {}
        self._latest: dict[Hashable, dict[_Series, float]] = {}
        self._carried: dict[_Series, float] = {}
        """What was counted by workers that have died, or that have dropped the series."""
        self._last_seen: dict[_Series, float] = {}

    def update(self, worker: Hashable, families: Iterable[Metric]) -> None:
        """Take a worker's current values. Giving none says that it has gone."""
        current: dict[_Series, float] = {}
        for family in families:
            self._families[family.name] = family.documentation, family.type
            current |= {(family.name, s.name, tuple(s.labels.items())): s.value for s in family.samples}
        earlier = self._latest.pop(worker, {})
        for series in earlier.keys() - current.keys():
            if self._families[series[0]][1] in _CUMULATIVE:
                self._carried[series] = self._carried.get(series, 0.0) + earlier[series]
        if current:
            self._latest[worker] = current
        now = monotonic()
        self._last_seen |= dict.fromkeys(current, now)
        for series in [series for series, seen in self._last_seen.items() if now - seen > _FORGET_SECONDS]:
            del self._last_seen[series]
            self._carried.pop(series, None)

    def loaded(self) -> set[tuple[str, str]]:
        """The labels `model` and `version` of each version that some worker has loaded."""
        every = (series for latest in self._latest.values() for series in latest)
        described = (dict(labels) for name, _, labels in every if name == "svmserve_model_info")
        return {(labels["model"], labels["version"]) for labels in described}

    def collect(self) -> Iterator[Metric]:
        merged = {name: Metric(name, *described) for name, described in self._families.items()}
        for series in self._last_seen:  # In the order first seen, which keeps buckets rising.
            name, sample, labels = series
            sources = (*self._latest.values(), self._carried)
            if values := [source[series] for source in sources if series in source]:
                rule = sum if merged[name].type in _CUMULATIVE else _GAUGE_RULES.get(name, max)
                merged[name].add_sample(sample, dict(labels), rule(values))
        return iter(merged.values())
