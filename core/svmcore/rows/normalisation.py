"""Unicode's NFKC, in time that grows with the text's length and not with its square."""

import re
from unicodedata import combining, normalize

import numpy as np

_SHORT, _PIECE = 32, 2**13
# Every combining mark is in this class, once the two halfwidth sound marks are in their usual form.
_LONG_RUN = re.compile(rf"[^\x00-\u02ff\w]{{{_SHORT},}}")


def nfkc(text: str) -> str:
    """`unicodedata` orders a run of combining marks by insertion, so it gets long runs in order already."""
    if len(text) > _SHORT:
        text = _LONG_RUN.sub(_in_order, text.replace("\uff9e", "\u3099").replace("\uff9f", "\u309a"))
    return normalize("NFKC", text)


def nfkc_length(text: str) -> int:
    """Nearly that of `nfkc(text)`, which can be 18 times the text's, found without holding it."""
    return sum(len(nfkc(text[at : at + _PIECE])) for at in range(0, len(text), _PIECE))


def _in_order(found: re.Match[str]) -> str:
    run = found[0]
    run = "".join([normalize("NFKD", run[at : at + _SHORT]) for at in range(0, len(run), _SHORT)])
    classes = np.fromiter(map(combining, run), np.uint8, len(run))
    order = np.argsort(np.cumsum(classes == 0) * 256 + classes, kind="stable")
    codes = np.frombuffer(run.encode("utf-32-le", "surrogatepass"), "<u4")
    return codes[order].tobytes().decode("utf-32-le", "surrogatepass")
