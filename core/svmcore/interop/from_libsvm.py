"""Read a LIBSVM model file."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Csr, IntArray
from svmcore.interop.foreign import Foreign, checked_width, kernel_of, pair_coefficients, unit_vectors
from svmcore.interop.model_text import Header, ModelText
from svmcore.model.spec import Intervals, Isotonic, Origin

KEYS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label"),
    *("probA", "probB", "prob_density_marks", "nr_sv"),
)
KERNELS = {
    "linear": ("linear", ()),
    "polynomial": ("poly", ("degree", "gamma", "coef0")),
    "rbf": ("rbf", ("gamma",)),
    "sigmoid": ("sigmoid", ("gamma", "coef0")),
    "precomputed": ("precomputed", ()),
}
"""By LIBSVM's name: ours, and the parameters."""
_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
_INTERVAL_LEVEL = 0.9
_MARK_LEVELS = (0.001, *(step / 10 for step in range(1, 10)), 0.999)


def read_libsvm_model(text: ModelText, index_base: Literal[0, 1] | None) -> Foreign:
    header = Header(text, KEYS, "SV")
    svm_type = header.choice("svm_type", _TYPES)
    kind, parameters = KERNELS[header.choice("kernel_type", KERNELS)]
    with text.blaming(header.line("kernel_type")):
        kernel = kernel_of(kind, **{name: header.number(name) for name in parameters})
    labels, total = header.labels(classifies=svm_type.endswith("svc")), header.whole("total_sv")
    machines = math.comb(len(labels) or 2, 2)
    biases = 0.0 - header.numbers("rho", machines)
    counts = header.wholes("nr_sv", len(labels)) if labels else None
    if counts is not None and counts.sum() != total:
        raise header.error("nr_sv", f"these sum to {counts.sum():,}, but total_sv is {total:,}")

    columns, vectors, base, lines = text.support_vectors(
        total, max(len(labels) - 1, 1), 0 if kind == "precomputed" else index_base
    )
    if kind == "precomputed":
        vectors, base = _serials(text, vectors, lines), 1
    found = Foreign(
        origin=Origin(format="libsvm", kind=svm_type),
        kernel=kernel,
        vectors=vectors,
        coefficients=sparse.csr_array(columns.T) if counts is None else pair_coefficients(columns, counts),
        biases=biases,
        index_base=base,
    )
    if labels:
        if "probA" in header or "probB" in header:
            found = found.with_platt(header.numbers("probA", machines), header.numbers("probB", machines))
        return found.classifying(labels)
    if svm_type == "one_class":
        steps = (_density_steps(header),) if "prob_density_marks" in header else ()
        return replace(found.one_class(), calibration=steps)
    if "probA" not in header:
        return found
    if (scale := header.number("probA")) < 0.0:
        raise header.error("probA", "the scale of the errors is negative")
    half_width = -scale * math.log1p(-_INTERVAL_LEVEL)  # LIBSVM takes the errors for Laplace's.
    return replace(
        found, intervals=Intervals(level=_INTERVAL_LEVEL, values=(0.0,), half_widths=(half_width,))
    )


def _serials(text: ModelText, vectors: Csr, lines: IntArray) -> Csr:
    serials = vectors[:, :1].toarray()[:, 0]  # A list of columns would allocate for the whole width.
    if (wrong := (np.diff(vectors.indptr) != 1) | (serials < 1) | (serials % 1 != 0)).any():
        problem = "a precomputed kernel's support vector is 0:serial alone, counted from 1"
        raise text.error(problem, line=int(lines[wrong.argmax()]))
    width = checked_width(int(serials.max(initial=1)))
    return unit_vectors(serials.astype(np.int64) - 1, width)


def _density_steps(header: Header) -> Isotonic:
    """The chance of an inlier steps up at each mark. A step is a ramp one float wide."""
    marks = header.numbers("prob_density_marks", len(_MARK_LEVELS) - 1)
    if (np.diff(marks) < 0.0).any():
        raise header.error("prob_density_marks", "they must not fall")
    knots = np.unique([marks, np.nextafter(marks, -np.inf)])
    levels = np.take(_MARK_LEVELS, np.searchsorted(marks, knots, side="right"))
    return Isotonic(scores=knots.tolist(), probabilities=levels.tolist())
