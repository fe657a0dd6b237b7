"""What fitting leaves of some machines, in arrays, since they can be tens of thousands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svmcore.base.arrays import BoolArray, Csr, FloatArray, IntArray, Rows
from svmcore.solver.dual import Solution


class Solved(NamedTuple):
    """Four arrays by machine, then five by coefficient other than 0. The terms are `Solution`'s."""

    machines: IntArray
    levels: FloatArray
    """The first group's and the last one's."""
    steps: IntArray
    converged: BoolArray
    owners: IntArray
    """The coefficient's machine."""
    rows: IntArray
    coefficients: FloatArray
    outputs: FloatArray
    bounded: BoolArray

    @classmethod
    def of(cls, machine: int, solution: Solution, rows: IntArray | None) -> "Solved":
        """`rows` are those that the machine was given, or None for all."""
        used = np.flatnonzero(coefficients := solution.coefficients)
        own = solution.rows if rows is None else rows
        return cls(
            machines=np.array([machine]),
            levels=solution.levels[None, [0, -1]],
            steps=np.array([solution.steps]),
            converged=np.array([solution.converged]),
            owners=np.full(used.size, machine),
            rows=used if own is None else own[used],
            coefficients=coefficients[used],
            outputs=solution.output[used],
            bounded=np.asarray(solution.bounded[:, used].any(axis=0)),
        )

    @classmethod
    def joined(cls, parts: Sequence["Solved"]) -> "Solved":
        """With the machines in order."""
        columns = [np.concatenate(own) for own in zip(*parts, strict=True)]
        order = np.argsort(columns[0])
        return cls._make([*(column[order] for column in columns[:4]), *columns[4:]])


@dataclass(frozen=True, slots=True, kw_only=True)
class Machines:
    solved: Solved
    solutions: dict[int, Solution]
    """Of the machines that were solved one by one: all but small pairs."""
    gains: FloatArray
    """What turns each solution's coefficients and outputs into the model's."""
    biases: FloatArray
    objective: float | None
    epsilon: float | None

    @property
    def converged(self) -> bool:
        return bool(self.solved.converged.all())


@dataclass(frozen=True, slots=True, kw_only=True)
class Support:
    rows: IntArray
    """Grouped by class, so that a panel of support vectors serves few machines."""
    vectors: Rows
    coefficients: Csr
    """Machines by support vectors."""
    bounded: BoolArray
    """For each stored coefficient: whether it is at its bound."""
    scores: FloatArray
    """For each stored coefficient: its machine's score of its support vector."""
