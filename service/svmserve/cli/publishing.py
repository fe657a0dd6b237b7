"""What `train` and `calibrate` say about a new version."""

from pathlib import Path
from typing import TYPE_CHECKING

from svmcore.errors import SvmError
from svmserve.cli.common import say, warn

if TYPE_CHECKING:
    from svmcore.model.model import Model
    from svmcore.store.repository import Repository


def publish(repository: "Repository", name: str, model: "Model") -> int:
    """Publish `model`, and warn if that deploys a version which breaks the callers of the one before."""
    from svmcore.store.compatibility import breaking_changes, describe_breaks
    from svmcore.store.reference import DEFAULT_ALIAS

    version = repository.publish(name, model)
    try:
        before = max((one for one in repository.versions(name) if one < version), default=None)
        if before is None or DEFAULT_ALIAS in repository.aliases(name):
            return version
        changes = breaking_changes(repository.manifest(name, before).model, model.spec)
    except SvmError as error:
        warn(f"cannot tell whether {name}@{version} suits the callers of {name}: {error}")
        return version
    if changes:
        breaks = describe_breaks(f"{name}@{before}", f"{name}@{version}", changes)
        warn(f"{breaks}. It is deployed; undo that with: svmserve rollback {name}")
    return version


def print_published(name: str, version: int, repo: Path, stable: int | None, origin: str = "") -> None:
    """stable: the version that the name's default alias pins, if any."""
    from svmcore.store.reference import DEFAULT_ALIAS

    say()
    say(f"Published {name}@{version} in {repo}{origin and f': {origin}'}.")
    if stable is None:
        say(f"That deployed it: with no alias {DEFAULT_ALIAS}, the name {name} means its highest version.")
    else:
        say(f"It is not deployed: the name {name} still means version {stable}, its alias {DEFAULT_ALIAS}.")
