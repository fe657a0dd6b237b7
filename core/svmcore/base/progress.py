"""How long jobs tell a caller where they are."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

Progress: TypeAlias = Callable[[str, float], None]
"""Called with a stage's name and the estimated share of it that is done, possibly from another thread."""


class Gap(NamedTuple):
    """How far the machine in hand is from converging, which it does once `size` is below `tol`."""

    size: float
    tol: float


class GapProgress(ABC):
    """A `Progress` that also wants to hear of the solver's gap."""

    @abstractmethod
    def __call__(self, stage: str, share: float, gap: Gap | None = None) -> None: ...


def silent(stage: str, share: float) -> None:
    """The `Progress` of a caller who does not watch."""


def tell(progress: Progress, stage: str, share: float, gap: Gap | None) -> None:
    if isinstance(progress, GapProgress):
        progress(stage, share, gap)
    else:
        progress(stage, share)
