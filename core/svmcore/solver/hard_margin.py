"""The hard margin: raise C until no variable is held by it, or until the margin is shown to be too thin."""

import math

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray
from svmcore.errors import InvalidFieldError
from svmcore.solver.dual import Solution
from svmcore.solver.formulations import c_svc
from svmcore.solver.gram import Gram
from svmcore.solver.solve import solve

MARGIN_FLOOR = 1e-4
"""Of the rows' spread in feature space: the root mean square of their distance from their mean."""
_SAMPLE_ROWS = 256
_GROWTH = 8.0
_ROUGH_TOL = 0.5  # The bound holds for any feasible beta, so only the last C needs an exact solution.


def solve_hard_margin(
    gram: Gram, signs: FloatArray, included: BoolArray, tol: float, near: Solution | None = None
) -> Solution:
    """Any feasible beta gives a point in each class's convex hull, 2 |w| / sum alpha apart, so no margin is
    wider than |w| / sum alpha."""
    sample = gram.sample(np.arange(0, gram.size, max(1, gram.size // _SAMPLE_ROWS)))
    spread = math.sqrt(abs(sample.diagonal().mean() - sample.mean())) or 1.0
    c = max(10.0 / spread**2, 0.0 if near is None else _GROWTH * float(np.abs(near.beta).max(initial=0.0)))
    while True:
        dual = c_svc(signs, np.where(included, c, 0.0))
        near = solve(gram, dual, max(tol, _ROUGH_TOL), near=near)
        if not near.bounded.any() and not (near := solve(gram, dual, tol, near=near)).bounded.any():
            return near
        beta = near.coefficients
        widest = math.sqrt(max(float((beta * near.output).sum()), 0.0)) / float(np.abs(beta).sum()) / spread
        if widest < MARGIN_FLOOR or not near.converged:
            reason = f"below the floor of {MARGIN_FLOOR:g}" if near.converged else "too thin to find"
            problem = (
                "the classes cannot be separated with this kernel: "
                f"any margin is at most {widest:.2g} of the data's spread, which is {reason}"
            )
            raise InvalidFieldError("C", problem, "use a finite C, which allows some errors")
        c *= _GROWTH
