"""Which version a caller's MODEL means. Only the event loop touches it."""

from dataclasses import dataclass
from hashlib import blake2b
from random import random

from svmcore.errors import DamagedModelError, ModelNotFoundError, RepositoryError
from svmcore.store.reference import ModelRef, default_version
from svmserve.server.registry.versions import ModelVersions, Served

_CURE = "ListModels shows what is served"


@dataclass(frozen=True, slots=True)
class Route:
    """The version that answers a request, and the one that scores it too without answering."""

    served: Served
    shadow: Served | None = None


def position(name: str, key: str) -> float:
    """Where `key` falls in [0, 1). The canary takes those below its share, so a rise moves nobody back.

    Replicas of different releases must agree on this, so it can never change.
    """
    digest = blake2b(f"{name}\0{key}".encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(digest, "big") / 2**48


class Catalog:
    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}
        """Every valid spelling of every loaded version, so that a request needs no parsing."""
        self._spellings: dict[str, list[str]] = {}
        self._splits: dict[str, tuple[Route, Route, float]] = {}
        """For a bare name with a canary or a shadow: the usual route, the canary's, and its share."""

    def route(self, model: str, key: str | None) -> Route | None:
        if key is None or (split := self._splits.get(model)) is None:
            return self.routes.get(model)
        usual, canary, share = split
        return canary if share and (position(model, key) if key else random()) < share else usual

    def put(self, versions: ModelVersions) -> None:
        """Swap in a name's versions and aliases, all at once."""
        name, loaded = versions.name, versions.loaded
        self.drop(name)
        suffixes = {str(version): version for version in loaded} | versions.answering
        routes = {f"{name}@{suffix}" if suffix else name: Route(loaded[v]) for suffix, v in suffixes.items()}
        self.routes |= routes
        self._spellings[name] = list(routes)
        default, canary, shadow = versions.default, versions.canary, versions.shadow
        if default and versions.pointers and (canary or shadow):
            sides = [Route(one, None if shadow is one else shadow) for one in (default, canary or default)]
            self._splits[name] = sides[0], sides[1], versions.pointers.share

    def drop(self, name: str) -> None:
        self._splits.pop(name, None)
        for model in self._spellings.pop(name, ()):
            del self.routes[model]


def version_to_load(ref: ModelRef, versions: ModelVersions | None) -> int:
    """The version that `ref`, which has no route, is waiting for; or the error that says why none is."""
    if versions is None:
        raise ModelNotFoundError(f"there is no model {ref.name!r}; {_CURE}")
    version, present, failed = ref.version, versions.present, versions.failed
    if version is None:
        if versions.pointers is None:
            kind = RepositoryError if versions.error_may_pass else DamagedModelError
            raise kind(f"{ref} cannot be resolved: {versions.error}")
        aliases, usable = versions.pointers.aliases, present - failed.keys() or present
        if ref.alias is not None and ref.alias not in aliases:
            raise ModelNotFoundError(f"model {ref.name} has no alias {ref.alias!r}; {_CURE}")
        version = aliases[ref.alias] if ref.alias else default_version(aliases, usable)
    if (delay := versions.delayed.get(version)) and not delay.is_over:
        raise RepositoryError(f"{ref.name}@{version} is not loaded yet: {delay.error}")
    if version in failed:
        raise DamagedModelError(f"{ref.name}@{version} failed to load: {failed[version]}")
    if version not in present:
        raise ModelNotFoundError(f"model {ref.name} has no version {version}; {_CURE}")
    return version
