import math

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

from svmcore.answers.decisions import decide
from svmcore.answers.prediction import Prediction
from svmcore.errors import InputError
from svmcore.evaluation.classification import evaluate_outcomes
from svmcore.evaluation.counts import break_even_hits
from svmcore.evaluation.outcomes import Outcomes


def measure(scores, labels, *, t=0.0, probabilities=None):
    scores = np.array(scores, dtype=float)
    prediction = Prediction(
        labels=np.where(scores >= 0, "p", "n").astype(object),
        decisions=decide(scores, t, -t),
        scores=scores,
        probabilities=None if probabilities is None else np.array(probabilities),
    )
    return evaluate_outcomes(Outcomes.of_classes(prediction, list(labels), ("n", "p")))


def test_every_figure_of_a_worked_example():
    probabilities = [0.9, 0.8, 0.6, 0.55, 0.4, 0.2, 0.1]
    result = measure([3, 2, 0.5, 0.2, -0.5, -2, -3], "pnpnpnn", t=1, probabilities=probabilities)

    assert result.rows == 7
    assert result.accuracy == result.micro_f1 == 4 / 7
    assert result.coverage == 4 / 7
    assert (result.error_when_answered, result.error_when_yes, result.error_when_no) == (1 / 4, 1 / 2, 0)
    of_truth = [0.9, 0.2, 0.6, 0.45, 0.4, 0.8, 0.9]
    assert result.log_loss == pytest.approx(-sum(map(math.log, of_truth)) / 7)
    assert result.brier == pytest.approx(sum((1 - p) ** 2 for p in of_truth) / 7)
    positive, negative = result.per_class["p"], result.per_class["n"]
    assert (positive.rows, positive.precision, positive.recall, positive.break_even) == (
        3,
        1 / 2,
        2 / 3,
        2 / 3,
    )
    assert (negative.rows, negative.precision, negative.recall, negative.break_even) == (
        4,
        2 / 3,
        1 / 2,
        3 / 4,
    )
    assert [positive.f1, negative.f1, result.macro_f1] == pytest.approx([4 / 7] * 3)
    assert result.break_even == 5 / 7
    assert result.warnings == ()


def test_a_share_of_no_rows_is_none():
    result = measure([0.5, 0.2], "pp", t=1)
    assert result.coverage == 0
    assert result.error_when_answered is result.error_when_yes is result.error_when_no is None
    assert result.log_loss is result.brier is None
    absent = result.per_class["n"]
    assert absent.precision is absent.recall is absent.f1 is absent.break_even is None
    assert result.macro_f1 == 1


def test_a_file_of_one_class_has_a_log_loss():
    assert measure([-1, -1], "nn", probabilities=[0.5, 0.5]).log_loss == pytest.approx(math.log(2))


def test_a_few_unknown_labels_are_misses_with_a_warning():
    result = measure([1, -1, -1, 1], "pn?p", probabilities=[0.5, 0.5, 0.01, 0.5])
    assert (result.accuracy, result.error_when_no, result.per_class["n"].precision) == (3 / 4, 1 / 2, 1 / 2)
    assert result.log_loss == pytest.approx(math.log(2))
    assert "1 of 4 rows ('?')" in result.warnings[0]


def test_mostly_unknown_labels_are_an_error_with_both_spellings():
    with pytest.raises(InputError, match=r"\('P', 'N'\).*'n', 'p'"):
        measure([1, 1, -1, 1], "PPNp")


@pytest.mark.parametrize("seed", range(5))
def test_break_even_lies_where_the_precision_recall_curve_crosses(seed):
    rng = np.random.default_rng(seed)
    members = rng.random(200) < 0.3
    scores = rng.normal(size=200) + members
    precision, recall, _ = precision_recall_curve(members, scores)
    crossing = recall[(precision == recall) & (recall > 0)]
    assert crossing.tolist() == [break_even_hits(scores, members) / members.sum()]


def test_tied_rows_share_the_places_at_the_cut():
    scores = np.array([2.0, 1, 1, 1, 1])
    assert break_even_hits(scores, np.array([True, True, False, False, False])) == 1.25
    assert break_even_hits(scores, np.array([True, False, False, False, True])) == 1.25
