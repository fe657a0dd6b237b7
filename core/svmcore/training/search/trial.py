"""The unit of a search's work: one fold and one kernel, fitted for several settings in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from svmcore.arrays import Array
from svmcore.errors import InputError
from svmcore.training.machines import Fitter, Machines
from svmcore.training.options import TrainOptions
from svmcore.training.problems import Setting
from svmcore.training.search.fold import Fold
from svmcore.workers import Workers

# A cell that needs more is scored as it stands. Such cells are the roughest, and can take minutes each.
_LEAST_STEPS, _STEPS_PER_ROW = 500_000, 40


class OutOfTime(Exception):
    """What a trial's `check` raises to end it with the outcomes that it has."""


@dataclass(frozen=True, slots=True)
class Outcome:
    answers: Array
    """For the held-out rows: scores as rows by machines, or for multiclass the winners."""
    converged: bool


def run_trial(
    fold: Fold, candidates: Sequence[TrainOptions], check: Callable[[], None]
) -> list[Outcome | InputError]:
    """An outcome for each candidate, or why it has none. They share a kernel, and each starts from another.

    The result depends on the arguments alone, and nothing that is fitted sees the fold's held-out rows.
    """
    outcomes: list[Outcome | InputError] = []
    examples, held, options, fitter = fold.examples, fold.held, candidates[0], None
    last: Machines | None = None
    first_of_path: Machines | None = None
    try:
        for at, candidate in enumerate(candidates):
            check()
            new_path = at == 0 or (candidate.c or 0.0) < (candidates[at - 1].c or 0.0)
            try:
                if fitter is None:
                    rows, kernel = fold.prepared(options)
                    fitter = Fitter(examples, rows, kernel, options, _Watched(check), included=~held)
                setting = Setting.of(candidate, examples.targets.task)
                near, patience = (
                    first_of_path if new_path else last,
                    max(_LEAST_STEPS, _STEPS_PER_ROW * len(examples)),
                )
                last = fitter.fit(setting, near=near, verify=False, max_steps=patience)
                first_of_path = last if new_path else first_of_path
                said = fitter.held_out(last, np.flatnonzero(held))
                outcomes.append(
                    Outcome(said.scores if said.winners is None else said.winners, last.converged)
                )
            except InputError as error:
                outcomes.append(error.with_traceback(None))  # Its frames would keep the kernel cache alive.
    except OutOfTime:
        pass
    return outcomes


class _Watched(Workers):
    """One thread that only `check` stops. With `Workers.alone`, one failed setting would stop the search."""

    def __init__(self, check: Callable[[], None]) -> None:
        super().__init__(1)
        self._check = check

    def alone(self) -> Workers:
        return self

    def check(self) -> None:
        self._check()
