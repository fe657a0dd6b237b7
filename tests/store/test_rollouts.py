import json
import os
import shutil

import pytest

from svmcore.errors import DamagedModelError, InputError, ModelNotFoundError
from svmcore.store import alias_editor
from svmcore.store.local import LocalFolder
from svmcore.store.reference import ModelRef
from svmcore.store.repository import Repository
from svmcore.store.rollouts import Rollouts


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def demo(repository, folder, warnings):
    """Versions 1 to 6."""
    for version in range(2, 7):
        shutil.copytree(folder, folder.with_name(str(version)))
    return Rollouts(repository, "demo", by="ci", warn=warnings.append)


def walk_back(demo, alias="stable"):
    versions = []
    for _ in range(20):
        try:
            versions.append(demo.rollback(alias)[0].after)
        except InputError as error:
            return versions if "no earlier version" in str(error) else error
    return versions


def test_rollbacks_walk_back_through_what_the_alias_named(demo):
    for version in (2, 5, 5, 3):
        demo.set_alias("beta", version)
    assert walk_back(demo, "beta") == [5, 2]
    demo.set_alias("beta", 6)
    assert walk_back(demo, "beta") == [2]  # Never again to those that were rolled back.


def test_without_stable_a_rollback_pins_the_version_before(demo, repository):
    assert walk_back(demo) == [5, 4, 3, 2, 1]
    assert repository.resolve(ModelRef("demo")) == 1


def test_removing_stable_can_be_rolled_back(demo, repository, model):
    demo.set_alias("stable", 2)
    demo.remove_alias("stable")
    assert repository.publish("demo", model) == repository.resolve(ModelRef("demo")) == 7
    assert walk_back(demo)[:2] == [6, 2]


def test_a_rollback_passes_over_lost_and_damaged_versions(demo, folder, warnings):
    shutil.rmtree(folder.with_name("6"))
    demo.set_alias("stable", 5)
    shutil.rmtree(folder.with_name("4"))
    (folder.with_name("3") / "arrays.safetensors").write_bytes(b"")
    assert demo.rollback()[0].after == 2
    assert [warning[:21] for warning in warnings] == ["passed over version 4", "passed over version 3"]


def test_a_target_must_load_but_the_version_that_it_replaces_need_not(demo, repository, folder):
    demo.set_alias("stable", 1)
    (folder / "manifest.json").write_text("{")
    demo.set_alias("stable", 2)
    for change in (lambda v: demo.set_alias("stable", v), lambda v: demo.set_canary(v, 0.5), demo.set_shadow):
        with pytest.raises(DamagedModelError):
            change(1)
        with pytest.raises(ModelNotFoundError):
            change(9)
    assert len(repository.rollout("demo").history) == 2


def test_promotion_ends_a_trial(demo, repository):
    with pytest.raises(InputError, match="svmserve alias demo stable 5"):
        demo.set_canary(6, 0.1)
    demo.set_alias("stable", 4)
    demo.set_canary(5, 0.1)
    demo.set_shadow(6)
    demo.set_alias("stable", 5)
    assert (repository.rollout("demo").canary, repository.rollout("demo").shadow) == (None, 6)
    assert [change.action for change in demo.set_alias("stable", 6)] == ["alias", "shadow"]


def test_unknown_keys_and_the_mode_are_kept(demo, folder):
    path, line = folder.parent / "aliases.json", {"time": "2026-01-01T00:00:00Z", "by": "a", "action": "new"}
    later = {"canary": {"version": 2, "share": 0.5, "salt": 7}, "history": [line | {"x": 1}], "y": [None]}
    path.write_text(json.dumps({"format_version": 1, "aliases": {"stable": 1}} | later))
    path.chmod(0o664)
    demo.set_canary(2, 0.25)
    now = json.loads(path.read_text())
    assert (now["canary"]["salt"], now["history"][0], now["y"]) == (7, later["history"][0], [None])
    assert path.stat().st_mode & 0o777 == 0o664


def test_a_short_history_does_not_shorten_the_way_back(demo, repository, monkeypatch):
    monkeypatch.setattr(alias_editor, "MAX_HISTORY", 2)
    for version in (1, 2, 3, 4):
        demo.set_alias("beta", version)
    assert [change.after for change in repository.rollout("demo").history] == [3, 4]
    assert walk_back(demo, "beta") == [3, 2, 1]


def test_prune_keeps_what_is_in_use(demo, repository):
    demo.set_alias("stable", 1)
    demo.set_alias("stable", 2)
    demo.set_canary(3, 0.1)
    demo.set_shadow(5)
    planned = demo.prune(1, dry_run=True)
    assert len(repository.versions("demo")) == 6
    assert demo.prune(1) == planned
    assert planned.kept == {1: "rollback of stable", 2: "alias stable", 3: "canary", 5: "shadow", 6: "recent"}
    assert (planned.removed, repository.versions("demo")) == ([4], [1, 2, 3, 5, 6])


def test_prune_keeps_a_sound_version_behind_damaged_ones(demo, folder):
    for version in ("5", "6"):
        (folder.with_name(version) / "arrays.safetensors").write_bytes(b"")
    assert demo.prune(1).removed == [1, 2, 3]


def intrude(monkeypatch, owner, method, action):
    """Run `action` just before the next call of `method`."""
    original = getattr(owner, method)

    def first(*args, **options):
        monkeypatch.setattr(owner, method, original)
        action()
        return original(*args, **options)

    monkeypatch.setattr(owner, method, first)


def test_an_alias_that_overtakes_a_prune_saves_its_version(demo, repository, monkeypatch):
    intrude(monkeypatch, LocalFolder, "replace", lambda: Rollouts(repository, "demo").set_alias("old", 2))
    assert demo.prune(1).removed == [1, 3, 4]


def test_a_prune_that_overtakes_an_alias_stops_it(demo, repository, monkeypatch):
    intrude(monkeypatch, LocalFolder, "replace", lambda: Rollouts(repository, "demo").prune(1))
    with pytest.raises(ModelNotFoundError):
        demo.set_alias("old", 2)
    assert repository.aliases("demo") == {}


def test_an_interrupted_prune_bars_its_versions_and_is_finished_by_the_next(demo, repository, monkeypatch):
    intrude(monkeypatch, Repository, "remove", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        demo.prune(1)
    with pytest.raises(ModelNotFoundError, match="being pruned"):
        demo.set_alias("old", 2)
    demo.prune(1)
    assert (repository.versions("demo"), repository.rollout("demo").pruning) == ([5, 6], ())


def test_prune_sweeps_only_abandoned_staging_folders(demo, folder):
    dead, live, other = (
        folder.with_name(name) for name in (".7.0123456789ab.partial", ".8.0123456789ab.partial", ".notes")
    )
    for path in (dead, live, other):
        shutil.copytree(folder, path)
        os.utime(path, (0, 0))
    for file in dead.iterdir():
        os.utime(file, (0, 0))
    assert demo.prune(9).leftovers == [dead.name]
    assert [path.exists() for path in (dead, live, other)] == [False, True, True]
