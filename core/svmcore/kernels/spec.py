"""Every kernel: its parameters, as the manifest holds them, and its `Form`, which the tiles compute."""

from enum import IntEnum
from typing import Annotated, ClassVar, Literal, NamedTuple, TypeAlias

from pydantic import Field

from svmcore.record import Record

MAX_DEGREE = 100


class Measure(IntEnum):
    """What is summed over the features of two rows."""

    DOT = 0
    SQUARED_DISTANCE = 1
    ABSOLUTE_DISTANCE = 2


class Link(IntEnum):
    """The function applied to the scaled measure."""

    IDENTITY = 0
    POWER = 1
    EXP = 2
    TANH = 3


class Form(NamedTuple):
    """K(x, z) = link(scale * measure(x, z) + offset); `degree` is the exponent of `Link.POWER`."""

    measure: Measure
    link: Link
    scale: float = 1.0
    offset: float = 0.0
    degree: int = 1


class Linear(Record):
    """x.z"""

    kind: Literal["linear"] = "linear"
    ignores_shift: ClassVar[bool] = True  # Moving the origin changes b alone.

    def form(self) -> Form:
        return Form(Measure.DOT, Link.IDENTITY)


class Polynomial(Record):
    """(gamma x.z + coef0)^degree"""

    kind: Literal["poly"] = "poly"
    gamma: float = Field(gt=0)
    degree: int = Field(default=3, ge=1, le=MAX_DEGREE)
    coef0: float = 0.0
    ignores_shift: ClassVar[bool] = False

    def form(self) -> Form:
        return Form(Measure.DOT, Link.POWER, self.gamma, self.coef0, self.degree)


class Rbf(Record):
    """exp(-gamma ||x - z||^2)"""

    kind: Literal["rbf"] = "rbf"
    gamma: float = Field(gt=0)
    ignores_shift: ClassVar[bool] = True

    def form(self) -> Form:
        return Form(Measure.SQUARED_DISTANCE, Link.EXP, -self.gamma)


Kernel: TypeAlias = Annotated[Linear | Polynomial | Rbf, Field(discriminator="kind")]
