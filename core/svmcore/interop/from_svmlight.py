"""Read an SVMlight model file."""

import numpy as np
from scipy import sparse

from svmcore.errors import InvalidFieldError
from svmcore.interop.foreign import Foreign, kernel_of
from svmcore.interop.model_text import ModelText
from svmcore.model.spec import Origin

FIRST_WORD = "SVM-light"
_KERNELS = ("linear", "poly", "rbf", "sigmoid")


def read_svmlight_model(text: ModelText, task: str | None) -> Foreign:
    """task: `classify` or `regress`, which the file does not tell."""
    if not (version := text.take("its version").strip()).startswith(f"{FIRST_WORD} Version"):
        raise text.error(f"expected '{FIRST_WORD} Version ...', but found {version[:40]!r}")

    def number(what: str) -> float:
        return float(text.numbers(text.take(what).partition("#")[0].split(), 1, what)[0])

    def whole(what: str) -> int:
        return int(text.wholes(text.take(what).partition("#")[0].split(), 1, what)[0])

    if (code := whole("the kernel type")) >= len(_KERNELS):
        raise text.error(f"kernel type {code} is compiled into SVMlight", "train with -t 0, 1, 2 or 3")
    kind, kernel_line = _KERNELS[code], text.line
    degree, gamma, scale, constant = (number(f"kernel parameter -{flag}") for flag in "dgsr")
    with text.blaming(kernel_line):
        kernel = kernel_of(kind, degree=degree, gamma=gamma if kind == "rbf" else scale, coef0=constant)
    text.take("kernel parameter -u")
    width = whole("the highest feature index")
    whole("the number of training documents")
    if not (count := whole("the number of support vectors plus 1")):
        raise text.error("the number of support vectors plus 1 cannot be 0")
    threshold = number("the threshold b")
    columns, vectors, _, lines = text.support_vectors(count - 1, 1, 1)
    if (beyond := vectors.indices >= width).any():
        line = lines[np.searchsorted(vectors.indptr, beyond.argmax(), side="right") - 1]
        raise text.error(f"an index is past the header's highest, {width:,}", line=int(line))
    if task not in (None, "classify", "regress"):
        raise InvalidFieldError("task", f"got {task!r}", "use classify or regress")
    found = Foreign(
        origin=Origin(format="svmlight", kind=version.split()[-1][:20]),
        kernel=kernel,
        vectors=vectors,
        coefficients=sparse.csr_array(columns.T),
        biases=np.array([0.0 - threshold]),
    ).widened(max(width, 1))
    if task is None:
        found = found.noting(
            "SVMlight records no task, so this is taken to classify; if not, use --task regress"
        )
    return found if task == "regress" else found.classifying(("1", "-1"))
