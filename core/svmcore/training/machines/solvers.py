"""Choosing between the exact solver and the linear one, and solving one machine with either."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from svmcore.base.arrays import Array, BoolArray, FloatArray, IntArray, Rows
from svmcore.compute.workers import Workers
from svmcore.errors import InvalidFieldError
from svmcore.kernels.spec import Kernel, Precomputed
from svmcore.solver import lazy_rows
from svmcore.solver.dual import Dual, Solution
from svmcore.solver.gram import Gram
from svmcore.solver.hard_margin import solve_hard_margin
from svmcore.solver.linear import LinearRows, solve_linear
from svmcore.solver.pair_rows import PairRows
from svmcore.solver.solve import solve
from svmcore.solver.split import SplitGram
from svmcore.solver.warm_start import resumed, started_near
from svmcore.training.examples import Examples
from svmcore.training.machines.problems import Pairs, Reduction, Setting
from svmcore.training.machines.small_pairs import MOST_STEPS, SmallPairs, has_small_pairs
from svmcore.training.machines.solved import Solved
from svmcore.training.machines.watcher import Watcher, saved_beta
from svmcore.training.options import TrainOptions

LINEAR_SOLVER_ROWS = 5000
"""From this many rows, `auto` gives a linear kernel to the linear solver."""
SPLIT_ROWS = 40_000
"""From this many rows, a cluster splits the fit of a task's only machine."""
_LINEAR_SOLVER_PRODUCTS = 2 * 10**9
"""With n-grams, also from this many multiply-adds in the Gram matrix, which few long texts can reach."""
_ROUGH_TOL, _LOW_SPREAD = 0.05, 0.2  # The second stands for a spread of the scores that is not yet known.
_FEW_MACHINES = 6

_Layout = TypeVar("_Layout")


class MachineJob(NamedTuple):
    """One machine's part of a fit. It is small, since it may be sent to another host."""

    machine: int
    setting: Setting
    included: BoolArray | None
    near: Solution | None
    """The machine's solution in an earlier fit, to start from."""
    saved: Array | None
    """The machine's variables in a checkpoint, or a guess at them, to start from instead."""
    verify: bool
    max_steps: int | None
    rough: bool


class Solver(ABC, Generic[_Layout]):
    """A method of solving the machines of one task. It reads a machine's rows from a *layout* of its own."""

    name: ClassVar[Literal["exact", "linear"]]
    multithreaded: ClassVar[bool]
    """Whether one solve can keep several threads busy."""
    penalises_bias: ClassVar[bool]

    def __init__(
        self, examples: Examples, rows: Rows, kernel: Kernel, options: TrainOptions, weights: FloatArray
    ) -> None:
        self.reduction = Reduction.of(examples.targets, weights, options, penalises_bias=self.penalises_bias)
        self._rows, self._numbers, self._kernel, self._options = rows, examples.numbers, kernel, options

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @abstractmethod
    def lay_out(self, chosen: IntArray | None, workers: Workers, sharers: int) -> _Layout:
        """Lay out the `chosen` rows, or all. `sharers` layouts are in use at once, and split the cache."""

    def shares_layout(self, workers: Workers) -> bool:
        """Tell whether all the machines should be solved on one layout, which is then kept."""
        return self.reduction.problems[0].rows is None

    def solve_in_batches(
        self,
        setting: Setting,
        included: BoolArray | None,
        max_steps: int | None,
        workers: Workers,
        on_solved: Callable[[int], None],
    ) -> list[Solved]:
        """Solve those machines that are too small to be worth a job each."""
        return []

    def solve(self, job: MachineJob, layout: _Layout, workers: Workers, watcher: Watcher | None) -> Solution:
        try:
            solution = self._minimise(job, layout, workers, watcher)
        except InvalidFieldError as error:
            name = self.reduction.problems[job.machine].name
            where = f"for {name}, " if name else ""
            raise InvalidFieldError(error.field, where + error.problem, error.cure) from None
        if not self.reduction.one_vs_rest:
            return solution
        if not (solution.beta > 0.0).any():  # A fold that holds out the whole class must not let it win.
            solution = replace(solution, levels=np.full_like(solution.levels, -1.0))
        return solution.trimmed()

    @abstractmethod
    def _minimise(
        self, job: MachineJob, layout: _Layout, workers: Workers, watcher: Watcher | None
    ) -> Solution: ...

    def _dual(self, job: MachineJob) -> Dual:
        reduction, scale = self.reduction, self.reduction.scale
        epsilon = scale.epsilon(job.setting.epsilon) / scale.unit
        return reduction.problems[job.machine].dual(job.setting, reduction.weights_of(job.included), epsilon)


class ExactSolver(Solver[Gram]):
    """SMO on blocks of the Gram matrix, or conjugate gradients on it, for any kernel and formulation."""

    name, multithreaded, penalises_bias = "exact", True, False

    def __init__(
        self, examples: Examples, rows: Rows, kernel: Kernel, options: TrainOptions, weights: FloatArray
    ) -> None:
        super().__init__(examples, rows, kernel, options, weights)
        self._cache_bytes, self._lock = options.cache_mib << 20, threading.Lock()
        self._examples = examples
        self._gram: Gram | None = None
        self._small_pairs: SmallPairs | None = None
        self._lazy: tuple[lazy_rows.LazyRows, PairRows] | None = None

    def lay_out(self, chosen: IntArray | None, workers: Workers, sharers: int) -> Gram:
        gram = self._gram_of_all(workers)
        chosen = np.arange(gram.size) if chosen is None else chosen
        return gram.subset(chosen, workers, self._cache_bytes, sharers)

    def shares_layout(self, workers: Workers) -> bool:
        """The machines of one-vs-rest take turns on one Gram matrix only if its cache repays that.

        With the squared loss, a few machines have most of their support vectors in common.
        """
        few = self._options.loss == "squared" and len(self.reduction.problems) <= _FEW_MACHINES
        cached = few or self._gram_of_all(workers).wide
        return super().shares_layout(workers) and (cached or not self.reduction.one_vs_rest)

    def solve_in_batches(
        self,
        setting: Setting,
        included: BoolArray | None,
        max_steps: int | None,
        workers: Workers,
        on_solved: Callable[[int], None],
    ) -> list[Solved]:
        pairs = self.reduction.problems
        if not isinstance(pairs, Pairs) or setting.formulation == "hard-margin" or not has_small_pairs(pairs):
            return []
        if self._small_pairs is None:
            wide = self._gram_of_all(workers).wide
            self._small_pairs = SmallPairs(
                pairs, self._kernel, self._rows, self._numbers, self._cache_bytes, wide
            )
        weights = self.reduction.weights_of(included)
        return self._small_pairs.fit(setting, weights, self._options.tol, max_steps, workers, on_solved)

    def _minimise(self, job: MachineJob, layout: Gram, workers: Workers, watcher: Watcher | None) -> Solution:
        tol, scale = self._options.tol, self.reduction.scale
        if job.setting.formulation == "hard-margin":
            problem = self.reduction.problems[job.machine]
            present = problem.weighted(self.reduction.weights_of(job.included)) > 0
            return solve_hard_margin(layout, problem.goals, present, tol, job.near)
        if job.rough and job.near is not None:
            tol = max(tol, _ROUGH_TOL * min(1.0, job.near.spread))
        elif job.rough and job.setting.loss == "squared":  # Its errors are spread over all the rows.
            tol = max(tol, _ROUGH_TOL * _LOW_SPREAD * min(1.0, scale.deviation / scale.unit))
        dual = self._dual(job)
        resume, max_steps = saved_beta(job.saved, dual), job.max_steps
        on_progress = partial(watcher.on_round, job.machine, tol) if watcher else None
        if found := self._solve_pair(job, layout, dual, resume, tol, on_progress):
            if found.converged or found.steps == max_steps:
                return found
            resume, max_steps = found.beta, max_steps and max_steps - found.steps
        return solve(
            layout,
            dual,
            tol,
            near=job.near,
            resume=resume,
            verify=job.verify,
            max_steps=max_steps,
            on_progress=on_progress,
        )

    def _solve_pair(
        self,
        job: MachineJob,
        layout: Gram,
        dual: Dual,
        resume: FloatArray | None,
        tol: float,
        on_progress: lazy_rows.OnRound,
    ) -> Solution | None:
        """Try a pair of classes that `LazyRows` suits. None for any other machine."""
        pairs, classic = self.reduction.problems, job.setting.formulation == "c-svc" and dual.diagonal is None
        if not (classic and isinstance(pairs, Pairs) and lazy_rows.suits(layout, tol)):
            return None
        gram, half = self._gram_of_all(layout.workers), self._cache_bytes // 2
        with self._lock:
            if self._lazy is None:
                self._lazy = (
                    lazy_rows.LazyRows(int(pairs.sizes.max()), half),
                    PairRows(gram, pairs.members, half),
                )
        solver, rows = self._lazy
        if resume is not None:
            dual = resumed(dual, resume)
        elif job.near is not None:
            dual = started_near(dual, job.near)[0]
        fill = rows.of(int(pairs.first[job.machine]), int(pairs.second[job.machine]))
        return solver.solve(
            layout, fill, dual, tol, min(job.max_steps or MOST_STEPS, MOST_STEPS), on_progress
        )

    def _gram_of_all(self, workers: Workers) -> Gram:
        """Each machine takes a subset of this matrix, so the rows are laid out once."""
        with self._lock:
            if self._gram is None:
                if splits_rows(self._examples, workers) and not isinstance(self._kernel, Precomputed):
                    self._gram = SplitGram(self._kernel, self._rows, workers, 0)
                else:
                    self._gram = Gram(self._kernel, self._rows, workers, 0, self._numbers)
            return self._gram


class LinearSolver(Solver[LinearRows]):
    """Dual coordinate descent, for the linear kernel on many rows."""

    name, multithreaded, penalises_bias = "linear", False, True

    def lay_out(self, chosen: IntArray | None, workers: Workers, sharers: int) -> LinearRows:
        return LinearRows(self._rows if chosen is None else self._rows[chosen])

    def _minimise(
        self, job: MachineJob, layout: LinearRows, workers: Workers, watcher: Watcher | None
    ) -> Solution:
        dual, tol = self._dual(job), self._options.tol
        resume = saved_beta(job.saved, dual)
        return solve_linear(
            layout,
            dual,
            tol,
            workers,
            seed=self._options.seed,
            near=job.near,
            resume=resume,
            polish=job.verify and resume is None,  # Polishing would spend its whole allowance of work again.
            on_progress=partial(watcher.on_round, job.machine, tol) if watcher else None,
        )


def splits_rows(examples: Examples, workers: Workers) -> bool:
    """Tell whether a cluster's workers should each get only a share of these rows, and never all of them."""
    one_machine = examples.targets.task not in ("multiclass", "multilabel")
    return workers.remote and one_machine and len(examples) >= SPLIT_ROWS


def choose_solver(
    examples: Examples, rows: Rows, kernel: Kernel, options: TrainOptions, weights: FloatArray
) -> Solver[Any]:
    """Take the solver that the options name, or else the linear one for a large problem that it suits."""
    large = len(examples) >= LINEAR_SOLVER_ROWS or (
        options.ngrams and len(examples) * int(rows.size) >= _LINEAR_SOLVER_PRODUCTS
    )
    if options.solver == "linear" or (options.solver == "auto" and large and options.suits_linear_solver):
        return LinearSolver(examples, rows, kernel, options, weights)
    return ExactSolver(examples, rows, kernel, options, weights)
