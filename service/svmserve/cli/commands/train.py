"""`svmserve train`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from svmcore.data.options import ReadOptions
from svmcore.training.options import TrainOptions
from svmserve.cli.common import CommonOptions, LabelledFilesArgument, WeightFileOption
from svmserve.cli.flags.declared import flag, with_flags
from svmserve.cli.printing import progress_bar, warn
from svmserve.cli.publishing import ForceOption, Publisher

_MOST_NEEDED = "name target task positive drop text kernel c class_weight tune max_error repo"
_OBJECTS_PER_COLLECTION = 50_000


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Imports make many objects and little garbage, yet the collector would visit them again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@with_flags(leading=_MOST_NEEDED.split())
@_collecting_seldom()
def train(
    data: LabelledFilesArgument,
    name: Annotated[str, flag("Data", "The model that gets a new version.", "--name", metavar="NAME")],
    reading: ReadOptions,
    options: TrainOptions,
    common: CommonOptions,
    weights: WeightFileOption = None,
    decision_log: Annotated[
        str | None,
        flag(
            "Data",
            "Take the rows of reviews and late labels from this log, "
            "and the options that are not given from NAME's version in use.",
            metavar="DIR",
        ),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Train on labelled rows, and publish the next version."""
    from svmcore.api.arguments import GivenApart
    from svmcore.api.training import run_training

    publisher = Publisher(name, common, force=force)
    with progress_bar() as progress:
        trained = run_training(
            data,
            reading,
            options,
            apart=GivenApart(weight_file=weights),
            follows=name,
            repo=common.repo,
            decision_log=decision_log,
            progress=progress,
            warn=warn,
        )
    publisher.publish(trained.model, task_inferred=trained.task_inferred)
