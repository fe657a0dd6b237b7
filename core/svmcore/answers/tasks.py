"""What a model can be asked to do, and the traits that several tasks share."""

from typing import Literal, TypeAlias

Task: TypeAlias = Literal["binary", "multiclass", "multilabel", "regression", "one-class"]

HAS_POSITIVE_LABEL: frozenset[Task] = frozenset({"binary", "one-class"})
"""One machine, the sign of whose score picks one of two labels."""
ANSWERS_NO: frozenset[Task] = HAS_POSITIVE_LABEL | {"multilabel"}
"""A low score is a no. A multiclass model only says yes to its winner, or that it does not know."""
LEARNS_CLASSES: frozenset[Task] = frozenset({"binary", "multiclass", "multilabel"})
"""Its training rows are labelled with classes or topics."""
