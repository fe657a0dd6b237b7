"""Finding the clusters of rows that are not independent, which every split must keep together.

A cluster is one of the user's groups, or a row with its copies. Groups that share a copy are one cluster.
`features/suspects.py` may have found the groups, and `features/near_copies.py` adds families of near copies.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows
from svmcore.base.messages import listed
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.features.groups import merge_clusters, numbered_groups
from svmcore.features.patterns import numbered_by_appearance
from svmcore.features.repeats import Repeats, find_repeats
from svmcore.features.schema import Schema
from svmcore.rows.labelled import LabelledRows
from svmcore.rows.table import Table
from svmcore.training.examples import Examples
from svmcore.training.options import AnswerOptions, TrainOptions
from svmcore.training.targets import Targets

_NOTABLE_SHARE = 0.01  # Of the rows. Nearly every real file has a few repeats, which change nothing.
_NOTABLE_TIE = 0.3
_FEW_CLUSTERS = 30


def is_tested(options: AnswerOptions) -> bool:
    """Whether held-out rows will test a promise or decide a search."""
    searches = isinstance(options, TrainOptions) and bool(options.tune or options.tune_thresholds)
    return options.promises or searches


def has_splits(examples: Examples, options: AnswerOptions) -> bool:
    """Whether any rows will be held out, if only to fit probabilities."""
    return is_tested(options) or (options.probabilities and examples.targets.task != "one-class")


def with_clusters(
    examples: Examples,
    data: LabelledRows,
    options: AnswerOptions,
    warn: Callable[[str], None],
    schema: Schema | None = None,
) -> Examples:
    """Return `examples`, which came from `data`, with their clusters, their times and which of them count.

    schema: that of the model which these rows calibrate. A table's other columns do not make rows differ.
    """
    tested, splits = is_tested(options), has_splits(examples, options)
    warn = warn if splits else lambda _: None
    named = None if data.groups is None else numbered_groups(data.groups, examples.numbers, warn)
    times = None if data.times is None else _checked_times(data.times, examples, warn)
    repeats = None
    if options.repeats != "draws":
        labels, classes = numbered_labels(examples.targets)
        repeats = find_repeats(
            _features(examples.rows, schema),
            labels,
            classes=classes,
            groups=named,
            times=times,
            all_copies=options.repeats == "copies",
            seed=options.seed,
        )
    if repeats is not None and examples.samples is not None:
        repeats = _by_sample(repeats, examples, options)
    clusters, counted = named, None
    if repeats is not None:
        if remark := _about_repeats(repeats, options.repeats == "auto", tested=tested):
            warn(remark)
        if not repeats.counted.all():
            clusters, counted = (
                repeats.clusters if named is None else merge_clusters(named, repeats.clusters),
                repeats.counted,
            )
    if splits and clusters is not None:
        _check_clusters(clusters, named, warn)
    examples = replace(examples, clusters=clusters, groups=named, counted=counted, times=times)
    if clusters is not None:
        _warn_of_clusters(examples, clusters, options, warn, grouped=named is not None)
    return examples


def _by_sample(repeats: Repeats, examples: Examples, options: AnswerOptions) -> Repeats:
    """Among copies an audit row counts first, and a learning row last. Equal audit rows are true draws."""
    clusters, chance = repeats.clusters, np.random.default_rng(options.seed).random(len(examples))
    order = np.lexsort((chance, ~repeats.counted, ~examples.audit, examples.learning, clusters))
    places = np.empty(clusters.size, np.int64)
    places[order] = np.arange(clusters.size) - np.searchsorted(clusters[order], clusters[order])
    counted = places < np.bincount(clusters, repeats.counted)[clusters]
    drawn = examples.audit & ~counted & (options.repeats == "auto")
    clusters = numbered_by_appearance(np.where(drawn, clusters.size + np.arange(clusters.size), clusters))[0]
    return replace(repeats, clusters=clusters, counted=counted | drawn)


def _checked_times(all_times: FloatArray, examples: Examples, warn: Callable[[str], None]) -> FloatArray:
    times = all_times[examples.numbers]
    if (absent := np.isnan(times)).any():
        cure = "give every row a date or a number, or leave the row out"
        raise InvalidRowError(int(examples.numbers[absent.argmax()]), "order_by", "it has no value", cure)
    ties = np.unique(times, return_counts=True)[1]
    if ties.size == 1:
        raise InvalidFieldError(
            "order_by", "it is the same in every row", "name a column of dates or numbers"
        )
    if ties.max() > max(_NOTABLE_TIE * times.size, 1):
        warn(
            f"{ties.max() / times.size:.0%} of the rows have the same place in the order, "
            "so a split may part them at random; order by something finer"
        )
    return times


def _features(rows: Table | Rows, schema: Schema | None) -> Table | Rows:
    if schema is None or not isinstance(rows, Table):
        return rows
    return Table({name: rows.columns[rows.find(name)] for name in schema.names}, rows.row_count)


def numbered_labels(targets: Targets) -> tuple[IntArray, IntArray | None]:
    """Each row's whole target and its class, as numbers from 0."""
    values: Array = targets.values
    if targets.task == "multilabel":
        packed = np.ascontiguousarray(np.packbits(values, axis=1))
        values = packed.view(f"V{packed.shape[1]}")[:, 0]
    elif targets.task != "regression":
        return values + 1, values + 1
    labels = np.unique(values, return_inverse=True)[1]
    return labels, None if targets.task == "regression" else targets.strata() + 1


def _check_clusters(clusters: IntArray, groups: IntArray | None, warn: Callable[[str], None]) -> None:
    if groups is None:
        if not clusters.any():
            raise InvalidFieldError("repeats", "every row is a copy of the first", "give rows that differ")
        return
    if not groups.any():
        problem = "all the rows are in one group, so none can be held out"
        raise InvalidFieldError("group", problem, "name a column with more groups")
    named, left = int(groups.max()) + 1, int(clusters.max()) + 1
    problem = f"the {named:,} groups are only {left:,} once copies have joined them"
    cure = "if equal rows in different groups are true draws, use --repeats draws"
    if left == 1:
        raise InvalidFieldError("group", problem, cure)
    if 2 * left < named:
        warn(f"{problem}; {cure}")


def _about_repeats(repeats: Repeats, guessed: bool, *, tested: bool) -> str | None:
    count = repeats.counted.size
    copies, draws, least = count - int(repeats.counted.sum()), repeats.by_chance, _NOTABLE_SHARE * count
    if copies > max(least, 0 if tested else 1):
        chance = f", and {draws:,} more seem equal by chance, so they count" if draws else ""
        cure = "; if all are true draws, use --repeats draws" if guessed else ""
        if guessed and tested:
            cure = (
                "; a promise must also hold if they are true draws, "
                "unless you settle it with --repeats copies or --repeats draws"
            )
        return (
            f"{copies:,} of the {count:,} rows {'look like' if guessed else 'are'} copies of others, "
            f"so they stay with those in every split and are not counted again{chance}{cure}"
        )
    if tested and draws > least:
        return (
            f"{draws:,} of the {count:,} rows equal others, seemingly by chance, so each counts as a draw; "
            "if they are copies, use --repeats copies"
        )
    return None


def _warn_of_clusters(
    examples: Examples,
    clusters: IntArray,
    options: AnswerOptions,
    warn: Callable[[str], None],
    *,
    grouped: bool,
) -> None:
    sizes, targets = np.bincount(clusters, examples.counted), examples.targets
    if grouped and 2 * sizes.max() > sizes.sum():
        rest = ", so promises are tested on the others alone" if options.promises else ""
        warn(f"one group holds {sizes.max() / sizes.sum():.0%} of the rows{rest}")
    if grouped and isinstance(options, TrainOptions) and sizes.size < options.folds:
        warn(f"there are only {sizes.size} groups, so there are fewer than {options.folds} folds")
    elif grouped and options.promises and sizes.size < _FEW_CLUSTERS:
        warn(f"there are only {sizes.size} groups, and a promise counts groups, not rows")
    if targets.task not in ("binary", "multiclass", "multilabel"):
        return
    rows, classes = np.nonzero(targets.values) if targets.values.ndim == 2 else (slice(None), targets.values)
    homes, count = np.zeros(len(targets.classes) + 1, np.int64), len(targets.classes) + 1
    homes[classes + 1] = clusters[rows]  # Any one of each class's clusters.
    spread = np.bincount(classes + 1, clusters[rows] != homes[classes + 1], count)[1:] > 0
    many = np.bincount(classes + 1, minlength=count)[1:] > 1
    if confined := [targets.classes[at] for at in np.flatnonzero(~spread & many)]:
        where = "lie in one group" if grouped else "are copies of one row"
        warn(f"all the rows of {listed(confined)} {where}, so no split can both learn and test that label")
