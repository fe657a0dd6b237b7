"""`svmserve train`."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from typer import Context

from svmcore.errors import InvalidFieldError
from svmcore.rows.labels import canonical_label
from svmserve.cli.common import (
    DEFAULT_REPO,
    DataArgument,
    JsonOption,
    RepoOption,
    SchedulerOption,
    print_json,
    progress_bar,
    warn,
)
from svmserve.cli.flags import answers as flags
from svmserve.cli.flags import reading
from svmserve.cli.flags.answers import flag
from svmserve.cli.render.publishing import print_published
from svmserve.cli.render.summary import print_summary, summary_json

_KERNELS = (
    "linear, poly, rbf, laplacian, sigmoid, stump, precomputed, or a composite such as "
    "'0.7 * rbf(columns=[1-4]) + linear'."
)
_COLUMNS = "Columns"


def _column(text: str) -> object:
    return flag(_COLUMNS, f"{text} Repeat it for others.", metavar="COLUMN")


def train(
    context: Context,
    data: DataArgument,
    name: Annotated[str, flag("Data", "The model that gets a new version.", "--name", metavar="NAME")],
    target: Annotated[
        str | None, flag("Data", "The column of labels. The default is the last.", metavar="COLUMN")
    ] = None,
    task: Annotated[
        str | None,
        flag(
            "Data",
            "classify, multilabel, regress or one-class. The default suits the labels.",
            metavar="KIND",
        ),
    ] = None,
    positive: Annotated[
        str | None, flag("Data", "The class that yes and the probability stand for.", metavar="LABEL")
    ] = None,
    label_map: reading.LabelMapFlag = None,
    missing: reading.MissingFlag = None,
    weight: reading.WeightFlag = None,
    weights: reading.WeightFileFlag = None,
    index_base: Annotated[
        int | None,
        flag("Data", "The first feature's index. The default is 0 if it occurs, else 1.", metavar="0|1"),
    ] = None,
    scale: Annotated[
        str | None,
        flag("Data", "none, minmax, unit, standard or maxabs. The default suits the data.", metavar="KIND"),
    ] = None,
    drop: Annotated[list[str] | None, _column("Leave this column out.")] = None,
    text: Annotated[list[str] | None, _column("It holds running text.")] = None,
    categorical: Annotated[
        list[str] | None, _column("It holds categories, even if they are numbers.")
    ] = None,
    numeric: Annotated[list[str] | None, _column("It holds numbers.")] = None,
    date: Annotated[list[str] | None, _column("It holds dates or times.")] = None,
    date_order: Annotated[
        str | None, flag(_COLUMNS, "How to read 01/02/2024, if no date settles it.", metavar="dmy|mdy")
    ] = None,
    format: reading.FormatFlag = None,
    encoding: reading.EncodingFlag = None,
    delimiter: reading.DelimiterFlag = None,
    decimal: reading.DecimalFlag = None,
    header: reading.HeaderFlag = None,
    skip_rows: reading.SkipRowsFlag = None,
    sheet: reading.SheetFlag = None,
    kernel: Annotated[str, flag("Machine", _KERNELS, metavar="KIND")] = "rbf",
    c: Annotated[
        float | None, flag("Machine", "The cost of an error. The default is 1; inf is the hard margin.", "-C")
    ] = None,
    gamma: Annotated[
        float | None, flag("Machine", "The default is 1 / (features x variance) after scaling.")
    ] = None,
    sigma: Annotated[
        float | None, flag("Machine", "The rbf kernel's width: gamma = 1 / (2 sigma^2).")
    ] = None,
    degree: Annotated[int | None, flag("Machine", "The poly kernel's degree. The default is 3.")] = None,
    coef0: Annotated[
        float | None, flag("Machine", "The constant in poly and sigmoid. The default is 0.")
    ] = None,
    epsilon: Annotated[
        float | None,
        flag(
            "Machine", "Regression's free error. The default is a tenth of the target's standard deviation."
        ),
    ] = None,
    nu: Annotated[
        float | None,
        flag("Machine", "Use the nu form: the most margin errors and fewest support vectors, as a share."),
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        flag("Machine", "A factor on a class's C; repeat it, or say balanced.", metavar="LABEL=COST"),
    ] = None,
    solver: Annotated[
        str, flag("Machine", "exact, linear, or auto: linear for large linear problems.", metavar="KIND")
    ] = "auto",
    tol: Annotated[float, flag("Machine", "The solver's stopping tolerance.")] = 1e-3,
    tune: Annotated[bool, flag("Search", "Choose the parameters by cross-validation.", "--tune")] = False,
    grid: Annotated[
        list[str] | None,
        flag("Search", "The values to try for a parameter; repeat it.", metavar="NAME=V,V,..."),
    ] = None,
    metric: Annotated[
        str | None,
        flag(
            "Search", "Such as accuracy, macro-f1, auc or rmse. The default suits the task.", metavar="KIND"
        ),
    ] = None,
    tune_seconds: Annotated[float | None, flag("Search", "A time budget for the search.")] = None,
    tune_thresholds: Annotated[
        bool | None, flag("Search", "Move each topic's threshold to its best F1. The default follows --tune.")
    ] = None,
    folds: Annotated[int, flag("Search", "Folds for the search and for out-of-fold scores.")] = 5,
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
    threads: Annotated[int | None, flag("Run", "The default is every core.")] = None,
    cache_mib: Annotated[int, flag("Run", "Memory for kernel values, in MiB.")] = 768,
    scheduler: SchedulerOption = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Train on labelled rows, and publish the next version."""
    from svmcore import api
    from svmcore.store.reference import DEFAULT_ALIAS
    from svmcore.store.repository import Repository

    options = _options(context.params)
    repository = Repository(repo)
    repository.check_publishable(name)
    stable = repository.aliases(name).get(DEFAULT_ALIAS)
    with progress_bar() as progress:
        model = api.train(
            data, weight_file=weights, follows=name, repo=repo, progress=progress, warn=warn, **options
        )
    version = api.publish(model, name, repo, warn=warn)

    if as_json:
        print_json({**summary_json(name, version, model), "deployed": stable is None})
        return
    print_summary(model, task_inferred=task is None)
    print_published(name, version, repo, stable)


def _options(params: dict[str, Any]) -> dict[str, Any]:
    from svmcore.data.options import ReadOptions
    from svmcore.training.options import TrainOptions

    reading.read_options(params)  # Refuses two files on standard input.
    values = reading.given_fields(ReadOptions, params) | reading.given_fields(TrainOptions, params)
    values["class_weight"], values["grid"] = _class_weight(params["class_weight"]), _grid(params["grid"])
    values["weights"] = values.pop("weight", None)
    return values


def _class_weight(texts: Sequence[str] | None) -> dict[str, float] | Literal["balanced"] | None:
    if not texts:
        return None
    if list(texts) == ["balanced"]:
        return "balanced"
    cure = "write LABEL=COST, such as 1=5, and repeat the flag for each class; or write balanced alone"
    return {label: cost for label, (cost,) in _assignments("class_weight", texts, cure, lists=False).items()}


def _grid(texts: Sequence[str] | None) -> dict[str, list[float]] | None:
    cure = "write NAME=V,V,..., such as C=0.1,1,10, and repeat the flag for each parameter"
    return _assignments("grid", texts, cure, lists=True) if texts else None


def _assignments(field: str, texts: Sequence[str], cure: str, *, lists: bool) -> dict[str, list[float]]:
    assigned: dict[str, list[float]] = {}
    for text in texts:
        name, _, written = (part.strip() for part in text.rpartition("="))
        try:
            numbers = [float(word) for word in (written.split(",") if lists else [written])]
        except ValueError:
            numbers = []
        if not name or not numbers:
            raise InvalidFieldError(field, f"got {text!r}", cure)
        if canonical_label(name) in map(canonical_label, assigned):
            raise InvalidFieldError(field, f"{name!r} is there twice", "give it once")
        assigned[name] = numbers
    return assigned
