"""Another tool's model in one common form, and the one way from that to a `Model`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError
from scipy import sparse

from svmcore.answers.tasks import Task
from svmcore.base.arrays import Csr, FloatArray, IntArray, with_width
from svmcore.base.messages import listed
from svmcore.base.stored import matrix_arrays
from svmcore.compute.sparsity import compact
from svmcore.errors import DamagedModelError, InputError, InvalidFieldError, TooLargeError
from svmcore.features.kinds.numeric import NumericField
from svmcore.features.scaling import Scaling
from svmcore.features.schema import Schema
from svmcore.kernels.spec import SIMPLE_KERNELS, Kernel, Precomputed
from svmcore.model.model import Model
from svmcore.model.spec import (
    MAX_MODEL_FEATURES,
    Calibration,
    InputSpec,
    Intervals,
    Isotonic,
    ModelSpec,
    Origin,
    Sigmoid,
    StoredBounds,
    Voting,
)
from svmcore.model.voting import pairs
from svmcore.rows.labels import canonical_label, class_named, is_number
from svmcore.store.documents import first_fault

LIBSVM_VOTING = Voting(ties="first")


@dataclass(frozen=True, slots=True, kw_only=True)
class Foreign:
    """Machines in our sign, s = sum(coefficient K) + b. The fields are as in `ModelSpec` and `Model`."""

    origin: Origin
    task: Task = "regression"
    classes: tuple[str, ...] = ()
    kernel: Kernel
    vectors: Csr
    """As wide as the model."""
    coefficients: Csr
    biases: FloatArray
    voting: Voting = LIBSVM_VOTING
    zero_is_positive: bool = False
    calibration: tuple[Calibration, ...] = ()
    intervals: Intervals | None = None
    index_base: Literal[0, 1] = 1
    scaling: Scaling | None = None
    names: tuple[str, ...] = ()
    """Of the columns, if the source knew them."""
    scores_pairs: bool = False
    """Whether the source gives a score for each pair of classes, and not for each class."""

    @classmethod
    def linear(cls, origin: Origin, weights: FloatArray | Csr, biases: FloatArray) -> "Foreign":
        """From a row of weights for each machine."""
        return cls(
            origin=origin,
            kernel=kernel_of("linear"),
            vectors=sparse.csr_array(weights),
            coefficients=sparse.eye_array(weights.shape[0], format="csr"),
            biases=biases,
            voting=Voting(strategy="one-vs-rest", ties="first"),
        )

    def classifying(self, labels: tuple[str, ...], *, first_is_positive: bool = True) -> "Foreign":
        if len(labels) != 2:
            return replace(self, task="multiclass", classes=labels)
        return replace(self, task="binary", classes=labels[::-1] if first_is_positive else labels)

    def one_class(self) -> "Foreign":
        return replace(self, task="one-class", classes=("-1", "1"))

    def with_platt(self, a: Iterable[float], b: Iterable[float]) -> "Foreign":
        """With curves in Platt's form, 1 / (1 + exp(a s + b))."""
        curves = (Sigmoid(slope=-slope, intercept=-cut) for slope, cut in zip(a, b, strict=True))
        return replace(self, calibration=tuple(curves))

    def noting(self, note: str) -> "Foreign":
        return replace(self, origin=self.origin.model_copy(update={"notes": (*self.origin.notes, note)}))

    def widened(self, width: int) -> "Foreign":
        return replace(self, vectors=with_width(self.vectors, checked_width(width)))

    def with_positive(self, label: str | None) -> "Foreign":
        """A binary model whose scores rise towards `label`, or by default the greater of two numbers."""
        if self.task != "binary":
            if label is not None:
                raise InvalidFieldError("positive", f"this is a {self.task} model", "leave it out")
            return self
        if label is None:
            label = max(self.classes, key=float) if all(map(is_number, self.classes)) else self.classes[1]
        if (found := class_named(label, self.classes)) is None:
            raise InvalidFieldError("positive", f"got {label!r}", f"use one of {listed(self.classes)}")
        return self if found == self.classes[1] else self.reversed()

    def reversed(self) -> "Foreign":
        """The same binary model, with its classes the other way round."""
        return replace(
            self,
            origin=self.origin.model_copy(update={"threshold": 0.0 - self.origin.threshold}),
            classes=self.classes[::-1],
            coefficients=-self.coefficients,
            biases=0.0 - self.biases,
            zero_is_positive=not self.zero_is_positive,
            calibration=tuple(map(_mirrored, self.calibration)),
        )

    def model(self) -> Model:
        width, coefficients = checked_width(self.vectors.shape[1]), self.coefficients.copy()
        coefficients.eliminate_zeros()
        vectors = self.vectors if isinstance(self.kernel, Precomputed) else compact(self.vectors)
        arrays = matrix_arrays("support_vectors", vectors) | matrix_arrays("coefficients", coefficients)
        with carrying_over():
            spec = ModelSpec(
                task=self.task,
                classes=self.classes,
                voting=self.voting if self.task == "multiclass" else None,
                zero_is_positive=self.zero_is_positive,
                input=InputSpec(
                    feature_count=width,
                    index_base=self.index_base,
                    scale="imported" if self.scaling else "none",
                    table=self._schema(),
                ),
                kernel=self.kernel,
                biases=tuple(self.biases.tolist()),
                calibration=self.calibration,
                bounds=() if self.task == "regression" else (StoredBounds(yes_above=0.0, no_below=0.0),),
                intervals=self.intervals,
                origin=self.origin,
            )
            return Model(spec, arrays | (self.scaling.arrays() if self.scaling else {}))

    def _schema(self) -> Schema | None:
        """No field may be blank: the source refuses that, and its training rows are not here to fill it."""
        if not self.names or isinstance(self.kernel, Precomputed):
            return None
        typical = self.vectors.sum(axis=0) / max(self.vectors.shape[0], 1)
        if self.scaling:
            typical = self.scaling.origin + typical / self.scaling.factor
        values = zip(self.names, typical.tolist(), strict=True)
        return Schema(
            fields=tuple(NumericField(name=name, fill=fill, required=True) for name, fill in values)
        )


@contextmanager
def carrying_over() -> Iterator[None]:
    """Around the making of a model's parts. Each checks itself, so a number that overflows is refused."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ValidationError, DamagedModelError) as error:
        fault = first_fault(error) if isinstance(error, ValidationError) else error
        raise InputError(f"this model cannot be carried over: {fault}") from None


def checked_width(width: int) -> int:
    if width > MAX_MODEL_FEATURES:
        raise TooLargeError(f"{width:,} features; a model takes up to {MAX_MODEL_FEATURES:,}")
    return width


def unit_vectors(rows: IntArray, width: int) -> Csr:
    """A precomputed kernel's support vectors, from their places in the training data."""
    return sparse.csr_array((np.ones(rows.size), (np.arange(rows.size), rows)), shape=(rows.size, width))


def kernel_of(kind: str, **parameters: float) -> Kernel:
    """Parameters that the kind has no use for are passed over."""
    if kind == "precomputed":
        return Precomputed()
    cls = SIMPLE_KERNELS[kind]
    try:
        return cls.model_validate({name: parameters[name] for name in cls.model_fields if name != "kind"})
    except ValidationError as error:
        raise InputError(f"this {kind} kernel cannot be carried over: {first_fault(error)}") from None


def pair_coefficients(columns: FloatArray, counts: IntArray) -> Csr:
    """LIBSVM's `sv_coef`, as support vectors by k - 1, laid out as machines by support vectors.

    For the pair i < j, class i's vectors use column j - 1, and class j's use column i.
    """
    machine = np.zeros((counts.size, counts.size), np.int64)
    first, second = pairs(counts.size)
    machine[first, second] = machine[second, first] = np.arange(first.size)
    vectors, slots = columns.nonzero()
    own = np.repeat(np.arange(counts.size), counts)[vectors]
    entries = columns[vectors, slots], (machine[own, slots + (slots >= own)], vectors)
    return sparse.csr_array(entries, shape=(first.size, len(columns)))


def _mirrored(curve: Calibration) -> Calibration:
    if isinstance(curve, Sigmoid):
        return Sigmoid(slope=curve.slope, intercept=-curve.intercept)
    return Isotonic(
        scores=tuple(-score for score in reversed(curve.scores)),
        probabilities=tuple(1.0 - chance for chance in reversed(curve.probabilities)),
    )


def class_names(classes: Any) -> tuple[str, ...]:
    """Of an estimator's `classes_`. To scikit-learn each spelling is a class, so text stays as it is."""
    return tuple(one if isinstance(one, str) else canonical_label(str(one)) for one in classes.tolist())
