"""The problems: public data sets, each with the RBF parameters that it is usually trained with."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from svmcore.arrays import Array, with_width
from svmcore.data.libsvm import read_libsvm


@dataclass(frozen=True, kw_only=True)
class Problem:
    train_file: str
    test_file: str
    c: float
    gamma: float
    divisor: float = 1.0
    row_limit: int | None = None
    positives: tuple[str, ...] | None = None
    """These classes against the rest. None keeps every class."""

    def load(self, folder: Path, row_limit: int | None) -> dict[str, Array]:
        """Dense rows, which is the peers' fastest form for these sets, and classes numbered from 0."""
        train, test = read_libsvm(folder / self.train_file), read_libsvm(folder / self.test_file)
        width = max(train.rows.shape[1], test.rows.shape[1])
        labels = np.concatenate([train.labels, test.labels]).astype(str)
        if self.positives is not None:
            labels = np.isin(labels, self.positives)
        classes = np.split(np.unique(labels, return_inverse=True)[1], [len(train.labels)])
        arrays = {}
        for part, rows, numbers in zip(("train", "test"), (train.rows, test.rows), classes, strict=True):
            kept = np.arange(len(numbers))[: self.row_limit if part == "train" else None]
            if row_limit is not None:  # A sample, not the head, since some files are sorted by class.
                kept = np.sort(np.random.default_rng(0).permutation(kept)[:row_limit])
            arrays[f"{part}_rows"] = with_width(rows[kept], width).toarray() / self.divisor
            arrays[f"{part}_classes"] = numbers[kept]
        return arrays


BINARY = {
    "a9a": Problem(train_file="a9a.xz", test_file="a9a.t.xz", c=1, gamma=0.05),
    "ijcnn1": Problem(train_file="ijcnn1.xz", test_file="ijcnn1.t.xz", c=32, gamma=2),
    "w8a": Problem(train_file="w8a.xz", test_file="w8a.t.xz", c=8, gamma=0.05),
    "mnist-odd": Problem(
        train_file="mnist20k.xz",
        test_file="mnist.t.xz",
        c=10,
        gamma=0.02,
        divisor=255,
        positives=("1", "3", "5", "7", "9"),
    ),
    "covtype": Problem(
        train_file="covtype100k.xz",
        test_file="covtype20k.t.xz",
        c=32,
        gamma=32,
        row_limit=50_000,
        positives=("2",),
    ),
}
MULTICLASS = {
    "letter": Problem(train_file="letter.xz", test_file="letter.t.xz", c=16, gamma=4),
    "mnist": Problem(train_file="mnist20k.xz", test_file="mnist.t.xz", c=10, gamma=0.02, divisor=255),
}
SUITE = BINARY | MULTICLASS
