"""The images, built and run with buildah on a base from debootstrap. It needs root."""

import json
import os
import runpy
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

import svmcore
from svmserve.client import Client
from tests.programs import ROOT, logged, output_of, program, running

V3 = "avx2 bmi1 bmi2 f16c fma movbe abm"


@pytest.mark.parametrize(
    ("line", "level"),
    [
        (f"flags\t\t: fpu {V3} avx512f avx512bw avx512cd avx512dq avx512vl", "x86-64-v4"),
        (f"flags\t\t: fpu {V3} avx512f avx512cd", "x86-64-v3"),
        ("flags\t\t: fpu sse4_2 avx", "generic"),
        ("Features\t: fp asimd", "generic"),
    ],
)
def test_a_cpu_gets_the_best_code_that_it_can_run(line, level):
    best_level = runpy.run_path(str(ROOT / "deploy/image/svmserve_cpu.py"))["best_level"]
    assert best_level(f"processor\t: 0\n{line}\n") == level


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The command, with a store of its own that holds the images `svmserve` and `svmserve-server`."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    folder = tmp_path_factory.mktemp("image")
    command = ["env", "BUILDAH_ISOLATION=chroot", program("buildah"), "--storage-driver=vfs"]
    command += [f"--root={folder}/store", f"--runroot={folder}/run"]
    mirror = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Codename: bookworm").split()[:1]
    base = folder / "base"
    output_of(
        program("debootstrap"),
        "--variant=minbase",
        "--include=python3,python3-venv",
        "bookworm",
        base,
        *mirror,
    )
    scratch = output_of(*command, "from", "scratch").strip()
    output_of(*command, "add", scratch, base, "/")
    output_of(*command, "commit", "--rm", scratch, "base")
    index = subprocess.run(
        [sys.executable, "-m", "pip", "config", "get", "global.index-url"], capture_output=True, text=True
    )
    url = os.environ.get("PIP_INDEX_URL") or index.stdout.strip()
    (folder / "pip.conf").write_text("# only-in-the-secret\n[global]\n" + (url and f"index-url = {url}\n"))
    secrets = {"pip_conf": folder / "pip.conf", "ca_bundle": ssl.get_default_verify_paths().cafile}
    flags = [f"--secret=id={name},src={path}" for name, path in secrets.items() if path]
    flags += ["--pull-never", "--format=docker", "--build-arg=BASE_IMAGE=localhost/base", "--layers"]
    output_of(*command, "bud", *flags, "--tag=svmserve", ROOT)
    output_of(*command, "bud", *flags, "--tag=svmserve-server", "--target=server", ROOT)
    yield command
    output_of("rm", "-rf", folder)


@pytest.fixture(scope="module")
def trainer(buildah):
    return output_of(*buildah, "from", "--pull-never", "svmserve").strip()


@pytest.fixture(scope="module", params=["svmserve", "svmserve-server"])
def image(request):
    return request.param


@pytest.fixture(scope="module")
def container(buildah, image):
    return output_of(*buildah, "from", "--pull-never", image).strip()


@pytest.mark.slow
def test_it_is_not_root_and_holds_no_secret(buildah, image, container):
    config = json.loads(output_of(*buildah, "inspect", "--type=image", image))["Docker"]["config"]
    root = Path(output_of(*buildah, "mount", container).strip())

    assert output_of(*buildah, "run", container, "id", "-u") == "10001\n"
    assert config["Entrypoint"] == ["svmserve"]
    assert any(root.glob("opt/svmserve/lib/*/site-packages/sklearn")) == (image == "svmserve")
    assert not list(root.glob("run/secrets/*"))
    output_of("grep", "-rqs", "-D", "skip", "only-in-the-secret", root, status=1)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["", "x86-64-v3", "generic"])
def test_it_trains_serves_and_drains_without_compiling_or_writing(
    buildah, trainer, container, level, files, blobs, tmp_path
):
    run = [*buildah, "run", f"--env=SVMSERVE_CPU_LEVEL={level}", "--env=NUMBA_DEBUG_CACHE=1"]
    for name in ("tmp", "models"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o777)
        run.append(f"--volume={tmp_path / name}:/{name}")
    (tmp_path / "tmp/train.txt").write_bytes((files / "train.txt").read_bytes())
    root = output_of(*buildah, "mount", container).strip()

    trained = output_of(*run, trainer, "svmserve", "train", "train.txt", "--name=blobs", "--tune")
    flags = ["--host=127.0.0.1", "--port=0", "--http-port=0", "--drain-seconds=1"]
    with running(*run, container, "svmserve", "serve", *flags) as server:
        pid, address, port = logged(server, r"\[(\d+)\] listening: grpc=(\S+) http=\S+:(\d+)").groups()
        try:
            logged(server, " ready")
            check = json.loads(output_of(*buildah, "inspect", container))["Docker"]["config"]["Healthcheck"][
                "Test"
            ][1:]
            output_of(*run, f"--env=SVMSERVE_HTTP_PORT={port}", container, *check)
        finally:
            os.kill(int(pid), signal.SIGTERM)
        logged(server, "stopping")
        with Client(address, retries=0) as client:
            answers = client.predict("blobs", blobs[0])
        assert server.wait(30) == 0
        printed = trained + server.log()

    assert answers.scores == pytest.approx(
        svmcore.load("blobs", tmp_path / "models").predict(blobs[0]).scores, abs=1e-9
    )
    assert (answers.labels == blobs[1].astype(str)).mean() > 0.85
    assert "[cache] data loaded" in printed
    assert "[cache] data saved" not in printed
    assert output_of("find", root, "-xdev", "-user", "10001", "-not", "-type", "d") == ""
