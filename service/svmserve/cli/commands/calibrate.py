"""`svmserve calibrate`."""

from svmcore.data.options import ReadOptions
from svmcore.training.options import AnswerOptions
from svmserve.cli.common import (
    DEFAULT_REPO,
    DataArgument,
    JsonOption,
    ModelArgument,
    RepoOption,
    WeightFileOption,
)
from svmserve.cli.flags.declared import with_flags
from svmserve.cli.printing import warn
from svmserve.cli.versions import Publisher, load_stored


@with_flags()
def calibrate(
    model: ModelArgument,
    data: DataArgument,
    reading: ReadOptions,
    options: AnswerOptions,
    weights: WeightFileOption = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Refit probabilities, bounds or intervals on fresh rows, and publish the next version.

    Scores and labels stay as they are. The default t, errors, confidence, level and policy are MODEL's own.
    """
    from svmcore import api
    from svmcore.data.labelled import read_labelled

    stored = load_stored(repo, model)
    publisher = Publisher(stored.name, repo, as_json)
    fresh = read_labelled(data, reading, spec=stored.model.spec, weight_file=weights, warn=warn)
    publisher.publish(
        api.calibrate(stored.model, fresh, warn=warn, **options.given()),
        f"version {stored.version}, refitted on {len(fresh.labels):,} rows",
        calibrated_from=stored.version,
        calibration_rows=len(fresh.labels),
    )
