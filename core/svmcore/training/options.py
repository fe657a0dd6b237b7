"""What a caller can ask of training. Importing this loads no Numba."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from svmcore.answers.decisions import Bounds
from svmcore.errors import InvalidFieldError
from svmcore.features.schema import DateOrder
from svmcore.kernels.spec import MAX_DEGREE, Kernel, Linear, Precomputed, Rbf, leaves
from svmcore.kernels.text import Context, gamma_of, parse_kernel
from svmcore.model.spec import Policy, ScaleKind

TASKS = ("classify", "multilabel", "regress", "one-class")


@dataclass(frozen=True, slots=True, kw_only=True)
class AnswerOptions:
    """How scores become decisions, probabilities and intervals. Checked once, here."""

    t: float | None = None
    max_error: float | None = None
    """Shorthand for both of the next two."""
    max_error_yes: float | None = None
    max_error_no: float | None = None
    confidence: float | None = None
    """The default is 0.95."""
    probabilities: bool = True
    """False also skips the folds, unless certified bounds need them; a regression then has no intervals."""
    calibration: str = "auto"
    interval_level: float | None = None
    """The default is 0.9."""
    unfamiliar: Policy | None = None
    """The default is flag, or abstain with certified bounds."""
    seed: int = 0

    def __post_init__(self) -> None:
        _one_of("unfamiliar", self.unfamiliar, get_args(Policy))
        _one_of("calibration", self.calibration, ("auto", "sigmoid", "isotonic"))
        for field in ("max_error", "max_error_yes", "max_error_no", "confidence", "interval_level"):
            if (share := getattr(self, field)) is not None and not 0.0 < share < 1.0:
                raise InvalidFieldError(
                    field, f"got {share}", "use a share between 0 and 1, such as 0.05 for 5%"
                )
        _within("seed", self.seed, 0, 2**32 - 1)
        if self.t is not None:
            Bounds.symmetric(self.t)
            if self.certifies:
                raise InvalidFieldError(
                    "t", "a maximum error sets the bounds too", "give only one of the two"
                )

    @property
    def unfamiliar_policy(self) -> Policy | None:
        return self.unfamiliar or ("abstain" if self.certifies else None)

    @property
    def certifies(self) -> bool:
        return (self.max_error, self.max_error_yes, self.max_error_no) != (None, None, None)


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainOptions(AnswerOptions):
    """None means the default, which the data or a search may decide."""

    task: str | None = None
    positive: str | None = None
    index_base: Literal[0, 1] = 1
    """The number that users give the first column."""
    numeric: tuple[str, ...] = ()
    """This and the next three name a table's columns whose kind is not to be inferred."""
    categorical: tuple[str, ...] = ()
    date: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()
    """Marks for a missing value, beside the usual ones."""
    target: str | None = None
    """This and `file_columns` are only recorded, for reading later files."""
    file_columns: tuple[str, ...] = ()
    kernel: str = "rbf"
    c: float | None = None
    """The default is 1; infinity is the hard margin."""
    gamma: float | None = None
    gamma_factor: float = 1.0
    """Multiplies every gamma that is left to its default."""
    sigma: float | None = None
    degree: int | None = None
    coef0: float | None = None
    epsilon: float | None = None
    nu: float | None = None
    class_weight: Mapping[str, float] | Literal["balanced"] | None = None
    solver: str = "auto"
    tol: float = 1e-3
    scale: ScaleKind | None = None
    tune: bool = False
    grid: Mapping[str, Sequence[float]] | None = None
    metric: str | None = None
    tune_seconds: float | None = None
    tune_thresholds: bool | None = None
    """Multilabel: move each topic's b to its best F1. The default is to do so when tuning."""
    folds: int = 5
    threads: int | None = None
    cache_mib: int = 768
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers take the search, the pairs and the topics."""

    def __post_init__(self) -> None:
        AnswerOptions.__post_init__(self)
        _one_of("date_order", self.date_order, get_args(DateOrder))
        _one_of("task", self.task, TASKS)
        _one_of("solver", self.solver, ("auto", "exact", "linear"))
        _one_of("scale", self.scale, get_args(ScaleKind))
        _positive("C", None if self.c == math.inf else self.c)
        for field in ("gamma", "gamma_factor", "sigma", "tol", "tune_seconds"):
            _positive(field, getattr(self, field))
        if self.epsilon != 0.0:
            _positive("epsilon", self.epsilon)
        if self.coef0 is not None and not math.isfinite(self.coef0):
            raise InvalidFieldError("coef0", f"got {self.coef0}", "use a finite number")
        if self.nu is not None and not 0.0 < self.nu <= 1.0:
            raise InvalidFieldError("nu", f"got {self.nu}", "use a number above 0, up to 1")
        if isinstance(self.class_weight, str):
            _one_of("class_weight", self.class_weight, ("balanced",))
        else:
            for cost in (self.class_weight or {}).values():
                _positive("class_weight", cost)
        _within("degree", self.degree, 1, MAX_DEGREE)
        _within("folds", self.folds, 2, 100)
        _within("threads", self.threads, 1, 1024)
        _within("cache_mib", self.cache_mib, 0, 2**24)
        self._check_combinations()

    def kernel_parameters(self) -> dict[str, float]:
        """Those that were given, for every kernel that does not state its own."""
        gamma = self.gamma if self.sigma is None else gamma_of(self.sigma)
        given = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        return {name: value for name, value in given.items() if value is not None}

    def kernel_shape(self) -> Kernel:
        """The kernel's structure, with stand-ins for the gammas and columns that depend on the data."""
        context = Context(
            given=self.kernel_parameters(), default_gamma=lambda _: 1.0, locate=lambda *_: ((0, 1),)
        )
        return parse_kernel(self.kernel, context)

    def _check_combinations(self) -> None:
        kernel = self.kernel_shape()
        if self.sigma is not None and (self.gamma is not None or not isinstance(kernel, Rbf)):
            raise InvalidFieldError(
                "sigma", "it is another way to give the rbf kernel's gamma", "give gamma alone"
            )
        if isinstance(kernel, Precomputed) and self.scale not in (None, "none"):
            raise InvalidFieldError("scale", "precomputed kernel values cannot be scaled", "leave it out")
        if self.task == "one-class" and any(leaf.definite == "conditionally" for leaf in leaves(kernel)):
            raise InvalidFieldError("kernel", "stump is not valid for one-class", "use laplacian")
        if self.nu is not None and self.epsilon is not None:
            raise InvalidFieldError("epsilon", "with nu, the fit finds it", "give only one of the two")
        if self.solver == "linear" and not self.suits_linear_solver:
            problem = "the linear solver takes the linear kernel and a finite C, and no nu or one-class"
            raise InvalidFieldError("solver", problem, "use auto or exact")
        for field in ("grid", "metric", "tune_seconds"):
            if getattr(self, field) is not None and not self.tune:
                raise InvalidFieldError(field, "it belongs to a search", "add tune, or leave it out")

    @property
    def suits_linear_solver(self) -> bool:
        plain = self.nu is None and self.c != math.inf and self.task != "one-class"
        return plain and isinstance(self.kernel_shape(), Linear)


def _one_of(field: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InvalidFieldError(field, f"got {value!r}", f"use one of {', '.join(choices)}")


def _positive(field: str, value: float | None) -> None:
    if value is not None and not 0.0 < value < 1e100:  # NaN fails this too.
        raise InvalidFieldError(field, f"got {value}", "use a finite number above 0")


def _within(field: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise InvalidFieldError(field, f"got {value}", f"use a whole number from {least} to {most}")
