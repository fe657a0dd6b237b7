"""svm-scale's range file, in and out."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svmcore.base.arrays import FloatArray
from svmcore.errors import InvalidFieldError
from svmcore.features.scaling import Scaling
from svmcore.interop.foreign import Foreign
from svmcore.interop.model_text import ModelText
from svmcore.model.spec import Intervals


def with_range(found: Foreign, text: ModelText) -> Foreign:
    """`found`, taking rows as they were before svm-scale, and giving values in their first units."""
    if found.kernel.kind == "precomputed":
        raise InvalidFieldError("range", "a precomputed kernel's values are not scaled", "leave it out")
    section = text.take("the line 'x'").strip()
    if section == "y":
        if found.task != "regression":
            raise text.error(
                "the file scales the labels, but the model's are classes", "give its own range file"
            )
        found = _unscaled(found, _span(text, "the target's new ends"), _span(text, "the target's old ends"))
        section = text.take("the line 'x'").strip()
    if section != "x":
        raise text.error(f"expected 'x', but found {section[:40]!r}", "give the file that svm-scale -s wrote")
    lower, upper = _span(text, "the features' new ends")
    last, kept = 0, []
    for line in text:
        _, least, most = text.numbers(words := line.split(), 3, "index, min and max")
        if (index := int(text.wholes(words[:1], 1, "the index")[0])) <= last:
            raise text.error(f"index {index} is out of order: they rise from 1")
        last = index
        if least != most:  # svm-scale leaves a constant feature out.
            factor = (upper - lower) / (most - least)
            kept.append((index - found.index_base, least - lower / factor, factor))
    columns, origin, factors = np.array(kept).reshape(-1, 3).T
    if (lost := np.setdiff1d(found.vectors.indices[found.vectors.data != 0.0], columns)).size:
        problem = (
            f"the file ends with no range for feature {lost[0] + found.index_base}, which the model uses"
        )
        raise text.error(problem, "it is cut short or another model's, so give the one used in training")
    found = found.widened(max(found.vectors.shape[1], last + 1 - found.index_base))
    return replace(found, scaling=Scaling(found.vectors.shape[1], columns.astype(np.int64), origin, factors))


def range_lines(scaling: Scaling) -> Iterator[str]:
    """Features count from 1. With the ends 0 and 1, min is our origin, and zeros stay zeros where ours do."""
    yield from ("x", "0 1")
    for column in scaling.columns:
        origin = scaling.origin[column]
        yield f"{column + 1} {origin:.17g} {origin + 1.0 / scaling.factor[column]:.17g}"


def _span(text: ModelText, what: str) -> FloatArray:
    ends = text.numbers(text.take(what).split(), 2, what)
    if ends[0] >= ends[1]:
        raise text.error(f"{what}: the first must be below the second")
    return ends


def _unscaled(found: Foreign, new: FloatArray, old: FloatArray) -> Foreign:
    stretch, intervals = float((old[1] - old[0]) / (new[1] - new[0])), found.intervals
    if intervals:
        half_widths = (intervals.half_widths[0] * stretch,)
        intervals = Intervals(level=intervals.level, values=intervals.values, half_widths=half_widths)
    biases = (found.biases - new[0]) * stretch + old[0]
    return replace(found, coefficients=found.coefficients * stretch, biases=biases, intervals=intervals)
