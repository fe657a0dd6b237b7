"""Labels mean the same from a file, a frame and a list, and in the options that name a class."""

import numpy as np
import pandas as pd
import pytest

import svmcore
from svmcore.errors import InvalidFieldError, InvalidRowError
from svmcore.interop.estimators import SVC
from svmcore.rows.labels import LabelReader

LABELS = ["Spam", "spam", "Ham", " ham", "Spam", "Ham"] * 5
X = np.array([[1.0 if "pam" in label else -1.0] for label in LABELS]) + np.linspace(0, 0.1, 30)[:, None]
QUICK = {"kernel": "linear", "probabilities": False}


def frame(labels):
    return pd.DataFrame({"x": X[:, 0], "y": labels})


def test_spellings_are_one_class_from_anywhere(tmp_path):
    frame(LABELS).to_csv(path := tmp_path / "a.csv", index=False)
    models = [
        svmcore.train(path, warn=print, **QUICK),
        svmcore.train(frame(LABELS), target="y", warn=print, **QUICK),
        svmcore.train(X, LABELS, **QUICK),
    ]
    assert {model.spec.classes for model in models} == {("Ham", "Spam")}
    shouted = [label.upper() for label in LABELS]
    assert svmcore.evaluate(models[2], X, shouted).accuracy == 1.0
    calibrated = svmcore.calibrate(models[2], X + 0.01, shouted)
    assert calibrated.predict([[1.0]]).probabilities[0] > 0.8


@pytest.mark.parametrize("mark", ["N/A", " ", None, "?"])
def test_a_row_without_a_label_is_left_out_of_a_file_and_refused_in_memory(tmp_path, mark):
    labels, warnings = [*LABELS[:7], mark, *LABELS[8:]], []
    frame(labels).to_csv(path := tmp_path / "a.csv", index=False)
    model = svmcore.train(path, warn=warnings.append, **QUICK)
    assert model.spec.training.class_rows == {"Ham": 15, "Spam": 14}
    assert ["1 row has no target" in warning for warning in warnings] == [True]
    for call in (
        svmcore.train,
        lambda *x: svmcore.evaluate(model, *x),
        lambda *x: svmcore.calibrate(model, *x),
    ):
        with pytest.raises(InvalidRowError, match=r"row 7, label: .*there is none"):
            call(X, labels)


def test_a_tables_own_marks_hold_for_its_target():
    with pytest.raises(InvalidRowError, match="row 29, label"):
        svmcore.train(frame([*LABELS[:-1], "Unknown"]), target="y", missing="unknown", **QUICK)
    assert svmcore.train(frame([0, 1] * 15), target="y", warn=print, missing=0, **QUICK).spec.classes == (
        "0",
        "1",
    )


def test_options_name_a_class_by_the_same_rule():
    model = svmcore.train(X, LABELS, positive="HAM", class_weight={"spam ": 2}, **QUICK)
    assert (model.spec.positive_label, model.spec.training.class_weights) == ("Ham", {"Ham": 1, "Spam": 2})
    with pytest.raises(InvalidFieldError, match="names 'Spam' twice"):
        svmcore.train(X, LABELS, class_weight={"spam": 2, "SPAM": 3}, **QUICK)


def test_a_model_that_has_several_spellings_keeps_them_apart():
    classes = ["Spam", "spam", "N/A", "1.0", "1", " x"]
    rows, labels = np.repeat(np.eye(6), 3, axis=0), np.repeat(classes, 3)
    estimator = SVC().fit(rows, labels)
    assert sorted(estimator.model_.spec.classes) == sorted(classes)
    assert svmcore.evaluate(estimator.model_, rows, labels).accuracy == 1.0


def test_topics_are_read_alike_however_they_are_written():
    cells = [["a", "B"], "A; b", '["a", "B"]', "['a' 'B']", ("a", "B", "n/a"), "", None]
    assert LabelReader(multilabel=True).read_all(cells) == [("a", "B")] * 5 + [(), ()]
    assert LabelReader(["a;b", "c"], multilabel=True).read(["a;b, C"]) == [("a;b", "c")]


@pytest.mark.parametrize("labels", [["a", "b", "C"] * 10, [["a"], ["b"], ["a", "C"]] * 10])
def test_a_class_without_weight_is_named(labels):
    warnings = []
    model = svmcore.train(X, labels, weights=[1, 1, 0] * 10, warn=warnings.append, **QUICK)
    assert sorted(model.spec.classes) == ["a", "b"]
    assert warnings == ["every row of 'C' has the weight 0, so nothing is learned about it"]


def test_libsvm_text_follows_the_rule(tmp_path):
    lines = [f"{label.strip()} 1:{x}" for label, x in zip(["?", *LABELS[1:]], X[:, 0], strict=True)]
    (path := tmp_path / "a.libsvm").write_text("\n".join(lines))
    warnings = []
    model = svmcore.train(path, warn=warnings.append, **QUICK)
    assert model.spec.training.class_rows == {"Ham": 15, "Spam": 14}
    assert svmcore.evaluate(model, path, warn=warnings.append).rows == 29
    assert "training rows" in warnings.pop()
    assert warnings == ["1 row has no target and is left out (first on line 1; '?' counted as missing)"] * 2
