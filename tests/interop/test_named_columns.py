"""An estimator that was fitted on a frame gives a model that reads its columns by name."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import svmcore
from svmcore.errors import InputError
from svmcore.interop import estimators

FRAME = pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (60, 2)), columns=["income", "debt"])
LABELS = np.where(FRAME.income > FRAME.debt, "good", "bad")
SOURCES = [
    SVC(),
    LinearSVC(),
    make_pipeline(StandardScaler(), SVC()),
    make_pipeline("passthrough", SVC()),
    GridSearchCV(SVC(), {"C": [1, 2]}, cv=2),
    CalibratedClassifierCV(make_pipeline(StandardScaler(), LinearSVC()), ensemble=False, cv=2),
    estimators.SVC(),
]


def model_of(source):
    source.fit(FRAME, LABELS)
    return source.model_ if isinstance(source, estimators.SVC) else svmcore.from_sklearn(source)


@pytest.mark.parametrize("source", SOURCES)
def test_named_input_goes_by_name_and_the_rest_by_position(source, tmp_path):
    svmcore.publish(model_of(source), "credit", tmp_path)
    model, expected = svmcore.load("credit", tmp_path), source.predict(FRAME)
    swapped = FRAME[["debt", "income"]]
    for rows in (swapped, swapped.to_dict("records"), FRAME.to_numpy()):
        assert model.predict(rows).labels.tolist() == expected.tolist()
    for table, header in ((swapped, True), (FRAME, False)):
        table.assign(rating=expected).to_csv(path := tmp_path / "a.csv", index=False, header=header)
        warnings = []
        assert svmcore.evaluate(model, path, warn=warnings.append).accuracy == 1.0
        assert ["is read as the target" in one for one in warnings if "training rows" not in one] == [True]


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("blank", [None, np.nan, "", "NA"])
def test_a_missing_value_is_refused_as_the_source_refuses_it(count, blank):
    rows = [{"income": 1.0, "debt": 9.0}] * (count - 1) + [{"income": 1.0, "debt": blank}]
    with pytest.raises(InputError, match=f"row {count - 1}, field 'debt': it has no value"):
        model_of(SVC()).predict(rows)


@pytest.mark.parametrize(
    "rows_of",
    [
        lambda frame: list(frame.itertuples()),
        lambda frame: [row for _, row in frame.iterrows()],
        lambda frame: next(frame.itertuples(index=False)),
        lambda frame: frame.iloc[0],
    ],
)
def test_rows_that_carry_their_names_are_read_by_them_in_any_order(rows_of):
    model = model_of(SVC())

    scores = model.scores(rows_of(FRAME[["debt", "income"]]))

    np.testing.assert_array_equal(scores, model.scores(FRAME)[: len(scores)])


def test_series_with_other_names_are_read_by_position():
    model = model_of(SVC())

    scores = model.scores([pd.Series(row) for row in FRAME.to_numpy()])

    np.testing.assert_array_equal(scores, model.scores(FRAME))
