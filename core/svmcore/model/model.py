"""A trained model: raw rows in, answers out. Offline prediction and the server both call `Model.predict`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.arrays import Array, Csr, FloatArray, Rows, checked_rows
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.features.scaling import Scaling
from svmcore.model.decisions import Override, decide
from svmcore.model.prediction import Prediction
from svmcore.model.probabilities import probability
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
        self.cost_per_row = self._scorer.cost_per_row
        """Roughly the multiply-adds that one row takes."""
        filled = self.support_vectors.size // max(self.support_vector_count, 1)
        self._chunk_rows = max(1, _CHUNK_CELLS // max(4 * filled, min(width, 2048), self._biases.size))
        self._classes = np.array(spec.classes, dtype=object)
        self._bounds = spec.bounds[0].bounds()

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.spec, dict(self.arrays))

    def predict(self, rows: Any, override: Override | None = None) -> Prediction:
        """Answer raw rows: a dense matrix of the training width, or a sparse one of any width."""
        scores = self.scores(rows)[:, 0]
        bounds = self._bounds if override is None else override.apply(self._bounds)
        return Prediction(
            labels=self._classes[(scores >= 0.0).view(np.uint8)],
            decisions=decide(scores, bounds),
            scores=scores,
            probabilities=probability(self.spec.calibration[0], scores) if self.spec.calibration else None,
            positive_label=self.spec.positive_label,
            bounds=bounds,
        )

    def scores(self, rows: Any) -> FloatArray:
        """Each machine's score: (rows, machines)."""
        rows, step = self._checked(rows), self._chunk_rows
        if rows.shape[0] <= step:
            scores = self._scorer.scores(self._scaled(rows))
        else:
            starts = range(0, rows.shape[0], step)
            scores = np.vstack([self._scorer.scores(self._scaled(rows[at : at + step])) for at in starts])
        if not (finite := np.isfinite(scores)).all():
            row = int(finite.all(axis=1).argmin())
            raise InvalidRowError(
                row, "values", "the score overflows", "send values like the training data's"
            )
        return scores

    def score_magnitudes(self, rows: Any) -> FloatArray:
        """sum |alpha K| + |b|, to which a score's rounding error is relative. For a few rows at a time."""
        values = self._scorer.kernel_values(self._scaled(self._checked(rows)))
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
