"""Changing where a name's traffic goes: aliases, rollbacks, a canary and a shadow."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from svmcore.errors import GateError, InputError, InvalidFieldError
from svmcore.store.alias_editor import MAX_ROLLBACKS, AliasEditor, trail_of
from svmcore.store.aliases import AliasFile, Canary, Change
from svmcore.store.deployment import Publication, Publisher
from svmcore.store.pruning import Pruned, prune
from svmcore.store.reference import DEFAULT_ALIAS, ModelRef, check_alias, default_version
from svmcore.store.repository import Repository
from svmcore.store.version_checks import VersionChecks

if TYPE_CHECKING:
    from svmcore.model.model import Model

MAX_ALIASES = 1000


class Rollouts:
    """One person's changes to one name. A method returns what it added to the history: nothing for a no-op.

    force: deploy a version that breaks callers, promises less or answers far fewer rows, with a warning.
    """

    def __init__(
        self,
        repository: Repository,
        name: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        force: bool = False,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._repository, self._name, self._force = repository, name, force
        self._editor = AliasEditor(repository, name, by, reason, warn)
        self._checks = VersionChecks(self._editor)

    @property
    def file(self) -> AliasFile:
        """As the last change left it."""
        return self._editor.file

    def publish(self, model: "Model") -> Publication:
        """Add the next version. It is deployed unless it does harm, or a person has pinned another."""
        with self._checks.reading_specs_once():
            return Publisher(self._editor, self._checks, force=self._force).publish(model)

    def set_alias(self, alias: str, version: int) -> list[Change]:
        """Point `alias` at `version`. Promoting the canary or the shadow to `stable` ends it."""
        check_alias(alias)

        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            before = file.aliases.get(alias)
            replaced = before or default_version(file.aliases, versions)
            # An alias that is new has no callers who could get less from it.
            has_callers = before is not None or alias == DEFAULT_ALIAS
            self._admit(file, version, replacing=replaced, answers=has_callers)
            if before == version and not (alias == DEFAULT_ALIAS and file.stable_is_automatic):
                return file
            if before is None and len(file.aliases) >= MAX_ALIASES:
                raise InputError(f"{self._name} has {MAX_ALIASES:,} aliases, which is the limit; remove some")
            self._editor.record("alias", alias=alias, before=before, after=version)
            return self._editor.pointed(file, alias, version, trail_of(file, alias, versions))

        return self._editor.apply(change)

    def remove_alias(self, alias: str) -> list[Change]:
        """Removing `stable` deploys the highest version, which is checked like any other."""
        check_alias(alias)

        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            before = self._target(file, alias)
            self._editor.record("alias", alias=alias, before=before)
            aliases, earlier = dict(file.aliases), dict(file.earlier)
            del aliases[alias]
            earlier.pop(alias, None)
            if alias == DEFAULT_ALIAS:
                self._admit(file, versions[-1], replacing=before)
                earlier[alias] = (*trail_of(file, alias, versions), versions[-1])[-MAX_ROLLBACKS:]
                file = self._editor.without_trials_of(file, versions[-1])
                file = file.model_copy(update={"automatic_stable": None})
            return file.model_copy(update={"aliases": aliases, "earlier": earlier})

        return self._editor.apply(change)

    def rollback(self, alias: str = DEFAULT_ALIAS) -> list[Change]:
        """Return `alias` to the last version before this one that still loads. Again goes further back."""
        check_alias(alias)

        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            before = (
                default_version(file.aliases, versions)
                if alias == DEFAULT_ALIAS
                else self._target(file, alias)
            )
            passed: list[str] = []
            for version, earlier, fault in self._checks.way_back(file, alias, versions):
                if fault is None:
                    self._editor.warnings += passed
                    self._checks.warn_of_harm(before, version)  # Nothing holds up a rollback.
                    self._editor.record("rollback", alias=alias, before=before, after=version)
                    return self._editor.pointed(file, alias, version, earlier)
                passed.append(f"passed over version {version}: {fault}")
            raise InputError(
                f"{self._name}@{alias} has no earlier version to return to"
                + (f" ({passed[0]})" if passed else "")
                + f"; choose one with: svmserve alias {self._name} {alias} VERSION"
            )

        return self._editor.apply(change)

    def set_canary(self, version: int, share: float) -> list[Change]:
        if not 0.0 < share <= 1.0:  # NaN fails this too.
            raise InvalidFieldError("share", f"got {share}", "use a number above 0 and up to 1: 0.05 is 5%")

        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            self._admit_trial(file, versions, version, "canary")
            old = file.canary
            if old and (old.version, old.share) == (version, share):
                return file
            if old:
                self._checks.warn_of_harm(old.version, version)
            self._editor.record("canary", before=old.version if old else None, after=version, share=share)
            other_keys = old.model_dump() if old else {}
            canary = Canary.model_validate(other_keys | {"version": version, "share": share})
            return file.model_copy(update={"canary": canary})

        return self._editor.apply(change)

    def end_canary(self) -> list[Change]:
        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            if file.canary:
                self._checks.warn_of_harm(file.canary.version, default_version(file.aliases, versions))
            return self._editor.without_canary(file)

        return self._editor.apply(change)

    def set_shadow(self, version: int) -> list[Change]:
        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            self._admit_trial(file, versions, version, "shadow")
            if file.shadow != version:
                self._editor.record("shadow", before=file.shadow, after=version)
            return file.model_copy(update={"shadow": version})

        return self._editor.apply(change)

    def end_shadow(self) -> list[Change]:
        return self._editor.apply(lambda file, _: self._editor.without_shadow(file))

    def prune(self, keep: int, *, dry_run: bool = False) -> Pruned:
        """Remove the versions that are neither among the `keep` highest nor in use."""
        return prune(self._editor, self._checks, keep, dry_run=dry_run)

    def _target(self, file: AliasFile, alias: str) -> int:
        return file.aliases.get(alias) or self._repository.resolve(ModelRef(self._name, alias=alias))

    def _admit_trial(self, file: AliasFile, versions: list[int], version: int, role: str) -> None:
        name, default = self._name, default_version(file.aliases, versions)
        if version == default and DEFAULT_ALIAS in file.aliases:
            raise InputError(f"{name}@{version} is already {DEFAULT_ALIAS}; make another version the {role}")
        if version == default:
            other = versions[-2] if len(versions) > 1 else None
            pin = f"first pin the one before: svmserve alias {name} {DEFAULT_ALIAS} {other}"
            raise InputError(
                f"with no alias {DEFAULT_ALIAS}, {name}@{version} already takes all the traffic; "
                + (pin if other else f"a {role} needs a second version")
            )
        self._admit(file, version, replacing=default, answers=role == "canary")

    def _admit(self, file: AliasFile, version: int, *, replacing: int, answers: bool = True) -> None:
        """answers: whether `version` will answer callers of the other. If not, it may give less."""
        self._checks.check_loads(file, version)
        breaks, losses = self._checks.compared(replacing, version)
        harms = breaks + losses if answers else breaks
        if harms and not self._force:
            raise GateError(f"{'. '.join(harms)}. Nothing was changed; add --force if its callers are ready")
        self._editor.warnings += breaks + losses
