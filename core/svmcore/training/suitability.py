"""Options that the task or the data rules out. One that would be ignored is refused instead."""

import math

import numpy as np

from svmcore.errors import InvalidFieldError
from svmcore.kernels.spec import Precomputed
from svmcore.model.spec import Task
from svmcore.rows.table import Table
from svmcore.training.examples import Examples
from svmcore.training.options import AnswerOptions, TrainOptions

_CLASSIFYING: tuple[Task, ...] = ("binary", "multiclass", "multilabel")
_TASKS_OF: dict[str, tuple[Task, ...]] = {
    "t": (*_CLASSIFYING, "one-class"),
    "max_error": _CLASSIFYING,
    "max_error_yes": _CLASSIFYING,
    "max_error_no": ("binary", "multilabel"),
    "interval_level": ("regression",),
    "tune_thresholds": ("multilabel",),
    "positive": ("binary",),
    "class_weight": _CLASSIFYING,
    "epsilon": ("regression",),
    "c": (*_CLASSIFYING, "regression"),
}


def check_task(options: AnswerOptions, task: Task) -> None:
    for field, tasks in _TASKS_OF.items():
        if getattr(options, field, None) is not None and task not in tasks:
            name = "C" if field == "c" else field
            raise InvalidFieldError(
                name, f"it means nothing to a {task} model", "leave it out, or name another task"
            )
    if options.unfamiliar == "abstain" and task == "regression":
        raise InvalidFieldError("unfamiliar", "a regression model cannot abstain", "use flag or ignore")


def check_examples(options: TrainOptions, examples: Examples) -> None:
    task = examples.targets.task
    check_task(options, task)
    if options.c == math.inf and task == "regression":
        raise InvalidFieldError("C", "the hard margin is for classes", "use a finite C")
    if options.c is not None and options.nu is not None and task != "regression":
        raise InvalidFieldError("C", "in classification, nu takes its place", "give only one of the two")
    for field in ("numeric", "categorical", "date", "text", "date_order", "missing"):
        if getattr(options, field) and not examples.columns:
            raise InvalidFieldError(field, "these rows are numbers, not a table's columns", "leave it out")
    if isinstance(options.kernel_shape(), Precomputed):
        _check_gram_matrix(examples)


def _check_gram_matrix(examples: Examples) -> None:
    numbers, cure = examples.numbers, "give each row its kernel value with every training row, in order"
    if isinstance(examples.rows, Table):
        raise InvalidFieldError("kernel", "a precomputed kernel takes a matrix, not named columns", cure)
    if examples.rows.shape[1] <= numbers[-1]:
        problem = f"precomputed rows have {examples.rows.shape[1]} values for {numbers[-1] + 1} rows"
        raise InvalidFieldError("kernel", problem, cure)
    some = np.arange(0, numbers.size, max(1, numbers.size // 1000))
    sample = examples.rows[some][:, numbers[some]]
    if abs(sample - sample.T).max() > 1e-4 * abs(sample).max():  # Files often hold six digits.
        raise InvalidFieldError("kernel", "the precomputed matrix is not symmetric", cure)
