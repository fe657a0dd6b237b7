"""Where the server finds versions: a repository, or one version's folder."""

from pathlib import Path
from typing import Protocol

from svmcore.errors import ModelNotFoundError
from svmcore.store.folder import Folder
from svmcore.store.format import load_model
from svmcore.store.manifest import MANIFEST_FILE, read_manifest
from svmcore.store.reference import check_name, parse_version
from svmcore.store.repository import Repository, StoredModel
from svmserve.server.settings import Settings


class Source(Protocol):
    """The part of `Repository` that the server reads."""

    path: Path

    def names(self) -> list[str]: ...
    def versions(self, name: str) -> list[int]: ...
    def aliases(self, name: str) -> dict[str, int]: ...
    def load(self, name: str, version: int) -> StoredModel: ...


class VersionFolder:
    """One version, under a given name. Its number is the folder's name if that is one, else 1."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self._name, self._folder = path, check_name(name), Folder(path)
        if self._folder.lacks(MANIFEST_FILE):
            raise ModelNotFoundError(f"{path} has no {MANIFEST_FILE}; give one version's folder, REPO/NAME/3")

    def names(self) -> list[str]:
        return [self._name]

    def versions(self, name: str) -> list[int]:
        return [parse_version(self.path.resolve().name) or 1]

    def aliases(self, name: str) -> dict[str, int]:
        return {}

    def load(self, name: str, version: int) -> StoredModel:
        manifest = read_manifest(self._folder)
        return StoredModel(name, version, load_model(self._folder, manifest), manifest)


def source_of(settings: Settings) -> Source:
    if settings.model_dir is None or settings.model_name is None:
        return Repository(settings.repo)
    return VersionFolder(settings.model_dir, settings.model_name)
