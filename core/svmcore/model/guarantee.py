"""What certified bounds promise, and the counts behind it. Importing this loads no Numba."""

from pydantic import Field

from svmcore.base.record import Record


class Side(Record):
    """The yes or the no answers, on the test rows."""

    certified: bool
    """False if the side has no target, or if its target is out of reach and so it never answers."""
    answered: int = Field(ge=0)
    wrong: int = Field(ge=0)
    rows_needed: int | None = Field(default=None, ge=1)
    """For a target out of reach: about how many test rows would reach it. None if more would not help."""


class ClassOutcome(Record):
    """What became of one true class's test rows."""

    label: str
    """For a topic, `absent` or `present`."""
    rows: int = Field(ge=0)
    missed: int = Field(ge=0)
    """Given a wrong answer."""
    unanswered: int = Field(ge=0)


class Certificate(Record):
    """The test of one pair of bounds."""

    topic: str | None = None
    yes: Side
    no: Side | None
    """None for multiclass, which never answers no."""
    classes: tuple[ClassOutcome, ...]
    coverage: float = Field(ge=0, le=1)
    """The share of the test rows that got an answer."""
    baseline_accuracy: float = Field(ge=0, le=1)
    """What always answering the commonest class would score."""


class Guarantee(Record):
    """With this confidence, on rows like the test rows, each side's error is within its target.

    The confidence covers both sides of a certificate together, and each certificate alone.
    """

    confidence: float = Field(gt=0, lt=1)
    max_error_yes: float | None = Field(gt=0, lt=1)
    """None: that side has no target, so its bound stays at 0 and carries no guarantee."""
    max_error_no: float | None = Field(gt=0, lt=1)
    rows: int = Field(ge=0)
    """The test rows: neither the machines nor the choice of candidate bounds saw them."""
    faultless_answers_yes: int | None = Field(ge=1)
    """The fewest answers, all right, that can certify the target."""
    faultless_answers_no: int | None = Field(ge=1)
    certificates: tuple[Certificate, ...] = Field(min_length=1)
    """One; for multilabel, one per topic."""
