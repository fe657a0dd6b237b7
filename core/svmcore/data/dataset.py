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

    def single_labels(self) -> NDArray[np.object_]:
        """`labels`, for a task in which each row has exactly one."""
        for label in dict.fromkeys(self.labels):
            if not label or "," in label:
                line = int(self.lines[np.argmax(self.labels == label)])
                problem = f"{label!r} is a list of labels" if label else "the row has no label"
                raise DataFileError(self.source, line, problem, "start each row with exactly one label")
        return self.labels

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Give errors about these rows the file's name and, if one row is at fault, its line."""
        with naming_errors(self.source):
            try:
                yield
            except InvalidRowError as error:
                problem = f"{error.field}: {error.problem}"
                raise DataFileError(self.source, int(self.lines[error.row]), problem, error.cure) from None
