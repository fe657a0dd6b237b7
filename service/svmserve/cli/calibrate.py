"""`svmserve calibrate`."""

from typer import Context

from svmserve.cli import flags, reading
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
from svmserve.cli.publishing import print_published, publish
from svmserve.cli.summary import print_summary, summary_json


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
    from svmcore.data.files import read_for_model
    from svmcore.store.reference import DEFAULT_ALIAS
    from svmcore.store.repository import Repository
    from svmcore.training.options import AnswerOptions

    options = AnswerOptions(**reading.given_fields(AnswerOptions, context.params))
    read_options = reading.read_options(context.params)
    stored, repository = load_stored(repo, model), Repository(repo)
    name, spec = stored.name, stored.model.spec
    repository.check_publishable(name)
    stable = repository.aliases(name).get(DEFAULT_ALIAS)
    dataset = reading.show_warnings(
        read_for_model(data, spec, read_options, labelled=spec.task != "one-class")
    )
    labels = dataset.labels if spec.task == "one-class" else dataset.labels_for(spec.task)
    row_weights = reading.row_weights(dataset, weights)
    from svmcore.training.recalibration import calibrate as calibrate_model

    with dataset.locating_errors():
        calibrated = calibrate_model(stored.model, dataset.rows, labels, options, row_weights, warn=warn)
    version = publish(repository, name, calibrated)

    if as_json:
        origin = {
            "calibrated_from": stored.version,
            "calibration_rows": len(dataset),
            "deployed": stable is None,
        }
        print_json(summary_json(name, version, calibrated) | origin)
        return
    print_summary(calibrated)
    print_published(
        name, version, repo, stable, f"version {stored.version}, refitted on {len(dataset):,} rows"
    )
