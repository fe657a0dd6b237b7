"""One fold's view of the rows, through features that were fitted without its held-out rows."""

import threading
from dataclasses import replace

import numpy as np

from svmcore.base.arrays import BoolArray, Rows
from svmcore.kernels.spec import Kernel
from svmcore.rows.table import Table
from svmcore.training.examples import Examples
from svmcore.training.features.fitting import Features, fit_features
from svmcore.training.options import TrainOptions
from svmcore.training.splits import folds_of

_KEPT_BYTES = 512 << 20  # For the encoded rows of all the folds together.


def make_folds(count: int, seed: int, examples: Examples) -> list["Fold"]:
    numbers = folds_of(examples, count, seed)
    return [Fold(examples, numbers == at, _KEPT_BYTES // count) for at in range(numbers.max() + 1)]


class Fold:
    """Encoding a table can cost more than a fit, and no setting changes it, so it is kept if it is small."""

    def __init__(self, examples: Examples, held: BoolArray, most_bytes: int) -> None:
        self.examples, self.held, self._most_bytes = examples, held, most_bytes
        self._kept: tuple[Features, Rows] | None = None
        self._lock = threading.Lock()

    def prepared(self, options: TrainOptions) -> tuple[Rows, Kernel]:
        """All the rows as the kernel sees them, and that kernel."""
        with self._lock:
            features, rows = self._kept or self._encode(options)
        return rows, features.kernel(options)

    def _encode(self, options: TrainOptions) -> tuple[Features, Rows]:
        features = fit_features(self.examples.take(~self.held), options)
        rows = features.apply(self.examples.rows)
        size = rows.nbytes if isinstance(rows, np.ndarray) else rows.data.nbytes + rows.indices.nbytes
        if isinstance(self.examples.rows, Table) and size <= self._most_bytes:
            self._kept = replace(features, rows=rows), rows
        return features, rows
