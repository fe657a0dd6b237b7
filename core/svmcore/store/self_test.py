"""A few raw rows with the trainer's scores. Checksums vouch for the bytes; this, for the code."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from svmcore.base.record import Record
from svmcore.errors import DamagedModelError

if TYPE_CHECKING:
    from svmcore.base.arrays import Csr
    from svmcore.model.model import Model
    from svmcore.rows.table import Table

TOLERANCE = 1e-9
"""How far two computations of a score may differ, relative to max(1, sum |alpha K| + |b|)."""
ENCODER_TOLERANCE = 1e-6
"""Likewise, behind an encoder, whose float32 sums differ between processors."""
MAX_ROWS = 64


class SparseRows(Record):
    """Raw input rows in CSR form."""

    kind: Literal["sparse"] = "sparse"
    column_count: int = Field(ge=1, lt=2**31)
    indptr: tuple[int, ...] = Field(min_length=2, max_length=MAX_ROWS + 1)
    indices: tuple[int, ...]
    values: tuple[float, ...]

    def rows(self) -> "Csr":
        import numpy as np  # Here, since listing manifests needs neither NumPy's nor SciPy's import time.

        from svmcore.base.arrays import checked_csr

        indptr, indices = np.array(self.indptr, dtype=np.int64), np.array(self.indices, dtype=np.int64)
        return checked_csr(indptr, indices, np.array(self.values, dtype=np.float64), self.column_count)


class RecordRows(Record):
    """Raw named fields, by column. They test the feature pipeline too."""

    kind: Literal["records"] = "records"
    row_count: int = Field(ge=1, le=MAX_ROWS)
    columns: dict[str, tuple[float | str | None, ...]]

    @model_validator(mode="after")
    def _columns_are_whole(self) -> Self:
        if any(len(cells) != self.row_count for cells in self.columns.values()):
            raise ValueError("every column has a cell for each row")
        return self

    def rows(self) -> "Table":
        from svmcore.rows.table import Table

        return Table(self.columns, self.row_count)


class SelfTest(Record):
    inputs: SparseRows | RecordRows = Field(discriminator="kind")
    scores: tuple[tuple[float, ...], ...]
    """By row, then machine."""
    magnitudes: tuple[tuple[float, ...], ...]
    """sum |alpha K| + |b| of each score: the scale of its rounding error."""

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if list(map(len, self.scores)) != list(map(len, self.magnitudes)):
            raise ValueError("every score has one magnitude")
        return self

    @classmethod
    def of(cls, model: "Model") -> Self:
        from svmcore.rows.table import Table

        with _overflow_unannounced():
            rows = model.probe_rows()
        inputs: SparseRows | RecordRows
        if isinstance(rows, Table):
            columns = {name: tuple(cells) for name, cells in rows.columns.items()}
            inputs = RecordRows(row_count=rows.row_count, columns=columns)
        else:
            indptr, indices, values = rows.indptr.tolist(), rows.indices.tolist(), rows.data.tolist()
            inputs = SparseRows(column_count=rows.shape[1], indptr=indptr, indices=indices, values=values)
        with _overflow_unannounced():
            scores, magnitudes = model.scores(rows).tolist(), model.score_magnitudes(rows).tolist()
        return cls(inputs=inputs, scores=scores, magnitudes=magnitudes)

    def check(self, model: "Model") -> None:
        """Raise DamagedModelError unless `model` gives the recorded scores."""
        with _overflow_unannounced():
            scores = model.scores(self.inputs.rows()).tolist()
        if list(map(len, scores)) != list(map(len, self.scores)):
            raise DamagedModelError("the self-test has the wrong number of scores")
        tolerance = TOLERANCE if model.encoder is None else ENCODER_TOLERANCE
        for row, columns in enumerate(zip(scores, self.scores, self.magnitudes, strict=True)):
            for score, recorded, magnitude in zip(*columns, strict=True):
                if not abs(score - recorded) <= tolerance * max(1.0, magnitude):  # NaN fails this too.
                    raise DamagedModelError(
                        f"row {row} of the self-test scores {score!r}, but the trainer got {recorded!r}"
                    )


def _overflow_unannounced() -> AbstractContextManager[object]:
    """A score that overflows is refused, and NumPy's warning would add nothing to that."""
    import numpy as np

    return np.errstate(all="ignore")
