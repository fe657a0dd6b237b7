"""From scores to probabilities."""

import numpy as np

from svmcore.arrays import FloatArray
from svmcore.model.spec import Sigmoid

_MAX_LOG_ODDS = 27.0  # Keeps a probability about 2e-12 away from 0 and from 1.


def probability(calibration: Sigmoid, scores: FloatArray) -> FloatArray:
    log_odds = np.minimum(
        np.maximum(calibration.slope * scores + calibration.intercept, -_MAX_LOG_ODDS), _MAX_LOG_ODDS
    )
    return np.asarray(1.0 / (1.0 + np.exp(-log_odds)))
