import numpy as np
import pytest
from scipy import sparse

from svmcore.features.patterns import Patterns, numbered_by_appearance
from svmcore.features.repeats import find_repeats
from svmcore.rows.table import Table
from tests.training_files import training_rows


def measurements(rng, count, width=20):
    rows = rng.normal(size=(count, width))
    return rows, (rows[:, 0] + rng.normal(size=count) > 0.5).astype(int)


def switches(rng, count, width=6, share=0.5):
    rows = (rng.random((count, width)) < share).astype(float)
    return rows, (rows[:, :2].sum(axis=1) + rng.normal(size=count) > 1).astype(int)


def sentences(rng, count):
    return [" ".join(f"w{word}" for word in rng.integers(300, size=8)) for _ in range(count)]


def as_table(rows):
    return Table({str(at): [f"v{cell}" for cell in cells] for at, cells in enumerate(rows.T)}, len(rows))


def repeats_of(rows, labels, **options):
    return find_repeats(rows, labels, classes=labels, **options)


FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, as_table])
COPYING = {
    "twice": lambda rng, labels: np.tile(np.arange(labels.size), 2),
    "oversampled": lambda rng, labels: np.r_[: labels.size, rng.choice(np.flatnonzero(labels), labels.size)],
    "joined": lambda rng, labels: np.arange(labels.size).repeat(rng.choice([1] * 8 + [3, 12], labels.size)),
}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_patterns_are_numpys_distinct_rows(form):
    rows = np.random.default_rng(0).choice([0.0, -0.0, 1.0, -1.0, 2.0], size=(9000, 5))
    found, places = Patterns.of(form(rows)), np.unique(rows + 0.0, axis=0, return_inverse=True)[1]
    assert len(set(zip(found.of_rows, places, strict=True))) == found.counts.size == places.max() + 1


@FORMS
def test_distinct_rows_have_no_repeats(form):
    rows, labels = measurements(np.random.default_rng(0), 50)
    rows[:, :-1] = 1.0
    assert repeats_of(form(rows), labels) is None


@FORMS
@pytest.mark.parametrize("width", [1, 2, 20])
@pytest.mark.parametrize("copying", COPYING)
def test_copies_of_measurements_are_one_unit_and_count_once(form, width, copying):
    rng = np.random.default_rng(1)
    rows, labels = measurements(rng, 300, width)
    sources = rng.permutation(COPYING[copying](rng, labels))
    found = repeats_of(form(rows[sources]), labels[sources])
    assert sorted(sources[found.counted]) == list(range(300))
    assert len(set(zip(found.clusters, sources, strict=True))) == len(set(found.clusters)) == 300


@FORMS
@pytest.mark.parametrize(
    ("count", "width", "share"),
    [(3000, 6, 0.5), (60, 6, 0.5), (3000, 6, 0.03), (2000, 12, 0.5), (500, 2, 0.5)],
)
def test_switches_repeat_by_chance(form, count, width, share):
    rows, labels = switches(np.random.default_rng(2), count, width, share)
    assert repeats_of(form(rows), labels).counted.all()


def test_categories_that_determine_each_other_repeat_by_chance():
    rng = np.random.default_rng(3)
    products, labels = rng.integers(12, size=2000), rng.integers(2, size=2000)
    assert repeats_of(rng.normal(size=(12, 5))[products], labels).counted.all()
    assert repeats_of(np.eye(12)[products], products % 2).counted.all()


@pytest.mark.parametrize("times", [(2, 2), (1, 5), (3, 6)])
def test_copied_switches_are_thinned_by_each_classs_factor(times):
    rows, labels = switches(np.random.default_rng(4), 2000)
    sources = np.arange(2000).repeat(np.take(times, labels))
    found = repeats_of(rows[sources], labels[sources])
    whole = np.c_[rows, labels]
    assert sorted(map(tuple, whole[sources[found.counted]])) == sorted(map(tuple, whole))
    assert (np.bincount(found.clusters)[found.clusters] == np.take(times, labels[sources])).all()


def test_a_doubled_export_is_found_after_rows_were_added():
    rows, labels = switches(np.random.default_rng(5), 3005)
    sources = np.r_[:3000, :3005]
    assert repeats_of(rows[sources], labels[sources]).counted.sum() == pytest.approx(3005, abs=5)


def test_common_rows_are_thinned_as_much_as_the_rare_ones_were_oversampled():
    rng = np.random.default_rng(6)
    rows, labels = measurements(rng, 4000)
    rows[::2] = 0.0
    sources = COPYING["oversampled"](rng, labels)
    counted = sources[repeats_of(rows[sources], labels[sources]).counted]
    assert np.bincount(labels[counted]) == pytest.approx(np.bincount(labels), rel=0.05)


@pytest.mark.parametrize("copying", ["oversampled", "joined"])
def test_uneven_copies_of_switches_are_found_where_most_patterns_are_unmet(copying):
    rng = np.random.default_rng(6)
    rows, labels = switches(rng, 1000, width=12)
    sources = COPYING[copying](rng, labels)
    found = repeats_of(rows[sources], labels[sources])
    assert found.counted.sum() == pytest.approx(1000, rel=0.2)
    assert len(set(zip(found.clusters, sources, strict=True))) < 1050


def test_copies_that_disagree_are_one_draw_with_either_label():
    rows, _ = measurements(np.random.default_rng(7), 400)
    labels = np.repeat([0, 1], 400)
    found = repeats_of(np.tile(rows, (2, 1)), labels)
    assert (found.clusters[:400] == found.clusters[400:]).all()
    assert (found.counted[:400] != found.counted[400:]).all()
    assert 0.4 < labels[found.counted].mean() < 0.6


def test_a_measured_target_shows_the_copies_among_switches():
    rng = np.random.default_rng(8)
    rows, labels = switches(rng, 1000)
    sources = COPYING["joined"](rng, labels)
    assert sorted(sources[find_repeats(rows[sources], sources).counted]) == list(range(1000))


@pytest.mark.parametrize("with_channel", [False, True])
def test_short_texts_repeat_by_chance_and_long_ones_are_copies(with_channel):
    rng = np.random.default_rng(9)
    long = sentences(rng, 500)
    texts = [*long, *[long[0].upper() + "!"] * 9, *["thanks", "Thanks", "got it"] * 60]
    columns = {"text": texts} | (
        {"channel": ["chat"] * 250 + ["mail"] * 250 + ["chat"] * 189} if with_channel else {}
    )
    found = repeats_of(Table(columns, len(texts)), np.r_[np.arange(500) % 2, np.zeros(189, int)])
    assert np.flatnonzero(~found.counted).tolist() == list(range(500, 509))


def test_a_very_wide_matrix_is_no_burden():
    rows = sparse.csr_array((np.arange(1.0, 61), np.arange(60) * 100_000, np.arange(0, 61, 3)), (20, 2**24))
    assert repeats_of(sparse.vstack([rows, rows], "csr"), np.zeros(40, int)).counted.sum() == 20


def test_the_empty_rows_of_w8a_are_draws(shared_data):
    data = training_rows(shared_data / "libsvm" / "w8a.xz")
    counted = repeats_of(data.rows, (data.labels == "1").astype(int)).counted
    assert counted[np.diff(data.rows.indptr) == 0].sum() == 4203


@pytest.mark.parametrize(
    "keys",
    [
        np.arange(0),
        np.random.default_rng(0).integers(-40, 40, 500) << 40,
        np.random.default_rng(0).integers(2**64, size=90, dtype=np.uint64).repeat(3)[::-1],
        np.array([0.5, 0.0, 0.25, -0.0, 0.5, 1e300]),
    ],
)
def test_keys_are_numbered_in_the_order_of_their_first_appearance(keys):
    seen = {}
    expected = [seen.setdefault(key, len(seen)) for key in keys.tolist()]
    numbers, firsts = numbered_by_appearance(keys)
    assert numbers.tolist() == expected
    assert firsts.tolist() == [expected.index(number) for number in range(len(seen))]
