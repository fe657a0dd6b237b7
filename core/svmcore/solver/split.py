"""A Gram matrix whose large products are split by rows among the hosts of a cluster.

The solver stays on this machine, with a few numbers for each row. Each host holds a `Share` of the rows. In a
*round*, all hosts are sent the same few other rows, and each answers with its own rows' sums. The sums count
only once every host has answered. So when a host is lost, the rows are dealt anew among those that are left,
the work is asked for again, and the solver never knows. Small work is done here, where all the rows are.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray, Rows
from svmcore.compute.workers import HostLost, Hosts, Result, Workers
from svmcore.errors import SvmError
from svmcore.kernels.spec import Kernel
from svmcore.solver.gram import BlockTask, Gram
from svmcore.solver.rounded import ROUNDED
from svmcore.solver.share import Band, Share, Whole
from svmcore.solver.sizes import Sizes
from svmcore.solver.symmetric import SweptStrips, bytes_to_keep

_VISITOR_BYTES = 32 << 20
_MOST_LOSSES = 4  # In one piece of work. More suggest that it is the work that kills the hosts.
_SOLVING_COST = 200.0  # Of a block, in multiply-adds for each of its values.
_SOON_SHARE = 0.5  # Of what a thread of the cluster adds: the most that one here does meanwhile.
_AHEAD_GAIN = 2.0  # Work that nobody waits for is worth sending if it is so many times smaller.
_TRAVELLING_BANDS = 6  # A band is sent twice, two rounds apart.

_SweptAnswer = tuple[IntArray, tuple[list[Array], FloatArray]]
"""A host's positions among the bands' rows, and what its `Share.swept` returned."""


class _Deal:
    """Which host holds each row. Rows fall at random, so any large set of them is shared by the threads."""

    def __init__(self, hosts: Hosts, whole: Whole, rows: Rows) -> None:
        self.hosts, self.count = hosts, len(hosts.threads)
        self.host_of_thread = np.repeat(np.arange(self.count, dtype=np.uint16), hosts.threads)
        self._owners = np.random.default_rng(0).permutation(np.resize(self.host_of_thread, whole.row_count))
        self.places = np.empty(whole.row_count, np.uint32)
        """Each row's place in its share."""
        shares = self.by_host(np.arange(whole.row_count))
        for own in shares:
            self.places[own] = np.arange(own.size)
        hosts.hold(partial(Share, whole, rows[own]) for own in shares)

    def call(self, tasks: Iterable[Callable[[Share], Result]]) -> list[Result]:
        return self.hosts.start(tasks)()

    def by_host(self, rows: IntArray) -> list[IntArray]:
        """For each host, the positions in `rows` of those that it holds, rising."""
        owners = self._owners[rows]
        ends = np.bincount(owners, minlength=self.count).cumsum()
        return np.split(np.argsort(owners, kind="stable"), ends[:-1])


class SplitGram(Gram):
    """`workers` must be remote. The rows are dealt when the first large work comes, if it ever does."""

    def __init__(
        self, kernel: Kernel, rows: Rows, workers: Workers, cache_bytes: int, sizes: Sizes | None = None
    ) -> None:
        super().__init__(kernel, rows, workers, cache_bytes, None, sizes)
        size = rows.nbytes if isinstance(rows, np.ndarray) else rows.data.nbytes + rows.indices.nbytes
        self._rows, self._keys = rows, itertools.count()
        self._most_visitors = max(1, min(self.sizes.visitors, _VISITOR_BYTES * self.size // max(size, 1)))
        self._gains = workers.slots >= max(2, workers.threads)
        """A cluster with fewer threads than this machine would only slow it down."""

    def _start(self, members: IntArray, workers: Workers, cache_bytes: int, sharers: int) -> None:
        super()._start(members, workers, cache_bytes, sharers)
        self._deal: _Deal | None = None
        self._last_product: tuple[IntArray, int] | None = None
        self._unfinished: Callable[[], float] | None = None
        """An `add_ahead`. It is dropped on turning to float64, when every output is computed anew."""

    def _splits(self, cost: float) -> bool:
        workers = self.workers
        return self._gains and workers.remote and cost > self.sizes.least_split_cost * workers.threads

    @property
    def _host_count(self) -> int:
        return self._deal.count if self._deal else 1

    def _on_hosts(self, work: Callable[[_Deal], Result]) -> Result:
        """`work` must change nothing, since it may be begun several times."""
        for _ in range(_MOST_LOSSES):
            try:
                if self._deal is None or self._deal.hosts.outdated():
                    self._deal, self._cache, count = None, None, self._rows.shape[0]
                    whole = Whole(self._engine, count, self.cost, self.error, self._cache_bytes, self.sizes)
                    self._deal = _Deal(self.workers.hosts(), whole, self._rows)
                return work(self._deal)
            except HostLost:
                self._deal = None
        raise SvmError(
            "one fit has lost several Dask workers in a row; add workers, or give them more memory"
        )

    def _started(self, start: Callable[[_Deal], Callable[[], Result]]) -> Callable[[], Result]:
        """As `_on_hosts`, for work that runs meanwhile. `start`, like this, returns what waits for it."""
        deal, wait = self._on_hosts(lambda deal: (deal, start(deal)))

        def result() -> Result:
            if deal is self._deal:
                with suppress(HostLost):
                    return wait()
                self._deal = None
            return self._on_hosts(lambda deal: start(deal)())

        return result

    def _visitors(self, members: IntArray, *, exact: bool = False) -> Any:
        """These rows as a stream. In float32 it is half the bytes, and no host need make it for itself."""
        stream = self._engine.stream(self._rows[members])
        return stream if exact or not self.error else self._engine.in_float32(stream)

    def add(
        self, output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray, negligible: float
    ) -> float:
        """Once the rows are dealt, only the hosts cache kernel rows, each its own columns."""
        if self._splits(self.cost * rows.size * sources.size):
            finish = self._adding(output, rows, sources, weights, negligible, exact=False)
            return self._catch_up() + finish()
        add = partial(self._add_computed, self._stream) if self._deal else super().add
        return add(output, rows, sources, weights, negligible) + self._catch_up()

    def add_ahead(
        self,
        output: FloatArray,
        rows: IntArray,
        sources: IntArray,
        weights: FloatArray,
        negligible: float,
        soon: IntArray,
    ) -> float:
        """This machine adds to `soon`, and the hosts add to the others while the caller works on those."""
        threads = self._deal.host_of_thread.size if self._deal else 0
        few = 0 < soon.size * threads < _SOON_SHARE * rows.size * self.workers.threads
        if not (few and self._splits(_AHEAD_GAIN * self.cost * rows.size * sources.size)):
            return self.add(output, rows, sources, weights, negligible)
        here = np.isin(rows, soon, kind="table")
        finish = self._adding(output, rows[~here], sources, weights, negligible, exact=False)
        skipped = self._add_computed(self._stream, output, rows[here], sources, weights, negligible)
        skipped, self._unfinished = skipped + self._catch_up(), finish
        return skipped

    def _catch_up(self) -> float:
        """Finish the last `add_ahead`, and return what it skipped."""
        finish, self._unfinished = self._unfinished, None
        return finish() if finish else 0.0

    def add_exactly(
        self, output: FloatArray, rows: IntArray, sources: IntArray, weights: FloatArray, negligible: float
    ) -> float:
        if not self._splits(self.cost * rows.size * sources.size):
            return super().add_exactly(output, rows, sources, weights, negligible)
        return self._adding(output, rows, sources, weights, negligible, exact=True)()

    def _adding(
        self,
        output: FloatArray,
        rows: IntArray,
        sources: IntArray,
        weights: FloatArray,
        negligible: float,
        *,
        exact: bool,
    ) -> Callable[[], float]:
        """Start an `add` on the hosts. Returns what finishes it."""
        members, total = self._members[rows], float(np.abs(weights).sum()) or 1.0
        rounds, caching = self._rounds_of(sources, bool(negligible)), (self.repeats, self.rounding)

        def start(deal: _Deal) -> Callable[[], tuple[FloatArray, float]]:
            positions = [own[np.argsort(members[own], kind="stable")] for own in deal.by_host(members)]

            def start_round(some: IntArray) -> Callable[[], list[tuple[FloatArray, float]]]:
                numbers, part = self._members[sources[some]], float(np.abs(weights[some]).sum()) / total
                visitors = self._visitors(numbers, exact=exact)
                shared = numbers, visitors, weights[some], part * negligible, exact, caching
                return deal.hosts.start(
                    methodcaller("added", deal.places[members[own]], *shared) for own in positions
                )

            def wait() -> tuple[FloatArray, float]:
                sums, skipped = np.zeros(rows.size), 0.0
                for at in range(len(rounds)):
                    running.extend(map(start_round, rounds[at + 1 : at + 2]))
                    for own, (own_sums, own_skipped) in zip(positions, running.popleft()(), strict=True):
                        sums[own] += own_sums
                        skipped = negligible if own_skipped else skipped
                return sums, skipped

            running = deque([start_round(rounds[0])])
            return wait

        result = self._started(start)

        def finish() -> float:
            sums, skipped = result()
            output[rows] += sums
            return skipped

        return finish

    def _rounds_of(self, sources: IntArray, may_skip: bool) -> list[IntArray]:
        """Positions in `sources`, by rising row. Near rows travel together, so that hosts can skip them."""
        count = -(-sources.size // self._most_visitors)
        near = count > 1 and may_skip and self.local
        order = np.concatenate(self.neighbourhoods(sources, self.sizes.band, 0)) if near else None
        rounds = np.array_split(np.arange(sources.size) if order is None else order, count)
        return [some[np.argsort(self._members[sources[some]])] for some in rounds]

    def rounds(self, count: int) -> bool:
        """Only a product that stays on this machine does."""
        stays = bytes_to_keep(count, ROUNDED) <= self._whole_cache_bytes
        return super().rounds(count) and (stays or not self._splits(0.5 * self.cost * count**2))

    def product(self, rows: IntArray, vector: FloatArray) -> FloatArray:
        """Values that this machine can keep are read sooner than their rows could be sent."""
        if self.keeps(rows.size) or not self._splits(0.5 * self.cost * rows.size**2):
            return super().product(rows, vector)
        if self._last_product is None or not np.array_equal(self._last_product[0], rows):
            self._last_product = rows, next(self._keys)
        return self._on_hosts(partial(self._product, rows, vector, self._dtype, self._last_product[1]))

    def product_once(self, rows: IntArray, vector: FloatArray, *, exact: bool = False) -> FloatArray:
        if not self._splits(0.5 * self.cost * rows.size**2):
            return super().product_once(rows, vector, exact=exact)
        dtype = np.dtype(np.float64) if exact else self._dtype
        return self._on_hosts(partial(self._product, rows, vector, dtype, None))

    def _product(
        self, rows: IntArray, vector: FloatArray, dtype: np.dtype[Any], key: int | None, deal: _Deal
    ) -> FloatArray:
        """As in `symmetric`, each value serves twice. A band is of one share, whose host has its strip."""
        side, unit = self.sizes.band, float(np.abs(vector).max()) or 1.0
        # Position -1 fills up each share's last band, as a row of weight 0.
        cut = [np.append(own, np.full(-own.size % side, -1)) for own in deal.by_host(self._members[rows])]
        counts = [own.size // side for own in cut]
        order = np.argsort(np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts]))
        positions = np.concatenate(cut).reshape(-1, side)[order]
        owners = np.repeat(np.arange(deal.count), counts)[order]
        members = self._members[rows[np.where(positions < 0, positions[:, :1], positions)]]
        weights, sums = np.append(vector / unit, 0.0).astype(dtype)[positions], np.zeros(positions.shape)
        places, step = deal.places[members], max(1, self._most_visitors // side)
        for first in range(0, len(positions), step):
            some = np.arange(first, min(first + step, len(positions)))
            visiting = some, self._visitors(members[some].ravel(), exact=dtype == np.float64), weights[some]
            bands = [first + np.flatnonzero(owners[first:] == host) for host in range(deal.count)]
            answers = deal.call(
                methodcaller("both_ways", key, (own, places[own], weights[own]), visiting) for own in bands
            )
            for own, (own_sums, visiting_sums) in zip(bands, answers, strict=True):
                sums[own] += own_sums
                sums[some] += visiting_sums
        product = np.empty(rows.size + 1)
        product[positions] = sums
        return unit * product[:-1]

    def strips(self, bands: list[IntArray]) -> SweptStrips:
        side = self.sizes.band
        if not self._splits(0.5 * self.cost * len(bands) * side**2):
            return super().strips(bands)
        filled = np.array([np.resize(band, side) for band in bands])

        def tile_of(band: int, other: int) -> Array:
            return self.between(filled[band], filled[other])

        members = self._members[filled]
        return _SplitStrips(self._started, tile_of, self._visitors, members, self._dtype, next(self._keys))

    def on_blocks(self, tasks: Sequence[BlockTask[Result]]) -> list[Result]:
        cost = (self.cost + _SOLVING_COST) * sum(rows.size**2 for rows, _ in tasks)
        if len(tasks) <= self.workers.threads or not self._splits(cost):
            return super().on_blocks(tasks)

        def work(deal: _Deal) -> list[Result]:
            # Back and forth over the threads, which evens out tasks that come largest first.
            turns = np.resize(np.append(deal.host_of_thread, deal.host_of_thread[::-1]), len(tasks))
            given = [np.flatnonzero(turns == host).tolist() for host in range(deal.count)]
            sent = [(self._visitors(self._members[rows]), rows.size, task) for rows, task in tasks]
            answers = deal.call(methodcaller("on_visitors", [sent[at] for at in own]) for own in given)
            results = dict(zip(itertools.chain(*given), itertools.chain(*answers), strict=True))
            return [results[at] for at in range(len(tasks))]

        return self._on_hosts(work)


class _SplitStrips:
    """`SweptStrips` with one round for each band, which runs while the band before it is being solved.

    So the hosts' strip of a band stops short of the band before it, and that one tile is computed here.
    A band's move goes to the hosts with the next round that starts. That is before the last one has ended,
    so the hosts never wait for the network.
    """

    def __init__(
        self,
        started: Callable[[Callable[[_Deal], Callable[[], Any]]], Callable[[], Any]],
        tile_of: Callable[[int, int], Array],
        visitors: Callable[[IntArray], Any],
        bands: IntArray,
        dtype: np.dtype[Any],
        key: int,
    ) -> None:
        self._started, self._bands, self._dtype, self._key = started, bands, dtype, key
        self._tile_of, self._tile = tile_of, np.empty((0, 0), dtype)
        self._stream_of = lru_cache(_TRAVELLING_BANDS)(lambda at: visitors(bands[at]))
        self._moved: list[tuple[int, Array]] = []
        """The bands whose moves the hosts have yet to get, with those moves."""
        self._pushed = np.zeros(bands.shape)
        """What the hosts have found the moves to add to the bands before them."""
        self._running = deque[Callable[[], list[_SweptAnswer]]]()
        self._dealt: tuple[Array, list[IntArray]] | None = None
        """A deal's places, by which it is known, and each host's positions among the bands' rows."""

    def from_earlier(self, strip: int, moves: FloatArray, workers: Workers) -> FloatArray:
        total = np.zeros(self._bands.shape[1])
        if 0 < strip < len(self._bands) - 1:
            self._start_round((strip + 1, moves[:strip].astype(self._dtype).ravel()))
        if strip:
            self._tile = self._tile_of(strip, strip - 1)
            total += self._tile @ moves[strip - 1].astype(self._dtype)
        return total + self._end_round() if strip > 1 else total

    def to_earlier(self, strip: int, move: FloatArray, outputs: FloatArray, workers: Workers) -> None:
        if strip:
            outputs[strip - 1] += move.astype(self._dtype) @ self._tile
        if strip > 1:
            self._moved.append((strip, move.astype(self._dtype)))
        if strip == len(self._bands) - 1:
            self._start_round(None)
            self._end_round()
            outputs += self._pushed

    def _start_round(self, coming: tuple[int, Array] | None) -> None:
        """Deliver the moves. `coming` is a band, and the moves of its strip's rows."""
        members, side, moved, self._moved = self._bands.ravel(), self._bands.shape[1], self._moved, []
        visitors = {at: self._stream_of(at) for at, _ in [*moved, *([coming] if coming else [])]}

        def band(at: int, own: IntArray) -> Band:
            return Band(self._key, at, visitors[at], int(own.searchsorted((at - 1) * side)))

        def tasks(deal: _Deal, positions: list[IntArray]) -> Iterator[Callable[[Share], Any]]:
            for own in positions:
                own = own[: own.searchsorted((max(visitors, default=1) - 1) * side)]
                pushes = [(band(at, own), move) for at, move in moved]
                pull = (band(coming[0], own), coming[1][own]) if coming else None
                yield methodcaller("swept", deal.places[members[own]], pushes, pull)

        def start(deal: _Deal) -> Callable[[], list[_SweptAnswer]]:
            if self._dealt is None or self._dealt[0] is not deal.places:
                self._dealt = deal.places, deal.by_host(members)
            positions, wait = self._dealt[1], deal.hosts.start(tasks(deal, self._dealt[1]))
            return lambda: list(zip(positions, wait(), strict=True))

        self._running.append(self._started(start))

    def _end_round(self) -> FloatArray:
        """Wait for the oldest. Returns what the moves of its coming band's strip add to that band."""
        total = np.zeros(self._bands.shape[1])
        for own, (pushed, pulled) in self._running.popleft()():
            total += pulled
            for sums in pushed:
                self._pushed.ravel()[own[: sums.size]] += sums
        return total
