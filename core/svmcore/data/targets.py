"""A table's target column, as labels."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time
from typing import Any, TypeAlias

import numpy as np

from svmcore.base.arrays import BoolArray, IntArray
from svmcore.base.messages import listed, shown
from svmcore.data.chunks import Cells
from svmcore.data.dataset import Labels
from svmcore.errors import DataFileError
from svmcore.rows.cells import USUAL_MISSING, is_real, normal_mark
from svmcore.rows.labels import canonical_label, is_number

_Label: TypeAlias = str | tuple[str, ...]
_ALSO_CLASSES = frozenset({"-", "--", ".", "none"})  # Among words, these are likelier classes than holes.
_WRITTEN_LIST = re.compile(r"""\[\s*(["'].*)?\]""", re.DOTALL)
_SEPARATOR = re.compile(r"[,;|]")


class LabelMap:
    """Renames labels by `FROM=TO`. Labels may hold `=` too, so whichever split names a label is meant."""

    def __init__(self, pairs: Iterable[str]) -> None:
        self._names = {
            normal_mark(pair[:at]): canonical_label(pair[at + 1 :].strip())
            for pair in pairs
            for at in range(1, len(pair) - 1)
            if pair[at] == "="
        }

    def __call__(self, label: str) -> str:
        return self._names.get(normal_mark(label), label) if self._names else label


def cell_text(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    return (
        cell.isoformat()
        if isinstance(cell, date | time)
        else str(cell).removesuffix(".0" if is_real(cell) else "")
    )


def texts(cells: Cells) -> list[Any]:
    """The cells, with those of an array as text. Only NumPy knows that a float32 0.1 is not 0.10000000149."""
    return [cell_text(cell) for cell in cells] if isinstance(cells, np.ndarray) else cells


def holds_lists(cells: Cells) -> bool:
    return isinstance(cells, list) and any(
        isinstance(cell, list) or (type(cell) is str and cell[:1] == "[" and _WRITTEN_LIST.fullmatch(cell))
        for cell in cells
    )


def may_be_topics(cells: Cells) -> bool:
    """Whether a cell such as `a,b` joins labels that also stand alone."""
    distinct = {cell for cell in cells if type(cell) is str}
    lists = [parts for cell in distinct if len(parts := [one.strip() for one in _SEPARATOR.split(cell)]) > 1]
    return 2 * sum(distinct.issuperset(parts) for parts in lists) > len(lists)


class TargetReader:
    """Reads a file's labels batch by batch, and counts the rows that have none."""

    def __init__(
        self,
        source: str,
        *,
        multilabel: bool,
        missing: Iterable[str],
        label_map: Iterable[str],
        known: Iterable[str] = (),
    ) -> None:
        """known: a model's labels, whose spelling wins."""
        self._source, self._multilabel, self._renamed = source, multilabel, LabelMap(label_map)
        self._known = tuple(known)
        self._missing = {normal_mark(mark) for mark in missing}
        self._absent_count, self._first_absent = 0, 0
        self._absent_marks: dict[str, None] = {}

    def read(self, cells: Cells, lines: IntArray) -> tuple[Labels, BoolArray]:
        """The labels, and which rows have a target."""
        keys = [
            cell if type(cell) is str else self._key(cell, int(lines[at]))
            for at, cell in enumerate(texts(cells))
        ]
        counts = Counter(keys)
        parts = {key: self._parts(key) for key in counts}
        uses: Counter[str] = Counter()
        for key, count in counts.items():
            for part in parts[key]:
                uses[part] += count
        spellings = self._spellings(uses)
        labels: dict[_Label | None, _Label | None] = {}
        for key, own in parts.items():
            kept = tuple(dict.fromkeys(spellings[part] for part in own if part in spellings))
            if self._multilabel:
                labels[key] = None if key is None or (own and not kept) else kept
            else:
                labels[key] = kept[0] if kept else None
            if labels[key] is None and len(self._absent_marks) < 10:
                self._absent_marks |= dict.fromkeys(own)
        present = np.array([labels[key] is not None for key in keys], np.bool_)
        if not present.all():
            self._first_absent = self._first_absent or int(lines[present.argmin()])
            self._absent_count += int((~present).sum())
        nothing = () if self._multilabel else ""
        return np.fromiter((labels[key] or nothing for key in keys), np.object_, len(keys)), present

    def warnings(self, column: str) -> tuple[str, ...]:
        if not (count := self._absent_count):
            return ()
        rows = "1 row has" if count == 1 else f"{count:,} rows have"
        marks = f"; {listed(self._absent_marks)} counted as missing" if self._absent_marks else ""
        left_out = f"{'is' if count == 1 else 'are'} left out (first on line {self._first_absent}{marks})"
        return (f"{rows} no target in {shown(column)} and {left_out}",)

    def _key(self, cell: Any, line: int) -> _Label | None:
        if (
            isinstance(cell, list)
            and self._multilabel
            and not any(isinstance(one, list | dict) for one in cell)
        ):
            return tuple(map(cell_text, cell))
        if isinstance(cell, list | dict | bytes):
            cure = "give text or a number, or for the multilabel task a list of them"
            raise DataFileError(self._source, line, f"the target is {shown(cell)}", cure)
        return cell_text(cell) or None

    def _parts(self, key: _Label | None) -> list[str]:
        parts = (_topics(key) if self._multilabel else [key]) if isinstance(key, str) else key or ()
        return [self._renamed(canonical_label(text)) for part in parts if (text := " ".join(part.split()))]

    def _spellings(self, uses: Counter[str]) -> dict[str, str]:
        """For each label that is no mark of a missing value, the model's spelling or else the commonest."""
        forms = {label: label if is_number(label) else normal_mark(label) for label, _ in uses.most_common()}
        chosen = {normal_mark(label): label for label in self._known}
        words = any(not is_number(form) and form not in USUAL_MISSING for form in (*forms.values(), *chosen))
        missing = (
            (USUAL_MISSING - _ALSO_CLASSES if words else USUAL_MISSING)
            .union(self._missing)
            .difference(chosen)
        )
        exact = set(self._known)
        return {
            label: label if label in exact else chosen.setdefault(form, label)
            for label, form in forms.items()
            if form not in missing
        }


def _topics(text: str) -> list[str]:
    if not (text.startswith("[") and text.endswith("]")):
        return _SEPARATOR.split(text)
    with suppress(ValueError, RecursionError):
        return [cell_text(topic) for topic in json.loads(text)]
    quoted = re.findall(
        r"""'([^']*)'|"([^"]*)\"""", text
    )  # As pandas writes Python's lists and NumPy's arrays.
    return [single or double for single, double in quoted] or _SEPARATOR.split(text[1:-1])
