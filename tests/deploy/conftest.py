import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import svmcore


@pytest.fixture(scope="session")
def blobs():
    rng = np.random.default_rng(0)
    labels = rng.choice([-1, 1], 900)
    return rng.normal(size=(900, 4)) + 0.7 * labels[:, None], labels


@pytest.fixture(scope="session")
def model(blobs):
    return svmcore.train(*blobs, t=0.5)


@pytest.fixture(scope="session")
def files(blobs, tmp_path_factory):
    """train.txt, holdout.txt, and swapped.txt, whose labels are all wrong."""
    (rows, labels), folder = blobs, tmp_path_factory.mktemp("files")
    for name, part, sign in (
        ("train", slice(300), 1),
        ("holdout", slice(300, None), 1),
        ("swapped", slice(300), -1),
    ):
        dump_svmlight_file(rows[part], sign * labels[part], str(folder / f"{name}.txt"), zero_based=False)
    return folder
