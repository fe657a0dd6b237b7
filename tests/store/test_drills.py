"""The repository under real processes that die, run out of space and race."""

import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from svmcore.store.reference import ModelRef
from svmcore.store.rollouts import Rollouts

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs fork and resource limits")


@pytest.fixture
def start(repository, folder, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for file in folder.iterdir():
        (source / file.name).write_bytes(file.read_bytes())
    with ExitStack() as stack:

        def start(action, number=0):
            script = Path(__file__).with_name("drill_writer.py")
            command = [sys.executable, "-B", script, repository.location, source, action, str(number)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, bufsize=1, **pipes))
            stack.callback(process.kill)
            return process

        yield start


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def assert_whole(repository, expected):
    """Every numbered folder is a complete copy, and every alias names one."""
    numbered = [path for path in (repository.location / "demo").iterdir() if path.name.isdigit()]
    assert all(contents(path) == expected for path in numbered)
    assert set(repository.aliases("demo").values()) <= set(repository.versions("demo"))
    repository.resolve(ModelRef("demo"))


@pytest.mark.parametrize("action", ["publish", "alias", "prune"])
def test_a_writer_killed_at_any_step_leaves_the_repository_whole(start, repository, folder, model, action):
    expected, statuses, seen, changes = contents(folder), [], set(), 0
    Rollouts(repository, "demo").set_alias("first", 1)
    writer = start(action)
    for line in writer.stdout:
        statuses.append(int(line))
        assert_whole(repository, expected)
        versions, history = set(repository.versions("demo")), repository.rollout("demo").history
        assert action == "prune" or seen <= versions
        assert len(history) >= changes
        seen, changes = seen | versions, len(history)
        writer.stdin.write("\n")
    assert len(statuses) > 8
    assert statuses == [-signal.SIGKILL] * (len(statuses) - 1) + [0]
    assert repository.publish("demo", model) > max(seen)


def test_a_full_disk_changes_nothing(start, repository, folder, model):
    Rollouts(repository, "demo").set_alias("stable", 1)
    repository.publish("demo", model)
    before = {path: path.is_file() and path.read_bytes() for path in repository.location.rglob("*")}
    errors = start("full", 100).communicate(timeout=60)[0].splitlines()
    assert [error.endswith("File too large") for error in errors] == [True, True]
    assert {path: path.is_file() and path.read_bytes() for path in repository.location.rglob("*")} == before


@pytest.mark.parametrize("action", ["crowd", "crowd-pruning"])
def test_eight_writers_at_once_lose_nothing(start, repository, folder, action):
    expected, writers = contents(folder), start(action, 8)
    published = {alias: int(version) for alias, version in map(str.split, writers.stdout)}
    assert writers.wait() == 0
    assert sorted(published.values()) == list(range(2, 26))
    assert_whole(repository, expected)
    file = repository.rollout("demo")
    assert {one.alias: one.after for one in file.history if one.action == "alias"} == file.aliases
    if action == "crowd":
        assert file.aliases == published
    else:
        removed = [version for one in file.history for version in one.removed]
        assert removed
        assert sorted(removed + repository.versions("demo")) == list(range(1, 26))
