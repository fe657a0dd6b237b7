"""The problems: public data sets with the parameters that they are usually trained with, and noisy rows."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.reuters import Split
from benchmarks.training.fit import Machine
from svmcore.base.arrays import Array, Csr, with_width
from svmcore.data.formats.libsvm import read_libsvm


class Data(NamedTuple):
    rows: Any
    targets: Array
    test_rows: Any
    test_targets: Array


@dataclass(frozen=True, kw_only=True)
class Problem:
    files: tuple[str, ...]
    """Training and test. Without a test file, answers are compared on the training rows."""
    machine: Machine
    divisor: float = 1.0
    scaled_from: float | None = None
    """Each column is scaled to between this and 1."""
    row_limit: int | None = None
    test_limit: int | None = 1000
    """LIBSVM would take longer to score a whole test file than we take to train."""
    positives: tuple[str, ...] | None = None
    """These classes against the rest. None keeps every class."""

    def load(self, folder: Path, sample: int | None) -> Data:
        """Classes are numbered from 0. Narrow rows are dense, which is the peers' fastest form for them."""
        (rows, labels), (test_rows, test_labels) = (_read(folder / self.files[at]) for at in (0, -1))
        width = max(rows.shape[1], test_rows.shape[1])
        targets = self._targets(np.concatenate([labels, test_labels]))
        kept = _sample(min(len(labels), self.row_limit or len(labels)), sample)
        tested = _sample(len(test_labels), min(filter(None, (sample, self.test_limit)), default=None))
        parts = [with_width(rows[kept], width), with_width(test_rows[tested], width)]
        parts = [part.toarray() / self.divisor if width <= _NARROW else _for_peers(part) for part in parts]
        if (least := self.scaled_from) is not None:
            low, span = parts[0].min(axis=0), np.ptp(parts[0], axis=0)
            parts = [least + (1.0 - least) * (part - low) / np.where(span, span, 1.0) for part in parts]
        return Data(parts[0], targets[kept], parts[1], targets[len(labels) + tested])

    def _targets(self, labels: Array) -> Array:
        if self.machine.epsilon is not None:
            values = labels.astype(np.float64)
            return np.asarray((values - values.mean()) / values.std())
        if self.positives is not None:
            return np.array([not set(self.positives).isdisjoint(one.split(",")) for one in labels], np.int64)
        return np.unique(labels, return_inverse=True)[1]


@dataclass(frozen=True, kw_only=True)
class Noisy:
    """Standardised rows of scikit-learn's `make_classification`, most of which become support vectors."""

    shape: tuple[int, int]
    informative: int
    clusters: int
    """Of each class."""
    flipped: float
    machine: Machine

    def load(self, folder: Path, sample: int | None) -> Data:
        from sklearn.datasets import make_classification

        rows, labels = make_classification(
            *self.shape,
            n_informative=self.informative,
            n_clusters_per_class=self.clusters,
            flip_y=self.flipped,
            random_state=0,
        )
        rows, labels = ((rows - rows.mean(axis=0)) / rows.std(axis=0))[:sample], labels[:sample]
        return Data(rows, labels, rows[:1000], labels[:1000])


def _sample(count: int, most: int | None) -> Array:
    """Not the head, since some files are sorted by class."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _for_peers(rows: Csr) -> Csr:
    """LIBSVM takes only 32-bit indices."""
    return sparse.csr_array(
        (rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)), rows.shape
    )


@cache
def _read(path: Path) -> tuple[Csr, Array]:
    if path.parent.name == "libsvm":
        dataset = read_libsvm(path)
        return dataset.rows, np.asarray(dataset.labels).astype(str)
    from sklearn.feature_extraction.text import TfidfVectorizer

    split = Split.read(path)
    texts = [" ".join(filter(None, cells)) for cells in zip(*split.articles.columns.values(), strict=True)]
    rows = sparse.csr_array(TfidfVectorizer(sublinear_tf=True).fit_transform(texts))
    return rows.sorted_indices(), np.array([",".join(topics) for topics in split.topics])


def _libsvm(name: str, test: str = "") -> tuple[str, str]:
    return f"libsvm/{name}.xz", f"libsvm/{test or name}.t.xz"


_NARROW = 1000
_MNIST = Problem(files=_libsvm("mnist20k", "mnist"), machine=Machine(c=10, gamma=0.02), divisor=255)
_REUTERS = Problem(files=("reuters21578/train.jsonl.xz",), machine=Machine(c=4, gamma=1), positives=("acq",))
_COVTYPE = Problem(
    files=_libsvm("covtype100k", "covtype20k"), machine=Machine(c=32, gamma=32), positives=("2",)
)
WHOLE_COVTYPE = replace(_COVTYPE, files=_libsvm("covtype"), scaled_from=0.0, test_limit=None)
SUITE = {
    "a9a": Problem(files=_libsvm("a9a"), machine=Machine(c=1, gamma=0.05)),
    "ijcnn1": Problem(files=_libsvm("ijcnn1"), machine=Machine(c=32, gamma=2)),
    "w8a": Problem(files=_libsvm("w8a"), machine=Machine(c=8, gamma=0.05)),
    "mnist-odd": replace(_MNIST, positives=("1", "3", "5", "7", "9")),
    "covtype": replace(_COVTYPE, row_limit=50_000),
    "letter": Problem(files=_libsvm("letter"), machine=Machine(c=16, gamma=4)),
    "mnist": _MNIST,
}
KERNELS = {
    "cadata-svr": Problem(
        files=("libsvm/cadata.xz",), machine=Machine(c=8, gamma=1, epsilon=0.1), scaled_from=-1.0
    ),
    "reuters-rbf": _REUTERS,
    "sector-rbf": Problem(files=_libsvm("sector"), machine=Machine(c=8, gamma=0.5)),
    "ijcnn1-laplacian": Problem(
        files=_libsvm("ijcnn1"), machine=Machine(kernel="laplacian", c=8, gamma=0.5), row_limit=20_000
    ),
}
NOISY = {
    "noisy-60": Noisy(
        shape=(25_000, 60), informative=20, clusters=8, flipped=0.05, machine=Machine(c=4, gamma=0.02)
    ),
    "noisy-20": Noisy(
        shape=(20_000, 20), informative=10, clusters=4, flipped=0.1, machine=Machine(c=10, gamma=0.1)
    ),
    "noisy-200": Noisy(
        shape=(15_000, 200), informative=30, clusters=4, flipped=0.05, machine=Machine(c=2, gamma=0.005)
    ),
}
_LINEAR = Machine(kernel="linear", c=1)
LINEAR = {
    "reuters-linear": replace(_REUTERS, machine=_LINEAR),
    "covtype-linear": replace(_COVTYPE, machine=_LINEAR),
}
GRID = {"svmguide1-grid": Problem(files=("libsvm/svmguide1",), machine=Machine(), scaled_from=-1.0)}
PROBLEMS = SUITE | NOISY | KERNELS | LINEAR | GRID
