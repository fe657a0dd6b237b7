import numpy as np
import pytest
from numpy.testing import assert_array_equal

from svmcore.kernels.engine import fit_engine
from svmcore.kernels.spec import Rbf
from svmcore.kernels.tree import neighbourhoods


def sets_of(rows, **options):
    tiles, stream = fit_engine(Rbf(gamma=1.0), rows)
    sets = neighbourhoods(stream, np.arange(len(rows)), tiles.column_count, 64, **options)
    assert_array_equal(np.sort(np.concatenate(sets)), np.arange(len(rows)))
    assert 0 < min(map(len, sets)) <= max(map(len, sets)) <= 64
    return sets


@pytest.mark.parametrize("full", [False, True])
def test_on_a_line_the_sets_are_intervals_however_long_its_tail(full):
    ranks = np.random.default_rng(0).permutation(900)

    sets = sets_of(1.05 ** ranks[:, None], full=full)

    assert all(np.ptp(ranks[one]) == one.size - 1 for one in sets)


def test_copies_of_one_row_are_parted_too():
    assert len(sets_of(np.ones((900, 3)), full=True)) == 15


def test_no_set_is_filled_from_across_a_gap():
    rng = np.random.default_rng(0)
    cluster = rng.permutation(np.repeat([0, 1, 2], [300, 200, 150]))

    sets = sets_of(50.0 * np.array([[0, 0], [1, 0], [3, 1]])[cluster] + rng.normal(size=(650, 2)), full=True)

    assert all(np.ptp(cluster[one]) == 0 for one in sets)
