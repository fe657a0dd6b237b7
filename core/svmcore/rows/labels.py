"""The one reader of labels, whether they come from a file, from memory or in an option. Labels are text."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from svmcore.base.arrays import FloatArray
from svmcore.base.messages import listed, shown
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.rows.table import normal_text

Label: TypeAlias = str | tuple[str, ...]
"""A class or a number as text, or a row's topics."""

USUAL_MISSING = frozenset(
    {"", "?", "-", "--", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
)
LISTS = list, tuple, set, frozenset, np.ndarray
_ALSO_CLASSES = frozenset({"-", "--", ".", "none"})  # Among words, these are likelier classes than holes.
_WRITTEN_LIST = re.compile(r"""\[\s*(["'].*)?\]""", re.DOTALL)
_SEPARATOR = re.compile(r"[,;|]")
_LARGEST_VALUE = 1e100
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_PADDED_CODE = re.compile(r"0[0-9]+")
_LARGEST_WRITTEN_OUT = 1e40


def is_number(text: str) -> bool:
    """Whether `text` is a finite decimal number."""
    return _NUMBER.fullmatch(text) is not None and math.isfinite(float(text))


def canonical_label(text: str) -> str:
    """One spelling for each number: `+1`, `1.0` and `1e0` are `1`. Words and codes such as `007` stay."""
    if not is_number(text) or _PADDED_CODE.fullmatch(text):
        return text
    number = float(text)
    if number.is_integer() and abs(number) <= _LARGEST_WRITTEN_OUT:
        return str(round(Decimal(text)))  # Not by way of the float, which would merge long identifiers.
    return repr(number)


def normal_mark(text: str) -> str:
    """The form in which labels are compared: case, spacing and a number's spelling do not matter."""
    return canonical_label(normal_text(text))


def cell_text(cell: Any) -> str:
    """A typed cell as a text file would spell it. Empty if it has no value."""
    if cell is None or (isinstance(cell, float | np.floating | Decimal) and cell != cell):
        return ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, date | time):
        return cell.isoformat()
    return str(cell) if isinstance(cell, str) else str(cell).removesuffix(".0")


def holds_lists(cells: Iterable[Any]) -> bool:
    """Whether some cell is a list of topics, or text that spells one."""
    return any(
        cell[:1] == "[" and _WRITTEN_LIST.fullmatch(cell) if type(cell) is str else isinstance(cell, LISTS)
        for cell in cells
    )


def may_be_topics(cells: Iterable[Any]) -> bool:
    """Whether a cell such as `a,b` joins labels that also stand alone."""
    distinct = {cell for cell in cells if type(cell) is str}
    lists = [parts for cell in distinct if len(parts := [one.strip() for one in _SEPARATOR.split(cell)]) > 1]
    return 2 * sum(distinct.issuperset(parts) for parts in lists) > len(lists)


class LabelReader:
    """Reading what it has read changes nothing, so each step may read the labels that it is handed."""

    def __init__(
        self,
        known: Iterable[str] = (),
        *,
        multilabel: bool = False,
        missing: Iterable[str] = (),
        label_map: Iterable[str] = (),
    ) -> None:
        """known: a model's labels, whose spelling wins. missing: marks beyond the usual ones.

        label_map: renames by `FROM=TO`. Labels may hold `=` too, so whichever split names a label is meant.
        """
        self._known, self._multilabel = dict.fromkeys(known), multilabel
        self._missing = set(map(normal_mark, missing))
        self._names = {
            normal_mark(pair[:at]): canonical_label(pair[at + 1 :].strip())
            for pair in label_map
            for at in range(1, len(pair) - 1)
            if pair[at] == "="
        }
        self.marks_met: dict[str, None] = {}
        """The first few spellings that left a row without a label."""

    def read(self, cells: Iterable[Any]) -> list[Any]:
        """A `Label` for each cell, or None."""
        keys = [cell if type(cell) is str else self._key(cell, row) for row, cell in enumerate(cells)]
        counts = Counter(keys)
        parts = {key: self._parts(key) for key in counts}
        uses: Counter[str] = Counter()
        for key, count in counts.items():
            for part in parts[key]:
                uses[part] += count
        spellings = self._spellings(uses)
        labels: dict[Label | None, Label | None] = {}
        for key, own in parts.items():
            kept = tuple(dict.fromkeys(spellings[part] for part in own if part in spellings))
            if self._multilabel:
                labels[key] = None if key is None or (own and not kept) else kept
            else:
                labels[key] = kept[0] if kept else None
            if labels[key] is None and len(self.marks_met) < 10:
                self.marks_met |= dict.fromkeys(own)
        return list(map(labels.__getitem__, keys))

    def read_all(self, cells: Sequence[Any], needed: Iterable[int] | None = None) -> list[Any]:
        """`read`, where each row, or each of those `needed`, must have a label. A null has no topics."""
        labels = self.read(cells)
        for row in range(len(labels)) if needed is None else needed:
            if labels[row] is None:
                if text := cell_text(cells[row]).strip():
                    problem, cure = f"{shown(text)} means that there is none", "label it, or rename the class"
                    raise InvalidRowError(row, "label", problem, cure)
                if not self._multilabel:
                    raise InvalidRowError(row, "label", "there is none", "label every row")
                labels[row] = ()
        return labels

    def renamed(self, label: str) -> str:
        return self._names.get(normal_mark(label), label) if self._names else label

    def _key(self, cell: Any, row: int) -> Label | None:
        if not isinstance(cell, (*LISTS, dict)):
            # Models of release 0.1.0 may have classes that are Python's spelling of a time, or of bytes.
            as_stored = isinstance(cell, date | bytes) and str(cell) in self._known
            return str(cell) if as_stored else cell_text(cell) or None
        if isinstance(cell, dict) or not self._multilabel or any(isinstance(x, (*LISTS, dict)) for x in cell):
            cure = "give text or a number, or for the multilabel task a list of them"
            raise InvalidRowError(row, "label", f"the target is {shown(cell)}", cure)
        return tuple(map(cell_text, cell))

    def _parts(self, key: Label | None) -> list[str]:
        parts = (self._topics(key) if self._multilabel else [key]) if isinstance(key, str) else key or ()
        texts = [one if one in self._known else canonical_label(" ".join(one.split())) for one in parts]
        return [self.renamed(text) for text in texts if text]

    def _topics(self, text: str) -> list[str]:
        if not (text.startswith("[") and text.endswith("]")) or text in self._known:
            pieces = map(str.strip, text.split(","))
            return [x for one in pieces for x in ([one] if one in self._known else _SEPARATOR.split(one))]
        with suppress(ValueError, RecursionError):
            return [cell_text(topic) for topic in json.loads(text)]
        quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", text)  # As pandas writes lists and arrays.
        return [single or double for single, double in quoted] or _SEPARATOR.split(text[1:-1])

    def _spellings(self, uses: Counter[str]) -> dict[str, str]:
        """For each label that is no mark of a missing value, the model's spelling or else the commonest."""
        forms = {label: label if is_number(label) else normal_mark(label) for label, _ in uses.most_common()}
        chosen = {normal_mark(label): label for label in self._known}
        words = any(not is_number(form) and form not in USUAL_MISSING for form in (*forms.values(), *chosen))
        missing = ((USUAL_MISSING - _ALSO_CLASSES if words else USUAL_MISSING) | self._missing) - set(chosen)
        return {
            label: label if label in self._known else chosen.setdefault(form, label)
            for label, form in forms.items()
            if label in self._known or form not in missing
        }


def read_labels(cells: Collection[Any], task: str, classes: Iterable[str]) -> Any:
    """In the terms of a model: a list of `Label`, or for regression an array of numbers."""
    listing = cells.tolist() if isinstance(cells, np.ndarray) else list(cells)
    if task == "regression":
        return label_values(listing)
    return LabelReader(classes, multilabel=task == "multilabel").read_all(listing)


def label_values(cells: Sequence[Any]) -> FloatArray:
    if set(map(type, cells)) == {float} and (np.abs(values := np.array(cells)) <= _LARGEST_VALUE).all():
        return values  # Spelling each one and reading it back would give the same.
    texts = [cell_text(cell).strip() for cell in cells]
    for row, text in enumerate(texts):
        if not is_number(text) or abs(float(text)) > _LARGEST_VALUE:
            problem = f"got {text[:60]!r}" if text else "there is none"
            raise InvalidRowError(row, "label", problem, "regression needs numbers within 1e100")
    return np.array(texts, dtype=np.float64)


def class_named(label: Any, classes: Collection[str]) -> str | None:
    """The one of `classes` that a row with this label would have."""
    (read,) = LabelReader(classes).read([label])
    return str(read) if read in classes else None


def find_class(field: str, label: Any, classes: Collection[str]) -> str:
    """The class that an option means by `label`."""
    if (found := class_named(label, classes)) is None:
        raise InvalidFieldError(
            field, f"no row has the label {shown(label)}", f"use one of {listed(classes)}"
        )
    return found
