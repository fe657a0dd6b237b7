"""Removing old versions. They are announced in aliases.json first, so that nothing comes to name them."""

from dataclasses import dataclass

from svmcore.errors import InvalidFieldError, RepositoryError
from svmcore.store.alias_editor import AliasEditor
from svmcore.store.aliases import AliasFile
from svmcore.store.reference import DEFAULT_ALIAS, default_version
from svmcore.store.version_checks import VersionChecks

_REMOVALS_PER_CHANGE = 100


@dataclass(frozen=True, slots=True)
class Pruned:
    removed: list[int]
    kept: dict[int, str]
    """Why each of the other versions stays."""
    leftovers: list[str]
    """What killed writers had left."""


def prune(editor: AliasEditor, checks: VersionChecks, keep: int, *, dry_run: bool) -> Pruned:
    if keep < 1:
        raise InvalidFieldError("keep", f"got {keep}", "use 1 or more")
    repository, name = editor.repository, editor.name
    kept: dict[int, str] = {}
    removed: list[int] = []

    def announce(file: AliasFile, versions: list[int]) -> AliasFile:
        nonlocal kept, removed
        kept = _needed(checks, file, versions, keep)
        removed = [version for version in versions if version not in kept]
        fresh = sorted(set(removed) - set(file.pruning))
        for at in range(0, len(fresh), _REMOVALS_PER_CHANGE):
            editor.record("prune", removed=fresh[at : at + _REMOVALS_PER_CHANGE])
        return file.model_copy(update={"pruning": tuple(removed)})

    def finish(file: AliasFile, versions: list[int]) -> AliasFile:
        return file.model_copy(update={"pruning": tuple(sorted({*file.pruning} & {*versions}))})

    if dry_run:
        announce(repository.rollout(name), editor.versions())
        return Pruned(removed, dict(sorted(kept.items())), repository.sweep(name, dry_run=True))
    editor.apply(announce)
    removed = [version for version in removed if version in editor.file.pruning]
    try:
        for version in removed:
            repository.remove(name, version, editor.warn)
        editor.apply(finish)
        return Pruned(removed, dict(sorted(kept.items())), repository.sweep(name))
    except RepositoryError as error:
        if not removed:
            raise
        raise RepositoryError(
            f"the prune of {name} is on record, and some or all of its {len(removed):,} versions may be "
            f"gone, but it did not finish; run it again ({str(error).removesuffix('; try again')})"
        ) from None


def _needed(checks: VersionChecks, file: AliasFile, versions: list[int], keep: int) -> dict[int, str]:
    """A later reason replaces a weaker one. What another prune has announced is as good as gone."""
    present = sorted(set(versions) - set(file.pruning))
    reasons = dict.fromkeys(present[-keep:], "recent")
    for alias in dict.fromkeys((*file.aliases, DEFAULT_ALIAS)):
        for version, _, fault in checks.way_back(file, alias, versions):
            if version in present:  # Even if it fails to load: the fault may pass.
                reasons[version] = f"rollback of {alias}"
            if fault is None:
                break
    reasons[default_version(file.aliases, versions)] = "default"
    if file.shadow:
        reasons[file.shadow] = "shadow"
    if file.canary:
        reasons[file.canary.version] = "canary"
    reasons |= {version: f"alias {alias}" for alias, version in file.aliases.items()}
    return {version: reasons[version] for version in versions if version in reasons}
