"""`svmserve calibrate`."""

from dataclasses import fields
from typing import Annotated

from typer import Context

from svmcore.errors import InvalidFieldError
from svmserve.cli import flags
from svmserve.cli.common import (
    DEFAULT_REPO,
    DataArgument,
    JsonOption,
    ModelArgument,
    RepoOption,
    load_stored,
    print_json,
    say,
    warn,
)
from svmserve.cli.flags import flag
from svmserve.cli.summary import print_summary, summary_json


def calibrate(
    context: Context,
    model: ModelArgument,
    data: DataArgument,
    weights: Annotated[
        str | None, flag("Data", "Each row's frequency, one on a line.", "--weight-file", metavar="FILE")
    ] = None,
    t: flags.TFlag = None,
    max_error: flags.MaxErrorFlag = None,
    max_error_yes: flags.MaxErrorYesFlag = None,
    max_error_no: flags.MaxErrorNoFlag = None,
    confidence: flags.ConfidenceFlag = None,
    probabilities: flags.ProbabilitiesFlag = True,
    calibration: flags.CalibrationFlag = "auto",
    interval_level: flags.IntervalLevelFlag = None,
    seed: flags.SeedFlag = 0,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Refit probabilities, bounds or intervals on fresh rows, and publish the next version.

    Scores and labels stay as they are. The default t, errors, confidence and level are MODEL's own.
    """
    from svmcore.data.files import read_for_model, read_weights
    from svmcore.store.reference import DEFAULT_ALIAS
    from svmcore.store.repository import Repository
    from svmcore.training.options import AnswerOptions

    options = AnswerOptions(**{field.name: context.params[field.name] for field in fields(AnswerOptions)})
    if data == weights == "-":
        raise InvalidFieldError("weights", "the rows take standard input", "name a file")
    stored, repository = load_stored(repo, model), Repository(repo)
    name, spec = stored.name, stored.model.spec
    repository.check_publishable(name)
    stable = repository.aliases(name).get(DEFAULT_ALIAS)
    dataset = read_for_model(data, spec)
    labels = dataset.labels if spec.task == "one-class" else dataset.labels_for(spec.task)
    row_weights = None if weights is None else read_weights(weights, dataset)
    from svmcore.training.recalibration import calibrate as calibrate_model

    with dataset.locating_errors():
        calibrated = calibrate_model(stored.model, dataset.rows, labels, options, row_weights, warn=warn)
    version = repository.publish(name, calibrated)

    if as_json:
        origin = {
            "calibrated_from": stored.version,
            "calibration_rows": len(dataset),
            "deployed": stable is None,
        }
        print_json(summary_json(name, version, calibrated) | origin)
        return
    print_summary(calibrated)
    say()
    say(f"Published {name}@{version} in {repo}: version {stored.version}, refitted on {len(dataset):,} rows.")
    if stable is None:
        say(f"That deployed it: with no alias {DEFAULT_ALIAS}, the name {name} means its highest version.")
    else:
        say(f"It is not deployed: the name {name} still means version {stable}, its alias {DEFAULT_ALIAS}.")
