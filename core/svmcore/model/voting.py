"""From one-vs-one machines to classes. Pairs run (0, 1), (0, 2), ... (1, 2), ...; s >= 0 is the first's."""

import numpy as np

from svmcore.arrays import FloatArray, IntArray
from svmcore.compiled import compiled

_LEAST_PAIR_PROBABILITY = 1e-7  # As in LIBSVM; it keeps the coupling's system well posed.
_LEAST_PROBABILITY = 1e-12


def pairs(class_count: int) -> tuple[IntArray, IntArray]:
    """The first and the second class of each machine."""
    first, second = np.triu_indices(class_count, 1)
    return first, second


@compiled
def vote(scores: FloatArray, class_count: int) -> tuple[IntArray, FloatArray]:
    """Each row's winner, with ties going to the larger sum of margins, and each class's smallest margin."""
    winners, smallest = np.empty(len(scores), np.int64), np.empty((len(scores), class_count))
    votes, sums = np.empty(class_count, np.int64), np.empty(class_count)
    for row in range(len(scores)):
        for i in range(class_count):
            votes[i], sums[i], smallest[row, i] = 0, 0.0, np.inf
        pair = best = 0
        for i in range(class_count):
            for j in range(i + 1, class_count):
                score = scores[row, pair]
                votes[i if score >= 0.0 else j] += 1
                sums[i], sums[j] = sums[i] + score, sums[j] - score
                smallest[row, i], smallest[row, j] = (
                    min(smallest[row, i], score),
                    min(smallest[row, j], -score),
                )
                pair += 1
            if votes[i] > votes[best] or (votes[i] == votes[best] and sums[i] > sums[best]):
                best = i
        winners[row] = best
    return winners, smallest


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
        for i in range(class_count):  # By symmetry, the upper triangle is enough.
            for j in range(i + 1, class_count):
                ratio, source, target = system[i, j] / system[i, i], system[i, j:], system[j, j:]
                for k in range(target.size):
                    target[k] -= ratio * source[k]
                p[j] -= ratio * p[i]
        total = 0.0
        for i in range(class_count - 1, -1, -1):
            for j in range(i + 1, class_count):
                p[i] -= system[i, j] * p[j]
            p[i] /= system[i, i]
            total += p[i]
        for i in range(class_count):
            p[i] = max(p[i] / total, 0.0) * (1.0 - class_count * _LEAST_PROBABILITY) + _LEAST_PROBABILITY
    return out
