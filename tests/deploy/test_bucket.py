"""Object storage, against SeaweedFS on loopback."""

import json
import lzma
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
import pytest
from s3fs import S3FileSystem

import svmcore
from benchmarks.drills.harness import seconds_until
from benchmarks.serving.peers import free_ports
from svmcore.base.urls import file_system
from svmcore.errors import DataFileError, InputError, RepositoryError
from svmcore.store import bucket
from svmcore.store.memory import OWN_MEMORY
from svmcore.store.opening import open_folder
from svmcore.store.repository import Repository
from svmcore.store.rollouts import Rollouts
from svmserve.client import Client
from svmserve.server.registry.sources import RepositorySource
from tests.encoders import messages, tiny_encoder
from tests.programs import SVMSERVE, fetch, output_of, program, running, server_process

KEY, SECRET = "test-key", "test-secret"

pytestmark = pytest.mark.slow


class Store:
    def __init__(self, folder):
        self.folder, self.ports = folder, free_ports(8)
        admin = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [admin]}))
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports[0]}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "*",
        }

    @contextmanager
    def running(self):
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        flags = [f"-{name}={port}" for name, port in zip(names, self.ports, strict=True)]
        flags += [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-s3",
            "-s3.port.iceberg=0",
        ]
        flags += ["-dir=.", "-s3.config=s3.json", "-volume.max=64", "-master.volumeSizeLimitMB=32"]
        flags += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        with running(program("weed"), "server", *flags, cwd=self.folder) as self.process:
            seconds_until(self._takes_writes, 120)
            yield self

    def _takes_writes(self):
        system = file_system("s3://bucket")[0]
        try:
            if not system.exists("bucket"):
                system.mkdir("bucket")
            system.pipe_file("bucket/probe", b"ready")
        except Exception:
            assert self.process.poll() is None, self.process.log()
            return False
        return True


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in store.variables.items():
            patch.setenv(name, value)
        with store.running():
            yield store
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def url(store, request):
    return f"s3://bucket/{request.node.originalname}"


@pytest.fixture
def system(store):
    return file_system("s3://bucket")[0]


@pytest.fixture
def calls(system, monkeypatch):
    """The S3 methods that the store's code calls from now on."""
    seen, real = [], system.call_s3
    monkeypatch.setattr(system, "call_s3", lambda method, **kw: seen.append(method) or real(method, **kw))
    return seen


def test_four_trainers_at_once_get_four_versions(url, system, files):
    system.pipe_file(f"{url}-data/train.txt.xz", lzma.compress((files / "train.txt").read_bytes()))
    command = [*SVMSERVE, "train", f"{url}-data/train.txt.xz", "--name=blobs", f"--repo={url}", "--json"]

    with ThreadPoolExecutor(4) as pool:
        printed = list(pool.map(lambda c: json.loads(output_of(*command, "-C", c)), (1, 2, 3, 4)))

    assert sorted(one["version"] for one in printed) == [1, 2, 3, 4]
    assert [svmcore.load(f"blobs@{one['version']}", url).spec.training.c for one in printed] == [1, 2, 3, 4]


def test_racing_writers_lose_no_version_and_no_alias(url, model):
    def publish_and_name(at):
        version = Repository(url).publish("blobs", model)
        Rollouts(Repository(url), "blobs").set_alias(f"by{at}", version)
        return version

    with ThreadPoolExecutor(12) as pool:
        versions = list(pool.map(publish_and_name, range(12)))

    assert sorted(versions) == Repository(url).versions("blobs") == list(range(1, 13))
    assert Repository(url).aliases("blobs") == {f"by{at}": version for at, version in enumerate(versions)}


def test_pruning_frees_the_objects_and_never_the_number(url, system, model, monkeypatch):
    repository = Repository(url)
    for _ in range(3):
        repository.publish("blobs", model)
    system.pipe_file(f"{url}/blobs/9/arrays.safetensors", b"a killed trainer's")

    pruned = Rollouts(repository, "blobs").prune(1)
    assert (pruned.removed, pruned.leftovers, repository.versions("blobs")) == ([1], [], [2, 3])
    monkeypatch.setattr(bucket, "ABANDONED_AFTER_SECONDS", -60)
    assert repository.sweep("blobs") == ["9"]
    repository.remove("blobs", 3)

    assert {key.split("/")[3] for key in system.find(f"{url}/blobs")} == {"2", "aliases.json"}
    assert repository.publish("blobs", model) >= 4


@pytest.mark.slow
def test_a_look_is_one_request_and_a_listing_takes_every_page(url, system, model, calls):
    system.pipe({f"{url}/m{at}/1/manifest.json": b"{}" for at in range(1100)})
    source = RepositorySource(url)

    found = source.scan({}, {})
    assert (len(found), calls.count("list_objects_v2")) == (1100, 2)
    calls.clear()
    assert source.scan(found, {"m7": {1}}).keys() == found.keys()
    assert calls == ["head_object"]

    Repository(url).publish("zebra", model)
    assert source.scan(found, {})["zebra"].versions == {1}
    assert len(Repository(url).names()) == 1101


def test_a_copy_by_another_tool_is_found_by_the_next_listing(url, system, model, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "_RELIST_SECONDS", 0.0)
    for repo in (url, tmp_path):
        Repository(repo).publish("blobs", model)
    source = RepositorySource(url)
    found = source.scan({}, {})

    system.put(f"{tmp_path}/blobs/1", f"{url}/copied/5", recursive=True)

    assert source.scan(found, {})["copied"].versions == {5}
    assert source.load("copied", 5, OWN_MEMORY, False).model.spec == model.spec


def test_a_write_whose_answer_is_lost_counts_once(url, system, monkeypatch):
    real, folder = system.call_s3, open_folder(url)
    assert folder.replace("file", b"one", expected=None)
    assert not folder.replace("file", b"two", expected=None)
    assert not folder.replace("file", b"two", expected=b"other")

    def twice(method, **arguments):
        real(method, **arguments)
        return real(method, **arguments)

    monkeypatch.setattr(system, "call_s3", twice)
    assert folder.replace("file", b"two", expected=b"one")


def test_a_store_that_ignores_conditions_is_refused(url, system, model, monkeypatch):
    Repository(url).publish("blobs", model)
    real = system.call_s3
    monkeypatch.setattr(
        system, "call_s3", lambda method, IfMatch=None, IfNoneMatch=None, **rest: real(method, **rest)
    )

    with pytest.raises(RepositoryError, match="ignores conditional writes"):
        Repository(url).publish("blobs", model)
    with pytest.raises(RepositoryError, match="ignores conditional writes"):
        Rollouts(Repository(url), "blobs").set_alias("stable", 1)


@pytest.mark.parametrize(
    ("repo", "variables", "words"),
    [
        ("s3://absent/models", {}, "no such bucket"),
        ("s3://bucket/models", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "Access is denied"),
        ("s3://me:hunter2@bucket/models", {}, "set them in the environment"),
        ("gs://bucket/models", {}, "s3://BUCKET/PREFIX"),
    ],
)
def test_a_mistake_is_named_without_the_secret(store, repo, variables, words):
    ended = subprocess.run(
        [*SVMSERVE, "list", "--repo", repo], env=os.environ | variables, capture_output=True
    )

    assert ended.returncode in (1, 2)
    assert words.encode() in ended.stderr
    assert b"hunter2" not in ended.stderr
    assert b"Traceback" not in ended.stderr


def test_data_comes_by_url_as_a_file_or_a_folder(url, system, blobs, tmp_path):
    table = pd.DataFrame(blobs[0], columns=list("abcd")).assign(part=np.arange(900) // 300, y=blobs[1])
    table.to_parquet(tmp_path / "table", partition_cols=["part"])
    table.to_csv(tmp_path / "table.csv", index=False)
    system.put(f"{tmp_path}/", url, recursive=True)
    signed = system.sign(f"{url}/table.csv")

    objectives = [
        svmcore.train(data, probabilities=False, tol=1e-6).spec.training.objective
        for data in (tmp_path / "table.csv", f"{url}/table.csv", signed, f"{url}/table", f"{url}/table/")
    ]

    assert objectives == pytest.approx([objectives[0]] * 5, rel=1e-8)
    with pytest.raises(DataFileError, match=r"absent\.csv: no such file"):
        svmcore.train(f"{url}/absent.csv")
    with pytest.raises(InputError, match=r"table\.csv: [^?]*$"):
        svmcore.train(f"{signed}0")


def test_a_version_with_an_encoder_serves_from_the_bucket_alone(url, store, tmp_path):
    texts, labels = messages(60)
    model = svmcore.train({"text": texts}, labels, text=("text",), encoder=tiny_encoder(tmp_path / "encoder"))
    Repository(url).publish("tickets", model)
    shutil.rmtree(tmp_path / "encoder")

    with server_process("serve", f"--repo={url}") as server, Client(server.grpc) as client:
        served = client.predict("tickets", {"text": texts})

    np.testing.assert_allclose(served.class_scores, model.predict({"text": texts}).class_scores, atol=1e-4)


def test_two_servers_follow_an_alias_and_outlive_the_store(url, store, blobs, model):
    """Last in this file, since it stops the store."""
    repository, row = Repository(url), blobs[0][:1]
    rollouts = Rollouts(repository, "blobs")
    rollouts.set_alias("stable", repository.publish("blobs", model))
    with ExitStack() as stack:
        servers = [stack.enter_context(server_process("serve", f"--repo={url}")) for _ in range(2)]
        clients = [stack.enter_context(Client(server.grpc, retries=0)) for server in servers]

        def versions():
            return [client.predict("blobs", row).version for client in clients]

        def answering_while_up_is(value):
            assert versions() == [2, 2]
            return all(f"svmserve_repository_up {value}" in fetch(one.http, "/metrics") for one in servers)

        repository.publish("blobs", model)
        assert versions() == [1, 1]
        rollouts.set_alias("stable", 2)
        seconds_until(lambda: versions() == [2, 2])

        store.process.kill()
        seconds_until(lambda: answering_while_up_is(0), 60)
        assert all(fetch(server.http, "/readyz") for server in servers)
        with pytest.raises(RepositoryError, match="does not answer"):
            repository.versions("blobs")

        stack.enter_context(store.running())
        seconds_until(lambda: answering_while_up_is(1), 60)
        Rollouts(repository, "blobs").set_alias("stable", repository.publish("blobs", model))
        seconds_until(lambda: versions() == [3, 3])
