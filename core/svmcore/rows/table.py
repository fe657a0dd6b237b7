"""Raw named fields, as a file or a caller gives them. Importing this loads no Numba."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmcore.base.arrays import Array
from svmcore.base.messages import listed
from svmcore.errors import InvalidFieldError, InvalidRowError


def normal_text(text: str) -> str:
    """The form in which names and categories are compared: spacing, letter case and width do not matter."""
    return " ".join((text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold().split())


@dataclass(frozen=True, slots=True)
class Table:
    """Columns of equal length. A cell is None, a number, a boolean, text, a date or a time.

    A column is a list or an array. In an array of floats, NaN stands for None.
    """

    columns: Mapping[str, Sequence[Any] | Array]
    row_count: int

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]], names: Iterable[str]) -> "Table":
        """The fields `names` of each record, which must have them all. Others are ignored."""
        columns: dict[str, list[Any]] = {}
        for name in names:
            try:
                columns[name] = [record[name] for record in records]
            except KeyError:
                columns[name] = [_field(record, name, row) for row, record in enumerate(records)]
        return cls(columns, len(records))

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, len(self.columns)

    @property
    def size(self) -> int:
        return self.row_count * len(self.columns)

    def __getitem__(self, rows: slice | Array) -> "Table":
        """Some rows: by a slice, positions or a mask."""
        if isinstance(rows, slice):
            count = len(range(*rows.indices(self.row_count)))
            return Table({name: cells[rows] for name, cells in self.columns.items()}, count)
        at = np.arange(self.row_count)[rows]
        positions = at.tolist()
        taken = {
            name: cells[at] if isinstance(cells, np.ndarray) else [cells[row] for row in positions]
            for name, cells in self.columns.items()
        }
        return Table(taken, at.size)

    def find(self, name: str, option: str = "columns") -> str:
        """The column that `name` means, exactly or but for spacing and case. `option` is blamed if none."""
        if (found := matching_name(name, self.columns)) is None:
            raise InvalidFieldError(
                option, f"there is no column {name!r}", f"there are {listed(self.columns, 20)}"
            )
        return found

    def without(self, names: Iterable[str]) -> "Table":
        unwanted = set(names)
        return Table(
            {name: cells for name, cells in self.columns.items() if name not in unwanted}, self.row_count
        )


def matching_name(name: str, names: Collection[str]) -> str | None:
    if name in names:
        return name
    wanted = normal_text(name)
    alike = [other for other in names if normal_text(other) == wanted]
    return alike[0] if len(alike) == 1 else None


def _field(record: Mapping[str, Any], name: str, row: int) -> Any:
    if (found := matching_name(name, record)) is None:
        raise InvalidRowError(row, f"field {name!r}", "it is absent", "send it, as null if it has no value")
    return record[found]
