"""Which rows are independent draws, and which must stay together."""

from collections.abc import Callable
from typing import Any

from svmcore.training.examples import Examples
from svmcore.training.options import AnswerOptions


def with_draws(
    examples: Examples, groups: Any, order: Any, options: AnswerOptions, warn: Callable[[str], None]
) -> Examples:
    """`groups` and `order` have a cell for each row that the user gave, or are None."""
    return examples
