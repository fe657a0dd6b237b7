"""The jobs of publishing a model to a repository, and of loading one from it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from svmcore.api.arguments import Repo, check_model, open_repository
from svmcore.api.reporting import Warn, reporting
from svmcore.errors import GateError
from svmcore.store.deployment import Publication
from svmcore.store.reference import DEFAULT_ALIAS, ModelRef
from svmcore.store.repository import Repository
from svmcore.store.rollouts import Rollouts

if TYPE_CHECKING:
    from svmcore.model.model import Model


def publish(model: "Model", name: str, repo: Repo = None, *, force: bool = False, warn: Warn = None) -> int:
    """Add `model` as the next version of `name`, and return its number.

    That deploys it, unless you have pinned another version with the alias `stable`. A version that breaks
    callers, promises less or answers far fewer rows than the one in use is published but not deployed, and
    raises `GateError`. `force` deploys it.
    """
    check_model(model)
    repository = open_repository(repo)
    with reporting(warn) as report:
        publication = run_publishing(model, name, repository, force=force, warn=report)
    check_not_held_back(name, publication, "force=True")
    return publication.version


def run_publishing(
    model: "Model", name: str, repository: Repository, *, force: bool, warn: Callable[[str], None]
) -> Publication:
    """The job behind both `publish` and the commands that make a model."""
    publication = Rollouts(repository, name, force=force, warn=warn).publish(model)
    model.name, model.version = name, publication.version
    return publication


def check_not_held_back(name: str, publication: Publication, force: str) -> None:
    """`force` is that option, as the caller would write it."""
    if publication.held_back:
        raise GateError(
            f"{'. '.join(publication.held_back)}. It is published, but {name}@{publication.in_use} stays in "
            f"use. If its callers are ready, repeat this with {force}, or deploy it with: "
            f"svmserve alias {name} {DEFAULT_ALIAS} --remove --force"
        )


def load(model: str, repo: Repo = None) -> "Model":
    """Return the version that NAME, NAME@3 or NAME@alias means, once its checksums and self-test hold."""
    repository, ref = open_repository(repo), ModelRef.parse(model)
    return repository.load(ref.name, repository.resolve(ref)).model
