"""A user's file, read as training or a trained model needs it."""

from collections.abc import Iterator

import numpy as np

from svmcore.arrays import FloatArray
from svmcore.data.dataset import Dataset
from svmcore.data.libsvm import libsvm_batches, read_libsvm
from svmcore.data.options import Layout, ReadOptions
from svmcore.data.precomputed import gram_matrix, kernel_rows
from svmcore.data.source import Source, source_name, text_blocks
from svmcore.errors import DataFileError, InvalidFieldError
from svmcore.labels import is_number
from svmcore.model.spec import ModelSpec


__all__ = ["Layout", "ReadOptions", "batches_for_model", "read_for_model", "read_for_training", "read_weights"]

_DEFAULTS = ReadOptions()


def read_for_training(path: Source, options: ReadOptions = _DEFAULTS) -> Dataset:
    """A whole file. Pass `labels_for(options.task)` and `weights` to training, and show `warnings`."""
    if not options.precomputed:
        return read_libsvm(path, index_base=options.index_base)
    if options.index_base == 0:
        raise InvalidFieldError("index_base", "precomputed kernel values count from 1", "leave it out")
    return gram_matrix(read_libsvm(path, index_base=0))


def read_for_model(
    path: Source, spec: ModelSpec, options: ReadOptions = _DEFAULTS, *, labelled: bool = True
) -> Dataset:
    """A whole file, whose `rows` the model takes. Its true labels are `labels_for(spec.task)`.

    labelled: a table must have the target, and its rows without one are left out, with a warning.
    """
    layout = Layout.of(spec)
    if layout.precomputed:
        return kernel_rows(read_libsvm(path, index_base=0, any_serial=True), layout.feature_count)
    return read_libsvm(path, index_base=layout.index_base)


def batches_for_model(
    path: Source, layout: Layout, options: ReadOptions = _DEFAULTS, *, labelled: bool = False
) -> Iterator[Dataset]:
    """`read_for_model`, in batches of bounded size. Evaluation passes `labelled`. Each warning comes once."""
    if not layout.precomputed:
        return libsvm_batches(path, index_base=layout.index_base)
    batches = libsvm_batches(path, index_base=0, any_serial=True)
    return (kernel_rows(batch, layout.feature_count) for batch in batches)


def read_weights(path: Source, dataset: Dataset) -> FloatArray:
    """A weight for each of `dataset`'s rows, from a file with one on each line, in the data file's order.

    They multiply the dataset's own, so the result takes the place of `dataset.weights`.
    """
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
    in_order: FloatArray = np.array(weights)[dataset.lines.argsort(kind="stable").argsort()]
    return in_order if dataset.weights is None else in_order * dataset.weights
