"""Which of a name's versions to load, to keep and to answer with. Pure: no files, threads or clocks."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from heapq import nlargest

from svmcore.store.reference import DEFAULT_ALIAS, default_version
from svmserve.server.registry.sources import Pointers

BARE = ""
"""In place of an alias: the name alone."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    present: Set[int]
    """The versions in the repository."""
    pointers: Pointers | None
    """None if they have never been readable."""
    loaded: Set[int] = frozenset()
    failed: Set[int] = frozenset()
    changed: Set[int] = frozenset()
    """Loaded or failed, but their files have changed since."""
    demanded: Set[int] = frozenset()
    """Asked for by number lately."""
    answering: Mapping[str, int] = field(default_factory=dict)
    """The version that has answered for each alias until now."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadPlan:
    load: list[int]
    """The most urgent first."""
    keep: Set[int]
    answering: Mapping[str, int]


def plan(now: Situation, keep_versions: int) -> LoadPlan:
    """Nothing that answers is unloaded before what replaces it is loaded."""
    pointers = now.pointers or Pointers()
    named = [*filter(None, [pointers.aliases.get(DEFAULT_ALIAS)]), *pointers.versions]
    # Failed versions do not count as recent, or a run of them would push out the last good one.
    recent = nlargest(keep_versions, now.present - (now.failed - now.loaded))
    untried = now.present - now.loaded - now.failed
    load = [version for version in (*named, *recent) if version in untried]
    load += sorted(now.changed & now.present, reverse=True)
    answering, current = _answering(now), now.loaded & now.present
    keep = {*named, *answering.values(), *nlargest(keep_versions, current), *(now.demanded & current)}
    return LoadPlan(load=list(dict.fromkeys(load)), keep=now.loaded & keep, answering=answering)


def _answering(now: Situation) -> dict[str, int]:
    """An alias moves once its version is loaded. Until then, only the version that it had stands in."""
    if now.pointers is None:  # `stable` may be set, so the newest version may be one that nobody approved.
        return {}
    before = dict(now.answering)
    if BARE in before:
        before.setdefault(DEFAULT_ALIAS, before[BARE])
    aliases = now.pointers.aliases
    wanted = {**aliases, BARE: default_version(aliases, now.loaded & now.present)}
    chosen = {
        alias: version if version in now.loaded else before.get(alias) for alias, version in wanted.items()
    }
    return {alias: version for alias, version in chosen.items() if version is not None}
