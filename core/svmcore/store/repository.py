"""A folder of named models, each with immutable, numbered versions. Importing this loads no Numba."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from svmcore.errors import InvalidFieldError, ModelNotFoundError, RepositoryError
from svmcore.store.aliases import ALIASES_FILE, AliasFile, encode_aliases, read_aliases
from svmcore.store.folder import MANIFEST_FILE, Folder, Location
from svmcore.store.format import Manifest, encode_model, load_model, read_manifest
from svmcore.store.opening import open_folder
from svmcore.store.reference import (
    DEFAULT_ALIAS,
    MAX_VERSION,
    ModelRef,
    check_name,
    default_version,
    is_name,
    parse_version,
)

if TYPE_CHECKING:
    from svmcore.model.model import Model

ISSUED_FOLDER = ".issued"
"""Holds an empty file NAME/VERSION for each number given out. It outlives the version, and the name."""
_WRITE_ATTEMPTS = 200


@dataclass(frozen=True, slots=True)
class StoredModel:
    name: str
    version: int
    model: "Model"
    manifest: Manifest


class Repository:
    """Keeps no state, so threads and processes may share one. An absent folder is an empty repository."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._root = open_folder(location)

    def names(self) -> list[str]:
        """The models that have a version, sorted."""
        with self._reporting("read"):
            root = self._root.listed()
            return sorted(name for name in root.entries() if is_name(name) and _has_version(root / name))

    def versions(self, name: str) -> list[int]:
        """Rising; empty for an unknown name. A folder without a manifest is a copy in progress."""
        folder = self._folder(name)
        with self._reporting("read"):
            return _versions(folder.listed())

    def aliases(self, name: str) -> dict[str, int]:
        return self.rollout(name).aliases

    def rollout(self, name: str) -> AliasFile:
        """The aliases, canary, shadow and history of `name`, from one read."""
        return read_aliases(self._folder(name))[0]

    def resolve(self, ref: ModelRef) -> int:
        """The version that `ref` means."""
        versions = self.versions(ref.name)
        if not versions:
            raise self.not_found(ref.name)
        if ref.version is not None:
            if ref.version not in versions:
                raise self.not_found(ref.name, ref.version)
            return ref.version
        aliases = self.aliases(ref.name)
        if ref.alias is not None and ref.alias not in aliases:
            known = f"its aliases are {', '.join(sorted(aliases))}" if aliases else "it has none"
            raise ModelNotFoundError(f"model {ref.name} has no alias {ref.alias!r}; {known}")
        version = aliases[ref.alias] if ref.alias else default_version(aliases, versions)
        if version not in versions:
            raise ModelNotFoundError(
                f"{ref.name}@{ref.alias or DEFAULT_ALIAS} names version {version}, which is not in "
                f"{self._root}; restore it, or point the alias at another"
            )
        return version

    def manifest(self, name: str, version: int) -> Manifest:
        """A version's checked manifest, without reading its arrays."""
        folder = self._folder(name) / version
        if folder.lacks(MANIFEST_FILE):
            raise self.not_found(name, version)
        return read_manifest(folder)

    def load(self, name: str, version: int) -> StoredModel:
        """A version whose checksums, shapes and self-test hold."""
        manifest = self.manifest(name, version)
        return StoredModel(name, version, load_model(self._folder(name) / version, manifest), manifest)

    def check_publishable(self, name: str) -> None:
        """Refuse now what `publish` would refuse after a long fit. Creates nothing."""
        for folder in (self._folder(name), self._root / ISSUED_FOLDER / name):
            if obstacle := folder.obstacle():
                raise InvalidFieldError("repo", obstacle, "mend that, or name another repository")
        with self._reporting("read"):
            self._check_case(name)

    def publish(self, name: str, model: "Model") -> int:
        """Add `model` as the next version of `name`, atomically and durably, and return its number."""
        folder, issued = self._folder(name), self._root / ISSUED_FOLDER / name
        files = encode_model(model)
        with self._reporting("write to"):
            self._check_case(name)
            highest = max(_numbers(folder) + _numbers(issued), default=0)
            for version in range(highest + 1, MAX_VERSION + 1):
                target = folder / version
                with issued.claim(str(version), unused=partial(target.lacks, MANIFEST_FILE)) as won:
                    if won:
                        target.create(files)
                        self._root.announce()
                        return version
        raise RepositoryError(f"{folder} has reached the last version, {MAX_VERSION}; use another name")

    def update_rollout(self, name: str, change: Callable[[AliasFile], AliasFile]) -> None:
        """Read, `change`, and write unless another writer did meanwhile; then start again. See `Rollouts`."""
        folder = self._folder(name)
        for attempt in range(_WRITE_ATTEMPTS):
            file, content = read_aliases(folder)
            if (changed := change(file)) == file:
                return
            encoded = encode_aliases(changed.model_copy(update={"revision": file.revision + 1}))
            with self._reporting("write to"):
                if folder.replace(ALIASES_FILE, encoded, expected=content):
                    self._root.announce()
                    return
            time.sleep(random.uniform(0.0, min(0.01 * 2**attempt, 0.25)))
        raise RepositoryError(f"other writers keep changing {folder.locate(ALIASES_FILE)}; try again")

    def remove(self, name: str, version: int) -> None:
        """Delete a version, whatever names it. `Rollouts.prune` is the safe way."""
        with self._reporting("write to"):
            (self._folder(name) / version).remove()
            self._root.announce()

    def sweep(self, name: str, *, dry_run: bool = False) -> list[str]:
        """Delete what killed writers left in the folder of `name`, and return the names."""
        folder = self._folder(name)
        with self._reporting("write to"):
            leftovers = folder.leftovers()
            for leftover in () if dry_run else leftovers:
                (folder / leftover).remove()  # By a rename, so that a stalled trainer fails, and cleanly.
        return leftovers

    def not_found(self, name: str, version: int | None = None) -> ModelNotFoundError:
        if versions := self.versions(name):
            return ModelNotFoundError(f"model {name} has no version {version}; its highest is {versions[-1]}")
        names = self.names()
        shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        cure = f"it holds {shown}" if names else "it holds no models, so train one or name another repository"
        return ModelNotFoundError(f"there is no model {name!r} in the repository {self._root}; {cure}")

    def _folder(self, name: str) -> Folder:
        return self._root / check_name(name)

    def _check_case(self, name: str) -> None:
        entries = self._root.entries()
        twin = next((entry for entry in entries if entry.lower() == name.lower()), name)
        if name not in entries and twin != name:
            problem = f"{name!r} and the existing {twin!r} are one folder on macOS and Windows"
            raise InvalidFieldError("name", problem, f"use {twin!r}, or another name")

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            place = f" ({error.filename})" if error.filename not in (None, str(self._root)) else ""
            raise RepositoryError(
                f"cannot {action} the repository {self._root}: {error.strerror or error}{place}"
            ) from None


def _versions(folder: Folder) -> list[int]:
    return [version for version in _numbers(folder) if not (folder / version).lacks(MANIFEST_FILE)]


def _has_version(folder: Folder) -> bool:
    try:
        return bool(_versions(folder))
    except OSError:  # One folder that we may not enter must not hide the others.
        return False


def _numbers(folder: Folder) -> list[int]:
    try:
        entries = folder.entries()
    except NotADirectoryError:  # A file beside the models, such as a README.
        return []
    return sorted(filter(None, map(parse_version, entries)))
