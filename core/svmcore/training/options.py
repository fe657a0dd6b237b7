"""What a caller can ask of training. Importing this loads no Numba."""

import math
from dataclasses import dataclass
from typing import get_args

from svmcore.errors import InvalidFieldError
from svmcore.kernels.spec import MAX_DEGREE
from svmcore.model.decisions import Bounds
from svmcore.model.spec import ScaleKind

KERNEL_NAMES = ("linear", "poly", "rbf")


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainOptions:
    """Checked once, here. None means the default that the data decides."""

    kernel: str = "rbf"
    c: float = 1.0
    gamma: float | None = None
    sigma: float | None = None
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    scale: ScaleKind | None = None
    positive: str | None = None
    t: float = 0.0
    probabilities: bool = True
    folds: int = 5
    seed: int = 0
    threads: int | None = None
    cache_mib: int = 768

    def __post_init__(self) -> None:
        _one_of("kernel", self.kernel, KERNEL_NAMES)
        _one_of("scale", self.scale, get_args(ScaleKind))
        for field, value in {"C": self.c, "gamma": self.gamma, "sigma": self.sigma, "tol": self.tol}.items():
            if value is not None and not 0.0 < value < math.inf:  # NaN fails this too.
                raise InvalidFieldError(field, f"got {value}", "use a finite number above 0")
        if self.sigma is not None and (self.gamma is not None or self.kernel != "rbf"):
            raise InvalidFieldError("sigma", "it sets the RBF kernel's gamma", "give only one of the two")
        if self.sigma is not None and not 1e-100 < self.sigma < 1e100:
            raise InvalidFieldError("sigma", f"got {self.sigma}", "use a number from 1e-100 to 1e100")
        if not math.isfinite(self.coef0):
            raise InvalidFieldError("coef0", f"got {self.coef0}", "use a finite number")
        _within("degree", self.degree, 1, MAX_DEGREE)
        _within("folds", self.folds, 2, 100)
        _within("seed", self.seed, 0, 2**32 - 1)
        _within("threads", self.threads, 1, 1024)
        _within("cache_mib", self.cache_mib, 0, 2**24)
        Bounds.symmetric(self.t)


def _one_of(field: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InvalidFieldError(field, f"got {value!r}", f"use one of {', '.join(choices)}")


def _within(field: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise InvalidFieldError(field, f"got {value}", f"use a whole number from {least} to {most}")
