"""Labels are text. This is the one rule for when two spellings are the same label."""

import math
import re
from decimal import Decimal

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
