import numpy as np
import pytest
from numpy.testing import assert_allclose

from svmcore.compute.lapack import positive_definite_inverse


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("size", [0, 1, 70])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_inverse_is_numpys(dtype, error, size, order):
    factor = np.random.default_rng(0).normal(size=(size, 5))
    matrix = factor @ factor.T + np.eye(size)
    inverse = positive_definite_inverse(matrix.astype(dtype, order))
    assert inverse.dtype == dtype
    assert_allclose(inverse, np.linalg.inv(matrix), rtol=0, atol=error)


def test_an_indefinite_or_oblong_matrix_is_refused():
    with pytest.raises(np.linalg.LinAlgError):
        positive_definite_inverse(np.array([[1.0, 2.0], [2.0, 1.0]]))
    with pytest.raises(ValueError, match="square"):
        positive_definite_inverse(np.ones((3, 2)))
