import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import svmcore
from svmcore.compute.sparsity import compact, nonzeros_per_column, squared_norms
from svmcore.errors import InvalidRowError
from tests.oracles import dense


@pytest.mark.parametrize("share", [0.0, 0.1, 0.3, 0.4, 1.0])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_pass_agrees_with_numpy(share, form):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(70, 37)) * (rng.random((70, 37)) < share)  # Half of its zeros are negative.
    rows.flags.writeable = False
    compacted = compact(form(rows))
    assert sparse.issparse(compacted) == (share < 1 / 3)
    assert_array_equal(dense(compacted), rows)
    assert compacted.size == (np.count_nonzero(rows) if share < 1 / 3 else rows.size)
    assert_array_equal(nonzeros_per_column(form(rows)), (rows != 0).sum(axis=0))
    assert_allclose(squared_norms(form(rows)), (rows**2).sum(axis=1), rtol=1e-13)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named_among_many_zeros(value):
    rows = np.eye(20)
    rows[7, 12] = value
    with pytest.raises(InvalidRowError, match="column 12") as caught:
        svmcore.train(rows, np.arange(20) % 2, kernel="rbf")
    assert caught.value.row == 7
