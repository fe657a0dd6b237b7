"""Users' text inside a message: short, and with no control characters."""

from collections.abc import Iterable
from itertools import islice
from typing import Any


def shown(cell: Any) -> str:
    text = str(cell)
    return repr(text[:40]) + "..." * (len(text) > 40)


def listed(labels: Iterable[str], most: int = 6) -> str:
    """The first few of `labels`, quoted."""
    first = list(islice(labels, most + 1))
    return ", ".join(map(repr, first[:most])) + (", ..." if len(first) > most else "")
