"""A trained model: raw rows in, answers out. Offline prediction and the server both call `Model.predict`."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.arrays import Array, Csr, FloatArray, Rows, checked_rows
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.features.scaling import Scaling
from svmcore.model.answerer import Answerer
from svmcore.model.decisions import Override
from svmcore.model.prediction import Prediction
from svmcore.model.scoring import make_scorer
from svmcore.model.spec import ModelSpec
from svmcore.stored import read_matrix

_CHUNK_CELLS = 2**20  # Scaling and layout can fill sparse rows, so a batch goes through in pieces.
_PROBE_COUNT = 4


class Model:
    """Immutable and safe to share between threads. Construction checks the arrays against the spec."""

    def __init__(self, spec: ModelSpec, arrays: Mapping[str, Array]) -> None:
        self.spec, self.arrays = spec, MappingProxyType(dict(arrays))
        width = spec.input.feature_count
        scaled = spec.input.scale != "none" or "scale.columns" in arrays
        self.scaling = Scaling.from_arrays(arrays, width) if scaled else None
        self.support_vectors: Rows = read_matrix(arrays, "support_vectors", None, width)
        """After scaling."""
        self.support_vector_count: int = self.support_vectors.shape[0]
        self.coefficients: Csr = sparse.csr_array(
            read_matrix(arrays, "coefficients", len(spec.biases), self.support_vector_count)
        )
        """alpha y, as machines by support vectors."""
        self._biases = np.array(spec.biases)
        self._scorer = make_scorer(spec.kernel, self.support_vectors, self.coefficients, self._biases)
        self.cost_per_row = self._scorer.cost_per_row + 200 * len(spec.biases)
        if spec.task == "multiclass" and spec.calibration:
            self.cost_per_row += 2 * len(spec.classes) ** 3
        """Roughly the multiply-adds that one row takes."""
        filled = self.support_vectors.size // max(self.support_vector_count, 1)
        self._chunk_rows = max(1, _CHUNK_CELLS // max(4 * filled, min(width, 2048), self._biases.size))
        self._answerer = Answerer(spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.spec, dict(self.arrays))

    def predict(self, rows: Any, override: Override | None = None) -> Prediction:
        """Answer raw rows: a dense matrix of the training width, or a sparse one of any width."""
        return Prediction.concatenate(
            [self._answerer.answer(scores, override) for scores in self.score_chunks(rows)]
        )

    def scores(self, rows: Any) -> FloatArray:
        """Each machine's score: (rows, machines)."""
        return np.concatenate(list(self.score_chunks(rows)))

    def score_chunks(self, rows: Any) -> Iterator[FloatArray]:
        """`scores`, for consecutive pieces of `rows` that take little memory."""
        rows, step = self._checked(rows), self._chunk_rows
        for at in range(0, rows.shape[0], step):
            scores = self._scorer.scores(
                self._scaled(rows if rows.shape[0] <= step else rows[at : at + step])
            )
            if not (finite := np.isfinite(scores)).all():
                row = at + int(finite.all(axis=1).argmin())
                raise InvalidRowError(
                    row, "values", "the score overflows", "send values like the training data's"
                )
            yield scores

    def features(self, rows: Any) -> Rows:
        """Raw rows as the kernel sees them."""
        return self._scaled(self._checked(rows))

    def kernel_values(self, rows: Any) -> FloatArray:
        """K(support vector, row), as rows by support vectors. For a few rows at a time."""
        return self._scorer.kernel_values(self.features(rows))

    def score_magnitudes(self, rows: Any) -> FloatArray:
        """sum |alpha K| + |b|, to which a score's rounding error is relative. For a few rows at a time."""
        values = self.kernel_values(rows)
        return np.asarray((abs(self.coefficients) @ np.abs(values).T).T + np.abs(self._biases))

    def probe_rows(self) -> Csr:
        """Raw rows that exercise the model: a few support vectors, and a row of zeros."""
        count = self.support_vector_count
        some = sparse.csr_array(self.support_vectors[:: max(1, -(-count // _PROBE_COUNT))])
        raw = some if self.scaling is None else self.scaling.invert(some)
        return sparse.csr_array(sparse.vstack([raw, sparse.csr_array((1, raw.shape[1]))]))

    def _checked(self, rows: Any) -> Rows:
        checked, width = checked_rows(rows), self.spec.input.feature_count
        if isinstance(checked, np.ndarray) and checked.shape[1] != width:
            problem = f"got {checked.shape[1]} features per row"
            raise InvalidFieldError("column_count", problem, f"this model takes {width}")
        return checked

    def _scaled(self, rows: Rows) -> Rows:
        return rows if self.scaling is None else self.scaling.apply(rows)
