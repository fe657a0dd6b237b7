"""`svmserve calibrate`."""

from typer import Context

from svmserve.cli.common import (
    DEFAULT_REPO,
    DataArgument,
    JsonOption,
    ModelArgument,
    RepoOption,
    load_stored,
    print_json,
    warn,
)
from svmserve.cli.flags import answers as flags
from svmserve.cli.flags import reading
from svmserve.cli.render.publishing import print_published
from svmserve.cli.render.summary import print_summary, summary_json


def calibrate(
    context: Context,
    model: ModelArgument,
    data: DataArgument,
    target: reading.TargetFlag = None,
    label_map: reading.LabelMapFlag = None,
    missing: reading.MissingFlag = None,
    weight: reading.WeightFlag = None,
    weights: reading.WeightFileFlag = None,
    format: reading.FormatFlag = None,
    encoding: reading.EncodingFlag = None,
    delimiter: reading.DelimiterFlag = None,
    decimal: reading.DecimalFlag = None,
    header: reading.HeaderFlag = None,
    skip_rows: reading.SkipRowsFlag = None,
    sheet: reading.SheetFlag = None,
    t: flags.TFlag = None,
    max_error: flags.MaxErrorFlag = None,
    max_error_yes: flags.MaxErrorYesFlag = None,
    max_error_no: flags.MaxErrorNoFlag = None,
    confidence: flags.ConfidenceFlag = None,
    probabilities: flags.ProbabilitiesFlag = True,
    calibration: flags.CalibrationFlag = "auto",
    interval_level: flags.IntervalLevelFlag = None,
    unfamiliar: flags.UnfamiliarFlag = None,
    seed: flags.SeedFlag = 0,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Refit probabilities, bounds or intervals on fresh rows, and publish the next version.

    Scores and labels stay as they are. The default t, errors, confidence, level and policy are MODEL's own.
    """
    from svmcore import api
    from svmcore.data.labelled import read_labelled
    from svmcore.store.reference import DEFAULT_ALIAS
    from svmcore.store.repository import Repository
    from svmcore.training.options import AnswerOptions

    options = reading.given_fields(AnswerOptions, context.params)
    AnswerOptions(**options)  # A mistake need not wait for the model and the file.
    read_options = reading.read_options(context.params)
    stored, repository = load_stored(repo, model), Repository(repo)
    name, spec = stored.name, stored.model.spec
    repository.check_publishable(name)
    stable = repository.aliases(name).get(DEFAULT_ALIAS)
    given = read_labelled(data, read_options, spec=spec, weight_file=weights, warn=warn)
    calibrated = api.calibrate(stored.model, given, warn=warn, **options)
    version = api.publish(calibrated, name, repo, warn=warn)

    if as_json:
        origin = {
            "calibrated_from": stored.version,
            "calibration_rows": len(given.labels),
            "deployed": stable is None,
        }
        print_json(summary_json(name, version, calibrated) | origin)
        return
    print_summary(calibrated)
    print_published(
        name, version, repo, stable, f"version {stored.version}, refitted on {len(given.labels):,} rows"
    )
