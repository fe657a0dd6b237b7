"""The documented calls, in Python and in Node.js, against a running server."""

import json
import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from svmcore.rows.table import Table
from svmcore.store.repository import Repository
from svmcore.training.options import TrainOptions
from svmcore.training.train import train

ROOT = Path(__file__).resolve().parents[2]
NODE = ROOT / "examples" / "node"


def blocks(page, language):
    text = (ROOT / "docs" / "reference" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(scope="module")
def documented(serving, models, tmp_path_factory):
    path = tmp_path_factory.mktemp("documented")
    news = Table({"title": ["wheat exports", "oil prices"] * 10, "body": ["rise", "fall"] * 10}, 20)
    options = TrainOptions(text=("title", "body"), target="y", probabilities=False, threads=1)
    Repository(path).publish("reuters", train(news, ["grain", "crude"] * 10, options))
    Repository(path).publish("guide", models["ring@2"])
    with serving(repo=path) as running:
        yield running


@pytest.mark.parametrize(("page", "line_count"), [("client.md", 7), ("protocols.md", 1)])
def test_the_python_examples_run(documented, page, line_count, capsys):
    names = {}
    for block in blocks(page, "python"):
        exec(block.replace("127.0.0.1:50051", documented.grpc_address), names)

    assert len(capsys.readouterr().out.splitlines()) == line_count


def test_the_page_quotes_the_node_example():
    quoted, source = blocks("protocols.md", "js"), (NODE / "predict.js").read_text()

    assert quoted
    assert all(block in source or textwrap.indent(block, "  ") in source for block in quoted)


@pytest.mark.slow
def test_node_gets_the_offline_answer_with_the_proto_alone(documented, models):
    if not shutil.which("node"):
        pytest.skip("needs Node.js")
    if not (NODE / "node_modules").is_dir():
        pytest.skip("needs the example's modules: npm install --prefix examples/node")
    row, environment = [0.3, -1.1, 0.5, 2.0], os.environ | {"no_grpc_proxy": "127.0.0.1"}

    def ask(model):
        command = ["node", NODE / "predict.js", documented.grpc_address, model, *map(str, row)]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)

    offline, refused = models["ring@2"].predict([row]), ask("absent")

    assert json.loads(ask("guide").stdout) == {
        "model": "guide@1",
        "state": "VERSION_STATE_READY",
        "task": "TASK_BINARY",
        "featureCount": 4,
        "label": offline.labels[0],
        "decision": ("DECISION_YES", "DECISION_NO", "DECISION_DONT_KNOW")[offline.decisions[0] - 1],
        "score": pytest.approx(offline.scores[0], abs=1e-9),
        "probability": pytest.approx(offline.probabilities[0], abs=1e-9),
    }
    assert (refused.returncode, "NOT_FOUND" in refused.stderr) == (1, True)
