"""Scoring the rows that a fit left out."""

from dataclasses import replace

import numpy as np

from svmcore.base.arrays import IntArray, Rows
from svmcore.compute.workers import Workers
from svmcore.kernels.operands import padded
from svmcore.kernels.spec import Kernel, Linear
from svmcore.model.scoring import make_scorer
from svmcore.model.spec import Voting
from svmcore.training.examples import Examples
from svmcore.training.machines.held_out import HeldOut, sample_whole_rows
from svmcore.training.machines.pair_tally import PairTally
from svmcore.training.machines.solved import Machines, Support

_SCORED_CELLS, _MOST_SCORED_ROWS, _TALLIED_ROWS = 2**20, 256, 128  # In one task.


def score_held_out(
    machines: Machines,
    chosen: IntArray,
    examples: Examples,
    rows: Rows,
    kernel: Kernel,
    voting: Voting | None,
    workers: Workers,
) -> HeldOut:
    """Score the `chosen` ones of `examples`, whose `rows` are as the kernel sees them."""
    targets, machine_count = examples.targets.take(chosen), machines.biases.size
    if targets.task != "multiclass":  # The solver kept every row's output up to date.
        outputs = np.stack([solution.output[chosen] for solution in machines.solutions.values()], axis=1)
        return HeldOut(outputs * machines.gains + machines.biases)
    sampled = sample_whole_rows(len(examples), machine_count)[chosen]
    # A linear machine is quicker to score by its w.
    if voting == Voting() and machine_count >= len(examples) and not isinstance(kernel, Linear):
        coefficients, count = machines.coefficients(len(examples)), len(targets.classes)
        tally = PairTally(kernel, rows, examples.numbers, coefficients, machines.biases, count)
        step = _TALLIED_ROWS

        def score(at: int) -> HeldOut:
            some = slice(at, at + step)
            return tally.held_out(chosen[some], targets.values[some], sampled[some])

    else:
        support = Support.of(machines, examples, rows, kernel)
        scorer = make_scorer(kernel, support.vectors, support.coefficients, machines.biases)
        step = min(_MOST_SCORED_ROWS, padded(_SCORED_CELLS // machine_count, np.float64))

        def score(at: int) -> HeldOut:
            some = slice(at, at + step)
            scores = scorer.scores(rows[chosen[some]])
            return HeldOut.of([scores], replace(targets, values=targets.values[some]), voting, sampled[some])

    return HeldOut.joined(workers.map(score, range(0, chosen.size, step)), np.arange(chosen.size))
