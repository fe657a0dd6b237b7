"""`svmserve import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from svmserve.cli.common import DEFAULT_REPO, JsonOption, RepoOption, warn
from svmserve.cli.publishing import Publisher


def import_model(
    file: Annotated[Path, Argument(metavar="FILE", help="A LIBSVM, LIBLINEAR, SVMlight or skops model.")],
    name: Annotated[str, Option("--name", metavar="NAME", help="The model that gets a new version.")],
    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="FORMAT",
            help="libsvm, liblinear, svmlight, skops or pickle. By default the content tells.",
        ),
    ] = None,
    range: Annotated[
        Path | None, Option("--range", metavar="FILE", help="The svm-scale file of the training rows.")
    ] = None,
    features: Annotated[
        int | None, Option("--features", metavar="N", help="The width of a row, if more than the file shows.")
    ] = None,
    index_base: Annotated[
        int | None,
        Option(
            "--index-base",
            metavar="0|1",
            help="The first feature's index. The default is 0 if it occurs, else 1.",
        ),
    ] = None,
    task: Annotated[
        str | None, Option("--task", metavar="classify|regress", help="For SVMlight, whose files do not say.")
    ] = None,
    positive: Annotated[
        str | None,
        Option("--positive", metavar="LABEL", help="The class that yes and the probability stand for."),
    ] = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load a pickle or joblib file, which runs the code in it.")
    ] = False,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Publish a model that LIBSVM, LIBLINEAR, SVMlight or scikit-learn trained."""
    from svmcore.interop import importing

    publisher = Publisher(name, repo, as_json)
    model = importing.import_model(
        file,
        format=format,
        range=range,
        features=features,
        index_base=index_base,
        task=task,
        positive=positive,
        allow_pickle=allow_pickle,
    )
    warn(*(model.spec.origin.notes if model.spec.origin else ()))
    publisher.publish(model, f"imported from {file}")
