"""From labels to classes, and which of two is the positive one."""

from collections.abc import Sequence

import numpy as np

from svmcore.arrays import Array, IntArray
from svmcore.errors import InvalidFieldError
from svmcore.labels import canonical_label, is_number


def encode(labels: Sequence[str] | Array) -> tuple[list[str], IntArray]:
    """The distinct labels, sorted as numbers if they all are, and each row's place among them."""
    texts = [str(label) for label in (labels.tolist() if isinstance(labels, np.ndarray) else labels)]
    classes = sorted(set(texts))
    if all(map(is_number, classes)):
        classes.sort(key=float)
    places = {label: place for place, label in enumerate(classes)}
    return classes, np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def positive_place(classes: list[str], counts: IntArray, asked: str | None, preferred: str | None) -> int:
    """The one `asked` for, else the `preferred` one, else the greater number, yes or true, else the rarer."""
    if asked is not None:
        for spelling in (asked, canonical_label(asked)):
            if spelling in classes:
                return classes.index(spelling)
        raise InvalidFieldError(
            "positive", f"no row has the label {asked!r}", f"use {classes[0]!r} or {classes[1]!r}"
        )
    if preferred in classes:
        return classes.index(preferred)
    if all(map(is_number, classes)):
        return 1
    affirmative = [label.casefold() in ("yes", "true") for label in classes]
    return affirmative.index(True) if any(affirmative) else int(counts[1] <= counts[0])
