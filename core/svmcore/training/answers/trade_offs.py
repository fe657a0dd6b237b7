"""What each value of t would answer and get wrong."""

import numpy as np

from svmcore.base.arrays import BoolArray, FloatArray
from svmcore.model.spec import TradeOff

_USUAL_BOUNDS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)


def trade_offs(
    strengths: FloatArray, wrong: BoolArray, weights: FloatArray, t: float
) -> tuple[TradeOff, ...]:
    """A row is answered if its strength exceeds the bound. The table has the usual bounds, and `t`."""
    table = []
    for bound in sorted({*_USUAL_BOUNDS, t}):
        answered = np.where(strengths > bound, weights, 0.0)
        total = answered.sum()
        error = float(answered[wrong].sum() / total) if total else None
        table.append(TradeOff(t=bound, coverage=float(total / weights.sum()), error_when_answered=error))
    return tuple(table)
