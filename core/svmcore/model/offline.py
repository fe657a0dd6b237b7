"""Embedding the rows of a file: with progress, and through the cache, which a server never uses."""

from functools import partial

from svmcore.base.arrays import Rows
from svmcore.base.progress import Progress, silent
from svmcore.features.embedding_cache import embed_through_cache
from svmcore.model.model import Model
from svmcore.rows.table import Table


class OfflineEmbedder:
    """For the batches of one file, in turn. Without an encoder, it returns them as they are."""

    def __init__(self, model: Model, progress: Progress = silent) -> None:
        self._model, self._progress, self._done = model, progress, 0

    def __call__(self, rows: Table | Rows) -> Table | Rows:
        if (encoder := self._model.encoder) is None:
            return rows
        rows, first = self._model.checked(rows), self._done + 1
        self._done += rows.shape[0]
        report = partial(self._progress, f"embedding rows {first:,} to {self._done:,}")
        return self._model.embedded(rows, partial(embed_through_cache, encoder, report))
