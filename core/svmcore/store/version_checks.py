"""What a rollout must know of a version: whether it loads, and what harm it does in another's place."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from svmcore.errors import DamagedModelError, ModelNotFoundError, NewerFormatError, SvmError
from svmcore.store.alias_editor import AliasEditor, trail_of
from svmcore.store.aliases import AliasFile
from svmcore.store.compatibility import describe_harms
from svmcore.store.reference import ModelRef

if TYPE_CHECKING:
    from svmcore.model.spec import ModelSpec


class VersionChecks:
    """Reads the versions of the editor's name, and adds its doubts to the warnings of the change in hand."""

    def __init__(self, editor: AliasEditor) -> None:
        self._editor, self._repository, self._name = editor, editor.repository, editor.name
        self._loaded: set[int] = set()
        self._publishing: dict[int, ModelSpec] = {}
        self._read: dict[int, ModelSpec] | None = None

    def expect(self, version: int, spec: "ModelSpec") -> None:
        """Let a version be compared before it is written."""
        self._publishing[version] = spec

    @contextmanager
    def reading_specs_once(self) -> Iterator[None]:
        """Keep the specs that are read meanwhile. That of many classes takes a second to read."""
        self._read = {}
        try:
            yield
        finally:
            self._read = None

    def check_loads(self, file: AliasFile, version: int) -> None:
        self._repository.resolve(ModelRef(self._name, version))
        if version in file.pruning:
            raise ModelNotFoundError(f"{self._name}@{version} is being pruned; choose another version")
        if version not in self._loaded:
            self._repository.load(self._name, version)
            self._loaded.add(version)

    def spec(self, version: int) -> "ModelSpec":
        read = {} if self._read is None else self._read
        if version not in self._publishing and version not in read:
            read[version] = self._repository.manifest(self._name, version).model
        return self._publishing.get(version) or read[version]

    def compared(self, old: int, new: int) -> tuple[list[str], list[str]]:
        """How `new` breaks the callers of `old`, and how it gives them less."""
        if old == new:
            return [], []
        titles, after = (f"{self._name}@{old}", f"{self._name}@{new}"), self.spec(new)
        try:
            before = self.spec(old)
        except NewerFormatError as error:  # It may well be sound, and in use.
            return [f"cannot tell whether {titles[1]} suits the callers of {titles[0]}: {error}"], []
        except (DamagedModelError, ModelNotFoundError) as error:  # That must not stand in the way of a cure.
            self._editor.warnings.append(
                f"cannot tell whether the callers of version {old} are affected: {error}"
            )
            return [], []
        return describe_harms(before, after, titles)

    def harms(self, old: int, new: int) -> list[str]:
        breaks, losses = self.compared(old, new)
        return breaks + losses

    def warn_of_harm(self, old: int, new: int) -> None:
        """For a change that nothing holds up, not even a store that fails to give a manifest."""
        try:
            harms = self.harms(old, new)
        except SvmError as error:
            harms = [f"cannot tell whether version {new} suits the callers of version {old}: {error}"]
        self._editor.warnings += harms

    def way_back(
        self, file: AliasFile, alias: str, versions: list[int]
    ) -> Iterator[tuple[int, list[int], str | None]]:
        """What `alias` named before, latest first: a version, those before it, and why it cannot serve."""
        trail, now = trail_of(file, alias, versions), file.aliases.get(alias) or versions[-1]
        while trail:
            if (version := trail.pop()) == now:
                continue
            try:
                self.check_loads(file, version)
            except (DamagedModelError, ModelNotFoundError) as error:
                yield version, trail, str(error)
            else:
                yield version, trail, None
