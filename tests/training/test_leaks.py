"""Identifiers, unnamed groups, near copies and reused rows: each is repaired or refused."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import svmcore
from svmcore import InvalidFieldError
from svmcore.model.leakage import SKETCH, find_reuse, row_fingerprints
from svmcore.model.model import Model
from tests.server.watch.watching import watched

QUIET = {"warn": lambda _: None}
QUICK = {"kernel": "linear", "C": 0.1, **QUIET}
COUNT = 400


def people(count=COUNT, seed=0, width=6):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, width)), columns=[f"x{at}" for at in range(width)])
    return table.assign(y=1 * (table.x0 + rng.normal(size=count) > 0.8))


def visits(patients=40, each=10, seed=0, noise=0.4):
    own = np.arange(patients).repeat(each)
    table = people(patients, seed).iloc[own].reset_index(drop=True)
    table.iloc[:, :-1] += noise * np.random.default_rng(seed + 99).normal(size=(own.size, 6))
    return table, own


def fit(table, **options):
    return svmcore.train(table, target="y", **QUICK | options)


def names(model):
    return model.spec.input.table.names


RNG = np.random.default_rng(1)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("a", np.arange(COUNT)),
        ("a", 7000 + 10 * RNG.permutation(COUNT)),
        ("a", RNG.integers(1, 5, COUNT).cumsum()),
        ("a", RNG.integers(1000, 9000, COUNT).cumsum()),
        ("a", [f"c-{at}" for at in range(COUNT)]),
        ("customerID", RNG.integers(10**9, size=COUNT)),
    ],
)
def test_an_identifier_is_left_out_unless_its_kind_is_named(name, cells):
    table = people().sort_values("y").assign(**{name: cells})
    model = fit(table, max_miss=0.2)
    assert name not in names(model)
    assert_array_equal(model.predict(table).scores, model.predict(table.drop(columns=name)).scores)
    kind = "categorical" if isinstance(cells, list) else "numeric"
    assert name in names(fit(table, max_miss=0.2, **{kind: [name]}))


@pytest.mark.parametrize("scale", [3e3, 1e7])
def test_amounts_that_hardly_repeat_stay_even_if_the_file_is_sorted_by_them(scale):
    takings = np.sort((scale * np.random.default_rng(0).lognormal(size=COUNT)).round())
    model = fit(people().assign(takings=takings), max_miss=0.2)
    assert "takings" in names(model)
    assert not any("takings" in one for one in model.spec.training.warnings)


def test_a_year_and_a_measure_that_repeats_with_its_row_are_no_identifiers():
    assert "year" in names(fit(people().assign(year=1600 + np.arange(COUNT))))
    sizes = np.arange(COUNT) % 60
    assert "size" in names(fit(people()[["y"]].assign(size=sizes, price=np.sqrt(sizes))))


def test_a_retraining_keeps_the_group_that_was_found(tmp_path):
    table, own = visits()
    table.insert(0, "patient", own)
    svmcore.publish(first := fit(table, max_error=0.3), "m", tmp_path)
    second = fit(table, max_error=0.3, follows="m", repo=tmp_path)
    assert (second.spec.options.group, second.spec.input) == ("patient", first.spec.input)
    with pytest.raises(InvalidFieldError, match="grouped by the column 'patient'"):
        fit(table.drop(columns="patient"), max_error=0.3, follows="m", repo=tmp_path)


def test_dense_and_sparse_rows_keep_the_place_of_a_column_that_is_left_out():
    table = people()
    table.insert(2, "id", np.arange(COUNT))
    model, matrix = fit(table), table.drop(columns="y").to_numpy()
    for rows in (matrix, sparse.csr_array(matrix)):
        assert_array_equal(model.predict(rows).scores, model.predict(table).scores)


def test_a_dense_row_with_a_column_that_is_left_out_is_logged_by_its_fields(tmp_path):
    table = people(width=2)
    table.insert(1, "id", np.arange(COUNT))
    with watched(decision_log=tmp_path, log_inputs=True) as server:
        server.answer(fit(table), np.array([[0.5, 7.0, 1.5]]), "a")
    (line,) = (line for path in tmp_path.rglob("*.jsonl") for line in path.read_text().splitlines())
    assert json.loads(line)["input"] == {"x0": 0.5, "x1": 1.5}


def test_a_kind_that_a_retraining_only_inherits_settles_nothing(tmp_path):
    (log := tmp_path / "log").mkdir()
    retraining = {"follows": "m", "repo": tmp_path / "repo", "decision_log": log}
    rng, table = np.random.default_rng(0), people()
    svmcore.publish(fit(table.assign(fee=rng.random(COUNT)), max_miss=0.2), "m", retraining["repo"])
    table.assign(fee=table.y + rng.random(COUNT)).to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(svmcore.InputError, match="--drop fee"):
        fit(path, **retraining)
    assert fit(path, numeric=["fee"], **retraining).spec.guarantee


def test_a_leaking_column_bars_every_promise_until_its_role_is_named():
    table, fresh = (
        one.assign(refund=np.where(one.y, "paid", "none yet")) for one in (people(), people(seed=1))
    )
    with pytest.raises(InvalidFieldError, match="--drop refund, or with --categorical refund"):
        fit(table, max_miss=0.2)
    with pytest.raises(InvalidFieldError, match="--drop refund"):
        svmcore.calibrate(fit(table), fresh, max_miss=0.2, **QUIET)
    assert fit(table, max_miss=0.2, categorical=["refund"]).spec.guarantee
    assert fit(table, max_miss=0.2, drop=["refund"]).spec.guarantee


@pytest.mark.parametrize(("name", "spell"), [("patient_id", int), ("a", "p{}".format), ("a", int)])
def test_a_column_of_groups_is_found_and_remembered(name, spell):
    table, own = visits()
    table[name] = list(map(spell, own))
    model, named = fit(table, max_error=0.3), fit(table, max_error=0.3, group=name)
    assert (model.spec.options.group, names(model)) == (name, names(named))
    assert model.spec.guarantee == named.spec.guarantee
    assert_array_equal(model.predict(table).scores, named.predict(table).scores)
    kept = fit(table, max_error=0.3, categorical=[name])
    assert (kept.spec.options.group, name in names(kept)) == (None, True)


def test_an_id_whose_rows_share_only_their_label_needs_a_role():
    table = people().assign(store_id=np.arange(COUNT) % 40)
    table["y"] = 1 * ((table.store_id * 7 % 3 == 0) ^ (table.x1 > 1.6))
    with pytest.raises(InvalidFieldError, match="--group store_id, or --numeric store_id"):
        fit(table, max_error=0.3)
    assert fit(table, max_error=0.3, group="store_id").spec.guarantee


def test_a_category_of_many_values_is_no_group():
    table = people().assign(town=[f"t{at % 40}" for at in range(COUNT)], shop_id=np.arange(COUNT) % 31)
    model = fit(table, max_error=0.3)
    assert not model.spec.training.grouped
    assert {"town", "shop_id"} <= set(names(model))


def test_rows_without_the_models_groups_get_no_promise_and_no_verdict():
    (table, own), (fresh, others) = visits(), visits(seed=1)
    model = fit(table, group=own, max_error=0.3)
    with pytest.raises(InvalidFieldError, match="needs their groups"):
        svmcore.calibrate(model, fresh, **QUIET)
    with pytest.raises(InvalidFieldError, match="needs their groups"):
        svmcore.evaluate(model, fresh, gate=True, **QUIET)
    with pytest.raises(InvalidFieldError, match="needs their groups"):
        svmcore.compare(model, model, fresh, margin=0.1, **QUIET)
    assert not svmcore.evaluate(model, fresh, **QUIET).promises
    for group in (others, ""):
        assert svmcore.evaluate(model, fresh, group=group, **QUIET).promises


@pytest.mark.parametrize(("sources", "times"), [(600, (1, 5)), (300, (3, 3)), (40, (30, 30)), (30, (60, 60))])
def test_no_family_of_near_copies_is_both_learned_and_tested(sources, times):
    table = people(sources, width=12)
    labels = table.pop("y").to_numpy()
    own = np.arange(sources).repeat(np.take(times, labels))
    rows = table.to_numpy()[own] + 0.1 * np.random.default_rng(2).normal(size=(own.size, 12))
    model = svmcore.train(rows, labels[own], max_miss=0.2, probabilities=False, **QUICK)
    known = np.isin(row_fingerprints(model, rows), model.arrays[SKETCH])
    assert known.sum() == model.spec.training.rows < own.size
    assert not np.intersect1d(own[known], own[~known]).size
    if times[0] < times[1]:  # Oversampled rows count once, so the classes have their true shares.
        assert model.spec.guarantee.rows == np.unique(own[~known]).size


def test_rows_that_smote_made_are_refused():
    table, rng = people(1000, width=10), np.random.default_rng(0)
    labels, rows = table.pop("y").to_numpy(), table.to_numpy()
    rare = rows[labels == 1]
    nearest = ((rare[:, None] - rare) ** 2).sum(axis=2).argsort(axis=1)[:, 1:6]
    starts = np.arange(len(rare)).repeat(3)
    ends = nearest[starts, rng.integers(5, size=starts.size)]
    made = rare[starts] + rng.random((starts.size, 1)) * (rare[ends] - rare[starts])
    data = np.vstack([rows, made]), np.append(labels, np.ones(starts.size, int))
    with pytest.raises(InvalidFieldError, match="SMOTE"):
        svmcore.train(*data, max_miss=0.2, **QUICK)
    assert svmcore.train(*data, max_miss=0.2, repeats="draws", **QUICK).spec.guarantee


def test_training_rows_can_neither_calibrate_nor_judge_a_model():
    table = people()
    model = fit(table, max_error=0.3)
    for job in (
        lambda: svmcore.calibrate(model, table, **QUIET),
        lambda: svmcore.calibrate(model, table, repeats="draws", **QUIET),
        lambda: svmcore.compare(fit(people(seed=1)), model, table, **QUIET),
        lambda: svmcore.evaluate(model, table, gate=True, **QUIET),
    ):
        with pytest.raises(InvalidFieldError, match="training rows"):
            job()
    assert not svmcore.evaluate(model, table, **QUIET).promises
    assert svmcore.evaluate(model, people(seed=1), **QUIET).promises


@pytest.mark.parametrize("target", ["y", "x0"])
def test_figures_of_the_training_rows_are_called_too_hopeful_without_a_promise(target):
    model, warnings = svmcore.train(people(), target=target, **QUICK), []
    svmcore.evaluate(model, people(seed=1), warn=warnings.append)
    assert warnings == []
    svmcore.evaluate(model, people(), warn=warnings.append)
    assert ["too hopeful" in one and "training rows" in one for one in warnings] == [True]


def test_a_sparse_row_has_one_fingerprint_whichever_columns_its_batch_uses():
    rows = sparse.csr_array(sparse.random(400, 200, density=0.02, random_state=0))
    model = svmcore.train(rows, np.arange(400) % 2, probabilities=False, **QUICK)
    alone = [row_fingerprints(model, rows[[at]])[0] for at in range(400)]
    assert_array_equal(alone, row_fingerprints(model, rows))
    assert 0 in np.diff(rows.indptr)


def is_reused(model, rows):
    return find_reuse(model, row_fingerprints(model, rows), draws=False) is not None


def test_a_part_of_the_training_rows_is_known_though_none_is_a_support_vector():
    rows = np.random.default_rng(0).normal(size=(12_000, 4))
    model = svmcore.train(rows[:10_000], rows[:10_000, 0] > 0, probabilities=False, **QUICK)
    easy = rows[:10_000][np.abs(rows[:10_000, 0]) > 1.0]
    assert is_reused(model, easy[:50])
    assert is_reused(model, np.vstack([easy[:200], rows[10_000:]]))
    assert not is_reused(model, rows[10_000:])


def test_a_model_without_a_sketch_knows_its_training_rows_by_its_support_vectors():
    table = people()
    model = fit(table)
    older = Model(model.spec, {name: one for name, one in model.arrays.items() if name != SKETCH})
    assert (is_reused(older, table), is_reused(older, people(seed=1))) == (True, False)


@pytest.mark.parametrize("patterns", [64, 500, 2600])
@pytest.mark.parametrize("skew", [0, 1])
def test_rows_that_repeat_by_chance_are_fresh_but_the_training_file_is_not(patterns, skew):
    rng = np.random.default_rng(0)
    pool, chances = rng.normal(size=(patterns, 3)), 1.0 / np.arange(1, patterns + 1) ** skew
    drawn = pool[rng.choice(patterns, 2000, p=chances / chances.sum())]
    model = svmcore.train(drawn, drawn[:, 0] > 0, probabilities=False, **QUICK)
    assert is_reused(model, drawn)
    for count in [20, 200, 2000, 20_000] * 5:
        assert not is_reused(model, pool[rng.choice(patterns, count, p=chances / chances.sum())])
