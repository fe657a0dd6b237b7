"""From machines to classes. Pairs run (0, 1), (0, 2), ... (1, 2), ...; s >= 0 is the first's."""

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray
from svmcore.compute.compiled import compiled, hot
from svmcore.model.probabilities import Curves, Ramps
from svmcore.model.spec import MEASURES, Voting

_LEAST_PAIR_PROBABILITY = 1e-7  # As in LIBSVM; it keeps the coupling's system well posed.
_LEAST_PROBABILITY = 1e-12


def pairs(class_count: int) -> tuple[IntArray, IntArray]:
    """The first and the second class of each machine."""
    classes = np.arange(class_count)
    first, second = np.nonzero(classes[:, None] < classes)
    return first, second


class Election:
    """A multiclass model's `Voting`, ready for scores, as rows by machines."""

    def __init__(self, voting: Voting, class_count: int) -> None:
        self._count, self._first_wins = class_count, voting.ties == "first"
        self._one_vs_rest = voting.strategy == "one-vs-rest"
        self._curves = Curves(voting.curves) if voting.curves else None
        self._ramps = Ramps(voting.softmax, MEASURES[voting.strategy]) if voting.softmax else None

    def __call__(self, scores: FloatArray) -> tuple[IntArray, FloatArray]:
        """Each row's winner, and each class's smallest margin over another."""
        if self._one_vs_rest:
            second, best = np.partition(scores, -2, axis=1)[:, -2:].T[:, :, None]
            winners, margins = scores.argmax(axis=1), scores - np.where(scores == best, second, best)
        else:
            winners, margins = vote(scores, self._count, self._first_wins)
        if self._curves:
            winners = self._curves(self._standings(scores)).argmax(axis=1)
        return winners, margins

    def probabilities(self, scores: FloatArray, machine_curves: Curves | None) -> FloatArray | None:
        """By class: from the softmax, else the machines' curves, else the voting's imported ones."""
        if self._ramps:
            return self._ramps(self.measures(scores))
        if machine_curves and not self._one_vs_rest:
            return couple(machine_curves(scores), self._count)
        if (curves := machine_curves or self._curves) is None:
            return None
        chances = curves(self._standings(scores))
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def measures(self, scores: FloatArray) -> FloatArray:
        """Rows by the strategy's `MEASURES` by classes."""
        if self._one_vs_rest:
            return np.ascontiguousarray(scores[:, None])
        return _pair_measures(scores, self._count)

    def affinities(self, scores: FloatArray, winners: IntArray) -> FloatArray:
        """How well each row fits its winner: that class's own score, or its mean margin over the others.

        This is low for a row of no class, even where one class leads the rest by far.
        """
        if self._one_vs_rest:
            return np.asarray(scores[np.arange(winners.size), winners])
        return _mean_margins(scores, winners, self._count)

    def _standings(self, scores: FloatArray) -> FloatArray:
        """A number per class: its machine's score, or its votes plus its summed margins squeezed to 1/3."""
        if self._one_vs_rest:
            return scores
        margins, won = np.zeros((2, self._count, len(scores)))
        for side, sign, wins in zip(pairs(self._count), (1, -1), (scores >= 0.0, scores < 0.0), strict=True):
            np.add.at(margins, side, sign * scores.T)
            np.add.at(won, side, wins.T)
        return np.ascontiguousarray((won + margins / (3.0 * (np.abs(margins) + 1.0))).T)


def margins_over_others(scores: FloatArray, classes: IntArray, class_count: int) -> FloatArray:
    """Rows by classes: the signed margin of each row's class in `classes`, which is 0 over itself."""
    own, others = classes[:, None], np.arange(class_count)
    first, second = np.minimum(own, others), np.maximum(own, others)
    machines = first * (2 * class_count - first - 1) // 2 + second - first - 1
    return np.asarray(np.take_along_axis(scores, machines, axis=1) * np.sign(others - own))


# In both loops below, a class first meets the later ones as their opponent, which the compiler vectorises.


@compiled
def _pair_measures(scores: FloatArray, class_count: int) -> FloatArray:
    out = np.empty((len(scores), 3, class_count))
    for row in range(len(scores)):
        _measure_row(scores[row], out[row, 0], out[row, 1], out[row, 2])
    return out


@hot
def _measure_row(scores: FloatArray, leads: FloatArray, second_leads: FloatArray, means: FloatArray) -> None:
    count, pair = leads.size, 0
    for i in range(count):
        leads[i], second_leads[i], means[i] = np.inf, np.inf, 0.0
    for i in range(count):
        own, pair = scores[pair : pair + count - i - 1], pair + count - i - 1
        lows, next_lows, sums = leads[i + 1 :], second_leads[i + 1 :], means[i + 1 :]
        for j in range(own.size):
            next_lows[j] = min(next_lows[j], max(lows[j], -own[j]))
            lows[j], sums[j] = min(lows[j], -own[j]), sums[j] - own[j]
        lead, second_lead, total = leads[i], second_leads[i], means[i]
        for j in range(own.size):
            total += own[j]
            if own[j] < second_lead:
                lead, second_lead = min(lead, own[j]), max(lead, own[j])
        leads[i], second_leads[i], means[i] = lead, second_lead, total / (count - 1)


@compiled
def vote(scores: FloatArray, class_count: int, first_wins: bool = False) -> tuple[IntArray, FloatArray]:
    """Each row's winner, and each class's smallest margin. `Voting.ties` tells of `first_wins`."""
    winners, smallest = np.empty(len(scores), np.int64), np.empty((len(scores), class_count))
    votes, sums = np.empty(class_count, np.int64), np.empty(class_count)
    for row in range(len(scores)):
        winners[row] = _vote_row(scores[row], first_wins, votes, sums, smallest[row])
    return winners, smallest


@hot
def _vote_row(
    scores: FloatArray, first_wins: bool, votes: IntArray, sums: FloatArray, smallest: FloatArray
) -> int:
    count, pair, best = votes.size, 0, 0
    for i in range(count):
        votes[i], sums[i], smallest[i] = 0, 0.0, np.inf
    for i in range(count):
        own, pair = scores[pair : pair + count - i - 1], pair + count - i - 1
        later_votes, later_sums, lows, lost = votes[i + 1 :], sums[i + 1 :], smallest[i + 1 :], 0
        for j in range(own.size):
            loses = 1 - ((own[j] > 0.0) | ((own[j] == 0.0) & (not first_wins)))
            later_votes[j], lost = later_votes[j] + loses, lost + loses
            later_sums[j], lows[j] = later_sums[j] - own[j], min(lows[j], -own[j])
        total, least = sums[i], smallest[i]
        for j in range(own.size):
            total, least = total + own[j], min(least, own[j])
        votes[i], sums[i], smallest[i] = votes[i] + own.size - lost, total, least
        if votes[i] > votes[best] or (votes[i] == votes[best] and not first_wins and sums[i] > sums[best]):
            best = i
    return best


@compiled
def _mean_margins(scores: FloatArray, classes: IntArray, class_count: int) -> FloatArray:
    means = np.zeros(len(scores))
    for row, own in enumerate(classes):
        for other in range(class_count):
            i, j = min(own, other), max(own, other)
            if i < j:
                score = scores[row, i * (2 * class_count - i - 1) // 2 + j - i - 1]
                means[row] += (score if i == own else -score) / (class_count - 1)
    return means


@compiled
def couple(pair_probabilities: FloatArray, class_count: int) -> FloatArray:
    """Class probabilities from r_ij = P(i | i or j), by the second method of Wu, Lin and Weng (2004).

    Minimising p'Qp with sum p = 1 makes Qp constant, so p is proportional to the solution of
    (Q + 11') x = 1. That matrix is positive definite, so elimination needs no pivoting.
    """
    out, system = np.empty((len(pair_probabilities), class_count)), np.empty((class_count, class_count))
    for row in range(len(out)):
        p, pair = out[row], 0
        p.fill(1.0)
        system.fill(1.0)
        for i in range(class_count):
            for j in range(i + 1, class_count):
                r = min(
                    max(pair_probabilities[row, pair], _LEAST_PAIR_PROBABILITY), 1.0 - _LEAST_PAIR_PROBABILITY
                )
                system[i, i] += (1.0 - r) ** 2
                system[j, j] += r**2
                system[i, j] -= r * (1.0 - r)
                pair += 1
        _eliminate(system, p)
        total = 0.0
        for i in range(class_count - 1, -1, -1):
            for j in range(i + 1, class_count):
                p[i] -= system[i, j] * p[j]
            p[i] /= system[i, i]
            total += p[i]
        for i in range(class_count):
            p[i] = max(p[i] / total, 0.0) * (1.0 - class_count * _LEAST_PROBABILITY) + _LEAST_PROBABILITY
    return out


@hot
def _eliminate(system: FloatArray, right_side: FloatArray) -> None:
    """By symmetry, the upper triangle is enough. It goes a row at a time, which then stays in the cache."""
    for j in range(1, len(system)):
        target = system[j, j:]
        for i in range(j):
            ratio, source = system[i, j] / system[i, i], system[i, j:]
            for k in range(target.size):
                target[k] -= ratio * source[k]
            right_side[j] -= ratio * right_side[i]
