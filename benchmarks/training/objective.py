"""The dual objective of a fitted machine, computed one way for every tool, by none of their code."""

import numpy as np

from svmcore.arrays import Array

_BLOCK_ROWS = 256


def dual_objective(support_vectors: Array, coefficients: Array, gamma: float) -> float:
    """1/2 c'Kc - sum |c| in float64, for the RBF kernel and c = alpha y."""
    vectors = support_vectors.astype(np.float64)
    vectors -= vectors.mean(axis=0)  # So that the expansion of the distance does not cancel.
    c = coefficients.astype(np.float64).ravel()
    norms = np.einsum("ij,ij->i", vectors, vectors)
    quadratic = 0.0
    for start in range(0, c.size, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        distances = norms[block, None] + norms - 2.0 * (vectors[block] @ vectors.T)
        quadratic += c[block] @ np.exp(-gamma * distances) @ c
    return float(0.5 * quadratic - np.abs(c).sum())
