"""`svmserve train`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from svmcore.errors import DamagedModelError, InvalidFieldError
from svmserve.cli.common import (
    DEFAULT_REPO,
    DataArgument,
    JsonOption,
    RepoOption,
    print_json,
    progress_bar,
    say,
    warn,
)
from svmserve.cli.summary import print_summary, summary_json

if TYPE_CHECKING:
    from svmcore.model.spec import ScaleKind
    from svmcore.store.repository import Repository


def train(
    data: DataArgument,
    name: Annotated[str, Option("--name", metavar="NAME", help="The model that gets a new version.")],
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="The class that yes and the probability stand for.")
    ] = None,
    kernel: Annotated[str, Option(metavar="KIND", help="linear, poly or rbf.")] = "rbf",
    c: Annotated[float, Option("-C", help="The cost of a row inside the margin.")] = 1.0,
    gamma: Annotated[
        float | None, Option(help="For rbf and poly. The default is 1 / (features x variance) after scaling.")
    ] = None,
    sigma: Annotated[float | None, Option(help="The rbf kernel's width: gamma = 1 / (2 sigma^2).")] = None,
    degree: Annotated[int, Option(help="The poly kernel's degree.")] = 3,
    coef0: Annotated[float, Option(help="The poly kernel's constant.")] = 0.0,
    tol: Annotated[float, Option(help="The solver's stopping tolerance.")] = 1e-3,
    scale: Annotated[
        str | None,
        Option(metavar="KIND", help="none, minmax, unit, standard or maxabs. The default suits the data."),
    ] = None,
    t: Annotated[float, Option("--t", help="Answer yes above this score, and no below minus it.")] = 0.0,
    probabilities: Annotated[bool, Option(help="Fit probabilities on out-of-fold scores.")] = True,
    folds: Annotated[int, Option(help="The folds that give out-of-fold scores.")] = 5,
    seed: Annotated[int, Option(help="Seeds the split into folds.")] = 0,
    threads: Annotated[int | None, Option(help="The default is every core.")] = None,
    cache_mib: Annotated[int, Option(help="Memory for kernel values, in MiB.")] = 768,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Train on labelled rows, and publish the next version."""
    from svmcore.data.libsvm import read_libsvm
    from svmcore.store.reference import DEFAULT_ALIAS, check_name
    from svmcore.store.repository import Repository
    from svmcore.training.options import TrainOptions

    options = TrainOptions(
        kernel=kernel,
        c=c,
        gamma=gamma,
        sigma=sigma,
        degree=degree,
        coef0=coef0,
        tol=tol,
        scale=cast("ScaleKind | None", scale),  # TrainOptions checks it.
        positive=positive,
        t=t,
        probabilities=probabilities,
        folds=folds,
        seed=seed,
        threads=threads,
        cache_mib=cache_mib,
    )
    repository = Repository(repo)
    _check_writable(repo / check_name(name))
    stable = repository.aliases(name).get(DEFAULT_ALIAS)
    previous_positive = _previous_positive(repository, name) if positive is None else None

    with progress_bar() as progress:
        progress("reading", 0.0)
        dataset = read_libsvm(data)
        labels = dataset.single_labels()
        from svmcore.training.train import train as train_model  # Last: mistakes need not wait for Numba.

        with dataset.locating_errors():
            model = train_model(
                dataset.rows,
                labels,
                options,
                index_base=dataset.index_base,
                preferred_positive=previous_positive,
                progress=progress,
            )
    version = repository.publish(name, model)

    for warning in model.spec.training.warnings if model.spec.training else ():
        warn(warning)
    if as_json:
        print_json({**summary_json(name, version, model), "deployed": stable is None})
        return
    print_summary(model)
    say()
    say(f"Published {name}@{version} in {repo}.")
    if stable is None:
        say(f"That deployed it: with no alias {DEFAULT_ALIAS}, the name {name} means its highest version.")
    else:
        say(f"It is not deployed: the name {name} still means version {stable}, its alias {DEFAULT_ALIAS}.")


def _check_writable(folder: Path) -> None:
    """Refuse now what publishing would refuse after a long fit. Creates nothing."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        problem = f"{nearest} is not a folder that you can write to"
        raise InvalidFieldError("repo", problem, "name another with --repo")


def _previous_positive(repository: "Repository", name: str) -> str | None:
    """What yes meant last time, so that retraining does not turn it round under the callers."""
    for version in reversed(repository.versions(name)):
        try:
            return repository.manifest(name, version).model.positive_label
        except DamagedModelError as error:
            warn(f"cannot take the positive class from {name}@{version}: {error}")
    return None
