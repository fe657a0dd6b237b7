"""Working sets that are neighbourhoods, for fits with more free variables than one working set can keep.

Near rows pull against each other hardest, so a neighbourhood is solved as one. A *sweep* cuts the rows into
neighbourhoods anew and solves each. Those that hardly meet are solved side by side, in one *phase*.

A neighbourhood that had to keep its own sum could never reach the level of the others. So during sweeps the
fixed sum is only a penalty: level e + stiffness e^2 / 2, for an excess e (an augmented Lagrangian). To SMO
that is one more variable, without bounds, which takes up what the others leave.
"""

from functools import partial

import numpy as np

from svmcore.base.arrays import Array, FloatArray, IntArray
from svmcore.solver.gram import Gram
from svmcore.solver.selection import Variables, Violations
from svmcore.solver.smo import solve_block

_WIDEST_MEAN = 0.15  # With a larger mean kernel value, a row is pulled mostly from beyond its neighbourhood.
_STIFFNESS = 2.0  # Times the mean kernel value, which is about what a unit of excess adds to each output.
_PROBES, _COUPLED, _MOST_AT_ONCE = 12, 0.05, 32  # The second is of the mean kernel value.
_FOCUS = 0.1  # A neighbourhood waits while its pulls are below this share of the strongest.
_INNER_GAP, _STEPS_PER_VARIABLE = 0.03, 200
_FINEST_GAP, _LEAST_PULL, _LAST_GAP, _LAST_SHIFT = 0.3, 0.35, 0.8, 0.05  # Each is of tol.
_PATIENCE = 30  # Sweeps without a new best gap.


def is_narrow(gram: Gram) -> bool:
    return gram.mean_value(np.arange(gram.size)) < _WIDEST_MEAN


class Sweeps:
    """Plans and solves. Its caller moves `state`, and at last restores the sums."""

    def __init__(
        self, gram: Gram, state: Variables, sums: FloatArray, levels: FloatArray, tol: float
    ) -> None:
        """sums, levels: of each group."""
        self._gram, self._state, self._sums, self._multipliers, self._tol = gram, state, sums, levels, tol
        self._stiffness, self._rng = 0.0, np.random.default_rng(0)
        self._best_gap, self._idle = np.inf, 0

    @property
    def stalled(self) -> bool:
        return self._idle > _PATIENCE

    def go_on(self, gap: float) -> bool:
        """After a sweep. False once they stall, or once the gap would survive restoring the sums."""
        if gap < _LAST_GAP * self._tol and np.abs(self._shifts()).max() < _LAST_SHIFT * self._tol:
            self._best_gap, self._idle = np.inf, 0
            return False
        self._best_gap, self._idle = (
            (gap, 0) if gap < 0.99 * self._best_gap else (self._best_gap, self._idle + 1)
        )
        return not self.stalled

    def plan(self, variables: IntArray) -> list[list[IntArray]]:
        """The phases of the next sweep over these variables."""
        state, gram = self._state, self._gram
        self._multipliers = self._multipliers + self._shifts()
        residual, beta = self._residuals(variables, self._multipliers + self._shifts()), state.beta[variables]
        pulls = np.maximum(
            np.where(beta < state.upper[variables], residual, -np.inf),
            np.where(beta > state.lower[variables], -residual, -np.inf),
        )
        if not (pulling := pulls[pulls > 0.0]).size:
            return []
        # Those that a typical move would set free come too.
        wanted = pulls > -np.sqrt(np.mean(pulling**2))
        variables, pulls, rows = variables[wanted], pulls[wanted], variables[wanted] % gram.size
        mean_value, least = gram.mean_value(rows), max(_LEAST_PULL * self._tol, _FOCUS * pulling.max())
        self._stiffness = _STIFFNESS * mean_value
        most = gram.sizes.neighbourhood - self._sums.size
        parts = _joined(gram.neighbourhoods(rows, most, int(self._rng.integers(2**32))), most)
        return self._phases([variables[part] for part in parts if pulls[part].max() > least], mean_value)

    def solve(self, phase: list[IntArray], max_steps: int) -> tuple[IntArray, FloatArray, int]:
        """The phase's variables, their new betas, and the steps taken."""
        state, groups, levels = self._state, self._sums.size, self._multipliers + self._shifts()
        # Each pays as if all the others added as much, so together they cannot overshoot.
        zeros, stiffness, tasks = np.zeros(groups), len(phase) * self._stiffness, []
        for chosen in phase:
            problem = Variables(
                np.append(self._residuals(chosen, levels), zeros),
                np.append(state.lower[chosen], zeros - np.inf),
                np.append(state.upper[chosen], zeros + np.inf),
                np.append(state.group[chosen], np.arange(groups, dtype=np.int8)),
                np.append(state.beta[chosen], zeros),
                np.zeros(chosen.size + groups),
            )
            rows = np.resize(chosen % self._gram.size, chosen.size + groups)
            tasks.append((rows, partial(_solve_one, problem, groups, stiffness, self._tol, max_steps)))
        betas, steps = zip(*self._gram.on_blocks(tasks), strict=True)
        return np.concatenate(phase), np.concatenate(betas), sum(steps)

    def _shifts(self) -> FloatArray:
        """What each group's excess adds to its level."""
        return self._stiffness * (self._state.sums(self._sums.size) - self._sums)

    def _residuals(self, variables: IntArray, levels: FloatArray) -> FloatArray:
        state, rows = self._state, variables % self._gram.size
        return np.asarray(state.target[variables] - state.output[rows] - levels[state.group[variables]])

    def _phases(self, sets: list[IntArray], mean_value: float) -> list[list[IntArray]]:
        """Each set joins the first phase that it hardly meets, as judged by a few rows of each."""
        probes = np.array([one[self._rng.integers(one.size, size=_PROBES)] for one in sets]) % self._gram.size
        phases: list[list[int]] = []
        for at in self._rng.permutation(len(sets)).tolist():
            values = self._gram.between(probes.ravel(), probes[at]).reshape(len(sets), -1)
            coupled = values.mean(axis=1) > _COUPLED * mean_value
            open_phases = (one for one in phases if len(one) < _MOST_AT_ONCE and not coupled[one].any())
            if (phase := next(open_phases, None)) is None:
                phases.append(phase := [])
            phase.append(at)
        # The largest first, so that the threads end together.
        return [sorted((sets[at] for at in phase), key=len, reverse=True) for phase in phases]


def _joined(parts: list[IntArray], most: int) -> list[IntArray]:
    """Join small sets that follow each other, and so are near, since each set costs an update of its own."""
    joined = parts[:1]
    for part in parts[1:]:
        if joined[-1].size + part.size <= most:
            joined[-1] = np.append(joined[-1], part)
        else:
            joined.append(part)
    return joined


def _solve_one(
    problem: Variables, groups: int, stiffness: float, tol: float, max_steps: int, block: Array
) -> tuple[FloatArray, int]:
    """A neighbourhood's new betas, and the steps taken. Its last variables take up each group's excess."""
    count, places = problem.beta.size - groups, np.arange(problem.beta.size)
    block[count:], block[:, count:] = 0.0, 0.0
    block[places[count:], places[count:]] = stiffness
    tol = max(_INNER_GAP * Violations(problem, places, groups).gap, _FINEST_GAP * tol)
    steps = solve_block(block, problem, groups, tol, min(max_steps, _STEPS_PER_VARIABLE * count))
    return problem.beta[:count], steps
