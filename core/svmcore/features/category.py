"""A categorical field: a 0 or 1 for each category."""

from typing import Any

from svmcore.features.encoding import MISSING_VALUE, UNSEEN_CATEGORY, Encoded, Encoder
from svmcore.features.schema import CategoricalField
from svmcore.rows.cells import Marks, to_category, truth_value, wrong_kind
from svmcore.rows.labels import canonical_label, is_number
from svmcore.rows.numerals import parse_numeral


def category_encoder(field: CategoricalField, start: int, missing: tuple[str, ...]) -> Encoder:
    marks, pool = Marks(missing), (start + len(field.categories),) if field.pooled else ()
    known: dict[str, Encoded] = dict.fromkeys(field.pooled, (pool, (1.0,), ""))
    known |= {category: ((start + at,), (1.0,), "") for at, category in enumerate(field.categories)}
    absent: Encoded = known.get(field.blank_as or "", ((), (), MISSING_VALUE))
    if field.flags_missing:
        absent = (start + field.width - 1,), (1.0,), ""
    unseen: Encoded = pool, (1.0,) * len(pool), UNSEEN_CATEGORY * field.closed
    by_number: dict[str, list[tuple[str, str]]] = {}
    for category in known if field.by_number else ():
        numbers, unit = numbers_of(category)
        for number in numbers:
            by_number.setdefault(number, []).append((category, unit))

    def encode(cell: Any) -> Encoded:
        if type(cell) is str and cell in known:
            return known[cell]
        if (category := to_category(cell)) in known:
            return known[category]
        if marks.cover(cell):
            return absent
        numbers, unit = numbers_of(category) if by_number else (set(), "")
        if is_number(category):  # As a program writes it, so its dot parts no thousands.
            numbers = {_bare(category)}
        alike = {
            other
            for one in numbers
            for other, own in by_number.get(one, ())
            if not (own and unit) or own == unit
        }
        if len(alike) == 1:
            return known[alike.pop()]
        if isinstance(cell, str) or field.takes_numbers:
            return unseen
        raise wrong_kind(cell, "a category as text")

    return encode


def numbers_of(category: str) -> tuple[set[str], str]:
    """What a program may have made of a category, such as 2134 of `02134` or 0.05 of `5%`; and its unit."""
    if (truth := truth_value(category)) is not None:
        return {f"{truth:.0f}"}, ""
    numeral = parse_numeral(category)
    return (set(map(_bare, numeral.readings.values())), numeral.unit) if numeral else (set(), "")


def _bare(number: str) -> str:
    return canonical_label(number.lstrip("0") or "0") if number.isdigit() else canonical_label(number)
