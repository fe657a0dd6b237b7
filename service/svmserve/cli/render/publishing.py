"""What `train` and `calibrate` say about a new version."""

from svmserve.cli.common import say


def print_published(name: str, version: int, repo: str, stable: int | None, origin: str = "") -> None:
    """stable: the version that the name's default alias pins, if any."""
    from svmcore.store.reference import DEFAULT_ALIAS

    say()
    say(f"Published {name}@{version} in {repo}{origin and f': {origin}'}.")
    if stable is None:
        say(f"That deployed it: with no alias {DEFAULT_ALIAS}, the name {name} means its highest version.")
    else:
        say(f"It is not deployed: the name {name} still means version {stable}, its alias {DEFAULT_ALIAS}.")
