"""Which version answers, whatever state the repository is in."""

import json
import shutil

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from svmcore.errors import DamagedModelError, InvalidFieldError, ModelNotFoundError
from svmserve.v1 import prediction_pb2 as pb

ROW = np.zeros((1, 4))


@pytest.fixture(scope="module")
def troubled(repo, serving, tmp_path_factory):
    path = tmp_path_factory.mktemp("troubled")
    for name in ("damaged", "pinned", "pinned-damaged", "bad-aliases", "many"):
        shutil.copytree(repo / "ring", path / name)
    for name in ("damaged", "pinned-damaged"):
        (path / name / "2" / "arrays.safetensors").write_bytes(b"cut short")
    for name, version in (("pinned", 1), ("pinned-damaged", 2)):
        aliases = {"format_version": 1, "aliases": {"stable": version, "gone": 9}}
        (path / name / "aliases.json").write_text(json.dumps(aliases))
    (path / "bad-aliases" / "aliases.json").write_text("{")
    shutil.copytree(path / "many" / "1", path / "many" / "10")
    with serving(repo=path) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "version"),
    [
        ("many", 10),
        ("damaged", 1),
        ("pinned", 1),
        ("pinned@stable", 1),
        ("pinned@2", 2),
        ("bad-aliases@2", 2),
    ],
)
def test_a_bare_name_means_stable_or_the_highest_that_loads(troubled, model, version):
    assert troubled.client.predict(model, ROW).version == version


@pytest.mark.parametrize(
    ("model", "kind", "named"),
    [
        ("damaged@2", DamagedModelError, "arrays.safetensors"),
        ("pinned-damaged", DamagedModelError, "pinned-damaged@2"),
        ("bad-aliases", DamagedModelError, "aliases.json"),
        ("pinned@gone", ModelNotFoundError, "no version 9"),
    ],
)
def test_no_other_version_stands_in_for_the_one_that_was_meant(troubled, model, kind, named):
    with pytest.raises(kind, match=named):
        troubled.client.predict(model, ROW)


def test_damage_is_listed_and_counted_and_the_server_is_ready(troubled):
    listed = {listing.name: listing for listing in troubled.client.list_models()}

    good, bad = listed["damaged"].versions
    assert (good.version, good.state, good.error) == (1, pb.VERSION_STATE_READY, "")
    assert (bad.version, bad.state) == (2, pb.VERSION_STATE_FAILED)
    assert "arrays.safetensors" in bad.error
    defaults = {name: listing.default_version for name, listing in listed.items()}
    assert defaults == {"bad-aliases": 0, "damaged": 1, "many": 10, "pinned": 1, "pinned-damaged": 0}
    assert listed["pinned"].aliases == {"stable": 1, "gone": 9}
    assert "aliases.json" in listed["bad-aliases"].error
    assert troubled.metric("svmserve_model_load_failures_total", model="damaged", version="2") == 1
    assert troubled.metric("svmserve_model_info", model="damaged") == 1
    assert troubled.get("/readyz")[0] == 200


def test_without_a_model_the_server_is_alive_but_not_ready(serving, tmp_path):
    with serving(repo=tmp_path / "absent") as server:
        status = health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest()).status

        assert status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert server.get("/readyz") == (503, "not ready: no model is loaded\n")
        assert server.get("/healthz")[0] == 200
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize(("folder", "version"), [("7", 7), ("mounted", 1)])
def test_one_folder_is_served_under_a_given_name(serving, repo, models, tmp_path, folder, version):
    shutil.copytree(repo / "ring" / "2", tmp_path / folder)

    with serving(model_dir=tmp_path / folder, model_name="solo") as server:
        served = server.client.predict("solo", ROW)

    assert (served.model, served.version) == ("solo", version)
    assert served.scores == pytest.approx(models["ring@2"].predict(ROW).scores)


@pytest.mark.parametrize(
    ("name", "kind", "named"),
    [("solo", ModelNotFoundError, "REPO/NAME/3"), (None, InvalidFieldError, "both")],
)
def test_a_wrong_model_dir_stops_the_start(serving, repo, name, kind, named):
    with pytest.raises(kind, match=named), serving(model_dir=repo, model_name=name):
        pass
