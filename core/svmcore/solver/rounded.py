"""Kernel values from 0 to 1, kept as 16-bit integers.

Twice as many fit as in float32, and reading them, which waits on memory, takes half the time. The solvers
compute their outputs anew before the rounding could matter, so it never reaches a verdict.
"""

import numpy as np

ROUNDED, LEVELS = np.dtype(np.uint16), 2**16 - 1
ROUNDED_ERROR, ROUNDED_NOISE = 0.55 / LEVELS, 12**-0.5 / LEVELS
"""The most that a rounded value is off, with room for the float32 of its sums; and the standard deviation."""
