"""How long jobs tell a caller where they are."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float], None]
"""Called with a stage's name and the estimated share of it that is done, possibly from another thread."""


def silent(stage: str, share: float) -> None:
    """The `Progress` of a caller who does not watch."""
