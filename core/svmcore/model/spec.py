"""Everything about a model except its large arrays. The manifest holds it as JSON."""

import math
from typing import Literal, Self, TypeAlias

from pydantic import Field, model_validator

from svmcore.kernels.spec import Kernel
from svmcore.model.decisions import Bounds
from svmcore.record import Record

MAX_MODEL_FEATURES = 2**25

Task: TypeAlias = Literal["binary"]
ScaleKind: TypeAlias = Literal["none", "minmax", "unit", "standard", "maxabs"]


class InputSpec(Record):
    """What callers send."""

    feature_count: int = Field(ge=1, le=MAX_MODEL_FEATURES)
    index_base: Literal[0, 1] = 1
    """The index that a LIBSVM file gives to the first column."""
    scale: ScaleKind


class Sigmoid(Record):
    """P(positive) = 1 / (1 + exp(-(slope * score + intercept)))."""

    kind: Literal["sigmoid"] = "sigmoid"
    slope: float = Field(ge=0)
    intercept: float


class StoredBounds(Record):
    """`Bounds` in JSON, where null stands for an infinite bound."""

    yes_above: float | None = Field(ge=0)
    no_below: float | None = Field(le=0)

    @classmethod
    def of(cls, bounds: Bounds) -> Self:
        return cls(
            yes_above=bounds.yes_above if math.isfinite(bounds.yes_above) else None,
            no_below=bounds.no_below if math.isfinite(bounds.no_below) else None,
        )

    def bounds(self) -> Bounds:
        return Bounds(
            yes_above=math.inf if self.yes_above is None else self.yes_above,
            no_below=-math.inf if self.no_below is None else self.no_below,
        )


class TradeOff(Record):
    """What one value of t answers and gets wrong, on out-of-fold scores."""

    t: float
    coverage: float
    error_when_answered: float | None


class TrainingRecord(Record):
    """How the model was made."""

    rows: int
    class_rows: dict[str, int]
    c: float
    tol: float
    seed: int
    converged: bool
    objective: float | None
    """The dual's minimum, in LIBSVM's sign; only for a single machine."""
    fit_seconds: float
    """The final fit, without reading, compiling, tuning or calibration."""
    trade_offs: tuple[TradeOff, ...] = ()
    warnings: tuple[str, ...] = ()


class ModelSpec(Record):
    """A model is a set of machines, each with a bias, that share a kernel and support vectors."""

    task: Task
    classes: tuple[str, ...]
    """For a binary model: the negative label, then the positive one."""
    input: InputSpec
    kernel: Kernel
    biases: tuple[float, ...]
    """b of each machine."""
    calibration: tuple[Sigmoid, ...] = ()
    """One per machine, or none."""
    bounds: tuple[StoredBounds, ...]
    training: TrainingRecord | None = None

    @property
    def positive_label(self) -> str | None:
        return self.classes[1] if self.task == "binary" else None

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if len(set(self.classes)) != 2 or len(self.classes) != 2:
            raise ValueError("a binary model has two distinct classes")
        if len(self.biases) != 1 or len(self.bounds) != 1 or len(self.calibration) > 1:
            raise ValueError("a binary model has one bias, one pair of bounds and at most one calibration")
        return self
