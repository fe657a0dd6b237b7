import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.metrics import f1_score

from svmcore.evaluation import paired
from svmcore.evaluation.comparison import Answered, Gate, answer_at, compare, flipped_rows
from svmcore.evaluation.evaluate import evaluate
from svmcore.training.options import TrainOptions
from svmcore.training.train import train


@pytest.mark.parametrize(("gained", "lost"), [(1, 0), (5, 5), (3, 12), (480, 560)])
def test_mcnemar_is_the_exact_binomial_test(gained, lost):
    assert paired.mcnemar_p_value(gained, lost) == pytest.approx(stats.binomtest(lost, gained + lost).pvalue)


@pytest.mark.parametrize(("gained", "lost", "rows"), [(12, 2, 50), (1, 7, 400), (0, 0, 30), (3, 0, 10)])
def test_the_ends_of_a_score_interval_are_where_pearsons_test_rejects(gained, lost, rows):
    counts = np.array([gained, lost, rows - gained - lost])
    for end in paired.share_interval(gained, lost, rows, 0.95):

        def chances(q, end=end):
            return np.array([q + end, q, 1 - 2 * q - end])

        fit = optimize.minimize_scalar(
            lambda q: -counts @ np.log(chances(q)),
            bounds=(max(0, -end), (1 - end) / 2),
            options={"xatol": 1e-12},
        )
        pearson = stats.chisquare(counts, rows * chances(fit.x)).statistic
        assert pearson == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-4)  # The fit is numerical.


def test_a_score_interval_holds_its_estimate_at_the_extremes():
    for rows in (1, 2, 7, 10**8):
        for gained, lost in ((0, 0), (rows, 0), (0, rows), (1, rows - 1), (1, 0)):
            for confidence in (0.5, 0.99):
                lower, upper = paired.share_interval(gained, lost, rows, confidence)
                assert -1 <= lower <= (gained - lost) / rows <= upper <= 1
                assert lower < upper
    assert paired.mcnemar_p_value(0, 0) == 1


@pytest.mark.parametrize(("gain", "loss", "rows"), [(0.05, 0.07, 300), (0.002, 0.012, 500)])
def test_a_score_interval_covers_at_its_level(gain, loss, rows):
    draws = np.random.default_rng(0).multinomial(rows, [gain, loss, 1 - gain - loss], 3000).tolist()
    ends = np.array([paired.share_interval(gained, lost, rows, 0.95) for gained, lost, _ in draws])
    covered = np.mean((ends[:, 0] <= gain - loss) & (gain - loss <= ends[:, 1]))
    assert 0.935 <= covered <= 0.98  # Four standard errors below; counts this small overshoot.


def sides(task, count=300):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(150 + count, 3))
    noisy = rows + rng.normal(scale=0.5, size=rows.shape)
    labels = {
        "binary": np.where(noisy[:, 0] > 0, "yes", "no"),
        "one-class": None,
        "multiclass": np.array(list("abc"))[noisy.argmax(axis=1)],
        "multilabel": [tuple(t for t, x in zip("abc", row, strict=True) if x > 0) for row in noisy],
        "regression": noisy[:, 0],
    }[task]
    asked = {"binary": "classify", "multiclass": "classify", "regression": "regress"}.get(task, task)
    for gamma in (0.2, 8.0):
        options = TrainOptions(task=asked, gamma=gamma, scale="none", threads=1)
        model = train(rows[:150], None if labels is None else labels[:150], options)
        truth = (
            labels[150:] if task != "one-class" else [model.spec.classes[int(x < 1)] for x in rows[150:, 0]]
        )
        yield Answered(model.spec, model.predict(rows[150:]), list(truth))


@pytest.mark.parametrize("task", ["binary", "one-class", "multiclass", "multilabel", "regression"])
def test_figures_are_those_of_evaluate(task):
    good, bad = sides(task)
    differences = compare(good, bad)
    old, new = (evaluate(side.prediction, side.labels, side.spec) for side in (good, bad))
    assert len(differences) >= 4
    for name, one in differences.items():
        assert (one.baseline, one.candidate) == pytest.approx((getattr(old, name), getattr(new, name)))
        assert one.interval[0] - 1e-12 <= one.difference <= one.interval[1] + 1e-12  # Widths are constant.
    assert not Gate().judge(differences).passed
    assert Gate().judge(compare(bad, good)).passed
    if task != "regression":
        differ = [answer_at(good.prediction, row) != answer_at(bad.prediction, row) for row in range(300)]
        assert flipped_rows(good.prediction, bad.prediction).tolist() == np.flatnonzero(differ).tolist()


def test_the_bootstrap_agrees_with_scipys_and_follows_its_seed():
    good, bad = sides("regression")
    errors = [side.prediction.values - np.array(side.labels) for side in (good, bad)]

    def gap(old, new, axis):
        return np.sqrt((new**2).mean(axis)) - np.sqrt((old**2).mean(axis))

    np.random.seed(0)
    theirs = stats.bootstrap(errors, gap, paired=True, method="percentile").confidence_interval
    ours = compare(good, bad)["rmse"].interval
    assert ours == pytest.approx(theirs, abs=0.06 * (theirs.high - theirs.low))  # 3.5 Monte Carlo errors.
    assert compare(good, bad)["rmse"].interval == ours != compare(good, bad, seed=1)["rmse"].interval


def test_macro_f1_is_scikit_learns():
    good, bad = sides("multiclass")
    expected = f1_score(bad.labels, bad.prediction.labels.tolist(), average="macro")
    assert compare(good, bad)["macro_f1"].candidate == pytest.approx(expected)


def test_a_few_rows_pass_no_gate():
    good, _ = sides("binary", count=10)
    for metric in ("accuracy", "log_loss"):
        assert not Gate(metric=metric, margin=0.05).judge(compare(good, good)).passed
