"""What the server has loaded, and which version a caller's MODEL means. It is replaced, never changed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from svmcore.errors import DamagedModelError, InvalidFieldError, ModelNotFoundError
from svmcore.store.reference import DEFAULT_ALIAS, ModelRef
from svmcore.store.repository import StoredModel
from svmserve.server.metrics import VersionMetrics


@dataclass(frozen=True, slots=True)
class Served:
    """A warm version. A request that holds it keeps it alive."""

    stored: StoredModel
    metrics: VersionMetrics


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One name."""

    name: str
    loaded: Mapping[int, Served] = field(default_factory=dict)
    failed: Mapping[int, str] = field(default_factory=dict)
    aliases: Mapping[str, int] = field(default_factory=dict)
    error: str = ""
    """Why the name's folder or aliases could not be read."""

    @property
    def default(self) -> Served | None:
        """What the bare name means. Where `stable` is set, or may be, no other version stands in for it."""
        if self.error:
            return None
        return self.loaded.get(self.aliases.get(DEFAULT_ALIAS) or max(self.loaded, default=0))


class Catalog:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = {entry.name: entry for entry in entries}
        # Every valid spelling of every version, so that a request costs one look-up and no parsing.
        self._routes: dict[str, Served] = {}
        for name, entry in self.entries.items():
            for suffix, version in [*((number, number) for number in entry.loaded), *entry.aliases.items()]:
                if version in entry.loaded:
                    self._routes[f"{name}@{suffix}"] = entry.loaded[version]
            if (default := entry.default) is not None:
                self._routes[name] = default

    @property
    def version_count(self) -> int:
        return sum(len(entry.loaded) for entry in self.entries.values())

    def resolve(self, model: str) -> Served:
        return self._routes.get(model) or self._refuse(model)

    def _refuse(self, model: str) -> NoReturn:
        if not model:
            raise InvalidFieldError("model", "it is empty", "write NAME, NAME@3 or NAME@stable")
        ref = ModelRef.parse(model)
        cure = "ListModels shows what is served"
        entry = self.entries.get(ref.name)
        if entry is None:
            raise ModelNotFoundError(f"there is no model {ref.name!r}; {cure}")
        if entry.error and ref.version is None:
            raise DamagedModelError(f"{ref} cannot be resolved: {entry.error}")
        if ref.alias is not None and ref.alias not in entry.aliases:
            raise ModelNotFoundError(f"model {ref.name} has no alias {ref.alias!r}; {cure}")
        version = ref.version or entry.aliases.get(ref.alias or DEFAULT_ALIAS) or max(entry.failed, default=0)
        if version in entry.failed:
            raise DamagedModelError(f"{ref.name}@{version} failed to load: {entry.failed[version]}")
        raise ModelNotFoundError(f"model {ref.name} has no version {version}; {cure}")
