"""What the commands say, and how they exit, when a store or a disk fails or has a quirk."""

import errno
import io
import itertools
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import svmcore
from svmcore.store import alias_editor
from svmcore.store.repository import Repository
from svmcore.store.rollouts import Rollouts
from svmserve.cli import publishing
from tests.mock_bucket import as_amazon, mock_bucket

URL, ALIASES = "s3://bucket/models", "models/m/aliases.json"
REPO = f"--repo={URL}"


@pytest.fixture(scope="module")
def model(trained_repo):
    return svmcore.load("blobs", trained_repo)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    """Versions 1 to 3 of m, each of which has been stable in its turn."""
    repository = Repository(tmp_path_factory.mktemp("three"))
    for _ in range(3):
        Rollouts(repository, "m").set_alias("stable", repository.publish("m", model))
    return repository.location


@pytest.fixture(scope="module")
def running():
    with mock_bucket() as bucket:
        yield bucket


@pytest.fixture
def bucket(running, folder, rows_file):
    running.reset({"rows.txt": rows_file.read_bytes()})
    running.add_folder("models", folder)
    return running


def stable(bucket):
    return json.loads(bucket.objects[ALIASES])["aliases"]["stable"]


def failing(first, last=None):
    """The requests from `first` to `last`, counted from 0, get a 503."""
    count = itertools.count()
    return lambda *_: 503 if first <= (at := next(count)) and (last is None or at <= last) else None


def once(method, key, act):
    left = [act]
    return lambda *request: left.pop()() if left and request == (method, key) else None


@pytest.mark.parametrize("last", [3, pytest.param(100, marks=pytest.mark.integration)])
def test_an_outage_from_any_request_on_never_misreports_a_rollback(run, bucket, last):
    objects, outcomes = dict(bucket.objects), set()
    assert run("rollback", "m", REPO, "--json").json()["aliases"] == {"stable": 2}
    for at in range(len(bucket.requests))[-last:]:
        bucket.reset(objects)
        bucket.after = failing(at)
        ended = run("rollback", "m", REPO, "--json")

        unknown = "it is not known whether" in ended.err
        outcomes.add((ended.status, stable(bucket), unknown))
        assert ended.status == 0 or unknown or ended.err.endswith("try again\n")
    assert outcomes == {(1, 3, False), (1, 2, True), (0, 2, False)}


@pytest.mark.parametrize(
    "command",
    [
        ("history", "m"),
        ("inspect", "m"),
        pytest.param(("list",), marks=pytest.mark.integration),
        pytest.param(("prune", "m", "--keep=1"), marks=pytest.mark.integration),
    ],
)
def test_one_failed_request_is_exit_status_1_or_changes_no_result(run, bucket, command):
    if command[0] in ("list", "inspect"):
        del bucket.objects[ALIASES]  # An absent file must not pass for a damaged one.
    objects, sound = dict(bucket.objects), run(*command, REPO, "--json").json()
    for at in range(len(bucket.requests)):
        bucket.reset(objects)
        bucket.before = failing(at, at)
        ended = run(*command, REPO, "--json")

        if ended.status == 0:
            assert ended.json() == sound
        else:
            assert (ended.status, "again" in ended.err, "good copy" in ended.err) == (1, True, False)
            assert (
                "models/m/1/manifest.json" in bucket.objects
                or "did not finish" in ended.err
                or ("not known" in ended.err)
            )


@pytest.mark.parametrize(("status", "exit_status"), [(503, 1), (400, 1), (403, 2)])
def test_the_write_check_tells_an_outage_from_a_denial(run, bucket, rows_file, status, exit_status):
    bucket.before = lambda method, _: method == "PUT" and status

    assert run("train", rows_file, "--name=m", REPO).status == exit_status


@pytest.mark.parametrize("data", ["s3://bucket/rows.txt", "s3://bucket/table", "{}/bucket/rows.txt"])
def test_a_failed_fetch_is_exit_status_1_and_an_absent_file_2(run, bucket, trained_repo, data):
    pd.DataFrame([[0.0] * 4], columns=list("1234")).to_parquet(part := io.BytesIO())
    bucket.objects["table/0.parquet"] = part.getvalue()
    data, objects = data.format(bucket.address), dict(bucket.objects)
    assert run("predict", "blobs", data, "--repo", trained_repo).status == 0
    for at in range(len(bucket.requests)):
        bucket.reset(objects)
        bucket.before = failing(at)
        ended = run("predict", "blobs", data, "--repo", trained_repo)

        assert (ended.status, data in ended.err, "try again" in ended.err) == (1, True, True)
    assert run("train", data, "--name=m", "--repo", trained_repo).status == 1
    bucket.reset()
    assert run("train", data, "--name=m", "--repo", trained_repo).status == 2


def test_a_fetch_from_the_web_is_retried(run, bucket, trained_repo):
    bucket.before = failing(0, 1)

    assert run("predict", "blobs", f"{bucket.address}/bucket/rows.txt", "--repo", trained_repo).status == 0


def test_a_version_whose_answer_was_lost_is_published(bucket, model):
    bucket.after = once("PUT", "models/m/4/manifest.json", lambda: 503)
    assert svmcore.publish(model, "m", URL) == 4

    bucket.after = lambda _, key: key == "models/m/5/manifest.json" and 503
    with pytest.raises(svmcore.RepositoryError, match="not known whether m@5 was published"):
        svmcore.publish(model, "m", URL)


# 412 is what the client's own repetition gets.
@pytest.mark.parametrize(("status", "most_history"), [(503, 1000), (412, 4)])
def test_a_rollback_happens_once_though_its_answer_is_lost_and_another_writer_follows(
    run, bucket, monkeypatch, status, most_history
):
    def overtake():
        Rollouts(Repository(URL), "m").set_alias("other", 1)
        return status

    monkeypatch.setattr(alias_editor, "MAX_HISTORY", most_history)
    bucket.after = once("PUT", ALIASES, overtake)
    printed = run("rollback", "m", REPO, "--json").json()

    assert (stable(bucket), printed["aliases"]) == (2, {"stable": 2, "other": 1})
    assert [(one["before"], one["after"]) for one in printed["changes"]] == [(3, 2)]


@pytest.mark.parametrize("status", [409, 503])
def test_a_write_that_did_not_arrive_is_repeated(run, bucket, status):
    bucket.before = once("PUT", ALIASES, lambda: status)

    assert (run("rollback", "m", REPO).status, stable(bucket)) == (0, 2)


def as_ceph(wanted, tag):
    return 412 if '"' in wanted else as_amazon(wanted, tag)


def as_older_minio(wanted, tag):
    return 200 if tag is None else as_amazon(wanted, tag)


@pytest.mark.parametrize("if_match", [as_ceph, as_older_minio])
def test_a_store_with_a_quirk_works_and_loses_no_race(run, bucket, model, if_match):
    bucket.if_match, repository = if_match, Repository(URL)
    repository.check_publishable("new")
    with pytest.raises(svmcore.InputError, match="one folder on macOS"):
        repository.check_publishable("M")
    bucket.before = once("PUT", ALIASES, lambda: Rollouts(repository, "m").set_alias("other", 1) and None)

    assert run("rollback", "m", REPO, "--json").json()["aliases"] == {"stable": 2, "other": 1}
    assert repository.publish("new", model) == 1


@pytest.mark.parametrize(
    ("if_match", "words"),
    [
        (lambda wanted, tag: 501, "does not implement conditional writes"),
        (lambda wanted, tag: 412, "whose condition holds"),
        (lambda wanted, tag: 200, "ignores conditional writes"),
        (lambda wanted, tag: 412 if '"' in wanted else 200, "ignores conditional writes"),
    ],
)
def test_a_store_without_conditions_is_named_at_once(run, bucket, if_match, words):
    bucket.if_match = if_match
    ended = run("rollback", "m", REPO)

    assert (ended.status, words in ended.err, stable(bucket)) == (1, True, 3)
    assert bucket.requests.count(("PUT", ALIASES)) <= 2


@pytest.mark.parametrize("command", ["import", "alias"])
def test_a_failed_sync_is_an_error_only_if_nothing_changed(run, folder, tmp_path, monkeypatch, command):
    repository, fsync, outcomes = Repository(shutil.copytree(folder, tmp_path / "repo")), os.fsync, []
    file = tmp_path / "m.model"
    header = "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 -1\nnr_sv 1 1\n"
    file.write_text(f"{header}SV\n1 1:1\n-1 1:-1\n")
    arguments = (
        ("import", file, "--name=m", "--force") if command == "import" else ("alias", "m", "stable", 1)
    )
    before = repository.versions("m"), repository.aliases("m")
    while (repository.versions("m"), repository.aliases("m")) == before:
        calls = itertools.count(-len(outcomes))

        def full(descriptor, calls=calls):
            if next(calls) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", full)
        outcomes.append(run(*arguments, "--repo", repository.location))
        assert len(outcomes) < 10

    assert {(one.status, "cannot write" in one.err) for one in outcomes[:-1]} == {(1, True)}
    assert (outcomes[-1].status, "a power cut could undo that" in outcomes[-1].err) == (0, True)


def test_a_result_that_cannot_be_printed_still_says_what_was_done(run, rows_file, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(publishing, "print_json", full)

    assert "m@1 is published, but" in run("train", rows_file, "--name=m", "--repo", tmp_path, "--json").err


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.EMFILE])
def test_a_failing_disk_is_not_taken_for_damage(run, folder, tmp_path, monkeypatch, code):
    repository, real = Repository(shutil.copytree(folder, tmp_path / "repo")), Path.open

    def flaky(path, *arguments, **options):
        if path.parent.name == "2":
            raise OSError(code, os.strerror(code))
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", flaky)
    ended = run("rollback", "m", "--repo", repository.location)

    assert (ended.status, "try again" in ended.err, repository.aliases("m")) == (1, True, {"stable": 3})
