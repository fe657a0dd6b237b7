"""A certified model's promised errors, beside those that it made on new rows."""

from dataclasses import dataclass
from operator import attrgetter

from svmcore.evaluation.classification import Evaluation, TopicMetrics
from svmcore.model.guarantee import Guarantee


@dataclass(frozen=True, slots=True, kw_only=True)
class Promise:
    """For the yes answers, or for the no answers."""

    max_error: float
    error: float | None
    """None if there were no such answers; for multilabel, over every topic's."""
    topics_above: tuple[str, ...]
    """Multilabel, where the promise is per topic: those whose own error is above `max_error`."""


def compare_promises(guarantee: Guarantee, result: Evaluation) -> dict[str, Promise]:
    """By side, `yes` or `no`, for the sides that have a target."""
    topics = {topic: of for topic, of in result.per_class.items() if isinstance(of, TopicMetrics)}
    promises = {}
    for side, target in (("yes", guarantee.max_error_yes), ("no", guarantee.max_error_no)):
        if target is not None and getattr(guarantee.certificates[0], side) is not None:
            error_of = attrgetter(f"error_when_{side}")
            above = tuple(topic for topic, of in topics.items() if (error_of(of) or 0.0) > target)
            promises[side] = Promise(max_error=target, error=error_of(result), topics_above=above)
    return promises
