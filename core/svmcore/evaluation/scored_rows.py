"""A model's answers to labelled rows, which is all that evaluation and comparison need to keep of them."""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field
from sys import getsizeof, intern
from typing import Any

import numpy as np

from svmcore.answers.decisions import Override
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import BoolArray, FloatArray, IntArray, Rows
from svmcore.base.progress import Progress
from svmcore.data.options import ReadOptions
from svmcore.errors import InvalidFieldError, naming_file
from svmcore.evaluation.classification import Evaluation
from svmcore.evaluation.copies import find_copies, with_groups
from svmcore.evaluation.evaluate import evaluate
from svmcore.evaluation.groups import Group, missing_marks, slices_of
from svmcore.evaluation.outcomes import true_labels
from svmcore.evaluation.regression import RegressionEvaluation
from svmcore.features.embedding import about_cut_texts, cut_count
from svmcore.features.repeats import Repeats
from svmcore.model.costs import Costs
from svmcore.model.leakage import feature_sample, row_fingerprints
from svmcore.model.model import Model
from svmcore.model.offline import OfflineEmbedder
from svmcore.model.spec import ModelSpec
from svmcore.rows.cells import Marks
from svmcore.rows.labelled import LabelledRows
from svmcore.rows.roles import read_groups
from svmcore.rows.table import Table, as_list
from svmcore.rows.weights import checked_weights

_MOST_KEPT_MIB = 512
_TOO_LARGE = (
    f"the rows take over {_MOST_KEPT_MIB} MiB, so copies are not looked for and every row counts as a "
    "draw; if it has copies, use --repeats copies"
)


@dataclass(frozen=True, slots=True)
class ScoredRows:
    """One model's answers beside the true labels, without the rows' features."""

    spec: ModelSpec
    prediction: Prediction
    labels: Sequence[Any]
    _: KW_ONLY
    copies: Repeats | None = None
    """Which rows are copies of others, or share a group. None means that all are independent."""
    fingerprints: IntArray | None = None
    """Those of the rows, by which a model knows its training rows. Logged answers have none."""
    sample: Rows | None = None
    """The features of a few rows, which come with the fingerprints, by which it knows near copies of them."""
    slices: Mapping[str, Sequence[Group]] = field(default_factory=dict)
    certified: BoolArray | None = None
    """The rows that were answered under the model's own bounds, if only some were."""
    audits: IntArray | None = None
    """For logged answers, the number of the audit that drew each row."""
    weights: FloatArray | None = None
    costs: Costs | None = None
    """Those by which to judge the answers. They need not be the model's own."""
    subgroup_cells: Sequence[str | None] | None = None
    """Each row's value of the column that `for_each` names. A logged row's is None if it is not known."""

    source: str = ""
    """The file that messages name. It is empty for rows in memory, which have no `lines` either."""
    lines: Sequence[int] = ()
    ids: Sequence[str] = ()
    target: str | None = None
    """The column that held the labels."""
    column_names: Sequence[str] = ()
    from_review: bool = False
    """Whether they were read from a review's file, without the log."""

    @property
    def clusters(self) -> IntArray | None:
        """A cluster id for each row. Rows in different clusters are independent."""
        return self.copies.clusters if self.copies else None

    @property
    def certified_rows(self) -> BoolArray:
        if self.certified is None:
            return np.full(len(self.labels), self.prediction.certified)
        return self.certified

    def evaluate(self) -> Evaluation | RegressionEvaluation:
        with naming_file(self.source) if self.source else nullcontext():
            return evaluate(
                self.prediction,
                self.labels,
                self.spec,
                slices=self.slices,
                certified=self.certified,
                copies=self.copies,
                audits=self.audits,
                weights=self.weights,
                costs=self.costs,
                subgroup_cells=self.subgroup_cells,
            )


def score_batches(
    model: Model,
    batches: Iterable[LabelledRows],
    reading: ReadOptions,
    *,
    override: Override | None = None,
    repeats: str,
    progress: Progress,
    warn: Callable[[str], None],
) -> ScoredRows:
    """Score the batches of one source in turn.

    If `repeats` is `draws`, no features outlive their batch. Otherwise they are kept to look for copies, and
    with `auto` only while they fit in a fixed budget of memory.
    """
    spec, embedded = model.spec, OfflineEmbedder(model, progress)
    labels: list[Any] = []
    ids: list[str] = []
    group_cells: list[Any] = []
    subgroup_cells: list[str] = []
    slice_cells: dict[str, list[Any]] = {name: [] for name in reading.slice}
    predictions, fingerprints, kept, lines = [], [], [], array("q")
    weights: list[FloatArray] = []
    column_names: dict[str, None] = {}
    kept_bytes = cut_texts = 0
    sample: Rows | None = None
    for batch in batches:
        for warning in batch.warnings:
            warn(warning)
        with batch.locating_errors():
            _check_labels(batch, spec)
            rows = embedded(model.checked(batch.rows))
            predictions.append(model.answer_rows(rows, override))
        labels.extend(batch.labels)
        weights += () if batch.weights is None else (np.asarray(batch.weights, np.float64),)
        lines.extend(batch.lines.tolist())
        ids += batch.ids or ()
        group_cells += () if batch.group_cells is None else as_list(batch.group_cells)
        subgroup_cells += map(intern, batch.subgroup_cells or ())
        column_names |= dict.fromkeys(batch.column_names)
        for name, cells in slice_cells.items():
            cells += list(batch.slices[name])
        cut_texts += cut_count(rows)
        fingerprints.append(row_fingerprints(model, rows))
        sample = feature_sample(model, rows) if sample is None else sample
        if repeats != "draws":
            kept.append(rows)
            kept_bytes += _size_in_bytes(rows)
            if repeats == "auto" and batch.source and kept_bytes > _MOST_KEPT_MIB * 2**20:
                warn(_TOO_LARGE)
                kept, repeats = [], "draws"
    if remark := about_cut_texts(cut_texts, model.encoder):
        warn(remark)
    with naming_file(batch.source) if batch.source else nullcontext():
        groups = group_numbers(group_cells, spec, reading) if group_cells else None
        copies = find_copies(kept, labels, spec, repeats)
        if reading.group != "":  # With an empty name, the user says that the rows are independent.
            copies = with_groups(copies, groups, warn)
        return ScoredRows(
            spec,
            Prediction.concatenate(predictions),
            labels,
            copies=copies,
            weights=checked_weights(np.concatenate(weights), len(labels)) if weights else None,
            fingerprints=np.concatenate(fingerprints),
            sample=sample,
            subgroup_cells=subgroup_cells or None,
            slices=slices_of(slice_cells, spec, reading),
            source=batch.source,
            lines=lines,
            ids=ids,
            target=batch.conventions.target,
            column_names=tuple(column_names),
            from_review=bool(batch.reviews),
        )


def group_numbers(cells: list[Any], spec: ModelSpec, reading: ReadOptions) -> FloatArray:
    """Number the groups of a whole source. Each batch numbers only its own."""
    return read_groups(reading.group or "group", cells, Marks(missing_marks(spec, reading)))


def _check_labels(batch: LabelledRows, spec: ModelSpec) -> None:
    """Refuse a bad label while its line is still known."""
    if batch.labels is None or (spec.task == "one-class" and not batch.source and "" in batch.labels):
        raise InvalidFieldError("labels", "some rows have none", "give 1 for a usual row, -1 for an outlier")
    if len(batch.labels) != len(batch):
        raise InvalidFieldError(
            "labels", f"got {len(batch.labels)} for {len(batch)} rows", "give one per row"
        )
    true_labels(batch.labels, spec)


def _size_in_bytes(rows: Table | Rows) -> int:
    if not isinstance(rows, Table):
        return 8 * int(rows.size)
    columns = *rows.columns.values(), *(rows.embeddings.vectors.values() if rows.embeddings else ())
    return sum(one.nbytes if isinstance(one, np.ndarray) else sum(map(getsizeof, one)) for one in columns)
