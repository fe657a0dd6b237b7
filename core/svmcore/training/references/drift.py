"""The training distribution that a model stores, against which a server measures drift."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Array, Csr, FloatArray, IntArray, Rows, csr_parts
from svmcore.base.effective_size import cluster_weights, effective_size
from svmcore.base.stored import matrix_arrays
from svmcore.compute.compiled import compiled, hot
from svmcore.compute.sparsity import nonzeros_per_column
from svmcore.features.pipeline import Pipeline
from svmcore.features.schema import Schema
from svmcore.model import drift, surges
from svmcore.model.drift import FeatureSignals, Histograms
from svmcore.model.model import Model
from svmcore.model.spec import InputSpec
from svmcore.training.examples import Examples
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.targets import Targets

MAX_SIGNALS = 512
_SAMPLE_ROWS = 5000
_MOST_BINS, _MOST_WORDS, _MOST_TOPICS = 10, 64, 16
_MOST_RARE_WORDS = 4096
_DIRECTIONS = 32  # Of each embedding.
_ROWS_PER_BIN = 20
_LEAST_SCORE_RANGE = 0.1  # In margins.
_PROBED_ROWS = 128
_SKILLED_ERRORS = 0.6  # Of those that always answering the commonest class would make.
_UNSURE_SHARES = 0.02, 0.04, 0.15, 0.4  # Of the rows, below each edge of confidence.
_TAIL_SHARE = 0.01  # Of the rows, beyond a feature's outermost edges.
_SCORE_EDGES = np.arange(-2.0, 3.0)


class _Signal(NamedTuple):
    columns: Sequence[int]
    weights: Sequence[float] = (1.0,)
    edges: FloatArray | None = None
    """None leaves them to the quantiles."""


def feature_reference(
    spec: InputSpec, examples: Examples, seed: int, unscaled: Rows | None = None
) -> dict[str, Array]:
    """The arrays that describe the features. `unscaled` is the encoded rows, if they are at hand."""
    if len(examples) > _SAMPLE_ROWS:
        examples, unscaled = examples.take(_sample(len(examples), seed)), None
    pipeline = None if spec.table is None or unscaled is not None else Pipeline(spec.table)
    encoded = drift.encoded_rows(
        pipeline, examples.rows if unscaled is None else unscaled, spec.feature_count
    )
    filled = nonzeros_per_column(encoded)
    if spec.table is None:
        some = np.arange(filled.size) if filled.size <= MAX_SIGNALS else _commonest(filled, MAX_SIGNALS)
        signals = [_Signal([column]) for column in some.tolist()]
    else:
        signals = list(_field_signals(spec.table, filled, len(examples)))
        entries = np.array([filled[list(signal.columns)].sum() + 1 for signal in signals])
        signals = [signals[at] for at in _commonest(entries, MAX_SIGNALS)]
        for first, end in spec.table.embedding_spans().values():
            signals += _embedding_signals(encoded, first, end)
    if not signals:
        return {}
    starts = np.cumsum([0, *(len(signal.columns) for signal in signals)])
    columns, factors = (np.concatenate(parts) for parts in list(zip(*signals, strict=True))[:2])
    weights = sparse.csr_array((factors, columns, starts), shape=(len(signals), spec.feature_count))
    starts, rows, values = _by_signal(spec, weights, encoded)
    edges = _padded(
        [
            _number_edges(np.sort(values[start:end]), len(examples)) if signal.edges is None else signal.edges
            for signal, (start, end) in zip(signals, pairwise(starts.tolist()), strict=True)
        ]
    )
    shares = examples.weights / examples.weights.sum()
    histograms = Histograms(
        edges,
        np.zeros(len(signals)),
        _shares_above(starts, rows, values, shares, edges),
        effective_size(shares),
    )
    arrays = histograms.arrays(drift.FEATURES) | matrix_arrays(drift.WEIGHTS, weights)
    blocks = spec.table.blocks() if spec.table else ()
    words = np.concatenate([np.arange(0), *(np.arange(*span) for role, *span in blocks if role == "words")])
    if (words := words[_commonest(filled[words], _MOST_RARE_WORDS)]).size:
        rare = surges.RareWords(np.sort(words), np.zeros(words.size), _independent_rows(examples))
        arrays |= replace(rare, shares=rare.count(encoded, shares)).arrays()
    return arrays


def _independent_rows(examples: Examples) -> float:
    return effective_size(cluster_weights(examples.weights, examples.groups))


def _by_signal(spec: InputSpec, weights: Csr, encoded: Rows) -> tuple[IntArray, Array, FloatArray]:
    """The signals' values, as the parts of a CSR matrix of signals by rows."""
    if spec.table is None and not isinstance(encoded, np.ndarray) and encoded.shape[1] <= encoded.nnz:
        return csr_parts(encoded[:, weights.indices].T.tocsr())  # Each signal is a column, and mostly 0.
    values = np.ascontiguousarray(FeatureSignals(spec, weights).values(encoded).T)
    count, row_count = values.shape
    return (
        np.arange(count + 1) * row_count,
        np.tile(np.arange(row_count, dtype=np.int32), count),
        values.ravel(),
    )


def score_reference(model: Model, examples: Examples, held_out: HeldOut) -> dict[str, Array]:
    """The bins are wide and blurred, since the folds' machines score a little unlike the final one."""
    spec, arrays = model.spec, dict[str, Array]()
    if held_out.winners is not None:
        wins = np.bincount(held_out.winners, minlength=len(spec.classes))
        skilled = _is_skilled(examples.targets, held_out)
        arrays[drift.CLASS_BINS] = _category_bins(wins, len(examples)) * skilled
    elif spec.task == "multilabel":
        arrays[drift.TOPICS] = _commonest(examples.targets.values.sum(axis=0), _MOST_TOPICS)
    values = drift.score_signals(arrays, held_out.scores, held_out.winners)
    if spec.task == "regression":
        centre, step = float(np.median(values)), max(_spread(values), _spread(examples.targets.values) / 2)
        blurs = np.array([step or abs(centre) or 1.0])
        edges = [centre + blurs[0] * _SCORE_EDGES]
    else:  # Scores pile up at 0 and at the margin's edges, where a blurred edge is least touchy.
        blurs = np.maximum(1.0, np.median(np.abs(values), axis=0) / 1.5)
        # A machine that learned nothing scores every row at its bias, which each fold puts somewhere else.
        some = examples.take(np.arange(0, len(examples), 1 + len(examples) // _PROBED_ROWS))
        own = HeldOut.of(model.score_chunks(some.rows), some.targets, model.spec.voting)
        moves = np.ptp(drift.score_signals(arrays, own.scores, own.winners), axis=0) >= _LEAST_SCORE_RANGE
        edges = [
            step * _SCORE_EDGES if kept else np.array([drift.NO_EDGE])
            for step, kept in zip(blurs, moves, strict=True)
        ]
        arrays |= _unsure_answers(examples, held_out, own, watches=bool(moves[0])).arrays()
    if held_out.winners is not None:
        edges[1], blurs[1] = _bin_edges(arrays[drift.CLASS_BINS]), 0.0
    return arrays | Histograms.of(values, examples.weights, _padded(edges), blurs).arrays(drift.SCORES)


def _unsure_answers(
    examples: Examples, held_out: HeldOut, final: HeldOut, *, watches: bool
) -> surges.UnsureAnswers:
    """`final` has the model's own scores of some of the rows."""
    targets, weights = examples.targets, examples.weights / examples.weights.sum()
    labels, confidences = surges.confidences(held_out.scores, held_out.winners)
    edges = np.quantile(confidences, _UNSURE_SHARES, weights=weights, method="inverted_cdf")
    shape = surges.label_count(targets.task, len(targets.classes)), edges.size + 1
    unsure = surges.UnsureAnswers(edges, np.ones(shape), _independent_rows(examples))
    if not (watches and _is_skilled(targets, held_out)):
        return unsure  # No cell is rare, so none can surge.
    # Equal rows move as one, and the final model may put them in another cell than their fold's did.
    final_labels, final_confidences = surges.confidences(final.scores, final.winners)
    _, places, copies = np.unique(final_confidences.round(9), return_inverse=True, return_counts=True)
    lumps = unsure.count(final_labels, final_confidences, (copies[places] > 1) / places.size)
    return replace(unsure, shares=np.maximum(unsure.count(labels, confidences, weights), lumps))


def _is_skilled(targets: Targets, held_out: HeldOut) -> bool:
    """If a model does little better than guess, its answers depend on the fold more than on the row."""
    truth = targets.values
    if targets.task == "multilabel":
        guessing = np.minimum(truth.sum(axis=0), (~truth).sum(axis=0)).sum()
        return bool(((held_out.scores > 0.0) != truth).sum() <= _SKILLED_ERRORS * guessing)
    wrong = surges.confidences(held_out.scores, held_out.winners)[0] != truth
    return bool(wrong.sum() <= _SKILLED_ERRORS * (truth.size - np.bincount(truth).max()))


def _field_signals(schema: Schema, filled: IntArray, row_count: int) -> Iterator[_Signal]:
    """Dates are left out, but for being missing: recent rows never spread over the calendar."""
    present = np.zeros(1)
    for role, first, end in schema.blocks():
        if role == "value":
            yield from (_Signal([column]) for column in range(first, end))
        elif role == "flag":
            yield _Signal([first], edges=present)
        elif role == "words":
            words = first + _commonest(filled[first:end], _MOST_WORDS)
            yield from (_Signal([word], edges=present) for word in words.tolist())
        elif role == "categories":
            bins = _category_bins(filled[first:end], row_count)
            if (binned := np.flatnonzero(bins)).size:
                yield _Signal((first + binned).tolist(), bins[binned].tolist(), _bin_edges(bins))


def _embedding_signals(encoded: Rows, first: int, end: int) -> Iterator[_Signal]:
    """Along the mean, from which any other subject falls away, and along random directions.

    Principal components would spread the rows that gave them wider than new rows, which looks like drift.
    """
    directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, end - first))
    if (mean := np.asarray(encoded[:, first:end].mean(axis=0))).any():
        directions[0] = mean
    return (_Signal(range(first, end), one / np.linalg.norm(one)) for one in directions)


def _category_bins(counts: IntArray, row_count: int) -> FloatArray:
    """Bin 0 takes the rare and the unseen. The others go by rank, and share bins if they are many."""
    common = np.argsort(-counts, kind="stable")[: (counts >= min(_ROWS_PER_BIN, row_count / 10)).sum()]
    bins = np.zeros(counts.size)
    bins[common] = 1 + np.arange(common.size) % _MOST_BINS
    return bins


def _bin_edges(bins: FloatArray) -> FloatArray:
    return np.asarray(np.arange(max(bins.max(), 1.0)) + 0.5)


@compiled
def _number_edges(stored: FloatArray, size: int) -> FloatArray:
    """`_quantile_edges`, and one near each end, beyond which a few new rows stand out.

    stored: sorted. The rest of the `size` values are 0.
    """
    ordered, beyond = np.zeros(size), int(_TAIL_SHARE * size)
    for at in range(stored.size):
        ordered[at if stored[at] < 0.0 else at + size - stored.size] = stored[at]
    edges = np.empty(2 * _MOST_BINS + 2)
    first, end = 1, 1 + _quantile_edges(ordered, edges[1:])
    if beyond < 2 or end == first:
        return edges[first:end]
    least, most = min(ordered[beyond], edges[first]), max(ordered[size - beyond - 1], edges[end - 1])
    for at in range(beyond):  # The last gap below `least`.
        if _gap(ordered, at) < least:
            first, edges[0] = 0, _gap(ordered, at)
    for at in range(size - beyond - 1, size - 1):
        if _gap(ordered, at) > most:
            edges[end] = _gap(ordered, at)
            return edges[first : end + 1]
    return edges[first:end]


@hot
def _gap(ordered: FloatArray, at: int) -> float:
    """Halfway from this value to the next, or NaN if rounding to float32 could close the gap."""
    low, high = ordered[at], ordered[at + 1]
    return float(low / 2 + high / 2 if high - low > 1e-6 * abs(high) else np.nan)


@hot
def _quantile_edges(ordered: FloatArray, edges: FloatArray) -> int:
    """Return their count. They lie between the values, so that one rounded to float32 stays in its bin."""
    size = ordered.size
    bins = min(max(size // _ROWS_PER_BIN, 3), _MOST_BINS)
    reach = ordered[-1] / 2 - ordered[0] / 2
    reach = 1e-3 * (reach if reach else abs(ordered[0]) if ordered[0] else 1.0)
    count, end, last_cut = 0, 0, -1
    for quantile in range(1, bins):
        start = quantile * size // bins
        if start < end:
            continue
        value, end = ordered[start], start
        while start > 0 and ordered[start - 1] == value:
            start -= 1
        while end < size and ordered[end] == value:
            end += 1
        # A value that fills a bin gets one to itself, even at an end, so that a move away from it shows.
        for cut in (start, end if (end - start) * bins >= size else start):
            if cut > last_cut:
                below = ordered[cut - 1] if cut else value - reach
                edges[count] = below / 2 + (ordered[cut] if cut < size else value + reach) / 2
                count, last_cut = count + 1, cut
    return count


@compiled
def _shares_above(
    starts: IntArray, rows: Array, values: FloatArray, shares: FloatArray, edges: FloatArray
) -> FloatArray:
    """As `Histograms.of`, for hundreds of sharp signals, as `_by_signal` gives them."""
    above, total = np.zeros(edges.shape), 0.0
    for share in shares:
        total += share
    for signal in range(len(edges)):
        elsewhere = 0.0
        for at in range(starts[signal], starts[signal + 1]):
            if values[at] != 0.0:
                share, value = shares[rows[at]], values[at]
                elsewhere += share
                for edge in range(edges.shape[1]):
                    above[signal, edge] += share * (value > edges[signal, edge])
        at_zero = max(total - elsewhere, 0.0)
        for edge in range(edges.shape[1]):
            above[signal, edge] += at_zero * (edges[signal, edge] < 0.0)
    return above


def _padded(edges: list[FloatArray]) -> FloatArray:
    matrix = np.full((len(edges), max(map(len, edges))), drift.NO_EDGE)
    for row, own in zip(matrix, edges, strict=True):
        row[: own.size] = own
    return matrix.clip(-drift.NO_EDGE, drift.NO_EDGE)


def _commonest(counts: Array, most: int) -> IntArray:
    """The places of the largest counts above 0, rising. Ties are spread, rather than going to the first."""
    places = np.random.default_rng(0).permutation(np.flatnonzero(counts))
    return np.sort(places[np.argsort(-counts[places], kind="stable")[:most]])


def _sample(count: int, seed: int) -> IntArray:
    return np.sort(np.random.default_rng(seed).choice(count, _SAMPLE_ROWS, replace=False))


def _spread(values: Array) -> float:
    """A standard deviation that a few wild values do not move."""
    return float(np.ptp(np.quantile(values, [0.05, 0.95]))) / 3.29
