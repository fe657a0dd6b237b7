"""From the solver's solutions to a model's biases, support vectors and coefficients.

Machines are held in arrays, not as objects, since there can be tens of thousands.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from svmcore.base.arrays import BoolArray, Csr, FloatArray, IntArray, Rows
from svmcore.compute.sparsity import compact
from svmcore.errors import InvalidFieldError
from svmcore.kernels.spec import Kernel, Precomputed
from svmcore.solver.dual import Solution
from svmcore.training.examples import Examples
from svmcore.training.machines.problems import Reduction, Setting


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
    """All the machines of one fit."""

    solved: Solved
    solutions: dict[int, Solution]
    """Of the machines that were solved one by one: all but small pairs."""
    gains: FloatArray
    """What turns each solution's coefficients and outputs into the model's."""
    biases: FloatArray
    objective: float | None
    epsilon: float | None

    @classmethod
    def of(
        cls,
        solved: Solved,
        solutions: dict[int, Solution],
        reduction: Reduction,
        setting: Setting,
        *,
        strict: bool,
    ) -> Self:
        """Undo the solver's scaling. With `strict`, refuse a nu at which a margin has shrunk to nothing."""
        scale = reduction.scale
        gains = np.full(solved.machines.size, scale.unit)
        half_spans = (solved.levels[:, 0] - solved.levels[:, 1]) / 2.0
        objective = solutions[0].objective if gains.size == 1 else None
        if setting.formulation == "nu-svc":
            # The free rows' outputs lie at +-r about -b. Dividing by r puts the margin at 1, as for C.
            if strict and (half_spans > -1e-9).any():
                name = reduction.problems[int(half_spans.argmax())].name
                problem = f"at {setting.nu:g} the margin shrinks to nothing{f' for {name}' if name else ''}"
                raise InvalidFieldError("nu", problem, "raise it above the share of rows that must be wrong")
            gains = 1.0 / np.where(half_spans < -1e-9, -half_spans, 1.0)
            objective = None if objective is None else objective * float(gains[0]) ** 2
        epsilons = {
            "epsilon-svr": scale.epsilon(setting.epsilon),
            "nu-svr": max(float(half_spans[0]), 0.0) * scale.unit,
        }
        return cls(
            solved=solved,
            solutions=solutions,
            gains=gains,
            biases=scale.centre + gains * solved.levels.mean(axis=1),
            objective=objective,
            epsilon=epsilons.get(setting.formulation),
        )

    @property
    def converged(self) -> bool:
        return bool(self.solved.converged.all())

    def coefficients(self, row_count: int) -> Csr:
        """Machines by the fitter's rows, in the model's units."""
        solved, shape = self.solved, (self.gains.size, row_count)
        values = solved.coefficients * self.gains[solved.owners]
        return sparse.csr_array((values, (solved.owners, solved.rows)), shape=shape)


@dataclass(frozen=True, slots=True, kw_only=True)
class Support:
    """The support vectors of a fit, each held once for all the machines that use it."""

    rows: IntArray
    """Grouped by class, so that a panel of support vectors serves few machines."""
    vectors: Rows
    coefficients: Csr
    """Machines by support vectors."""
    bounded: BoolArray
    """For each stored coefficient: whether it is at its bound."""
    scores: FloatArray
    """For each stored coefficient: its machine's score of its support vector."""

    @classmethod
    def of(cls, machines: Machines, examples: Examples, rows: Rows, kernel: Kernel) -> Self:
        """`rows` are those of `examples`, as the kernel sees them."""
        targets, solved = examples.targets, machines.solved
        support = np.flatnonzero(np.bincount(solved.rows))
        if targets.task == "multiclass":
            support = support[np.argsort(targets.values[support], kind="stable")]
        places = np.empty(len(examples), np.int64)
        places[support] = np.arange(support.size)
        cells = solved.owners, places[solved.rows]
        # A stable sort is quick on runs that are sorted already.
        order = np.argsort(cells[0] * support.size + cells[1], kind="stable")
        owners, shape = solved.owners[order], (machines.gains.size, support.size)
        starts, gains = np.searchsorted(owners, np.arange(shape[0] + 1)), machines.gains[owners]
        if isinstance(kernel, Precomputed):
            units = np.ones(support.size), examples.numbers[support], np.arange(support.size + 1)
            vectors = sparse.csr_array(units, shape=(support.size, rows.shape[1]))
        else:
            vectors = compact(rows[support])
        return cls(
            rows=support,
            vectors=vectors,
            coefficients=sparse.csr_array(
                (solved.coefficients[order] * gains, cells[1][order], starts), shape=shape
            ),
            bounded=solved.bounded[order],
            scores=solved.outputs[order] * gains + machines.biases[owners],
        )
