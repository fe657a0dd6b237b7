"""Changing where a name's traffic goes. Each change is one conditional write of aliases.json.

A change is a function of the file, which runs again if another writer got in first. It looks at the versions
after the file was read, and a prune announces itself in the file before it removes any, so no change can come
to name a removed version.

Without `stable`, the highest version is the one in use. So before a harmful version is published, `stable` is
pinned automatically to the one in use. Later publications move that pin, but never remove it, since another
publisher may be counting on it. Once a person sets or rolls back `stable`, only people move it.
"""

import getpass
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from svmcore.base.extras import MissingPackageError
from svmcore.errors import (
    DamagedModelError,
    GateError,
    InputError,
    InvalidFieldError,
    ModelNotFoundError,
    NewerFormatError,
    RepositoryError,
    SvmError,
)
from svmcore.store.aliases import AliasFile, Canary, Change
from svmcore.store.compatibility import describe_harms
from svmcore.store.reference import DEFAULT_ALIAS, ModelRef, check_alias, default_version
from svmcore.store.repository import Repository

if TYPE_CHECKING:
    from svmcore.model.model import Model
    from svmcore.model.spec import ModelSpec

MAX_HISTORY = 1000
MAX_ROLLBACKS = 100
MAX_ALIASES = 1000
MAX_NOTE_LENGTH = 500
_REMOVALS_PER_CHANGE = 100


@dataclass(frozen=True, slots=True)
class Pruned:
    removed: list[int]
    kept: dict[int, str]
    """Why each of the other versions stays."""
    leftovers: list[str]
    """What killed writers had left."""


@dataclass(frozen=True, slots=True)
class Publication:
    version: int
    in_use: int
    """The version that the bare name now means."""
    held_back: tuple[str, ...] = ()
    """The harms that kept the version from being deployed. It is empty if a person's pin did that."""

    @property
    def deployed(self) -> bool:
        return self.in_use == self.version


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
        for field, text in (("by", by), ("reason", reason)):
            if text and len(text) > MAX_NOTE_LENGTH:
                cure = f"use at most {MAX_NOTE_LENGTH}"
                raise InvalidFieldError(field, f"it has {len(text):,} characters", cure)
        self._repository, self._name, self._force, self._warn = repository, name, force, warn
        self._by, self._reason = _valid_text(by or _current_user()), reason and _valid_text(reason)
        self._loaded: set[int] = set()
        self._publishing: dict[int, ModelSpec] = {}
        self._read: dict[int, ModelSpec] | None = None
        """While publishing: the specs read so far. That of many classes takes a second to read."""
        self._pending: list[Change] = []
        self._warnings: list[str] = []
        self.file = AliasFile(aliases={})
        """As the last change left it."""

    def publish(self, model: "Model") -> Publication:
        """Add the next version. It is deployed unless it does harm, or a person has pinned another."""
        self._read = {}
        try:
            return self._publish(model)
        finally:
            self._read = None

    def _publish(self, model: "Model") -> Publication:
        repository, name = self._repository, self._name
        earlier: set[int] = set()
        publication: Publication

        def prepare(version: int) -> None:
            self._publishing[version] = model.spec
            earlier.update(repository.versions(name))
            if earlier and not self._force:
                self._apply(partial(self._guarded, version))

        def settle(file: AliasFile, versions: list[int]) -> AliasFile:
            nonlocal publication
            # Someone may have removed the pin meanwhile, or published the name's first version.
            file = file if self._force else self._guarded(version, file, versions)
            file = self._advanced(file, [one for one in versions if one <= version and one not in earlier])
            publication = self._outcome(version, file, versions)
            return file

        self.file = repository.rollout(name)
        version = repository.publish(name, model, self._warn, prepare)
        publication = expected = Publication(version, self.file.aliases.get(DEFAULT_ALIAS, version))
        try:
            self._apply(settle)
        except SvmError as error:
            if self.file.stable_is_automatic:
                raise RepositoryError(
                    f"{name}@{version} is published, but may not be deployed ({error}); see: svmserve list"
                ) from None
            self._warn(f"{name}@{version} is published, but its aliases cannot be read again: {error}")
            return expected
        return publication

    def _guarded(self, version: int, file: AliasFile, versions: list[int]) -> AliasFile:
        """Pin the version in use, unless `version` may take its place merely by being the highest."""
        if DEFAULT_ALIAS in file.aliases or versions[-1] > version:
            return file
        # A number that is missing may be another publisher's, whose version cannot be compared yet.
        may_overtake = version not in versions and versions[-1] != version - 1
        for current in reversed([one for one in versions if one < version]):
            try:
                self._spec(current)
                if not (may_overtake or self._harms(current, version)):
                    break
                self._check_loads(file, current)
            except (NewerFormatError, MissingPackageError):
                pass  # The servers may have what this process lacks.
            except (DamagedModelError, ModelNotFoundError):
                continue  # Servers pass over it too.
            trail = [one for one in _trail(file, DEFAULT_ALIAS, versions) if one <= current]
            return self._pinned_automatically(file, current, trail, f"kept in use beside version {version}")
        return file

    def _advanced(self, file: AliasFile, fresh: Sequence[int]) -> AliasFile:
        """Move an automatic pin through those of `fresh` that do no harm. The last is this publisher's."""
        for version in fresh if file.stable_is_automatic else ():
            current, forced = file.aliases[DEFAULT_ALIAS], self._force and version == fresh[-1]
            if version > current and version not in file.pruning:
                harms = self._harms(current, version)
                if forced or not harms:
                    self._warnings += harms
                    trail = _trail(file, DEFAULT_ALIAS, ())
                    file = self._pinned_automatically(file, version, trail, "deployed by publishing")
        return file

    def _outcome(self, version: int, file: AliasFile, versions: list[int]) -> Publication:
        in_use = default_version(file.aliases, versions)
        if in_use != version:
            harms = self._harms(in_use, version)
            if file.stable_is_automatic:
                return Publication(version, in_use, tuple(harms))
            self._warnings += harms
        elif self._force and DEFAULT_ALIAS not in file.aliases and versions[:-1]:
            self._warnings += self._harms(versions[-2], version)
        return Publication(version, in_use)

    def _pinned_automatically(self, file: AliasFile, version: int, trail: list[int], why: str) -> AliasFile:
        before = file.aliases.get(DEFAULT_ALIAS)
        self._record("alias", alias=DEFAULT_ALIAS, before=before, after=version, reason=why)
        pinned = self._pointed(file, DEFAULT_ALIAS, version, trail)
        return pinned.model_copy(update={"automatic_stable": version})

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
            self._record("alias", alias=alias, before=before, after=version)
            return self._pointed(file, alias, version, _trail(file, alias, versions))

        return self._apply(change)

    def remove_alias(self, alias: str) -> list[Change]:
        """Removing `stable` deploys the highest version, which is checked like any other."""
        check_alias(alias)

        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            before = self._target(file, alias)
            self._record("alias", alias=alias, before=before)
            aliases, earlier = dict(file.aliases), dict(file.earlier)
            del aliases[alias]
            earlier.pop(alias, None)
            if alias == DEFAULT_ALIAS:
                self._admit(file, versions[-1], replacing=before)
                earlier[alias] = (*_trail(file, alias, versions), versions[-1])[-MAX_ROLLBACKS:]
                file = self._without_trials_of(file, versions[-1])
                file = file.model_copy(update={"automatic_stable": None})
            return file.model_copy(update={"aliases": aliases, "earlier": earlier})

        return self._apply(change)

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
            for version, earlier, fault in self._way_back(file, alias, versions):
                if fault is None:
                    self._warnings += passed
                    self._warn_of_harm(before, version)  # Nothing holds up a rollback.
                    self._record("rollback", alias=alias, before=before, after=version)
                    return self._pointed(file, alias, version, earlier)
                passed.append(f"passed over version {version}: {fault}")
            raise InputError(
                f"{self._name}@{alias} has no earlier version to return to"
                + (f" ({passed[0]})" if passed else "")
                + f"; choose one with: svmserve alias {self._name} {alias} VERSION"
            )

        return self._apply(change)

    def set_canary(self, version: int, share: float) -> list[Change]:
        if not 0.0 < share <= 1.0:  # NaN fails this too.
            raise InvalidFieldError("share", f"got {share}", "use a number above 0 and up to 1: 0.05 is 5%")

        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            self._admit_trial(file, versions, version, "canary")
            old = file.canary
            if old and (old.version, old.share) == (version, share):
                return file
            if old:
                self._warn_of_harm(old.version, version)
            self._record("canary", before=old.version if old else None, after=version, share=share)
            other_keys = old.model_dump() if old else {}
            canary = Canary.model_validate(other_keys | {"version": version, "share": share})
            return file.model_copy(update={"canary": canary})

        return self._apply(change)

    def end_canary(self) -> list[Change]:
        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            if file.canary:
                self._warn_of_harm(file.canary.version, default_version(file.aliases, versions))
            return self._without_canary(file)

        return self._apply(change)

    def set_shadow(self, version: int) -> list[Change]:
        def change(file: AliasFile, versions: list[int]) -> AliasFile:
            self._admit_trial(file, versions, version, "shadow")
            if file.shadow != version:
                self._record("shadow", before=file.shadow, after=version)
            return file.model_copy(update={"shadow": version})

        return self._apply(change)

    def end_shadow(self) -> list[Change]:
        return self._apply(lambda file, _: self._without_shadow(file))

    def prune(self, keep: int, *, dry_run: bool = False) -> Pruned:
        """Remove the versions that are neither among the `keep` highest nor in use."""
        if keep < 1:
            raise InvalidFieldError("keep", f"got {keep}", "use 1 or more")
        repository, name = self._repository, self._name
        kept: dict[int, str] = {}
        removed: list[int] = []

        def announce(file: AliasFile, versions: list[int]) -> AliasFile:
            nonlocal kept, removed
            kept = self._needed(file, versions, keep)
            removed = [version for version in versions if version not in kept]
            fresh = sorted(set(removed) - set(file.pruning))
            for at in range(0, len(fresh), _REMOVALS_PER_CHANGE):
                self._record("prune", removed=fresh[at : at + _REMOVALS_PER_CHANGE])
            return file.model_copy(update={"pruning": tuple(removed)})

        def finish(file: AliasFile, versions: list[int]) -> AliasFile:
            return file.model_copy(update={"pruning": tuple(sorted({*file.pruning} & {*versions}))})

        if dry_run:
            announce(repository.rollout(name), self._versions())
            return Pruned(removed, dict(sorted(kept.items())), repository.sweep(name, dry_run=True))
        self._apply(announce)
        removed = [version for version in removed if version in self.file.pruning]
        try:
            for version in removed:
                repository.remove(name, version, self._warn)
            self._apply(finish)
            return Pruned(removed, dict(sorted(kept.items())), repository.sweep(name))
        except RepositoryError as error:
            if not removed:
                raise
            raise RepositoryError(
                f"the prune of {name} is on record, and some or all of its {len(removed):,} versions may be "
                f"gone, but it did not finish; run it again ({str(error).removesuffix('; try again')})"
            ) from None

    def _needed(self, file: AliasFile, versions: list[int], keep: int) -> dict[int, str]:
        """A later reason replaces a weaker one. What another prune has announced is as good as gone."""
        present = sorted(set(versions) - set(file.pruning))
        reasons = dict.fromkeys(present[-keep:], "recent")
        for alias in dict.fromkeys((*file.aliases, DEFAULT_ALIAS)):
            for version, _, fault in self._way_back(file, alias, versions):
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

    def _apply(self, change: Callable[[AliasFile, list[int]], AliasFile]) -> list[Change]:
        tried: list[tuple[tuple[Change, ...], list[Change], list[str]]] = []

        def attempt(file: AliasFile) -> AliasFile:
            for history, pending, warnings in tried:
                if pending and _continues(file.history, history):  # Only the answer to that write was lost.
                    self._pending, self._warnings = pending, warnings
                    return file
            self._pending, self._warnings = [], []
            changed = change(file, self._versions())
            history = (*file.history, *self._pending)[-MAX_HISTORY:]
            tried.append((history, self._pending, self._warnings))
            return changed.model_copy(update={"history": history})

        self.file = self._repository.update_rollout(self._name, attempt, self._warn)
        for warning in dict.fromkeys(self._warnings):
            self._warn(warning)
        return self._pending

    def _record(self, action: str, **facts: Any) -> None:
        now = datetime.now(UTC).replace(microsecond=0)
        facts = {"reason": self._reason} | facts
        self._pending.append(Change(time=now, by=self._by, action=action, **facts))

    def _versions(self) -> list[int]:
        if versions := self._repository.versions(self._name):
            return versions
        raise self._repository.not_found(self._name)

    def _target(self, file: AliasFile, alias: str) -> int:
        return file.aliases.get(alias) or self._repository.resolve(ModelRef(self._name, alias=alias))

    def _pointed(self, file: AliasFile, alias: str, version: int, earlier: Sequence[int]) -> AliasFile:
        if alias == DEFAULT_ALIAS:
            file = self._without_trials_of(file, version).model_copy(update={"automatic_stable": None})
        aliases = file.aliases | {alias: version}
        trails = file.earlier | {alias: tuple(earlier[-MAX_ROLLBACKS:])}
        return file.model_copy(update={"aliases": aliases, "earlier": trails})

    def _without_trials_of(self, file: AliasFile, default: int) -> AliasFile:
        if file.canary and file.canary.version == default:
            file = self._without_canary(file)
        elif file.canary:
            self._warnings.append(
                f"the canary, version {file.canary.version}, keeps its share; "
                f"end it with: svmserve canary {self._name} --off"
            )
        return self._without_shadow(file) if file.shadow == default else file

    def _without_canary(self, file: AliasFile) -> AliasFile:
        if file.canary:
            self._record("canary", before=file.canary.version)
        return file.model_copy(update={"canary": None})

    def _without_shadow(self, file: AliasFile) -> AliasFile:
        if file.shadow:
            self._record("shadow", before=file.shadow)
        return file.model_copy(update={"shadow": None})

    def _way_back(
        self, file: AliasFile, alias: str, versions: list[int]
    ) -> Iterator[tuple[int, list[int], str | None]]:
        """What `alias` named before, latest first: a version, those before it, and why it cannot serve."""
        trail, now = _trail(file, alias, versions), file.aliases.get(alias) or versions[-1]
        while trail:
            if (version := trail.pop()) == now:
                continue
            try:
                self._check_loads(file, version)
            except (DamagedModelError, ModelNotFoundError) as error:
                yield version, trail, str(error)
            else:
                yield version, trail, None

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
        self._check_loads(file, version)
        breaks, losses = self._compared(replacing, version)
        harms = breaks + losses if answers else breaks
        if harms and not self._force:
            raise GateError(f"{'. '.join(harms)}. Nothing was changed; add --force if its callers are ready")
        self._warnings += breaks + losses

    def _check_loads(self, file: AliasFile, version: int) -> None:
        self._repository.resolve(ModelRef(self._name, version))
        if version in file.pruning:
            raise ModelNotFoundError(f"{self._name}@{version} is being pruned; choose another version")
        if version not in self._loaded:
            self._repository.load(self._name, version)
            self._loaded.add(version)

    def _spec(self, version: int) -> "ModelSpec":
        read = {} if self._read is None else self._read
        if version not in self._publishing and version not in read:
            read[version] = self._repository.manifest(self._name, version).model
        return self._publishing.get(version) or read[version]

    def _compared(self, old: int, new: int) -> tuple[list[str], list[str]]:
        """How `new` breaks the callers of `old`, and how it gives them less."""
        if old == new:
            return [], []
        titles, after = (f"{self._name}@{old}", f"{self._name}@{new}"), self._spec(new)
        try:
            before = self._spec(old)
        except NewerFormatError as error:  # It may well be sound, and in use.
            return [f"cannot tell whether {titles[1]} suits the callers of {titles[0]}: {error}"], []
        except (DamagedModelError, ModelNotFoundError) as error:  # That must not stand in the way of a cure.
            self._warnings.append(f"cannot tell whether the callers of version {old} are affected: {error}")
            return [], []
        return describe_harms(before, after, titles)

    def _harms(self, old: int, new: int) -> list[str]:
        breaks, losses = self._compared(old, new)
        return breaks + losses

    def _warn_of_harm(self, old: int, new: int) -> None:
        """For a change that nothing holds up, not even a store that fails to give a manifest."""
        try:
            harms = self._harms(old, new)
        except SvmError as error:
            harms = [f"cannot tell whether version {new} suits the callers of version {old}: {error}"]
        self._warnings += harms


def _trail(file: AliasFile, alias: str, versions: Sequence[int]) -> list[int]:
    """What `alias` has meant, up to now. While `stable` is not set, each new version takes its turn."""
    earlier = file.earlier.get(alias, ())
    if alias in file.aliases:
        return [*earlier, file.aliases[alias]]
    if alias != DEFAULT_ALIAS:
        return []
    return [*earlier, *(version for version in versions if not earlier or version > earlier[-1])]


def _continues(history: tuple[Change, ...], earlier: tuple[Change, ...]) -> bool:
    """Whether `history` grew from `earlier`. A full one has lost some of its oldest lines."""
    most_lost = len(earlier) // 2 if len(history) >= MAX_HISTORY else 0
    return any(history[: len(earlier) - lost] == earlier[lost:] for lost in range(most_lost + 1))


def _current_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user that has no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def _valid_text(text: str) -> str:
    """An argument that was not in the locale's encoding holds surrogates, which JSON cannot."""
    return text.encode(errors="backslashreplace").decode()
