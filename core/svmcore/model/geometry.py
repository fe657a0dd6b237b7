"""What training measured of its rows in feature space."""

from pydantic import Field

from svmcore.base.record import Record


class MercerCheck(Record):
    """The extreme eigenvalues of the Gram matrix of a sample. A pass is evidence; a failure is proof."""

    rows: int = Field(ge=1)
    centred: bool
    """Whether the matrix was centred first, as it is for the stump kernel."""
    smallest_eigenvalue: float
    largest_eigenvalue: float
    passed: bool
    """Whether no eigenvalue is further below 0 than rounding explains."""


class Geometry(Record):
    mercer: MercerCheck
    radius: float | None = Field(ge=0)
    """Of the smallest sphere around the rows; None for an indefinite kernel, which has no feature space."""
    radius_rows: int = Field(ge=1)
    """How many rows the sphere was fitted to: all, or the outermost and a sample of the rest."""
