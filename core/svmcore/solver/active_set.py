"""The squared loss on one working set: Newton steps, each solved by preconditioned conjugate gradients.

Each free row's score is held to one wall of its tube, its *side*: +1 for the floor and -1 for the ceiling.
Given the sides, the optimum solves the linear system (K + D) beta + b = walls, with a sum of 0. A Newton
step solves that roughly. Then rows whose beta has the wrong sign leave, and rows outside their tubes enter:
the primal-dual active set method (Hintermueller, Ito and Kunisch 2002). It takes few steps, but can cycle.
So if it stalls, a line search in the primal chooses the sides, which cannot (Keerthi and DeCoste 2005).

Products with rounded values leave noise in the outputs. Whenever that outgrows the residuals, one precise
product *refines* them, and conjugate gradients start again from there: iterative refinement.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray, IntArray
from svmcore.solver.gram import Gram
from svmcore.solver.preconditioners import Preconditioner, precondition
from svmcore.solver.rounded import ROUNDED_ERROR, ROUNDED_NOISE
from svmcore.solver.tubes import Tubes

_REDUCTION = 0.1  # Of the residuals in one Newton step: more would be undone by the next change of sides.
_ENTRY, _LAST_SPREAD = (
    0.2,
    0.6,
)  # Of tol: how far outside its tube a row enters, and where the last step ends.
_PATIENCE = 3  # Newton steps that bring no smaller number of changes.
_WHOLE_STEP, _LEAST_MOVE = 0.99, 0.01  # The second is of tol.
_PASSES_PER_RANK = 120  # After so many, a preconditioner of twice the rank is likely to repay its making.
_LEAST_REFINEMENT = 0.7  # Of the residuals, from one refinement to the next.
_RANGE = 8.0  # Of many normal errors, in standard deviations.
_USUAL_ERROR = 1 / 40  # The standard deviation of float32's values, as a share of their bound.


def rounding_noise(move: FloatArray) -> float:
    """The range of the errors in a product of rounded values with this move."""
    return _RANGE * ROUNDED_NOISE * float(np.linalg.norm(move))


class Indefinite(Exception):
    """K + D curves downwards in some direction, at least as it was computed, or all but does as rounded."""


class Point(NamedTuple):
    """Some rows' part of an iterate. Its arrays change in place. Between steps, it may not be feasible."""

    tubes: Tubes
    beta: FloatArray
    output: FloatArray
    sides: FloatArray
    """0 for a row that is not free."""

    def take(self, rows: IntArray) -> "Point":
        return Point(self.tubes.take(rows), self.beta[rows], self.output[rows], self.sides[rows])

    def residuals(self) -> FloatArray:
        """Of the free rows, and 0 for the others."""
        walls = np.where(self.sides > 0.0, self.tubes.floor, self.tubes.ceiling)
        return np.where(self.sides != 0.0, walls - self.output - self.tubes.diagonal * self.beta, 0.0)

    def ends(self, slack: FloatArray | float = 0.0) -> tuple[FloatArray, FloatArray]:
        """Each row's residual in I_up and in I_low, at its worst within `slack`; infinite if it is not in."""
        floor, ceiling, diagonal = self.tubes
        pressure, held = self.output + diagonal * self.beta, self.sides * (self.beta * self.sides > 0.0)
        return (
            np.where(held < 0.0, ceiling, floor) - pressure + slack,
            np.where(held > 0.0, floor, ceiling) - pressure - slack,
        )

    def gap(self, slack: FloatArray | float = 0.0) -> float:
        up, low = self.ends(slack)
        return float(up.max() - low.min())

    def level(self) -> float:
        """b: the free rows' mean residual by their costs, or else the middle of the gap's finite ends."""
        if self.sides.any():
            return float(np.average(self.residuals(), weights=np.abs(self.sides) / self.tubes.diagonal))
        up, low = self.ends()
        finite = [end for end in (up.max(), low.min()) if np.isfinite(end)]
        return float(sum(finite) / max(len(finite), 1))

    def outside(self, scores: FloatArray, leeway: float) -> FloatArray:
        """The side that each score has passed by over `leeway`, or 0. A tube of no width always has one."""
        floor, ceiling, _ = self.tubes
        return np.where(
            (scores < floor - leeway) | (floor == ceiling), 1.0, -1.0 * (scores > ceiling + leeway)
        )

    def depths(self) -> FloatArray:
        """How far each score is inside its tube; minus infinity for a free row."""
        scores = self.output + self.level()
        depths = np.minimum(scores - self.tubes.floor, self.tubes.ceiling - scores)
        return np.where((self.sides != 0.0) | (self.beta != 0.0), -np.inf, depths)

    def wrong(self) -> BoolArray:
        """Whether each beta has a sign that its side does not allow."""
        return np.asarray((self.beta * self.sides < 0.0) & (self.tubes.floor != self.tubes.ceiling))

    def feasible(self) -> bool:
        balanced = abs(self.beta.sum()) <= 1e-11 * np.abs(self.beta).sum()
        return bool(balanced and not self.wrong().any())


class Noise(NamedTuple):
    """Ranges of the errors that rounded values leave in the outputs."""

    present: float = 0.0
    tolerated: float = 0.0
    """At the end, if that is more than the residuals' own range."""


_NO_NOISE = Noise()


class ActiveSet:
    """Minimises over `rows` of the Gram matrix, outside which every beta is 0."""

    def __init__(
        self,
        gram: Gram,
        rows: IntArray,
        point: Point,
        on_pass: Callable[[float], bool],
        preconditioner: Preconditioner | None = None,
        noise: Noise = _NO_NOISE,
    ) -> None:
        """on_pass: is given the gap before each pass over the kernel matrix, and says whether to go on.

        preconditioner: that of an earlier solve with these rows and this diagonal.
        """
        self._gram, self._rows, self.point, self._on_pass, self._passes = gram, rows, point, on_pass, 0
        self.preconditioner = preconditioner or precondition(gram, rows, point.tubes)
        self._primal: tuple[FloatArray, FloatArray, float] | None = None
        """Once the line search has begun: the beta, the outputs and the level at which it stands."""
        self.path_length = 0.0
        """The sum of the betas' moves."""
        self._noise, self._start = noise, (point.beta.copy(), point.output.copy())
        """The noise, the betas and the outputs at the start, or at the last refinement."""
        self._refining_error = 0.0
        self._rounds, self._rounded_length = False, 0.0
        """Whether the products round now, and the sum of the moves since then for which they did."""

    @property
    def noise(self) -> float:
        added = rounding_noise(self.point.beta - self._start[0]) if self._rounded_length else 0.0
        return math.hypot(self._noise.present, added)

    @property
    def rounded_error(self) -> float:
        """How far rounding and refining may have put an output off."""
        return ROUNDED_ERROR * self._rounded_length + self._refining_error

    def solve(self, tol: float, least_free: int, *, feasible: bool) -> bool:
        """Close the gap to `tol`. False if it stopped early, as it does below `least_free` free rows.

        feasible: whether it must end with no beta of the wrong sign.
        """
        point, fewest, idle, care = self.point, np.inf, 0, 1.0
        while not ((gap := point.gap()) < tol and (not feasible or point.feasible())):
            sides = self._searched_sides(_LEAST_MOVE * tol)
            if sides is None:
                entering = point.outside(point.output + point.level(), _ENTRY * tol)
                sides = np.where(point.sides != 0.0, point.sides * ~point.wrong(), entering)
            if not self._on_pass(gap):
                return False
            if sides[changed := sides != point.sides].any():  # Steps in which rows only leave cannot cycle.
                changes = int(np.count_nonzero(changed))
                fewest, idle = (changes, 0) if changes < fewest else (fewest, idle + 1)
            if idle > _PATIENCE:
                self._primal = self._primal or (point.beta.copy(), point.output.copy(), point.level())
                idle, care = 0, max(0.1 * care, 1e-4)
            reduction = 0.0 if (point.tubes.floor == point.tubes.ceiling)[sides != 0.0].all() else _REDUCTION
            self._newton_step(sides, reduction * care, _LAST_SPREAD * tol * max(care, 0.01))
            if np.count_nonzero(sides) < least_free and self._primal is None:
                return False
        return True

    def _searched_sides(self, least_move: float) -> FloatArray | None:
        """Those at the primal's minimum on the way to the last step's end. None if they are no guide."""
        if self._primal is None:
            return None
        point, level, (beta, output, bias) = self.point, self.point.level(), self._primal
        move, image = point.beta - beta, point.output - output
        slope, curvature = float(move @ output), float(move @ image)
        step = point.tubes.best_step(output + bias, image + level - bias, slope, curvature)
        self._primal = beta + step * move, output + step * image, bias + step * (level - bias)
        sides = point.outside(self._primal[1] + self._primal[2], 0.0)
        if np.array_equal(sides, point.sides) or step * np.abs(image + level - bias).max() < least_move:
            self._primal = None  # It has come as near as steps this rough can take it.
        return sides if self._primal and step < _WHOLE_STEP else None

    def _newton_step(self, sides: FloatArray, reduction: float, spread: float) -> None:
        """Solve for these sides, until the residuals fall by `reduction`, or their range to `spread`."""
        point, gram, rows, free = self.point, self._gram, self._rows, sides != 0.0
        removed, point.sides[:] = np.where(free, 0.0, point.beta), sides
        if not free.any():
            point.beta[:], point.output[:] = 0.0, 0.0
            return
        if self._outgrown():
            rank, self._passes = self.preconditioner.larger_rank, 0
            del self.preconditioner  # Both at once could take a gigabyte.
            self.preconditioner = precondition(gram, rows, point.tubes, rank)
        self.preconditioner.set_free(free)
        # A matrix that is kept serves the whole working set. One that is not should be as small as it can.
        served = np.ones(rows.size, np.bool_) if gram.keeps(rows.size) else free
        before, places = point.beta.copy(), np.flatnonzero(served)
        self._rounds = gram.rounds(places.size)

        def product(move: FloatArray) -> FloatArray:
            image, self._passes = np.zeros(rows.size), self._passes + 1
            image[places] = gram.product(rows[places], move[places])
            return image

        if removed.any() or abs(point.beta.sum()) > 1e-12 * np.abs(point.beta).sum():
            move = self.preconditioner.replacement(removed, float((removed - point.beta).sum())) - removed
            self._move(move, product(move))
            self._catch_up(served, move * ~served)

        def refine() -> None:
            self._refine(spread)
            before[:] = point.beta

        self._descend(product, refine, free, reduction, spread)
        self._catch_up(~served, point.beta - before)

    def _descend(
        self,
        product: Callable[[FloatArray], FloatArray],
        refine: Callable[[], None],
        free: BoolArray,
        reduction: float,
        spread: float,
    ) -> None:
        """Conjugate gradients."""
        point, weights, places = self.point, self.preconditioner.weights, np.flatnonzero(free)
        residual, direction, shares = point.residuals(), np.zeros(free.size), weights / weights.sum()
        size, aim, refined_width = np.inf, None, np.inf
        while True:
            width = float(np.ptp(residual[places]))
            if self.noise > max(width, spread, self._noise.tolerated):
                refine()
                residual, size = point.residuals(), np.inf  # The old directions would now mislead.
                last_width, refined_width = refined_width, float(np.ptp(residual[places]))
                if refined_width > max(_LEAST_REFINEMENT * last_width, spread):
                    raise Indefinite
                continue
            if not width > spread:
                return
            residual -= shares @ residual
            squares = float(shares @ residual**2)
            aim = reduction**2 * squares if aim is None else aim
            if squares < aim or self._outgrown() or not self._on_pass(width):
                return
            scaled = self.preconditioner.direction(residual)
            last, size = size, float(residual @ scaled)
            direction = scaled + size / last * direction
            image = product(direction)
            pressure = image + point.tubes.diagonal * direction
            if not (size > 0.0 and (curvature := float(direction @ pressure)) > 0.0):
                raise Indefinite
            self._move(size / curvature * direction, size / curvature * image)
            residual -= size / curvature * pressure

    def _refine(self, spread: float) -> None:
        """Compute again what the moves since the last time do to all the outputs, well within `spread`."""
        point, gram, (beta, output) = self.point, self._gram, self._start
        if self._noise.present:  # Only a start from nothing removes that.
            beta, output = np.zeros((2, beta.size))
        move = point.beta - beta
        exact = _RANGE * _USUAL_ERROR * gram.error * float(np.linalg.norm(move)) > spread
        point.output[:] = output + gram.product_once(self._rows, move, exact=exact)
        if self._noise.present:
            self._refining_error = gram.error * float(np.abs(move).sum())
        self._noise, self._start = self._noise._replace(present=0.0), (point.beta.copy(), point.output.copy())
        self._rounded_length = 0.0

    def _outgrown(self) -> bool:
        return self._passes >= _PASSES_PER_RANK and self.preconditioner.larger_rank > 0

    def _move(self, move: FloatArray, image: FloatArray) -> None:
        self.point.beta[:] += move
        self.point.output[:] += image
        self.path_length += (length := float(np.abs(move).sum()))
        self._rounded_length += self._rounds * length

    def _catch_up(self, behind: BoolArray, move: FloatArray) -> None:
        """Add the effect of `move` to the outputs of these rows."""
        if behind.any() and (sources := np.flatnonzero(move)).size:
            image = np.zeros(self._gram.size)
            self._gram.add(image, self._rows[behind], self._rows[sources], move[sources], 0.0)
            self.point.output[:] += image[self._rows]
