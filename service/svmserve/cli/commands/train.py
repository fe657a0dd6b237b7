"""`svmserve train`."""

from typing import Annotated

from svmcore.data.options import ReadOptions
from svmcore.training.options import TrainOptions
from svmserve.cli.common import CommonOptions, DataArgument, WeightFileOption
from svmserve.cli.flags.declared import flag, with_flags
from svmserve.cli.printing import progress_bar, warn
from svmserve.cli.publishing import Publisher

_MOST_NEEDED = "name target task positive drop text kernel c class_weight tune max_error repo"


@with_flags(leading=_MOST_NEEDED.split())
def train(
    data: DataArgument,
    name: Annotated[str, flag("Data", "The model that gets a new version.", "--name", metavar="NAME")],
    reading: ReadOptions,
    options: TrainOptions,
    common: CommonOptions,
    weights: WeightFileOption = None,
) -> None:
    """Train on labelled rows, and publish the next version."""
    from svmcore import api

    publisher = Publisher(name, common)
    given = reading.given() | options.given()
    given |= {"weights": given.pop("weight", None), "weight_file": weights}
    with progress_bar() as progress:
        model = api.train(data, follows=name, repo=common.repo, progress=progress, warn=warn, **given)
    publisher.publish(model, task_inferred=options.task is None)
