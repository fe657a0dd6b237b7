"""`svmserve alias`, `rollback`, `canary`, `shadow`, `history` and `prune`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from svmcore.errors import InputError, InvalidFieldError
from svmserve.cli.common import DEFAULT_REPO, JsonOption, RepoOption
from svmserve.cli.printing import note, print_json, print_table, say, timestamp, warn

if TYPE_CHECKING:
    from svmcore.store.aliases import AliasFile, Change
    from svmcore.store.rollouts import Rollouts

NameArgument = Annotated[str, Argument(metavar="NAME", help="The model's name.")]
VersionArgument = Annotated[
    str | None, Argument(metavar="VERSION", help="A number, or an alias for the version that it names now.")
]
ByOption = Annotated[
    str | None,
    Option(envvar="SVMSERVE_BY", metavar="WHO", help="For the history. The default is user@host."),
]
ReasonOption = Annotated[str | None, Option(metavar="TEXT", help="Why, for the history.")]
ForceOption = Annotated[bool, Option("--force", help="Go ahead even if the version breaks callers.")]
OffOption = Annotated[bool, Option("--off", help="End it.")]


def alias(
    context: Context,
    name: NameArgument,
    alias: Annotated[str, Argument(metavar="ALIAS", help="The bare name means the alias stable.")],
    version: VersionArgument = None,
    remove: Annotated[bool, Option("--remove", help="Remove the alias.")] = False,
    force: ForceOption = False,
    by: ByOption = None,
    reason: ReasonOption = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Point an alias at a version."""
    rollouts, number = _rollouts(context), _version(context, unless="remove")
    _report(context, rollouts.remove_alias(alias) if number is None else rollouts.set_alias(alias, number))


def rollback(
    context: Context,
    name: NameArgument,
    alias: Annotated[str, Option("--alias", metavar="ALIAS", help="The alias to move.")] = "stable",
    by: ByOption = None,
    reason: ReasonOption = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Return to the version before. Run it again to go further back."""
    _report(context, _rollouts(context).rollback(alias))


def canary(
    context: Context,
    name: NameArgument,
    version: VersionArgument = None,
    share: Annotated[
        float | None, Option("--share", metavar="SHARE", help="Above 0 and up to 1: 0.05 is 5%.")
    ] = None,
    off: OffOption = False,
    force: ForceOption = False,
    by: ByOption = None,
    reason: ReasonOption = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Give a version a share of a name's traffic."""
    rollouts, number = _rollouts(context), _version(context, unless="off")
    if number is None and share is None:
        _report(context, rollouts.end_canary())
    elif number is not None and share is not None:
        _report(context, rollouts.set_canary(number, share))
    else:
        raise InvalidFieldError("share", "it goes with VERSION", "write VERSION --share 0.05, or --off alone")


def shadow(
    context: Context,
    name: NameArgument,
    version: VersionArgument = None,
    off: OffOption = False,
    force: ForceOption = False,
    by: ByOption = None,
    reason: ReasonOption = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Let a version score a name's traffic without answering it."""
    rollouts, number = _rollouts(context), _version(context, unless="off")
    _report(context, rollouts.end_shadow() if number is None else rollouts.set_shadow(number))


def history(name: NameArgument, repo: RepoOption = DEFAULT_REPO, as_json: JsonOption = False) -> None:
    """Show who pointed what where, and when."""
    from svmcore.store.repository import Repository

    repository = Repository(repo)
    changes = repository.rollout(name).history
    if not changes and not repository.versions(name):
        raise repository.not_found(name)
    if as_json:
        print_json({"name": name, "history": [change.model_dump(mode="json") for change in changes]})
    elif changes:
        rows = ((timestamp(one.time), one.by, _describe(one), one.reason or "-") for one in changes)
        print_table(("time", "by", "change", "reason"), rows)
    else:
        note(f"No change to {name} is on record.")


def prune(
    context: Context,
    name: NameArgument,
    keep: Annotated[int, Option(metavar="N", help="Keep the N highest versions, besides those in use.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be removed.")] = False,
    by: ByOption = None,
    reason: ReasonOption = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Remove old versions that nothing uses."""
    pruned = _rollouts(context).prune(keep, dry_run=dry_run)
    if as_json:
        kept = [{"version": version, "reason": why} for version, why in pruned.kept.items()]
        print_json({"name": name, "dry_run": dry_run} | asdict(pruned) | {"kept": kept})
        return
    gone = "would be removed" if dry_run else "removed"
    fates = dict.fromkeys(pruned.removed, gone) | {one: f"kept: {why}" for one, why in pruned.kept.items()}
    rows = [(f"{name}@{version}", fate) for version, fate in sorted(fates.items())]
    print_table(("model", "outcome"), rows + [(one, f"{gone}: a leftover") for one in pruned.leftovers])


def routing_json(file: "AliasFile") -> dict[str, Any]:
    canary = file.canary and {"version": file.canary.version, "share": file.canary.share}
    return {"aliases": file.aliases, "canary": canary, "shadow": file.shadow}


def _rollouts(context: Context) -> "Rollouts":
    from svmcore.store.repository import Repository
    from svmcore.store.rollouts import Rollouts

    given = context.params
    return Rollouts(
        Repository(given["repo"]),
        given["name"],
        by=given["by"],
        reason=given["reason"],
        force=given.get("force", False),
        warn=warn,
    )


def _version(context: Context, *, unless: str) -> int | None:
    """What VERSION means; None if the flag `unless` stands in its place."""
    from svmcore.store.reference import ModelRef, parse_version
    from svmcore.store.repository import Repository

    name, text = context.params["name"], context.params["version"]
    if (text is None) != context.params[unless]:
        raise InputError(f"give either VERSION or --{unless}")
    if text is None:
        return None
    text = text.removeprefix(f"{name}@")
    if parse_version(text) is None and (not text[:1].isalpha() or "@" in text):
        raise InputError(f"{text[:120]!r} is no version of {name}; give a number such as 3, or an alias")
    return Repository(context.params["repo"]).resolve(ModelRef.parse(f"{name}@{text}"))


def _report(context: Context, changes: "list[Change]") -> None:
    from svmcore.store.repository import Repository

    name = context.params["name"]
    if context.params["as_json"]:
        routing = routing_json(Repository(context.params["repo"]).rollout(name))
        print_json({"name": name, **routing, "changes": [one.model_dump(mode="json") for one in changes]})
        return
    for line in map(_describe, changes) if changes else ["that is already so; nothing changed"]:
        say(f"{name}: {line}")


def _describe(change: "Change") -> str:
    if change.removed:
        return f"prune {', '.join(map(str, change.removed))}"
    subject = " ".join(filter(None, (change.action, change.alias)))
    share = f" at {100 * change.share:g}%" if change.share else ""
    return f"{subject} {change.before or 'none'} -> {change.after or 'none'}{share}"
