"""A user's file, read as training or a trained model needs it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svmcore.base.arrays import FloatArray
from svmcore.base.messages import listed
from svmcore.data.chunks import Chunk, Reading, joined
from svmcore.data.dataset import Dataset
from svmcore.data.formats.libsvm import libsvm_batches, read_libsvm
from svmcore.data.formats.opening import LibsvmText, open_file
from svmcore.data.formats.precomputed import gram_matrix, kernel_rows, with_serials
from svmcore.data.options import IndexBase, Layout, ReadOptions
from svmcore.data.source import ContentError, Source, in_file, source_name, text_blocks
from svmcore.data.tables import ModelReader, training_dataset
from svmcore.data.targets import TargetReader
from svmcore.errors import DataFileError, InvalidFieldError
from svmcore.model.spec import ModelSpec
from svmcore.rows.cells import Marks
from svmcore.rows.labels import LabelReader, is_number
from svmcore.rows.spelling import SpellingReader, mostly_numerals
from svmcore.rows.table import Table

__all__ = [
    "Layout",
    "ReadOptions",
    "batches_for_model",
    "read_for_model",
    "read_for_training",
    "read_weights",
]

_DEFAULTS = ReadOptions()


def read_for_training(path: Source, options: ReadOptions = _DEFAULTS) -> Dataset:
    """`read_cells`, for a caller who looks at the rows: numbers such as `1.234,5` come as floats."""
    dataset = read_cells(path, options)
    if not isinstance(table := dataset.rows, Table):
        return dataset
    reader = SpellingReader(table.dialect, Marks(options.missing))
    untidy = (
        (name, cells)
        for name, cells in table.columns.items()
        if mostly_numerals(cells, reader.marks) and reader.numbers(name, cells, text=True) != cells
    )
    with dataset.locating_errors():
        typed = {**table.columns, **{name: reader.numbers(name, cells) for name, cells in untidy}}
    return replace(
        dataset, rows=replace(table, columns=typed), warnings=(*dataset.warnings, *reader.warnings)
    )


def read_cells(path: Source, options: ReadOptions) -> Dataset:
    """A whole file. Pass `labels_for(options.task)` and `weights` to training, and show `warnings`."""
    content = read_or_open(reading := Reading(path, options), None)
    with in_file(path):
        return content if isinstance(content, Dataset) else training_dataset(content, reading)


def read_or_open(reading: Reading, layout: Layout | None) -> Dataset | Chunk:
    """Labelled LIBSVM text, for training or for a model; or a whole table, of which nothing is settled."""
    path, options = reading.path, reading.options
    if options.precomputed and options.index_base == 0:
        raise InvalidFieldError("index_base", "precomputed kernel values count from 1", "leave it out")
    with open_file(reading) as content:
        if not isinstance(content, LibsvmText):
            return joined(content)
        if layout is None:
            return _libsvm_for_training(path, content, options)
        labelled = layout.task != "one-class"
        (dataset,) = _libsvm_for_model(path, content, layout, options, labelled=labelled, whole=True)
        return dataset


def _libsvm_for_training(path: Source, content: LibsvmText, options: ReadOptions) -> Dataset:
    sparse = read_libsvm(
        path, index_base=0 if options.precomputed else options.index_base, blocks=content.blocks
    )
    dataset = _with_labels_mapped(gram_matrix(sparse) if options.precomputed else sparse, options)
    return dataset if options.task == "one-class" else _without_unlabelled(dataset, None)


def read_for_model(
    path: Source, spec: ModelSpec, options: ReadOptions = _DEFAULTS, *, labelled: bool = True
) -> Dataset:
    """A whole file, whose `rows` the model takes. Its true labels are `labels_for(spec.task)`.

    labelled: a table must have the target, and its rows without one are left out, with a warning.
    """
    (dataset,) = _for_model(path, Layout.of(spec), options, labelled=labelled, whole=True)
    return dataset


def batches_for_model(
    path: Source, layout: Layout, options: ReadOptions = _DEFAULTS, *, labelled: bool = False
) -> Iterator[Dataset]:
    """`read_for_model`, in batches of bounded size. Evaluation passes `labelled`. Each warning comes once."""
    return _for_model(path, layout, options, labelled=labelled, whole=False)


def _for_model(
    path: Source, layout: Layout, options: ReadOptions, *, labelled: bool, whole: bool
) -> Iterator[Dataset]:
    with open_file(reading := Reading(path, options, layout)) as content:
        if not isinstance(content, LibsvmText):
            reader = ModelReader(reading, layout, labelled=labelled)
            for dataset in reader.datasets([joined(content)] if whole else content):
                yield replace(dataset, index_base=layout.index_base, warnings=reading.new_warnings())
            return
        yield from _libsvm_for_model(path, content, layout, options, labelled=labelled, whole=whole)


def _libsvm_for_model(
    path: Source, content: LibsvmText, layout: Layout, options: ReadOptions, *, labelled: bool, whole: bool
) -> Iterator[Dataset]:
    if named := [field for field, kind in layout.fields if kind != "numeric"]:
        problem = f"this is LIBSVM text, but the model has fields that are not numbers: {listed(named)}"
        raise ContentError(problem, "give a table, such as a CSV file")
    base: IndexBase = 0 if layout.precomputed else layout.index_base
    blocks = with_serials(content.blocks) if layout.precomputed else content.blocks
    batches = libsvm_batches(path, index_base=base, blocks=blocks)
    for batch in [read_libsvm(path, index_base=base, blocks=blocks)] if whole else batches:
        if layout.fields and (beyond := batch.rows.indices >= len(layout.fields)).any():
            row = int(np.searchsorted(batch.rows.indptr, beyond.argmax(), side="right")) - 1
            cure = f"number them from {base}, in the order of the training file"
            raise batch.error(row, f"an index is past the model's {len(layout.fields):,} fields", cure)
        rows = kernel_rows(batch, layout.feature_count) if layout.precomputed else batch
        mapped = _with_labels_mapped(rows, options)
        yield _without_unlabelled(mapped, layout.labels) if labelled else mapped


def _with_labels_mapped(dataset: Dataset, options: ReadOptions) -> Dataset:
    if not options.label_map:
        return dataset
    renamed = LabelReader(label_map=options.label_map).renamed
    labels = {label: ",".join(map(renamed, label.split(","))) for label in set(dataset.labels)}
    return replace(dataset, labels=np.array([labels[label] for label in dataset.labels], np.object_))


def _without_unlabelled(dataset: Dataset, known: tuple[str, ...] | None) -> Dataset:
    """Leaves out LIBSVM rows labelled `?` or the like. Training, with no `known`, weighs them 0."""
    targets = TargetReader(multilabel=True, known=known or ())
    _, present = targets.read(dataset.labels.tolist(), dataset.lines)
    if present.all() or not present.any():
        return dataset
    dataset = replace(dataset, warnings=targets.warnings())
    return (
        replace(dataset, weights=present.astype(float))
        if known is None
        else dataset.take(np.flatnonzero(present))
    )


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
