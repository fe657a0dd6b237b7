"""The unit of a search's work: one fold and one kernel, fitted for several settings in turn."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from svmcore.base.arrays import Array
from svmcore.compute.workers import Workers
from svmcore.errors import InputError
from svmcore.training.machines.fitter import Fitter, Machines
from svmcore.training.machines.problems import Setting
from svmcore.training.options import TrainOptions
from svmcore.training.search.fold import Fold

# A cell that needs more is scored as it stands. Such cells are the roughest, and can take minutes each.
_LEAST_STEPS, _STEPS_PER_ROW = 500_000, 40


class OutOfTime(Exception):
    """Ends a trial with the outcomes that it has, and then the search."""


@dataclass(frozen=True, slots=True)
class Outcome:
    answers: Array
    """For the held-out rows: scores as rows by machines, or for multiclass the winners."""
    converged: bool


@dataclass(frozen=True, slots=True)
class Trial:
    fold: int
    candidates: Sequence[TrainOptions]
    deadline: float
    """By the wall clock, which the machines of a cluster share."""


def run_trial(folds: Sequence[Fold], trial: Trial, workers: Workers) -> list[Outcome | InputError]:
    """An outcome for each candidate, or why it has none. They share a kernel, and each starts from another.

    The result depends on the arguments alone, and nothing that is fitted sees the fold's held-out rows.
    """

    def check() -> None:
        workers.check()
        if time.time() > trial.deadline:
            raise OutOfTime

    outcomes: list[Outcome | InputError] = []
    fold, candidates = folds[trial.fold], trial.candidates
    examples, held, options, fitter = fold.examples, fold.held, candidates[0], None
    last: Machines | None = None
    first_of_path: Machines | None = None
    with suppress(OutOfTime):
        for at, candidate in enumerate(candidates):
            check()
            new_path = at == 0 or (candidate.c or 0.0) < (candidates[at - 1].c or 0.0)
            try:
                if fitter is None:
                    rows, kernel = fold.prepared(options)
                    fitter = Fitter(examples, rows, kernel, options, Workers(1, check), included=~held)
                setting = Setting.of(candidate, examples.targets.task)
                near = first_of_path if new_path else last
                patience = max(_LEAST_STEPS, _STEPS_PER_ROW * len(examples))
                last = fitter.fit(setting, near=near, verify=False, max_steps=patience)
                first_of_path = last if new_path else first_of_path
                said = fitter.held_out(last, np.flatnonzero(held))
                outcomes.append(
                    Outcome(said.scores if said.winners is None else said.winners, last.converged)
                )
            except InputError as error:
                outcomes.append(error.with_traceback(None))  # Its frames would keep the kernel cache alive.
    return outcomes
