"""From users' labels to a task and its targets."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmcore.base.arrays import Array, IntArray
from svmcore.base.messages import listed
from svmcore.errors import InvalidFieldError, InvalidRowError, TooLargeError
from svmcore.model.spec import MAX_CLASSES, MAX_TOPICS, Task
from svmcore.rows.labels import canonical_label, is_number

_REGRESSION_STRATA = 10
_LARGEST_VALUE = 1e100
_LISTS = list, tuple, set, frozenset, np.ndarray


@dataclass(frozen=True, slots=True)
class Targets:
    task: Task
    classes: tuple[str, ...]
    """As in `ModelSpec`."""
    values: Array
    """Each row's place in `classes`; for multilabel, booleans by row and topic; for regression, numbers."""

    def take(self, rows: Array) -> "Targets":
        return replace(self, values=self.values[rows])

    def class_rows(self) -> dict[str, int]:
        if self.task in ("regression", "one-class"):
            return {}
        multilabel = self.task == "multilabel"
        counts = (
            self.values.sum(axis=0) if multilabel else np.bincount(self.values, minlength=len(self.classes))
        )
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def strata(self) -> IntArray:
        """What folds should share out evenly: classes, each row's rarest topic, or tenths of the values."""
        if self.task == "multilabel":
            order = np.argsort(self.values.sum(axis=0), kind="stable")
            return np.where(self.values.any(axis=1), self.values[:, order].argmax(axis=1), -1)
        if self.task == "regression":
            return np.argsort(np.argsort(self.values, kind="stable")) * _REGRESSION_STRATA // self.values.size
        return self.values


def encode_targets(
    labels: Sequence[Any],
    task: str | None,
    positive: str | None = None,
    preferred_positive: str | None = None,
) -> Targets:
    """`task` is as in `TrainOptions`. A label is text, a number, or a list of those."""
    if task == "one-class":
        return Targets("one-class", ("-1", "1"), np.ones(len(labels), np.int64))
    kinds = set(map(type, labels))
    if task == "multilabel" or any(issubclass(kind, _LISTS) for kind in kinds):
        if task not in (None, "multilabel"):
            raise InvalidFieldError(
                "task", f"{task} takes one label per row, but some have lists", "use multilabel"
            )
        return _topics(labels)
    if kinds == {float} and (task == "regress" or (task is None and len(set(labels)) > MAX_CLASSES)):
        numbers = np.array(labels)  # Spelling each one and reading it back would give the same.
        if (np.abs(numbers) <= _LARGEST_VALUE).all():
            return Targets("regression", (), numbers)
    texts = label_texts(labels)
    counts = Counter(texts)
    if "" in counts:
        raise InvalidRowError(texts.index(""), "label", "there is none", "label every row")
    if task == "regress" or (task is None and _looks_continuous(counts)):
        return Targets("regression", (), regression_values(texts))
    classes = _sorted(counts)
    if len(classes) < 2:
        cure = "give rows of at least two classes, or use the task one-class"
        raise InvalidFieldError("labels", f"there is only one class, {listed(classes)}", cure)
    if len(classes) > MAX_CLASSES:
        raise TooLargeError(
            f"{len(classes):,} classes; the most is {MAX_CLASSES}. For quantities, use the task regress"
        )
    if len(classes) == 2 and _positive(classes, counts, positive, preferred_positive) == classes[0]:
        classes.reverse()
    places = {label: place for place, label in enumerate(classes)}
    values = np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))
    return Targets("binary" if len(classes) == 2 else "multiclass", tuple(classes), values)


def label_texts(labels: Collection[Any]) -> list[str]:
    """Text stays as it is spelled, and numbers take their canonical spelling."""
    if set(map(type, labels)) in ({int}, {float}):
        spellings = {label: _spelled(label) for label in set(labels)}
        return list(map(spellings.__getitem__, labels))
    return [label if isinstance(label, str) else _spelled(label) for label in labels]


def topics_of(label: Any) -> list[str]:
    """A list's topics, or those of a text with commas between them."""
    topics = label_texts(label) if _is_list(label) else label_texts([label])[0].split(",")
    return [topic.strip() for topic in topics if topic.strip()]


def regression_values(texts: list[str]) -> Array:
    for row, text in enumerate(texts):
        if not is_number(text) or abs(float(text)) > _LARGEST_VALUE:
            raise InvalidRowError(row, "label", f"got {text[:60]!r}", "regression needs numbers within 1e100")
    return np.array(texts, dtype=np.float64)


def find_class(field: str, label: str, classes: Collection[str]) -> str:
    """The class that an option means by `label`."""
    for spelling in (label, canonical_label(label)):
        if spelling in classes:
            return spelling
    raise InvalidFieldError(field, f"no row has the label {label!r}", f"use one of {listed(classes)}")


def _spelled(label: Any) -> str:
    missing = label is None or (isinstance(label, float) and math.isnan(label))
    return "" if missing else canonical_label(str(label))


def _is_list(label: Any) -> bool:
    return isinstance(label, _LISTS)


def _sorted(labels: Collection[str]) -> list[str]:
    return sorted(sorted(labels), key=float) if all(map(is_number, labels)) else sorted(labels)


def _looks_continuous(counts: Counter[str]) -> bool:
    """Numbers are quantities if they are many, and either fractional or thinly spread."""
    if len(counts) <= 2 or not all(map(is_number, counts)):
        return False
    thin = sum(count <= 2 for count in counts.values())
    if any(not float(label).is_integer() for label in counts):
        return len(counts) > 10 or 2 * thin > len(counts)
    return len(counts) > MAX_CLASSES or (len(counts) > 20 and 10 * thin >= len(counts))


def _topics(labels: Sequence[Any]) -> Targets:
    rows = [topics_of(label) for label in labels]
    topics = _sorted({topic for row in rows for topic in row})
    if not topics:
        raise InvalidFieldError("labels", "no row has a topic", "give some rows one or more")
    if len(topics) > MAX_TOPICS:
        raise TooLargeError(f"{len(topics):,} topics; the most is {MAX_TOPICS:,}, so drop the rarest")
    places, values = (
        {topic: place for place, topic in enumerate(topics)},
        np.zeros((len(rows), len(topics)), np.bool_),
    )
    for at, row in enumerate(rows):
        values[at, [places[topic] for topic in row]] = True
    return Targets("multilabel", tuple(topics), values)


def _positive(classes: list[str], counts: Counter[str], asked: str | None, preferred: str | None) -> str:
    """The one `asked` for, else the `preferred` one, else the greater number, yes or true, else the rarer."""
    if asked is not None:
        return find_class("positive", asked, classes)
    if preferred is not None and preferred in classes:
        return preferred
    if all(map(is_number, classes)):
        return classes[1]
    affirmative = [label for label in classes if label.casefold() in ("yes", "true")]
    return affirmative[0] if affirmative else min(reversed(classes), key=counts.__getitem__)
