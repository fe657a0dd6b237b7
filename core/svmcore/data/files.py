"""A user's file, read as training or a trained model needs it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from svmcore.arrays import FloatArray
from svmcore.data.dataset import Dataset, IndexBase
from svmcore.data.libsvm import libsvm_batches, read_libsvm
from svmcore.data.precomputed import gram_matrix, kernel_rows
from svmcore.data.source import Source, source_name, text_blocks
from svmcore.errors import DataFileError, InvalidFieldError
from svmcore.labels import is_number
from svmcore.model.spec import ModelSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """How a model reads a file. A served model's comes from `GetModel`."""

    index_base: IndexBase
    feature_count: int
    precomputed: bool

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        return cls(
            index_base=spec.input.index_base,
            feature_count=spec.input.feature_count,
            precomputed=spec.kernel.kind == "precomputed",
        )


def read_for_training(
    path: Source, *, precomputed: bool = False, index_base: IndexBase | None = None
) -> Dataset:
    """A whole file. Without `index_base`, the file settles it."""
    if not precomputed:
        return read_libsvm(path, index_base=index_base)
    if index_base == 0:
        raise InvalidFieldError("index_base", "precomputed kernel values count from 1", "leave it out")
    return gram_matrix(read_libsvm(path, index_base=0))


def read_for_model(path: Source, spec: ModelSpec) -> Dataset:
    """A whole file, whose `rows` the model takes. Its true labels are `labels_for(spec.task)`."""
    layout = Layout.of(spec)
    if layout.precomputed:
        return kernel_rows(read_libsvm(path, index_base=0, any_serial=True), layout.feature_count)
    return read_libsvm(path, index_base=layout.index_base)


def batches_for_model(path: Source, layout: Layout) -> Iterator[Dataset]:
    """`read_for_model`, in batches of bounded size."""
    if not layout.precomputed:
        return libsvm_batches(path, index_base=layout.index_base)
    batches = libsvm_batches(path, index_base=0, any_serial=True)
    return (kernel_rows(batch, layout.feature_count) for batch in batches)


def read_weights(path: Source, dataset: Dataset) -> FloatArray:
    """A weight for each of `dataset`'s rows, from a file with one on each line, in the data file's order."""
    name, weights = source_name(path), []
    for first_line, text in text_blocks(path):
        for line, content in enumerate(text.split("\n"), first_line):
            if word := content.partition("#")[0].strip():
                if not is_number(word) or float(word) < 0.0:
                    cure = "write one number of 0 or more on each line, like 1.5"
                    raise DataFileError(name, line, f"{word[:40]!r} is not a weight", cure)
                weights.append(float(word))
    if len(weights) != len(dataset):
        problem = f"it has {len(weights):,} weights for the {len(dataset):,} rows of {dataset.source}"
        raise DataFileError(name, None, problem, "give one for each row")
    return np.array(weights)[np.searchsorted(np.sort(dataset.lines), dataset.lines)]
