"""The version that a command loads, or the one that it publishes and what it says about that."""

from typing import TYPE_CHECKING

from svmserve.cli.printing import print_json, say, warn

if TYPE_CHECKING:
    from svmcore.model.model import Model
    from svmcore.store.repository import StoredModel


def load_stored(repo: str, model: str) -> "StoredModel":
    """The version that a MODEL argument means."""
    from svmcore.store.reference import ModelRef
    from svmcore.store.repository import Repository

    repository, ref = Repository(repo), ModelRef.parse(model)
    return repository.load(ref.name, repository.resolve(ref))


class Publisher:
    """Made before the work, so that a bad name or repository wastes none of it."""

    def __init__(self, name: str, repo: str, as_json: bool) -> None:
        from svmcore.store.reference import DEFAULT_ALIAS
        from svmcore.store.repository import Repository

        self._name, self._repo, self._as_json = name, repo, as_json
        repository = Repository(repo)
        repository.check_publishable(name)
        self._stable = repository.aliases(name).get(DEFAULT_ALIAS)

    def publish(self, model: "Model", origin: str = "", *, task_inferred: bool = False, **keys: int) -> None:
        """origin: where the model came from, for people. keys: the same, for JSON."""
        from svmcore import api
        from svmcore.store.reference import DEFAULT_ALIAS
        from svmserve.cli.render.summary import print_summary, summary_json

        name, stable = self._name, self._stable
        version = api.publish(model, name, self._repo, warn=warn)
        if self._as_json:
            print_json(summary_json(name, version, model) | keys | {"deployed": stable is None})
            return
        print_summary(model, task_inferred=task_inferred)
        say()
        say(f"Published {name}@{version} in {self._repo}{origin and f': {origin}'}.")
        pin = f"alias {DEFAULT_ALIAS}"
        if stable is None:
            say(f"That deployed it: with no {pin}, the name {name} means its highest version.")
        else:
            say(f"It is not deployed: the name {name} still means version {stable}, its {pin}.")
