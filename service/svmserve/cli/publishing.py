"""Publishing a command's model, and what the command says about that."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from svmcore.base.display import say
from svmcore.errors import SvmError
from svmserve.cli.common import CommonOptions
from svmserve.cli.printing import print_json, warn

if TYPE_CHECKING:
    from svmcore.model.model import Model
    from svmcore.store.deployment import Publication

ForceOption = Annotated[
    bool,
    Option("--force", help="Deploy it even if it breaks callers, promises less or answers far fewer rows."),
]


@contextmanager
def reporting_on(change: str) -> Iterator[None]:
    """Around the printing that follows a change, so that a fault in it is not taken for the change's."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SvmError(f"{change}, but the result cannot be printed: {error.strerror}") from None


class Publisher:
    """It is made before the work, so that a bad name or repository wastes none of that."""

    def __init__(self, name: str, common: CommonOptions, *, force: bool) -> None:
        self._name, self._common, self._force, self._repository = name, common, force, common.repository()
        self._repository.check_publishable(name)
        self._repository.aliases(name)  # A damaged file of aliases is refused now too.

    def publish(self, model: "Model", origin: str = "", *, task_inferred: bool = False, **keys: int) -> None:
        """Publish and print. `origin` tells people where the model came from, and `keys` tell programs."""
        from svmcore.api.publishing import check_not_held_back, run_publishing
        from svmcore.model.render.summary import print_summary, summary_json

        name, repo = self._name, self._common.repo
        publication = run_publishing(model, name, self._repository, force=self._force, warn=warn)
        version = publication.version
        try:
            with reporting_on(f"{name}@{version} is published"):
                if self._common.as_json:
                    fate = {"deployed": publication.deployed, "held_back": list(publication.held_back)}
                    print_json(summary_json(name, version, model) | keys | fate)
                else:
                    print_summary(model, task_inferred=task_inferred)
                    say()
                    say(f"Published {name}@{version} in {repo}{origin and f': {origin}'}.")
                    say(_fate(name, publication))
        finally:  # A reader that has closed the pipe must not turn this into a success.
            check_not_held_back(name, publication, "--force")


def _fate(name: str, publication: "Publication") -> str:
    if publication.deployed:
        return f"That deployed it: the name {name} now means version {publication.version}."
    if publication.in_use > publication.version:
        return f"It is not deployed: the name {name} already means version {publication.in_use}."
    return f"It is not deployed: the name {name} still means version {publication.in_use}, its alias stable."
