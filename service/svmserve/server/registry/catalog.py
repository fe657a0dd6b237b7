"""What the server has loaded, and which version a caller's MODEL means. Only the event loop touches it."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from hashlib import blake2b
from random import random

from svmcore.errors import DamagedModelError, InvalidFieldError, ModelNotFoundError
from svmcore.store.reference import ModelRef, default_version
from svmcore.store.repository import StoredModel
from svmserve.server.metrics import VersionMetrics
from svmserve.server.registry.policy import BARE
from svmserve.server.registry.sources import Pointers

_CURE = "ListModels shows what is served"


@dataclass(frozen=True, slots=True)
class Served:
    """A warm version. A request that holds it keeps it alive."""

    stored: StoredModel
    metrics: VersionMetrics


@dataclass(frozen=True, slots=True)
class Route:
    """The version that answers a request, and the one that scores it too without answering."""

    served: Served
    shadow: Served | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One name at one moment."""

    name: str
    present: Set[int]
    loaded: Mapping[int, Served]
    failed: Mapping[int, str]
    pointers: Pointers | None
    answering: Mapping[str, int]
    error: str
    """What is wrong with the name's folder or aliases."""

    @property
    def default(self) -> Served | None:
        return self.loaded.get(self.answering.get(BARE, 0))

    @property
    def canary(self) -> Served | None:
        return self.loaded.get(self.pointers.canary or 0) if self.pointers and self.default else None

    @property
    def shadow(self) -> Served | None:
        return self.loaded.get(self.pointers.shadow or 0) if self.pointers and self.default else None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Split:
    """A bare name that has a canary or a shadow."""

    name: str
    usual: Route
    canary: Route | None
    share: float

    def pick(self, key: str) -> Route:
        if self.canary is not None and (position(self.name, key) if key else random()) < self.share:
            return self.canary
        return self.usual


def position(name: str, key: str) -> float:
    """Where `key` falls in [0, 1). The canary takes those below its share, so a rise moves nobody back.

    Replicas of different releases must agree on this, so it can never change.
    """
    digest = blake2b(f"{name}\0{key}".encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(digest, "big") / 2**48


class Catalog:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        # Every valid spelling of every loaded version, so that a request needs no parsing.
        self._routes: dict[str, Route] = {}
        self._splits: dict[str, _Split] = {}

    def route(self, model: str, key: str | None) -> Route | None:
        if key is not None and (split := self._splits.get(model)) is not None:
            return split.pick(key)
        return self._routes.get(model)

    def put(self, entry: Entry) -> None:
        """Swap in a name's versions and aliases, all at once."""
        name, is_new = entry.name, entry.name not in self.entries
        self._unroute(name)
        self.entries[name] = entry
        if is_new:
            self.entries = dict(sorted(self.entries.items()))
        self._routes |= {model: Route(entry.loaded[version]) for model, version in _spellings(entry).items()}
        default, canary, shadow = entry.default, entry.canary, entry.shadow
        if default and entry.pointers and (canary or shadow):

            def shadowed(served: Served) -> Route:
                return Route(served, None if shadow is served else shadow)

            self._splits[name] = _Split(
                name=name,
                usual=shadowed(default),
                canary=shadowed(canary) if canary else None,
                share=entry.pointers.share,
            )

    def drop(self, name: str) -> None:
        self._unroute(name)
        self.entries.pop(name, None)

    def _unroute(self, name: str) -> None:
        self._splits.pop(name, None)
        for model in _spellings(self.entries[name]) if name in self.entries else ():
            del self._routes[model]

    def version_to_load(self, ref: ModelRef) -> int:
        """The version that `ref`, which has no route, is waiting for; or the error that says why none is."""
        entry = self.entries.get(ref.name)
        if entry is None:
            raise ModelNotFoundError(f"there is no model {ref.name!r}; {_CURE}")
        version = ref.version
        if version is None:
            if entry.pointers is None:
                raise DamagedModelError(f"{ref} cannot be resolved: {entry.error}")
            if ref.alias is not None and ref.alias not in entry.pointers.aliases:
                raise ModelNotFoundError(f"model {ref.name} has no alias {ref.alias!r}; {_CURE}")
            aliases, usable = entry.pointers.aliases, entry.present - entry.failed.keys() or entry.present
            version = aliases[ref.alias] if ref.alias else default_version(aliases, usable)
        if version in entry.failed:
            raise DamagedModelError(f"{ref.name}@{version} failed to load: {entry.failed[version]}")
        if version not in entry.present:
            raise ModelNotFoundError(f"model {ref.name} has no version {version}; {_CURE}")
        return version


def parse_model(model: str) -> ModelRef:
    if not model:
        raise InvalidFieldError("model", "it is empty", "write NAME, NAME@3 or NAME@stable")
    return ModelRef.parse(model)


def _spellings(entry: Entry) -> dict[str, int]:
    suffixes = {str(version): version for version in entry.loaded} | dict(entry.answering)
    return {f"{entry.name}@{suffix}" if suffix else entry.name: v for suffix, v in suffixes.items()}
