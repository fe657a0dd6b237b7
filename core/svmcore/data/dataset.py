"""Rows read from a file, which remember where they came from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from svmcore.arrays import Csr, IntArray
from svmcore.data.source import naming_errors
from svmcore.errors import DataFileError, InvalidRowError

IndexBase: TypeAlias = Literal[0, 1]


@dataclass(frozen=True, slots=True, kw_only=True)
class Dataset:
    """A whole file, or one batch of it."""

    rows: Csr
    labels: NDArray[np.object_]
    """Canonical text: empty for a row with no label, joined by commas for a row with several."""
    index_base: IndexBase
    """The index that the file gives to column 0."""
    source: str
    lines: IntArray
    """The line of each row in the file, counted from 1."""

    def __len__(self) -> int:
        return self.lines.size

    def labels_for(self, task: str | None) -> NDArray[np.object_]:
        """Each row's tuple of topics for the multilabel task, and its one label for any other.

        Without a task, a file that has a list of labels is multilabel.
        """
        distinct = dict.fromkeys(self.labels)
        if task == "multilabel" or (task is None and any("," in label for label in distinct)):
            topics = {label: tuple(filter(None, label.split(","))) for label in distinct}
            return np.fromiter(map(topics.__getitem__, self.labels), np.object_, len(self))
        for label in distinct:
            if not label or "," in label:
                problem = f"{label!r} is a list of labels" if label else "the row has no label"
                cure = "start each row with exactly one label, unless the task is multilabel"
                raise self.error(int(np.argmax(self.labels == label)), problem, cure)
        return self.labels

    def error(self, row: int, problem: str, cure: str) -> DataFileError:
        return DataFileError(self.source, int(self.lines[row]), problem, cure)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Give errors about these rows the file's name and, if one row is at fault, its line."""
        with naming_errors(self.source):
            try:
                yield
            except InvalidRowError as error:
                raise self.error(error.row, f"{error.field}: {error.problem}", error.cure) from None
