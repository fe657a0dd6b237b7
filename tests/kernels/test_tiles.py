import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from svmcore.kernels.engine import fit_engine
from svmcore.kernels.operands import many_machines, one_machine, padded
from svmcore.kernels.spec import Composite, Exponential, Laplacian, Linear, Part, Polynomial, Rbf, Stump, Tanh
from tests.oracles import dense, kernel_matrix

KERNELS = [
    Linear(),
    Polynomial(gamma=0.1, degree=3, coef0=1.0),
    Polynomial(gamma=0.1, degree=2),
    Rbf(gamma=0.1),
    Laplacian(gamma=0.1),
    Exponential(gamma=0.2),
    Tanh(gamma=0.2, coef0=-0.5),
    Stump(),
    Composite(
        kind="sum",
        parts=(
            Part(kernel=Stump(), weight=0.5, columns=((0, 1), (2, 3))),
            Part(
                kernel=Composite(
                    kind="product",
                    parts=(Part(kernel=Rbf(gamma=0.1)), Part(kernel=Linear(), weight=2.0, columns=((1, 3),))),
                )
            ),
        ),
    ),
]


def make_rows(shape, count=131):
    rng = np.random.default_rng(0)
    if shape == "dense":
        return rng.normal(size=(count, 7))
    if shape == "zeros":
        return np.zeros((count, 3))
    if shape.endswith("table"):  # Numbers on both sides of three categories.
        categories = [np.eye(levels)[rng.integers(levels, size=count)] for levels in (2, 9, 30)]
        return np.hstack(
            [rng.normal(size=(count, 2)), *categories, rng.normal(size=(count, 2 if shape == "table" else 7))]
        )
    width, density = (60, 0.1) if shape == "narrow" else (5000, 0.004)
    rows = sparse.random_array(
        (count, width), density=density, rng=rng, data_sampler=rng.standard_normal
    ).toarray()
    rows[:, 2] = rng.normal(size=count) * (rng.random(count) < (0.9 if shape == "mixed" else 0.2))
    if shape == "text":
        rows[:, 10:40] += rng.random((count, 30)) < 0.1
    return sparse.csr_array(rows)


SHAPES = ["dense", "narrow", "text", "mixed", "table", "wide table", "zeros"]
DISTANCES = [Rbf(gamma=0.1), Laplacian(gamma=0.1), Exponential(gamma=0.2)]


def tile_matrix(tiles, queries, reference, count, reference_count, dtype=np.float64):
    out, rows = np.empty((count, padded(reference_count, dtype)), dtype), np.arange(count)
    tiles.fill(queries, rows, tiles.pack(reference, np.arange(reference_count)), out, rows)
    return out[:, :reference_count]


def between(kernel, queries, reference):
    tiles, stream = fit_engine(kernel, reference)
    return tile_matrix(tiles, tiles.stream(queries), stream, queries.shape[0], reference.shape[0])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.kind)
def test_tiles_match_the_formula_whether_rows_come_dense_or_sparse(kernel, shape):
    rows = make_rows(shape)
    reference, queries = rows[:70], rows[70:]

    values = between(kernel, sparse.csr_array(queries), reference)

    assert_allclose(values, kernel_matrix(kernel, queries, reference), rtol=1e-12, atol=1e-12)
    assert_array_equal(values, between(kernel, dense(queries), dense(reference)))
    assert_array_equal(values[3:4], between(kernel, queries[3:4], reference))


@pytest.mark.parametrize("shape", SHAPES[:-1])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.kind)
def test_float32_tiles_stay_within_their_stated_error(kernel, shape):
    rows = make_rows(shape)
    tiles, stream = fit_engine(kernel, rows)
    single = tiles.in_float32(stream)

    error = np.abs(
        tile_matrix(tiles, single, single, 131, 131, np.float32) - kernel_matrix(kernel, rows, rows)
    ).max()

    assert 0 < error <= tiles.float32_error(stream)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", [Rbf(gamma=0.1), KERNELS[-1]], ids=lambda kernel: kernel.kind)
def test_weighted_sums_add_to_just_the_chosen_rows(kernel, shape):
    rows = make_rows(shape)
    tiles, stream = fit_engine(kernel, rows)
    chosen, sources, weights = np.arange(1, 131, 2), np.arange(100, 30, -1), np.linspace(-1, 2, 70)
    out, expected = np.ones((131, 1)), np.ones(131)

    tiles.add_sums(stream, chosen, tiles.pack(stream, sources), one_machine(weights, np.float64), out, chosen)

    expected[chosen] += kernel_matrix(kernel, rows[chosen], rows[sources]) @ weights
    assert_allclose(out[:, 0], expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("count", [1, 9, 40, 64, 100, 300])
@pytest.mark.parametrize("pattern", ["full", "runs", "scattered"])
def test_each_machine_gets_its_own_weighted_sum(pattern, count):
    rng, kernel, rows = np.random.default_rng(0), Rbf(gamma=0.1), make_rows("dense", 300)
    owners = {
        "full": np.arange(3)[:, None],
        "runs": np.arange(count) // 16 % 3,
        "scattered": rng.integers(20, size=count),
    }
    weights = rng.normal(size=(3, count)) * (owners[pattern] == np.arange(3)[:, None])
    tiles, stream = fit_engine(kernel, rows)
    panels, some = tiles.pack(stream, np.arange(count)), np.arange(57)
    machines, sums, alone = many_machines(sparse.csr_array(weights), np.float64), *np.zeros((2, 57, 3))

    tiles.add_sums(stream, some, panels, machines, sums, some)
    for row in some[:, None]:
        tiles.add_sums(stream, row, panels, machines, alone, row)

    assert_allclose(sums, kernel_matrix(kernel, rows[some], rows[:count]) @ weights.T, rtol=0, atol=1e-13)
    assert_array_equal(sums, alone)


@pytest.mark.parametrize("shape", SHAPES[:-1])
@pytest.mark.parametrize("far_share", [1.0, 0.5, 0.02])
@pytest.mark.parametrize("kernel", DISTANCES, ids=lambda kernel: kernel.kind)
def test_distances_do_not_cancel_far_from_the_origin(kernel, shape, far_share):
    rows = dense(make_rows(shape))
    rows[: int(131 * far_share), :2] += 1e8

    values = between(kernel, sparse.csr_array(rows), sparse.csr_array(rows))

    assert_allclose(values, kernel_matrix(kernel, rows, rows), rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES[:-1])
@pytest.mark.parametrize("kernel", DISTANCES[1:], ids=lambda kernel: kernel.kind)
def test_copies_and_near_copies_keep_their_distance(kernel, shape):
    rng, rows = np.random.default_rng(1), 1.1 * dense(make_rows(shape))
    gaps = np.append(0.0, np.logspace(-12, -0.5, 130))[:, None]
    near = rows + gaps * rng.normal(size=rows.shape) * (rows != 0)
    near[np.arange(131), rng.integers(rows.shape[1], size=131)] += gaps[:, 0]  # Often a column that none has.
    both = np.vstack([rows, near])
    tiles, stream = fit_engine(kernel, both)
    single = tiles.in_float32(stream)

    rough = tile_matrix(tiles, single, single, 262, 262, np.float32)

    assert_allclose(between(kernel, near, rows), kernel_matrix(kernel, near, rows), rtol=0, atol=1e-14)
    assert np.abs(rough - kernel_matrix(kernel, both, both)).max() <= tiles.float32_error(stream) < 1e-4


@pytest.mark.parametrize("value", [1.1, 1.41, 0.7])
@pytest.mark.parametrize("kernel", DISTANCES[1:], ids=lambda kernel: kernel.kind)
def test_the_stated_float32_error_allows_for_many_equal_entries(kernel, value):
    rows = value * (np.random.default_rng(0).random((131, 1000)) < 0.15)
    tiles, stream = fit_engine(kernel, rows)
    single = tiles.in_float32(stream)

    rough = tile_matrix(tiles, single, single, 131, 131, np.float32)

    assert np.abs(rough - kernel_matrix(kernel, rows, rows)).max() <= tiles.float32_error(stream)


def test_the_exponential_is_accurate_over_its_whole_range():
    points = np.sqrt(np.linspace(0, 600, 5000))[:, None]

    values = between(Rbf(gamma=1.0), np.vstack([points, [[1e3], [1e308]]]), np.zeros((1, 1)))[:, 0]

    assert_allclose(values[:-2], np.exp(-(points[:, 0] ** 2)), rtol=3e-13)  # The exponent's own rounding.
    assert_array_equal(values[-2:], 0.0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("value", [0.5, 1e-9])
@pytest.mark.parametrize("kernel", DISTANCES, ids=lambda kernel: kernel.kind)
def test_columns_that_no_reference_row_has_count_in_distances(kernel, shape, value):
    reference = dense(make_rows(shape))
    queries = np.hstack([reference[:9], np.full((9, 2), value)])

    values = between(kernel, sparse.csr_array(queries), reference)

    assert_allclose(values, kernel_matrix(kernel, queries, np.pad(reference, ((0, 0), (0, 2)))), rtol=1e-12)
