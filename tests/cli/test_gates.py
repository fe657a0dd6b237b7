"""What `compare` and `evaluate --gate` guard beside the figures and promises that were named."""

import json

import pytest

import svmcore
from svmcore.rows.frames import as_rows
from tests.server.watch.test_watch import watched
from tests.store.test_publishing import sample, trained
from tests.traffic import write_rows

VERSIONS = {
    "sound": {"max_error": 0.25},
    "again": {"max_error": 0.25},
    "silent": {"max_error": 0.001},
    "plain": {},
    "shy": {"t": 0.6},
    "mute": {"t": 50},
}
ROWS, LABELS = sample(600, seed=1)
FLIPPED = ["no" if label == "yes" else "yes" for label in LABELS]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    repo = tmp_path_factory.mktemp("gates")
    found = {kind: trained(kernel="rbf", **options) for kind, options in VERSIONS.items()}
    for model in found.values():
        svmcore.publish(model, "m", repo, force=True, warn=lambda _: None)
    svmcore.publish(trained(max_error=0.25), "other", repo)
    return repo, found


@pytest.mark.parametrize(
    ("baseline", "candidate", "why"),
    [
        ("plain", "mute", "coverage falls from .* to 0.0%"),
        ("plain", "shy", "coverage falls"),
        ("mute", "mute", "answers none"),
        ("sound", "silent", "coverage falls"),
        ("sound", "plain", "promises less"),
    ],
)
def test_compare_guards_coverage_and_promises_though_accuracy_is_equal(models, baseline, candidate, why):
    def compare(**options):
        return svmcore.compare(models[1][baseline], models[1][candidate], ROWS, LABELS, warn=print, **options)

    assert compare().failure is None  # No gate was asked for.
    with pytest.raises(svmcore.GateError, match=why):
        compare(margin=0.04)
    assert compare(margin=0.04, force=True).gates[0].passed


def test_compare_passes_a_sound_candidate_and_a_loss_of_coverage_that_was_allowed(models):
    def compare(baseline, candidate, labels=LABELS, **options):
        return svmcore.compare(models[1][baseline], models[1][candidate], ROWS, labels, warn=print, **options)

    assert compare("sound", "again", margin=0.01).failure is None
    assert compare("plain", "shy", metric=["accuracy", "coverage"], margin=[0.01, 0.5]).failure is None
    with pytest.raises(svmcore.GateError, match="breaks its promise"):
        compare("sound", "again", FLIPPED, margin=0.01)


def test_compare_fails_a_lost_class_that_accuracy_hides():
    def rare(count, seed):
        rows = sample(count, seed)[0]
        return rows, ["rare" if value > 1.9 else "usual" for value in rows[:, 0]]

    options = {"positive": "rare", "probabilities": False, "kernel": "linear", "warn": print}
    old, new = (svmcore.train(*rare(400, seed=0), c=c, **options) for c in (100, 1e-4))
    with pytest.raises(svmcore.GateError, match=r"gate: recall:rare falls from .* to 0.0%"):
        svmcore.compare(old, new, *rare(1000, seed=1), margin=0.1, warn=print)


def test_a_gate_refuses_two_names_for_one_version(run, models):
    ended = run("compare", "m", "m@6", "unread.csv", "--margin", 0.01, "--repo", models[0])
    assert (ended.status, "both m@6" in ended.err) == (2, True)


def test_the_gate_fails_a_model_that_answers_nothing(models):
    def gate(kind, rows, labels):
        return svmcore.evaluate(models[1][kind], rows, labels, gate=True, warn=print)

    with pytest.raises(svmcore.GateError, match="answers nothing"):
        gate("silent", ROWS, LABELS)
    with pytest.raises(svmcore.GateError, match="answers none of these 600 rows"):
        gate("sound", ROWS + 100, LABELS)
    assert gate("sound", ROWS, LABELS).coverage > 0.5


@pytest.fixture
def night(run, models, tmp_path):
    """m@1 has answered the request `a`. It runs the gate on labels for some request."""
    (repo, found), log = models, tmp_path / "log"
    with watched(decision_log=log) as server:
        server.answer(found["sound"], found["sound"].checked(as_rows(ROWS)), "a", version=1)

    def night(model, request="a", labels=LABELS, flags=("--gate", "--prometheus", log)):
        late = [{"request_id": request, "row": at, "label": one} for at, one in enumerate(labels)]
        file = write_rows(tmp_path / "late.csv", late)
        return run("evaluate", model, file, "--decision-log", log, "--repo", repo, "--json", *flags)

    return night


def test_labels_that_match_nothing_fail_the_gate_but_those_of_the_last_version_do_not(night, tmp_path):
    assert night("m@1", "pruned").status == night("m@1", "pruned", flags=["--gate"]).status == 3
    assert night("m@1", "pruned", flags=["--prometheus", tmp_path / "log"]).status == 2
    assert night("other").status == 3
    assert night("m@3").status == 3  # It answers nothing.
    promoted = night("m@2")
    assert (promoted.status, "gets no verdict yet" in promoted.err) == (0, True)
    assert not (tmp_path / "log/verdicts").exists()


def test_a_handful_of_matches_among_lost_labels_does_not_pass_the_gate(night, run, models, tmp_path):
    def gate(matching, lost):
        late = [{"request_id": "a", "row": at, "label": LABELS[at]} for at in range(matching)]
        late += [{"request_id": "pruned", "row": at, "label": LABELS[0]} for at in range(lost)]
        file, log = write_rows(tmp_path / "late.csv", late), tmp_path / "log"
        return run("evaluate", "m@1", file, "--decision-log", log, "--repo", models[0], "--gate")

    failed = gate(3, 500)
    assert (failed.status, "500 labels match no logged answer" in failed.err) == (3, True)
    assert gate(3, 0).status == 0  # The first labels of a young version.
    assert gate(150, 2000).status == 0  # A job that gives all its labels, though the oldest answers are gone.


@pytest.mark.parametrize("prometheus", [True, False])
def test_a_broken_promise_stays_broken_until_labels_show_that_it_is_kept(night, tmp_path, prometheus):
    flags = ["--gate", *["--prometheus", tmp_path / "log"] * prometheus]

    def outcome(labels):
        ended = night("m@1", labels=labels, flags=flags)
        assert not (ended.status and "passes" in ended.err)
        lines = (tmp_path / "log/verdicts/m@1.prom").read_text().splitlines()
        shown = {float(line.split()[-1]) for line in lines if line.startswith("svmserve_verdict_broken")}
        return ended.status, {one["verdict"] for one in json.loads(ended.out)["promises"]}, shown

    assert outcome(FLIPPED) == (3, {"broken"}, {1})
    assert outcome(LABELS[:6]) == (3, {"too_few_rows"}, {1})
    assert outcome(LABELS) == (0, {"kept"}, {0})
