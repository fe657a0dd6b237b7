"""`svmserve evaluate`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from svmserve.cli.common import (
    DEFAULT_REPO,
    DataArgument,
    JsonOption,
    ModelArgument,
    RepoOption,
    TOption,
    load_stored,
    percent,
    print_fields,
    print_json,
    print_table,
    say,
    warn,
)
from svmserve.cli.summary import describe_bounds

if TYPE_CHECKING:
    from svmcore.evaluation.classification import Evaluation


def evaluate(
    model: ModelArgument,
    data: DataArgument,
    t: TOption = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Measure a model on labelled rows."""
    import numpy as np

    from svmcore.data.libsvm import libsvm_batches
    from svmcore.data.source import naming_errors
    from svmcore.evaluation.classification import evaluate_binary
    from svmcore.model.decisions import Override
    from svmcore.model.prediction import Prediction

    override = Override.of(t=t)
    stored = load_stored(repo, model)
    spec = stored.model.spec
    labels, answers = [], []
    for batch in libsvm_batches(data, index_base=spec.input.index_base):
        labels.append(batch.single_labels())
        with batch.locating_errors():
            answers.append(stored.model.predict(batch.rows, override))
    prediction = Prediction.concatenate(answers)
    with naming_errors(data):
        result = evaluate_binary(prediction, np.concatenate(labels), spec.classes)

    for warning in result.warnings:
        warn(warning)
    if as_json:
        who = {"name": stored.name, "version": stored.version, "positive_label": spec.positive_label}
        print_json(who | asdict(result))
        return
    say(f"{stored.name}@{stored.version}, positive class {spec.positive_label}")
    if prediction.bounds:
        say(describe_bounds(prediction.bounds))
    say()
    _print_evaluation(result)


def _print_evaluation(result: "Evaluation") -> None:
    fields = {
        "rows": f"{result.rows:,}",
        "accuracy": percent(result.accuracy),
        "answered": percent(result.coverage),
        "error when answered": percent(result.error_when_answered),
        "error when yes": percent(result.error_when_yes),
        "error when no": percent(result.error_when_no),
        "macro F1": percent(result.macro_f1),
        "break-even": percent(result.break_even),
    }
    if result.log_loss is not None:
        fields |= {"log loss": f"{result.log_loss:.4f}", "Brier score": f"{result.brier:.4f}"}
    print_fields(fields)
    say()
    print_table(
        ("class", "rows", "precision", "recall", "F1", "break-even"),
        (
            (label, f"{of.rows:,}", *map(percent, (of.precision, of.recall, of.f1, of.break_even)))
            for label, of in result.per_class.items()
        ),
    )
