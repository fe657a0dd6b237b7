"""What the scikit-learn estimators share: checks, the fit on the exact solver, and publishing."""

import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from svmcore import api
from svmcore.answers.decisions import Bounds
from svmcore.base.arrays import Array, FloatArray, IntArray, Rows, checked_rows
from svmcore.base.stored import matrix_arrays
from svmcore.compute.sparsity import compact
from svmcore.compute.workers import Workers, available_cpus
from svmcore.errors import InvalidFieldError
from svmcore.features.kinds.numeric import NumericField
from svmcore.features.schema import MAX_FIELDS, Schema
from svmcore.interop.foreign import kernel_of
from svmcore.kernels.spec import Kernel, Linear, Measure, Precomputed
from svmcore.model.model import Model
from svmcore.model.spec import InputSpec, ModelSpec, StoredBounds, Voting
from svmcore.rows.weights import checked_weights
from svmcore.training.examples import Examples
from svmcore.training.features.distances import RowSample
from svmcore.training.features.scaling import gamma_for
from svmcore.training.machines.fitter import Fitter
from svmcore.training.machines.problems import Setting
from svmcore.training.machines.solved import Machines
from svmcore.training.options import TrainOptions
from svmcore.training.targets import Targets

KernelChoice: TypeAlias = str | Callable[[Any, Any], Any]
_KERNELS = ("linear", "poly", "rbf", "laplacian", "exponential", "sigmoid", "precomputed")
_LEAST_THREADED_ROWS = 500


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSvm(BaseEstimator, ABC):  # type: ignore[misc]
    """The fields are the parameters. A subclass adds its own, and says what its targets are."""

    kernel: KernelChoice = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1
    dual_coef_: Any = field(init=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A row's weight multiplies its C, and a weight of 0 leaves it out."""
        self.__dict__.pop("model_", None)  # A fit that fails must not leave the last one in use.
        options = self._options()
        if callable(self.kernel):  # Its rows may be anything, such as strings.
            self._fitted_rows = X
            X = self.kernel(X, X)
            X = X.toarray() if sparse.issparse(X) else X
        X, y = self._validated(X, y)
        self.shape_fit_ = X.shape
        if callable(self.kernel):  # It was the kernel's matrix that had this width.
            self.shape_fit_ = getattr(self._fitted_rows, "shape", X.shape[:1])
            del self.n_features_in_
        rows, kernel = checked_rows(X), self._kernel(X)
        if isinstance(kernel, Precomputed) and rows.shape[0] != rows.shape[1]:
            raise InvalidFieldError("X", f"got the shape {rows.shape}", "a precomputed kernel is square")
        if sample_weight is not None and not np.asarray(sample_weight).any():
            raise InvalidFieldError("sample_weight", "every weight is zero", "give some rows a weight")
        targets, weights = self._targets(y, checked_weights(sample_weight, rows.shape[0]))
        kept = np.flatnonzero(weights)
        fitted = compact(rows if kept.size == weights.size else rows[kept])
        examples = Examples(rows=fitted, targets=targets.take(kept), weights=weights[kept], numbers=kept)
        setting, steps = Setting.of(options, targets.task), None if self.max_iter < 0 else self.max_iter or 1
        with Workers(fit_threads(kept.size)) as workers:
            fitter = Fitter(examples, fitted, kernel, options, workers)
            fitter.check(setting)
            machines = fitter.fit(setting, max_steps=steps)
            support = fitter.support(machines)
            spec = ModelSpec(
                task=targets.task,
                classes=targets.classes,
                voting=self._voting() if targets.task == "multiclass" else None,
                input=InputSpec(feature_count=rows.shape[1], scale="none", table=self._schema(rows)),
                kernel=kernel,
                biases=tuple(machines.biases.tolist()),
                bounds=() if targets.task == "regression" else (StoredBounds.of(Bounds()),),
            )
            spec = self._with_probabilities(spec, fitter, setting, machines, examples)
        arrays = matrix_arrays("support_vectors", support.vectors)
        arrays |= matrix_arrays("coefficients", support.coefficients)
        self.model_ = Model(spec, arrays)
        self.fit_status_, self._sparse = int(not machines.converged), sparse.issparse(X)
        order = self._describe(examples.targets.values[support.rows], machines)
        self.support_ = kept[support.rows[order]].astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if isinstance(kernel, Precomputed) else X[self.support_]
        if self._sparse:
            self.dual_coef_ = type(X)(self.dual_coef_)
        if not machines.converged:
            message = f"the solver stopped early (max_iter={self.max_iter}); scale the features, or lower C"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def coef_(self) -> Any:
        """The weights of each machine, for the linear kernel only."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available with the linear kernel")
        check_is_fitted(self)
        weights = sparse.csr_array(self.model_.coefficients @ self.model_.support_vectors)
        return type(self.support_vectors_)(weights) if self._sparse else weights.toarray()

    def publish(self, name: str, repo: api.Repo = None, *, force: bool = False) -> int:
        """Add the fitted model as the next version of `name`, as `svmcore.publish` does."""
        check_is_fitted(self)
        if callable(self.kernel):
            raise InvalidFieldError("kernel", "a stored model holds no code", "use a named kernel")
        return api.publish(self.model_, name, repo, force=force)

    @abstractmethod
    def _targets(self, y: Any, weights: FloatArray) -> tuple[Targets, FloatArray]:
        """The targets of all the rows, and the weights that the solver gets."""

    def _voting(self) -> Voting | None:
        return None

    def _with_probabilities(
        self, spec: ModelSpec, fitter: Fitter, setting: Setting, machines: Machines, examples: Examples
    ) -> ModelSpec:
        return spec

    def _describe(self, values: Array, machines: Machines) -> IntArray:
        """Set the attributes of the solution. Returns the order in which they list the support vectors."""
        self.dual_coef_ = self.model_.coefficients.toarray()
        self.intercept_ = machines.biases.copy()
        self.n_support_ = np.array([values.size], np.int32)
        self.n_iter_: Any = machines.solutions[0].steps
        return np.arange(values.size)

    def _validated(self, X: Any, y: Any) -> tuple[Any, Any]:
        if _need_no_conversion(X, y):  # scikit-learn's checks take longer than a small fit.
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            return X, y
        form = {"accept_sparse": self.kernel != "precomputed" and "csr", "dtype": np.float64, "order": "C"}
        if not self.__sklearn_tags__().target_tags.required:
            return validate_data(self, X, **form), None
        X, y = validate_data(self, X, y, **form)
        return X, y

    def _rows(self, X: Any) -> Any:
        """`X` as `model_` takes it."""
        check_is_fitted(self)
        if not callable(self.kernel):
            return validate_data(self, X, accept_sparse="csr", dtype=np.float64, order="C", reset=False)
        values = self.kernel(X, self._fitted_rows)
        return values.toarray() if sparse.issparse(values) else values

    def _scores(self, X: Any) -> FloatArray:
        rows = self._rows(X)
        return self.model_.scores(rows)

    def _options(self) -> TrainOptions:
        given = {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}
        for name in ("C", "nu", "epsilon", "tol", "coef0", "cache_size", "degree", "max_iter"):
            kind, wanted = (Integral, "whole number") if name in ("degree", "max_iter") else (Real, "number")
            if not isinstance(given.get(name, 0), kind):
                raise InvalidFieldError(name, f"got {given[name]!r}", f"use a {wanted}")
        if not callable(self.kernel) and self.kernel not in _KERNELS:
            raise InvalidFieldError(
                "kernel", f"got {self.kernel!r}", f"use {', '.join(_KERNELS)} or a function"
            )
        if not isinstance(self.gamma, Real) and self.gamma not in ("scale", "auto"):
            raise InvalidFieldError("gamma", f"got {self.gamma!r}", "use scale, auto or a number above 0")
        if not 0 < self.cache_size < 2**24:
            raise InvalidFieldError("cache_size", f"got {self.cache_size}", "use a size in MiB, above 0")
        kernel = "precomputed" if callable(self.kernel) else self.kernel
        given = {name: float(value) for name, value in given.items() if isinstance(value, Real)}
        return TrainOptions(
            kernel=kernel,
            c=given.get("C"),
            nu=given.get("nu"),
            epsilon=given.get("epsilon"),
            gamma=given.get("gamma") if kernel not in ("linear", "precomputed") else None,
            degree=int(self.degree) if kernel == "poly" else None,
            coef0=self.coef0 if kernel in ("poly", "sigmoid") else None,
            tol=given["tol"],
            cache_mib=math.ceil(self.cache_size),
            solver="exact",
            scale="none",
        )

    def _kernel(self, X: Any) -> Kernel:
        if callable(self.kernel) or self.kernel == "precomputed":
            return Precomputed()
        if self.kernel == "linear":
            return Linear()
        if self.gamma == "scale" and self.kernel == "exponential":
            sample = RowSample.of(checked_rows(X), np.ones(X.shape[0]))
            gamma = gamma_for(2.0 * sample.mean_distance(Measure.DISTANCE))
        elif self.gamma == "scale":
            variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
            gamma = float(1.0 / (X.shape[1] * variance)) if variance > 0 else 1.0
        else:
            gamma = 1.0 / X.shape[1] if self.gamma == "auto" else float(self.gamma)
        if not 0.0 < gamma < math.inf:
            raise InvalidFieldError("X", "its variance is beyond float64", "scale the features")
        return kernel_of(self.kernel, gamma=gamma, degree=int(self.degree), coef0=float(self.coef0))

    def _schema(self, rows: Rows) -> Schema | None:
        """A frame's column names become the fields of the served model."""
        names = getattr(self, "feature_names_in_", ())
        if not 0 < len(names) <= MAX_FIELDS or self.kernel == "precomputed":
            return None
        medians = [0.0] * len(names) if sparse.issparse(rows) else np.median(rows, axis=0).tolist()
        return Schema(
            fields=tuple(
                NumericField(name=name, fill=fill) for name, fill in zip(names, medians, strict=True)
            )
        )


def _need_no_conversion(X: Any, y: Any) -> bool:
    if type(X) is not np.ndarray or type(y) is not np.ndarray or X.dtype != np.float64:
        return False
    shaped = X.ndim == 2 and X.size > 0 and X.flags.c_contiguous and y.shape == X.shape[:1]
    return bool(shaped and y.dtype.kind in "biuf" and np.isfinite(X).all() and np.isfinite(y).all())


def fit_threads(row_count: int) -> int:
    """Under `n_jobs`, joblib tells each worker its share of the cores through OMP_NUM_THREADS."""
    if row_count < _LEAST_THREADED_ROWS:
        return 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(share), available_cpus())) if share.isdecimal() else available_cpus()
