"""What every kind of field gives the pipeline."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

Encoded: TypeAlias = tuple[Sequence[int], Sequence[float], str]
"""One cell's columns and values, and the code of the reason why it is unfamiliar, if it is."""
Encoder: TypeAlias = Callable[[Any], Encoded]

MISSING_VALUE, UNSEEN_CATEGORY, NO_KNOWN_WORD = "missing_value", "unseen_category", "no_known_word"
