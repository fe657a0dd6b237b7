"""A date field: its trend, and a sine and cosine for each cycle."""

import math
from typing import Any

from svmcore.features.encoding import MISSING_VALUE, Encoded, Encoder
from svmcore.features.schema import DateField
from svmcore.rows.cells import CellError, Marks
from svmcore.rows.dates import timestamp_days, to_days

_CYCLE_DAYS = {"year": 365.2425, "week": 7.0, "day": 1.0}


def date_encoder(field: DateField, start: int, missing: tuple[str, ...]) -> Encoder:
    marks, span = Marks(missing + field.stray_words), max(field.last_day - field.first_day, 1e-9)
    middle = [value for part in field.parts for value in ((0.5,) if part == "trend" else (0.0, 0.0))]
    reason = "" if field.flags_missing else MISSING_VALUE
    absent: Encoded = range(start, start + field.width), middle + [1.0] * field.flags_missing, reason

    def encode(cell: Any) -> Encoded:
        if marks.cover(cell):
            return absent
        days, values = _days(cell, field), []
        for part in field.parts:
            if part == "trend":  # Flat beyond the training dates, which every served date soon is.
                values.append(min(max((days - field.first_day) / span, 0.0), 1.0))
            else:
                angle = math.tau * (days / _CYCLE_DAYS[part] % 1.0)
                values += math.sin(angle), math.cos(angle)
        return range(start, start + len(values)), values, ""

    return encode


def _days(cell: Any, field: DateField) -> float:
    try:
        return to_days(cell, field.order)
    except CellError:
        if field.order == "time" or (days := timestamp_days(cell, field.first_day, field.last_day)) is None:
            raise
        return days
