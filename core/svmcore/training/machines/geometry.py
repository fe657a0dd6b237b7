"""Measuring the training rows in feature space, at a cost that hardly grows with their number."""

import math

import numpy as np

from svmcore.base.arrays import FloatArray, IntArray, Rows
from svmcore.compute.sparsity import squared_norms
from svmcore.compute.workers import Workers
from svmcore.kernels.operands import aligned_empty, padded
from svmcore.kernels.spec import Kernel, Polynomial, leaves
from svmcore.model.geometry import Geometry, MercerCheck
from svmcore.solver.gram import Gram
from svmcore.solver.selection import Variables
from svmcore.solver.smo import solve_block
from svmcore.training.examples import Examples

SPHERE_ROWS = 256
MERCER_ROWS = 64  # On a larger matrix BLAS starts threads, which on a busy machine take 20 times as long.
_EIGENVALUE_ROUNDING = 1e-6  # Of the largest: precomputed values often come from text with six digits.
_SPHERE_TOL, _SPHERE_ROUNDS, _SPHERE_STEPS = 5e-6, 20, 100_000


def measure_geometry(kernel: Kernel, scaled: Rows, examples: Examples, workers: Workers) -> Geometry:
    chosen, alone = _chosen_rows(scaled), workers.alone()
    gram = Gram(kernel, scaled[chosen], alone, 0, examples.numbers[chosen])
    matrix = gram.sample(np.arange(chosen.size))
    parts = leaves(kernel)
    mercer = _mercer_check(
        matrix[:MERCER_ROWS, :MERCER_ROWS], centred=any(part.definite == "conditionally" for part in parts)
    )
    definite = mercer.passed and not any(
        part.definite == "no" or (isinstance(part, Polynomial) and part.coef0 < 0.0) for part in parts
    )
    return Geometry(
        mercer=mercer, radius=enclosing_radius(matrix) if definite else None, radius_rows=chosen.size
    )


def enclosing_radius(matrix: FloatArray) -> float:
    """Of the smallest sphere around the points whose Gram matrix this is (Burges 1998, section 7.3).

    Its centre is sum beta_i phi(x_i), where beta >= 0 sums to 1 and minimises beta'K beta - diag(K)'beta.
    """
    matrix = _centred(
        matrix
    )  # Neither moving nor resizing the points changes beta, and tol is then relative.
    if not (size := float(matrix.diagonal().max())) > 0.0:
        return 0.0
    count = len(matrix)
    block = aligned_empty((count, padded(count, np.float64)), np.float64)
    block[:, count:], matrix = 0.0, np.divide(matrix, size, out=block[:, :count])
    norms, (beta, zeros) = matrix.diagonal(), np.zeros((2, count))
    beta[norms.argmax()] = 1.0
    output = matrix[norms.argmax()]
    for _ in range(_SPHERE_ROUNDS):  # Any beta gives a sphere that holds every point.
        problem = Variables(norms / 2.0 - output, zeros, zeros + 1.0, np.zeros(count, np.int8), beta, zeros)
        if not solve_block(block, problem, 1, _SPHERE_TOL, _SPHERE_STEPS):
            break
        output = np.einsum("r,rc->c", beta, matrix)
    squared_distances = norms - 2.0 * output + (beta * output).sum()
    return math.sqrt(size * max(float(squared_distances.max()), 0.0))


def _chosen_rows(rows: Rows) -> IntArray:
    """A random sample, then the other rows that lie farthest from the mean, on which a sphere rests."""
    count = rows.shape[0]
    sample = np.random.default_rng(0).choice(count, min(count, MERCER_ROWS), replace=False)
    if isinstance(rows, np.ndarray):  # einsum, since BLAS would start threads of its own.
        products = np.einsum("rc,c->r", rows, np.einsum("rc->c", rows) / count)
    else:
        products = rows @ (rows.sum(axis=0) / count)
    nearness = 2.0 * products - squared_norms(rows)
    nearness[sample] = np.inf
    others = min(count, SPHERE_ROWS) - sample.size
    return np.concatenate([sample, np.argpartition(nearness, others)[:others]])


def _mercer_check(matrix: FloatArray, *, centred: bool) -> MercerCheck:
    eigenvalues = np.linalg.eigvalsh(_centred(matrix) if centred else matrix)
    smallest, largest = float(eigenvalues[0]), float(eigenvalues[-1])
    return MercerCheck(
        rows=len(matrix),
        centred=centred,
        smallest_eigenvalue=smallest,
        largest_eigenvalue=largest,
        passed=smallest >= -_EIGENVALUE_ROUNDING * max(largest, 0.0),
    )


def _centred(matrix: FloatArray) -> FloatArray:
    """The Gram matrix of the same points, with their mean moved to the origin."""
    means = matrix.mean(axis=0)
    centred: FloatArray = matrix - means
    centred -= (means - means.mean())[:, None]
    return centred
