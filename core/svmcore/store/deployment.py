"""Publishing a version, and deploying it only if it does no harm.

Without `stable`, the highest version is the one in use. So before a harmful version is published, `stable` is
pinned automatically to the one in use. Later publications move that pin, but never remove it, since another
publisher may be counting on it. Once a person sets or rolls back `stable`, only people move it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from svmcore.base.extras import MissingPackageError
from svmcore.errors import DamagedModelError, ModelNotFoundError, NewerFormatError, RepositoryError, SvmError
from svmcore.store.alias_editor import AliasEditor, trail_of
from svmcore.store.aliases import AliasFile
from svmcore.store.reference import DEFAULT_ALIAS, default_version
from svmcore.store.version_checks import VersionChecks

if TYPE_CHECKING:
    from svmcore.model.model import Model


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


class Publisher:
    def __init__(self, editor: AliasEditor, checks: VersionChecks, *, force: bool) -> None:
        self._editor, self._checks, self._force = editor, checks, force

    def publish(self, model: "Model") -> Publication:
        repository, name = self._editor.repository, self._editor.name
        earlier: set[int] = set()
        publication: Publication

        def prepare(version: int) -> None:
            self._checks.expect(version, model.spec)
            earlier.update(repository.versions(name))
            if earlier and not self._force:
                self._editor.apply(partial(self._guarded, version))

        def settle(file: AliasFile, versions: list[int]) -> AliasFile:
            nonlocal publication
            # Someone may have removed the pin meanwhile, or published the name's first version.
            file = file if self._force else self._guarded(version, file, versions)
            file = self._advanced(file, [one for one in versions if one <= version and one not in earlier])
            publication = self._outcome(version, file, versions)
            return file

        self._editor.file = repository.rollout(name)
        version = repository.publish(name, model, self._editor.warn, prepare)
        publication = expected = Publication(version, self._editor.file.aliases.get(DEFAULT_ALIAS, version))
        try:
            self._editor.apply(settle)
        except SvmError as error:
            if self._editor.file.stable_is_automatic:
                raise RepositoryError(
                    f"{name}@{version} is published, but may not be deployed ({error}); see: svmserve list"
                ) from None
            self._editor.warn(f"{name}@{version} is published, but its aliases cannot be read again: {error}")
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
                self._checks.spec(current)
                if not (may_overtake or self._checks.harms(current, version)):
                    break
                self._checks.check_loads(file, current)
            except (NewerFormatError, MissingPackageError):
                pass  # The servers may have what this process lacks.
            except (DamagedModelError, ModelNotFoundError):
                continue  # Servers pass over it too.
            trail = [one for one in trail_of(file, DEFAULT_ALIAS, versions) if one <= current]
            return self._pinned_automatically(file, current, trail, f"kept in use beside version {version}")
        return file

    def _advanced(self, file: AliasFile, fresh: Sequence[int]) -> AliasFile:
        """Move an automatic pin through those of `fresh` that do no harm. The last is this publisher's."""
        for version in fresh if file.stable_is_automatic else ():
            current, forced = file.aliases[DEFAULT_ALIAS], self._force and version == fresh[-1]
            if version > current and version not in file.pruning:
                harms = self._checks.harms(current, version)
                if forced or not harms:
                    self._editor.warnings += harms
                    trail = trail_of(file, DEFAULT_ALIAS, ())
                    file = self._pinned_automatically(file, version, trail, "deployed by publishing")
        return file

    def _outcome(self, version: int, file: AliasFile, versions: list[int]) -> Publication:
        in_use = default_version(file.aliases, versions)
        if in_use != version:
            harms = self._checks.harms(in_use, version)
            if file.stable_is_automatic:
                return Publication(version, in_use, tuple(harms))
            self._editor.warnings += harms
        elif self._force and DEFAULT_ALIAS not in file.aliases and versions[:-1]:
            self._editor.warnings += self._checks.harms(versions[-2], version)
        return Publication(version, in_use)

    def _pinned_automatically(self, file: AliasFile, version: int, trail: list[int], why: str) -> AliasFile:
        before = file.aliases.get(DEFAULT_ALIAS)
        self._editor.record("alias", alias=DEFAULT_ALIAS, before=before, after=version, reason=why)
        pinned = self._editor.pointed(file, DEFAULT_ALIAS, version, trail)
        return pinned.model_copy(update={"automatic_stable": version})
