"""A few raw rows with the trainer's scores. Checksums vouch for the bytes; this, for the code."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from svmcore.base.record import Record
from svmcore.errors import DamagedModelError

if TYPE_CHECKING:
    from svmcore.base.arrays import Csr, Rows
    from svmcore.model.model import Model
    from svmcore.rows.table import Table

TOLERANCE = 1e-9
"""How far two computations of a score may differ, relative to max(1, sum |alpha K| + |b|)."""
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
    embeddings: dict[str, tuple[tuple[float, ...], ...]] = Field(default_factory=dict)
    """By field, then row. They differ a little between processors, so the scores are tested from these."""

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if list(map(len, self.scores)) != list(map(len, self.magnitudes)):
            raise ValueError("every score has one magnitude")
        return self

    @classmethod
    def of(cls, model: "Model") -> Self:
        import numpy as np

        from svmcore.rows.table import Table

        with _overflow_unannounced():
            rows: Any = model.embedded(model.probe_rows())
        inputs: SparseRows | RecordRows
        if isinstance(rows, Table):
            columns = {name: tuple(cells) for name, cells in rows.columns.items()}
            inputs = RecordRows(row_count=rows.row_count, columns=columns)
        else:
            indptr, indices, values = rows.indptr.tolist(), rows.indices.tolist(), rows.data.tolist()
            inputs = SparseRows(column_count=rows.shape[1], indptr=indptr, indices=indices, values=values)
        with _overflow_unannounced():
            scores, sizes = model.scores(rows).tolist(), model.score_magnitudes(rows)
        # Many digits would only be slow to write and to read. Rounding down can only make the test stricter.
        magnitudes = np.where(sizes < 1e9, np.floor(100.0 * sizes.clip(max=1e9)) / 100.0, sizes).tolist()
        vectors = rows.embeddings.vectors if isinstance(rows, Table) and rows.embeddings else {}
        embeddings = {name: own.tolist() for name, own in vectors.items()}
        return cls(inputs=inputs, scores=scores, magnitudes=magnitudes, embeddings=embeddings)

    def check(self, model: "Model") -> None:
        """Raise DamagedModelError unless `model` gives the recorded scores."""
        with _overflow_unannounced():
            scores = model.scores(self._rows_for(model)).tolist()
        if list(map(len, scores)) != list(map(len, self.scores)):
            raise DamagedModelError("the self-test has the wrong number of scores")
        for row, columns in enumerate(zip(scores, self.scores, self.magnitudes, strict=True)):
            for score, recorded, magnitude in zip(*columns, strict=True):
                if not abs(score - recorded) <= TOLERANCE * max(1.0, magnitude):  # NaN fails this too.
                    raise DamagedModelError(
                        f"row {row} of the self-test scores {score!r}, but the trainer got {recorded!r}"
                    )

    def _rows_for(self, model: "Model") -> "Table | Rows":
        """With the recorded embeddings, once the encoder is seen to give them."""
        import numpy as np

        from svmcore.features.sentences import agree
        from svmcore.rows.table import Table

        rows = model.embedded(model.checked(self.inputs.rows())) if model.encoder else self.inputs.rows()
        if not isinstance(rows, Table) or rows.embeddings is None:
            return rows
        recorded = {}
        for name, vectors in rows.embeddings.vectors.items():
            if [len(one) for one in self.embeddings.get(name, ())] != [len(one) for one in vectors]:
                raise DamagedModelError(f"the self-test lacks the embeddings of {name!r}")
            recorded[name] = np.array(self.embeddings[name])
            if not agree(vectors, recorded[name]):
                off = np.abs(vectors - recorded[name]).max()
                raise DamagedModelError(f"the self-test's embeddings are {off:.2g} off the trainer's")
        return replace(rows, embeddings=replace(rows.embeddings, vectors=recorded))


def _overflow_unannounced() -> AbstractContextManager[object]:
    """A score that overflows is refused, and NumPy's warning would add nothing to that."""
    import numpy as np

    return np.errstate(all="ignore")
