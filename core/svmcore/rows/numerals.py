"""Numbers as people write them, rewritten as the pipeline reads them: `1.234,50 €` becomes `1234.50`."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from svmcore.base.arrays import IntArray
from svmcore.base.messages import shown
from svmcore.data.chunks import Cells
from svmcore.errors import DataFileError
from svmcore.rows.cells import Marks

_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_SIGN, _MONEY = "[-+\N{MINUS SIGN}\N{EN DASH}]", "[$€£¥₹]"
_NUMERAL = re.compile(
    rf"(?P<open>\()?(?P<sign>{_SIGN})?(?:(?P<money>{_MONEY})\s?(?P<sign2>{_SIGN})?)?"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_GAPS}]*[0-9])?\.?)(?P<power>[eE][-+]?[0-9]{{1,3}})?(?P<sign3>-)?"
    rf"(?:\s?(?P<unit>%|{_MONEY}))?(?(open)\))"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{other}{_GAPS}])(?:[0-9]{{3}}(?P=gap))*[0-9]{{3}}"
        rf"|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})(?:[{mark}][0-9]*)?"  # The second grouping is India's.
    )
    for mark, other in (".,", ",.")
}
_ONLY_DOTTED = re.compile(r"[-+0-9.eE\n]*")
_TRAILING_MINUS = re.compile(r"-(?<=[0-9.]-)$", re.MULTILINE)
_SURELY_DOT = re.compile(
    r"^[-+]?(?![1-9][0-9]{0,2}\.[0-9]{3}$)[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?$", re.MULTILINE
)
_DOT_GROUPS = re.compile(r"\.[0-9]{3}\.")
_MAX_CHARS = 64
_CURE = "name the decimal mark with --decimal . or --decimal ,"


@dataclass(frozen=True, slots=True)
class _Numeral:
    readings: dict[str, str]
    """By the decimal mark under which it makes sense."""
    unit: str


def is_numeral(text: str) -> bool:
    return _parse(text) is not None


def is_plain(text: str) -> bool:
    """Whether lines of cells hold nothing that `float` would read other than as the pipeline does."""
    return _ONLY_DOTTED.fullmatch(text) is not None and not _TRAILING_MINUS.search(text)


def _parse(text: str) -> _Numeral | None:
    if len(text) > _MAX_CHARS or not (found := _NUMERAL.fullmatch(text)):
        return None
    signs = [sign for sign in found.group("open", "sign", "sign2", "sign3") if sign]
    readings = {}
    for mark, pattern in _DIGITS.items():
        if len(signs) < 2 and pattern.fullmatch(found["digits"]):
            whole, _, fraction = found["digits"].partition(mark)
            digits = "".join(filter(str.isdigit, whole)) + (fraction and f".{fraction}")
            number = "-" * (signs not in ([], ["+"])) + digits + (found["power"] or "")
            readings[mark] = str(Decimal(number).scaleb(-2)) if found["unit"] == "%" else number
    return _Numeral(readings, found["money"] or found["unit"] or "") if readings else None


class NumberReader:
    """Settles one decimal mark for a file, from evidence, and holds its later batches to it."""

    def __init__(self, source: str, decimal: str | None, marks: Marks) -> None:
        self._source, self._marks, self._mark, self._given = source, marks, decimal, decimal is not None
        self._evidence = ""
        self._units: dict[str, str] = {}
        self.warnings: list[str] = []

    def rewritten(
        self, columns: Mapping[str, Cells], lines: IntArray, *, sure: Collection[str], dots_may_group: bool
    ) -> dict[str, Cells]:
        """The columns that change. Those in `sure` hold numbers; any other does if most cells are."""
        numerals: dict[str, dict[str, _Numeral]] = {}
        texts = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
        dotted = {}
        for name, cells in texts.items():
            lined = _lined(cells)
            if is_plain(lined) and not _DOT_GROUPS.search(
                lined
            ):  # The usual case needs no look at each cell.
                if "." in lined:
                    dotted[name] = cells
                if found := _SURELY_DOT.search(lined):
                    self._settle(".", found[0], name, cells, lines)
            else:
                numerals[name] = self._numerals(cells, name in sure)
        for name, parsed in numerals.items():
            for text, numeral in parsed.items():
                if len(numeral.readings) == 1:
                    self._settle(next(iter(numeral.readings)), text, name, texts[name], lines)
        if self._mark != ".":
            numerals |= {name: self._numerals(cells, name in sure) for name, cells in dotted.items()}
        changed: dict[str, Cells] = {}
        for name, parsed in numerals.items():
            cells = texts[name]
            self._check_units(name, parsed, cells, lines)
            if self._mark is None:
                self._assume_dots(name, parsed, cells, lines, dots_may_group)
            new = {text: numeral.readings.get(self._mark or ".", text) for text, numeral in parsed.items()}
            if any(text != number for text, number in new.items()):
                changed[name] = [new.get(cell, cell) if type(cell) is str else cell for cell in cells]
        return changed

    def _numerals(self, cells: list[Any], sure: bool) -> dict[str, _Numeral]:
        parsed, words = {}, 0
        for text, count in Counter(cell for cell in cells if type(cell) is str).items():
            if numeral := _parse(text):
                parsed[text] = numeral
            elif not sure and not self._marks.cover(text):
                words += count
                if words > 0.2 * len(cells):
                    return {}
        return parsed

    def _settle(self, mark: str, text: str, name: str, cells: list[Any], lines: IntArray) -> None:
        if self._given or mark == self._mark:
            return
        line = int(lines[cells.index(text)]) if text in cells else int(lines[0])
        if self._mark is not None:
            problem = (
                f"{shown(text)} in column {shown(name)} needs the decimal mark {mark!r}, but {self._evidence}"
            )
            raise DataFileError(
                self._source, line, problem, f"{_CURE}, or use --task multilabel for lists of topics"
            )
        self._mark, self._evidence = mark, f"{shown(text)} on line {line} was read with {mark!r}"

    def _assume_dots(
        self, name: str, parsed: dict[str, _Numeral], cells: list[Any], lines: IntArray, dots_may_group: bool
    ) -> None:
        """With no evidence, `1,234` is always in doubt, and `1.234` only in a file that looks European."""
        for text, numeral in parsed.items():
            if len(set(numeral.readings.values())) > 1:
                if "," in text or dots_may_group:
                    either = " or ".join(numeral.readings.values())
                    problem = f"{shown(text)} in column {shown(name)} could be {either}"
                    raise DataFileError(self._source, int(lines[cells.index(text)]), problem, _CURE)
                self._settle(".", text, name, cells, lines)

    def _check_units(self, name: str, parsed: dict[str, _Numeral], cells: list[Any], lines: IntArray) -> None:
        for text, numeral in parsed.items():
            if numeral.unit == "%" and name not in self._units:
                self.warnings.append(
                    f"column {shown(name)} has percentages, which are read as fractions: 5% is 0.05"
                )
            if numeral.unit and self._units.setdefault(name, numeral.unit) != numeral.unit:
                problem = f"column {shown(name)} has {shown(text)} among values in {self._units[name]}"
                raise DataFileError(
                    self._source, int(lines[cells.index(text)]), problem, "convert them to one unit"
                )


def _lined(cells: list[Any]) -> str:
    try:
        return "\n".join(cells)
    except TypeError:
        return "\n".join([cell for cell in cells if type(cell) is str])
