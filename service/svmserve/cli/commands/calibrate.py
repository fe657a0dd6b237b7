"""`svmserve calibrate`."""

from dataclasses import replace

from svmcore.data.options import ReadOptions
from svmcore.training.options import AnswerOptions
from svmserve.cli.common import CommonOptions, DataArgument, ModelArgument, WeightFileOption
from svmserve.cli.flags.declared import with_flags
from svmserve.cli.printing import embedding_progress, warn
from svmserve.cli.publishing import Publisher


@with_flags()
def calibrate(
    model: ModelArgument,
    data: DataArgument,
    reading: ReadOptions,
    options: AnswerOptions,
    common: CommonOptions,
    weights: WeightFileOption = None,
) -> None:
    """Refit probabilities, bounds or intervals on fresh rows, and publish the next version.

    Scores and labels stay as they are. The default t, errors, confidence, level and policy are MODEL's own.
    """
    from svmcore import api
    from svmcore.data.labelled import read_labelled

    stored = common.load(model)
    publisher = Publisher(stored.name, common)
    reading = replace(reading, out_of_scope=options.out_of_scope)
    fresh = read_labelled(data, reading, spec=stored.model.spec, weight_file=weights, warn=warn)
    with embedding_progress(stored.model) as progress:
        refitted = api.calibrate(stored.model, fresh, progress=progress, warn=warn, **options.given())
    publisher.publish(
        refitted,
        f"version {stored.version}, refitted on {len(fresh.labels):,} rows",
        calibrated_from=stored.version,
        calibration_rows=len(fresh.labels),
    )
