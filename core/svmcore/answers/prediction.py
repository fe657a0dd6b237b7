"""A model's answers to a batch, in columns. Importing this loads no Numba, so that clients can use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from svmcore.answers.columns import COLUMNS, AnswerColumns, Column, columns_of
from svmcore.answers.decision_arrays import as_decisions
from svmcore.answers.decisions import Bounds, Decision
from svmcore.answers.tasks import Task
from svmcore.base.display import Displayed, Page, print_table, say
from svmcore.base.extras import MissingPackageError

_SHOWN_ROWS, _SHOWN_COLUMNS = 10, 10


@dataclass(slots=True, kw_only=True, repr=False)
class Prediction(Displayed, AnswerColumns):
    """The arrays of `AnswerColumns`, and what holds for all their rows."""

    positive_label: str | None = None
    bounds: Bounds | None = None
    """The bounds that were applied."""
    certified: bool = False
    """Whether the bounds carry the model's guarantee: never after an override."""
    classes: tuple[str, ...] = ()
    """Multiclass and multilabel: the columns of the `class_` matrices."""
    class_bounds: tuple[Bounds, ...] = ()
    """The bounds that were applied, by topic; or by class, if a multiclass model's differ."""
    index: Any = field(default=None, compare=False)
    """That of the pandas frame which was answered, if it was one."""

    def for_caller(self, rows: Any = None) -> Self:
        """Make its decisions compare with words, and keep the index of `rows`. A server needs neither."""
        if self.decisions is not None:
            self.decisions = as_decisions(self.decisions)
        if self.class_decisions is not None:
            self.class_decisions = as_decisions(self.class_decisions)
        if type(rows) is not np.ndarray and hasattr(type(rows), "iloc"):  # A miss takes long, on one row.
            self.index = rows.index
        return self

    def to_frame(self) -> Any:
        """A pandas frame with the columns of `svmserve predict -o`, and the index of the answered frame."""
        if find_spec("pandas") is None:
            raise MissingPackageError("to_frame needs pandas; install it with: pip install pandas")
        import pandas as pd

        # As objects, the words also equal a `Decision`, which they would not in pandas' own type for text.
        columns = {
            name: pd.Series(cells, self.index, object if name.partition(":")[0] == "decision" else None)
            for name, cells in table_columns(self).items()
        }
        return pd.DataFrame(columns, self.index)

    def _title(self) -> str:
        return f"Answers to {len(self):,} row{'s' * (len(self) != 1)}"

    def _page(self) -> Page:
        return Page.of(self._write_summary) if self.columns() else Page(())

    def _write_summary(self) -> None:
        title, decisions = self._title(), self.class_decisions if self.decisions is None else self.decisions
        if decisions is not None:
            counts = np.bincount(np.asarray(decisions).ravel(), minlength=max(Decision) + 1)
            title += " and their topics" * (decisions.ndim == 2) + ": "
            title += ", ".join(f"{counts[one]:,} {one.text}" for one in Decision if counts[one])
        say(title + (f". The positive class is {self.positive_label}." if self.positive_label else "."))
        first: dict[str, Any] = {name: cells[:_SHOWN_ROWS] for name, cells in self.columns().items()}
        columns = table_columns(replace(self, **first))
        names, count = list(columns)[:_SHOWN_COLUMNS], min(len(self), _SHOWN_ROWS)
        places = range(count) if self.index is None else self.index[:count]
        cells = (map(_cell_text, columns[name].tolist()) for name in names)
        print_table(("", *names), zip(places, *cells, strict=True))
        if count < len(self) or len(names) < len(columns):
            say(f"to_frame() has all {len(self):,} rows and {len(columns):,} columns.")

    def columns(self) -> dict[str, NDArray[Any]]:
        """The arrays that are present, by field name."""
        return {name: cells for name in COLUMNS if (cells := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    @staticmethod
    def concatenate(parts: Sequence["Prediction"]) -> "Prediction":
        """Join one model's answers to consecutive batches."""
        first = parts[0]
        if len(parts) == 1:
            return first
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first.columns()
        }
        if all(part.index is not None for part in parts):
            return replace(first, **joined, index=first.index.append([part.index for part in parts[1:]]))
        return replace(first, **joined, index=None)


def task_of(prediction: Prediction) -> Task:
    """The task that answers in this form. A one-class model's form is the binary one."""
    if prediction.labels is None:
        return "multilabel" if prediction.classes else "regression"
    return "multiclass" if prediction.classes else "binary"


def differing_rows(first: Prediction, second: Prediction, column: Column) -> NDArray[np.bool_]:
    """Where two models disagree in a column that both give. A topic that one lacks counts as its no."""
    if not column.by_class:
        return np.asarray(first.columns()[column.name] != second.columns()[column.name])
    places = {topic: at for at, topic in enumerate(dict.fromkeys(first.classes + second.classes))}
    no = Decision.NO if column.dtype is np.uint8 else False
    both: NDArray[Any] = np.full((2, len(first), len(places)), no, column.dtype)
    for aligned, side in zip(both, (first, second), strict=True):
        aligned[:, [places[topic] for topic in side.classes]] = side.columns()[column.name]
    return np.asarray((both[0] != both[1]).any(axis=1))


def flat_columns(prediction: Prediction) -> dict[str, NDArray[Any]]:
    """What the model does not give has no column. A class or topic has columns such as `score:wheat`."""
    columns: dict[str, NDArray[Any]] = {}
    by_class: dict[str, NDArray[Any]] = {}
    for key, column in columns_of(task_of(prediction)).items():
        if (cells := getattr(prediction, column.name)) is None:
            continue
        if not column.by_class:
            columns[key] = column.spelled(cells)
        elif column.dtype is bool:
            chosen = (list(compress(prediction.classes, row.tolist())) for row in cells)
            columns[key] = np.fromiter(chosen, object)
        else:
            names = class_column_names(column, prediction.classes)
            by_class |= dict(zip(names, column.spelled(cells).T, strict=True))
    return columns | by_class


def class_column_names(column: Column, classes: tuple[str, ...]) -> list[str]:
    return [f"{column.key}:{name}" for name in classes]


def table_columns(prediction: Prediction) -> dict[str, NDArray[Any]]:
    """`flat_columns` as a file or a frame has them, where a row without a remark has a blank cell."""
    columns = flat_columns(prediction)
    remarks = [
        key for key, column in columns_of(task_of(prediction)).items() if column.remark and key in columns
    ]
    return columns | {key: np.fromiter((one or None for one in columns[key]), object) for key in remarks}


def _cell_text(cell: Any) -> str:
    if isinstance(cell, list | tuple):
        return ", ".join(cell)
    return f"{cell:.6g}" if isinstance(cell, float) else cell or ""
