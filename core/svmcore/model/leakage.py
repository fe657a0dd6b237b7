"""Signs of leakage: that the rows which test a model are its training rows, or are not independent.

A model stores a sketch of its training rows: the smallest of their 64-bit fingerprints. Whether a row falls
in it depends on the row alone, so the same cut takes a matching sample of any other rows (Broder 1997).
"""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import bdtrc, chdtr

from svmcore.base.arrays import Array, IntArray, Rows
from svmcore.base.messages import listed
from svmcore.base.stored import read_array
from svmcore.errors import InvalidFieldError
from svmcore.model.model import Model
from svmcore.model.spec import ModelSpec
from svmcore.rows.table import Table

SKETCH = "info.training_rows"
_SKETCH_ROWS, _CHUNK_ROWS, _SAMPLE_ROWS = 4096, 1024, 256
_NEARLY_ALL, _MOST, _NOTABLE_SHARE = 0.75, 0.5, 0.03
_UNSEEN_PAIRS = 3  # A count of 0 allows a mean of 3.
_RISK = 1e-6
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


@dataclass(frozen=True, slots=True)
class Leakage:
    """A reason why some rows cannot test a model. `field` is the option or argument at fault."""

    field: str
    problem: str
    cure: str

    def error(self) -> InvalidFieldError:
        return InvalidFieldError(self.field, self.problem, self.cure)


def training_sketch(features: Rows, *, embedded: bool) -> dict[str, Array]:
    """Return the array by which a model will know these rows, which are as the kernel sees them."""
    return {SKETCH: np.sort(_fingerprints(features, embedded))[:_SKETCH_ROWS].copy()}


def row_fingerprints(model: Model, rows: Table | Rows) -> IntArray:
    """One number for each row, which equal rows share. It lets a caller keep far less than the rows."""
    chunks = (model.features(rows[at : at + _CHUNK_ROWS]) for at in range(0, rows.shape[0], _CHUNK_ROWS))
    return np.concatenate([_fingerprints(chunk, model.encoder is not None) for chunk in chunks])


def feature_sample(model: Model, rows: Table | Rows) -> Rows:
    """A few of the rows, evenly spread and as the kernel sees them, in which to look for near copies."""
    count = rows.shape[0]
    return model.features(rows[np.linspace(0, count - 1, min(count, _SAMPLE_ROWS)).astype(np.int64)])


def find_reuse(model: Model, given: IntArray, *, draws: bool, title: str = "the model") -> Leakage | None:
    """Say so if more of the rows with these fingerprints were trained on than chance explains.

    draws: whether the user says that equal rows are true draws. That excuses any overlap short of most rows.
    """
    total, known_share = given.size, 1.0
    if SKETCH in model.arrays:
        kept = read_array(model.arrays, SKETCH, np.int64, model.arrays[SKETCH].size)
        if kept.size >= _SKETCH_ROWS:  # Some rows with the last fingerprint may have been cut off.
            kept, given = kept[kept < kept[-1]], given[given < kept[-1]]
    else:  # Imported models, and those of releases before 0.3.0, keep only their support vectors.
        kept = _fingerprints(model.support_vectors, model.encoder is not None)
        known_share = kept.size / model.spec.training.rows if model.spec.training else 1.0
    if not (given.size and kept.size):
        return None
    places = np.unique(np.append(given, kept), return_inverse=True)[1]
    here, there = (np.bincount(of, minlength=places.max() + 1) for of in np.split(places, [given.size]))
    cure = "give rows that it has not been trained on"
    if _are_the_same(here, there):
        return Leakage("rows", f"these look like the training rows of {title}", cure)
    shared = int(((here == 1) & (there > 0)).sum())
    # Two independent samples share about 2 sqrt(a b) single rows at most, if a and b rows repeat within each.
    a, b = (int(repeated.sum()) + _UNSEEN_PAIRS for repeated in (here == 2, there > 1))
    share = (shared - 4.0 * math.sqrt(a * b)) / (known_share * given.size)
    if share <= (_MOST if draws else _NOTABLE_SHARE):
        return None
    count = min(total, round(shared * total / given.size))
    problem = f"about {count:,} of these {total:,} rows are training rows of {title}"
    excuse = ", or use --repeats draws if the traffic itself repeats them" if share <= _MOST else ""
    return Leakage("rows", problem, cure + excuse)


def _are_the_same(here: IntArray, there: IntArray) -> bool:
    """Whether one set of rows holds nearly all of the other, given how often each distinct row is in each."""
    for few, many in ((here, there), (there, here)):
        distinct, met = np.count_nonzero(few), np.count_nonzero(few * many)
        # A new draw is unlike all of a sample about as often as that sample's rows are single (Good 1953).
        chance = 1.0 - max(np.count_nonzero(many == 1) - _UNSEEN_PAIRS, 0) / (many.sum() + _UNSEEN_PAIRS)
        chance = min(1.0, 2.0 * chance) if chance < 0.25 else (1.0 + chance) / 2.0
        if met > _NEARLY_ALL * distinct and bdtrc(met - 1, distinct, chance) < _RISK:
            return True
    # Where rows repeat, independent samples still differ in how often each occurs (Pearson's chi-squared).
    both, share = here + there, here.sum() / (here.sum() + there.sum())
    if min(np.mean(here[there > 0] > 0), np.mean(there[here > 0] > 0)) < _NEARLY_ALL:
        return False
    spread = float(((here - share * both) ** 2 / (both * share * (1.0 - share))).sum())
    return both.size > 1 and spread < 0.4 * both.size and bool(chdtr(both.size - 1, spread) < _RISK)


def find_lost_groups(spec: ModelSpec) -> Leakage | None:
    """Say what is wrong with rows that come without groups, if the model's own rows had them.

    A promise counts independent draws. If it counted a patient's thirty rows as thirty, it would be false.
    """
    column = spec.options.group if spec.options else None
    if not (column or (spec.training and spec.training.grouped)):
        return None
    by = f" by the column {column!r}" if column else ""
    problem = f"the model's rows were grouped{by}, and a promise on these rows needs their groups too"
    cure = "name their column, or give an empty name ('') if the rows are independent of each other"
    return Leakage("group", problem, cure)


def leaking_columns_error(kinds: Mapping[str, str]) -> InvalidFieldError:
    """Refuse a promise that rests on these columns, which are given with their kinds."""
    drop, keep = (
        " ".join(f"--{flag or kind} {shlex.quote(name)}" for name, kind in list(kinds.items())[:10])
        for flag in ("drop", None)
    )
    return InvalidFieldError(
        f"column {listed(kinds)}",
        "it alone gives the target away, so a promise would be false if it is filled in after the fact",
        f"train with {drop}, or with {keep} if callers really will know it",
    )


def _fingerprints(rows: Rows, embedded: bool) -> IntArray:
    """Hash three projections of each row, rounded so that the order of a sum's terms does not matter.

    A text's embedding also differs in its last digits from batch to batch, so it is rounded further.
    """
    if isinstance(rows, np.ndarray) or rows.shape[1] <= rows.nnz:
        columns = np.arange(rows.shape[1])
    else:  # Very wide rows use few of their columns, and only those need a direction.
        columns, places = np.unique(rows.indices, return_inverse=True)
        rows = sparse.csr_array((rows.data, places, rows.indptr), shape=(rows.shape[0], columns.size))
    directions = np.sin((columns + 1.0)[:, None] ** 1.5 * (1.0, 2.0, 3.0))
    sums = np.asarray(rows @ directions)
    with np.errstate(over="ignore"):
        rounded = (np.round(sums, 3 if embedded else 9) + 0.0).astype(np.float32)
    mixed = (rounded.view(np.uint32).astype(np.uint64) * _MIXERS).sum(axis=1, dtype=np.uint64)
    return np.asarray(((mixed ^ (mixed >> np.uint64(31))) * _MIXERS[1]).view(np.int64))
