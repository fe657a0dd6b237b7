import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from svmcore.compute.simd import MULTIPLIES_PAIRS
from svmcore.kernels.balls import Balls, ball_layout
from svmcore.kernels.engine import fit_engine
from svmcore.kernels.grid import GridStream
from svmcore.kernels.operands import one_machine
from svmcore.kernels.spec import Linear, Rbf
from tests.kernels.test_tiles import KERNELS, tile_matrix
from tests.oracles import kernel_matrix

pytestmark = pytest.mark.skipif(not MULTIPLIES_PAIRS, reason="this CPU computes in floats alone")
COUNT = 131


def make_rows(shape):
    rng = np.random.default_rng(0)
    if shape == "pixels":
        return rng.integers(256, size=(COUNT, 201)) / 255
    if shape == "strokes":
        return rng.integers(256, size=(COUNT, 201)) * (rng.random((COUNT, 201)) < 0.2) / 255
    if shape == "indicators":  # Some rows are empty.
        return 1.0 * (rng.random((COUNT, 41)) < 0.06)
    if shape == "signed":
        return 0.3 * rng.integers(-9, 10, size=(COUNT, 30)) * (rng.random((COUNT, 30)) < 0.2)
    return rng.integers(-20, 20, size=(COUNT, 7)) / 7 + rng.random(7)  # Each column has its own origin.


SHAPES = ["pixels", "strokes", "indicators", "signed", "shifted"]


def check(kernel, rows):
    """Compare both precisions with the formula. Returns whether float64 and float32 used integers."""
    engine, stream = fit_engine(kernel, rows, training=True)
    single, expected, count = engine.in_float32(stream), kernel_matrix(kernel, rows, rows), rows.shape[0]
    exact = tile_matrix(engine, stream, stream, count, count)
    assert_allclose(exact, expected, rtol=0, atol=1e-13 * max(1.0, np.abs(expected).max()))
    rough = tile_matrix(engine, single, single, count, count, np.float32)
    assert np.abs(rough - expected).max() <= engine.float32_error(stream)
    return isinstance(stream, GridStream), isinstance(single, GridStream)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.kind)
def test_rows_on_a_grid_match_the_formula(kernel, shape):
    used = check(kernel, make_rows(shape))

    if kernel.kind == "rbf" or (kernel.kind in ("linear", "poly") and shape != "shifted"):
        assert used == (True, True)


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("rounded", [np.float32, lambda rows: rows.round(7)], ids=["float32", "text"])
def test_rounded_values_use_integers_in_float32_alone(shape, rounded):
    assert check(Rbf(gamma=0.1), rounded(make_rows(shape)).astype(np.float64)) == (False, True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("nudge", [1e-12, 1e-7, 1e-3, 0.123])
def test_one_value_off_the_grid_is_not_rounded_to_it(shape, nudge):
    rows = make_rows(shape)
    rows[77, 3] += nudge

    check(Rbf(gamma=0.1), rows)
    check(Linear(), rows)


@pytest.mark.parametrize("top", [2**11, 2**12, 23170, 23171, 2**15 - 1, 2**15, 2**16])
@pytest.mark.parametrize("width", [1, 4])
def test_sums_that_would_overflow_are_left_to_floats(top, width):
    rows = np.random.default_rng(0).integers(-3, 4, size=(COUNT, width)).astype(np.float64)
    rows[:3], rows[3:6] = top, -top

    assert check(Linear(), rows)[0] == (top < 2**15 and width * top**2 < 2**31)
    check(Rbf(gamma=1.0 / top**2), rows)
    check(Rbf(gamma=100.0 / top**2), rows)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_engine_sent_elsewhere_gives_some_of_its_rows_the_same_values(shape):
    rows = make_rows(shape)
    engine, stream = fit_engine(Rbf(gamma=0.1), rows, training=True)
    other = pickle.loads(pickle.dumps(engine))

    for count in (1, 4, 23):
        values = tile_matrix(other, other.stream(sparse.csr_array(rows[:count])), stream, count, COUNT)

        assert_array_equal(values, tile_matrix(engine, stream, stream, COUNT, COUNT)[:count])


def test_whole_numbers_in_both_a_block_and_entries_match_the_formula():
    rows = np.hstack([np.random.default_rng(0).integers(1, 5, size=(COUNT, 9)), make_rows("indicators")])

    check(Rbf(gamma=0.1), rows)
    check(Linear(), rows)


@pytest.mark.parametrize("most", [255, 256])
@pytest.mark.parametrize("value", [1.0, 0.3, -1.0])
def test_counts_of_shared_indicators_do_not_wrap_around(most, value):
    rows = 1.0 * (np.random.default_rng(0).random((COUNT, 400)) < 0.1)
    rows[:2] = np.arange(400) < most

    assert check(Linear(), value * rows) == check(Rbf(gamma=0.1), value * rows) == (True, True)


@pytest.mark.parametrize("shape", ["dense", "sparse", "indicators"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_balls_of_integers_skip_only_what_is_negligible(dtype, shape):
    rng, everyone = np.random.default_rng(0), np.arange(600)
    if shape == "indicators":
        kernel, rows = (
            Rbf(gamma=1.0),
            np.eye(5).repeat(70, axis=1)[everyone % 5] * (rng.random((600, 350)) < 0.98),
        )
    else:
        centres = (
            30.0
            * rng.integers(1, 4, size=(5, 21))
            * (rng.random((5, 21)) < (0.2 if shape == "sparse" else 1.0))
        )
        kernel, rows = Rbf(gamma=0.05), centres[everyone % 5]
        rows += rng.integers(3, size=rows.shape) * (rows != 0)
    engine, exact = fit_engine(kernel, rows, training=True)
    stream = exact if dtype == np.float64 else engine.in_float32(exact)
    order, real = ball_layout(engine.radial, stream, everyone)
    balls, sums = Balls(engine.radial, engine.pack(stream, order), order.size, 1e-16), np.zeros((600, 1))

    balls.add_sums(stream, everyone, one_machine(1.0 * real, dtype), sums, everyone)

    assert isinstance(stream, GridStream)
    assert balls.visited_share(stream, everyone) < 0.5
    expected = kernel_matrix(kernel, rows, rows).sum(axis=1)
    assert_allclose(sums[:, 0], expected, rtol=1e-13 if dtype == np.float64 else 1e-6)
