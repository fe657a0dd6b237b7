"""What kind of thing each column of a table holds, and what about it deserves a warning."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np

from svmcore.base.messages import listed
from svmcore.errors import InvalidFieldError, InvalidRowError, TooLargeError
from svmcore.features.schema import MAX_FIELDS, DateOrder
from svmcore.features.words import words
from svmcore.rows.cells import CellError, Marks, is_real, to_number
from svmcore.rows.dates import to_days
from svmcore.rows.labels import is_number, normal_mark
from svmcore.rows.table import Table
from svmcore.training.options import TrainOptions

_STRAY_SHARE = 0.1  # Up to this share of a column can be words, and it is still numbers or dates.
_MAX_STRAY_WORDS = 1000
_SAMPLE = 200
_KINDS = ("numeric", "categorical", "date", "text")


@dataclass(frozen=True, slots=True, kw_only=True)
class Column:
    """Settled once for all the training rows, so that every fold can read every cell."""

    name: str
    kind: str
    order: DateOrder | Literal["time"] | None = None
    stray_words: tuple[str, ...] = ()
    takes_numbers: bool = False


def infer_columns(table: Table, options: TrainOptions, warn: Callable[[str], None]) -> tuple[Column, ...]:
    if len(table.columns) > MAX_FIELDS:
        raise TooLargeError(f"{len(table.columns):,} columns; the most is {MAX_FIELDS:,}, so use sparse rows")
    stated: dict[str, str] = {}
    for kind in _KINDS:
        for name in getattr(options, kind):
            if stated.setdefault(found := table.find(name, kind), kind) != kind:
                raise InvalidFieldError(
                    kind, f"{found!r} is also said to be {stated[found]}", "give it one kind"
                )
    marks, columns, empty = Marks(options.missing), [], []
    for name, cells in table.columns.items():
        if (
            isinstance(cells, np.ndarray)
            and cells.dtype.kind in "fiu"
            and stated.get(name, "numeric") == "numeric"
        ):
            present = not (np.isnan(cells) | np.isin(cells, list(marks.numbers))).all()
            column = Column(name=name, kind="numeric") if present else None
        else:
            counts = _present_cells(name, cells, marks)
            column = _column(name, counts, stated.get(name), options, warn) if counts else None
        if column is None:
            empty.append(name)
        else:
            columns.append(column)
    if not columns:
        raise InvalidFieldError(
            "columns", "none is left that holds a value", "give features beside the target"
        )
    if empty:
        warn(f"left out for having no values: {listed(empty)}")
    return tuple(columns)


def _present_cells(name: str, cells: Any, marks: Marks) -> Counter[Any]:
    cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
    try:
        counts = Counter(cells)
    except TypeError:
        row = next(
            row for row, cell in enumerate(cells) if not isinstance(cell, Hashable) or isinstance(cell, tuple)
        )
        raise InvalidRowError(
            row, f"field {name!r}", "it holds a list or an object", "drop or flatten it"
        ) from None
    return Counter({cell: count for cell, count in counts.items() if not marks.cover(cell)})


def _failures(read: Callable[[Any], object], counts: Counter[Any], most: float) -> Counter[Any] | None:
    """The cells that `read` refuses; None as soon as they are more than the share `most`."""
    failed: Counter[Any] = Counter()
    allowed = most * counts.total()
    for cell, count in counts.items():
        try:
            read(cell)
        except CellError:
            failed[cell] = count
            if (allowed := allowed - count) < 0:
                return None
    return failed


def _column(
    name: str, counts: Counter[Any], stated: str | None, options: TrainOptions, warn: Callable[[str], None]
) -> Column:
    marks, tolerated = Marks(options.missing), 1.0 if stated else _STRAY_SHARE
    if stated in (None, "numeric"):
        stray = _failures(lambda cell: to_number(cell, marks), counts, max(tolerated, 0.5))
        if stray is not None and stray.total() > tolerated * counts.total():
            warn(f"column {name!r} is taken as categories, not numbers, since it holds {_some(stray)}")
        elif stray is not None and (stated or not _holds_codes(counts)):
            return Column(
                name=name, kind="numeric", stray_words=_strays(name, "numbers", stray, counts, warn)
            )
    maybe_dates = stated == "date" or not (stated or any(map(_is_numeric, islice(counts, _SAMPLE))))
    if maybe_dates and (dated := _date_order(name, counts, options.date_order, tolerated)):
        order, stray = dated
        return Column(
            name=name, kind="date", order=order, stray_words=_strays(name, "dates", stray, counts, warn)
        )
    takes_numbers = any(
        not isinstance(cell, str) or _is_numeric(cell) or _is_boolean(cell) for cell in counts
    )
    return Column(
        name=name,
        kind=stated or ("text" if _is_prose(counts) else "categorical"),
        takes_numbers=takes_numbers,
    )


def _is_numeric(cell: Any) -> bool:
    return is_real(cell) or (isinstance(cell, str) and is_number(cell.strip()))


def _is_boolean(cell: str) -> bool:
    return cell.strip().lower() in ("true", "false")


def _holds_codes(counts: Counter[Any]) -> bool:
    """Whole numbers padded with zeros, such as postal codes, name things. Two digits may be a month."""
    texts = [cell.strip() for cell in counts if isinstance(cell, str)]
    return all(map(str.isdigit, texts)) and any(len(text) > 2 and text[0] == "0" for text in texts)


def _is_prose(counts: Counter[Any]) -> bool:
    sample = [cell for cell in islice(counts, _SAMPLE) if isinstance(cell, str)]
    # Codes such as ab-12-cd have words too, but no spaces.
    length = sum(len(cell.split()) if cell.isascii() else len(words(cell)) for cell in sample) / max(
        len(sample), 1
    )
    return (length >= 2.5 and 2 * len(counts) > counts.total()) or (length >= 5 and len(counts) > 100)


def _date_order(
    name: str, counts: Counter[Any], asked: DateOrder | None, tolerated: float
) -> tuple[DateOrder | Literal["time"] | None, Counter[Any]] | None:
    """The way to read the column that fails least, and its failures. None if it holds no dates."""
    ways: tuple[DateOrder | Literal["time"], ...] = (asked, "time") if asked else ("dmy", "mdy", "time")
    tried = {way: _failures(partial(to_days, order=way), counts, tolerated) for way in ways}
    if not (readable := {way: failed for way, failed in tried.items() if failed is not None}):
        return None
    best = min(readable, key=lambda way: readable[way].total())
    stray = readable[best]
    if best == "time":
        return best, stray
    other: DateOrder = "mdy" if best == "dmy" else "dmy"
    for cell in stray:
        if not _failures(partial(to_days, order=other), Counter([cell]), 1.0):
            problem = f"column {name!r} is read as {best}, but {cell!r} is written the other way round"
            raise InvalidFieldError("date_order", problem, "write all its dates alike, such as 2024-03-31")
    if asked or tried[other] != stray:
        return best, stray
    for cell in counts.keys() - stray.keys():
        if to_days(cell, best) != to_days(cell, other):
            problem = f"in column {name!r}, {cell!r} could be day or month first"
            raise InvalidFieldError(
                "date_order", problem, "give dmy or mdy, or name the column as categorical"
            )
    return None, stray


def _some(cells: Counter[Any]) -> str:
    return listed((str(cell)[:40] for cell, _ in cells.most_common()), 4)


def _strays(
    name: str, wanted: str, stray: Counter[Any], counts: Counter[Any], warn: Callable[[str], None]
) -> tuple[str, ...]:
    if not stray:
        return ()
    if len(stray) > _MAX_STRAY_WORDS or len(stray) == len(counts):
        problem = f"{stray.total():,} cells are not {wanted}, such as {_some(stray)}"
        raise InvalidFieldError(f"column {name!r}", problem, "mend them, or give the column another kind")
    warn(f"column {name!r} holds {wanted}, but {stray.total():,} cells count as missing: {_some(stray)}")
    return tuple(sorted({normal_mark(cell) for cell in stray if isinstance(cell, str)}))
