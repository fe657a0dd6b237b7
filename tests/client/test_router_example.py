"""examples/router, against a running server."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import svmcore
from svmcore.answers.decisions import Decision
from svmcore.store.repository import Repository
from tests.encoders import messages, tiny_encoder

SCRIPT = Path(__file__).resolve().parents[2] / "examples" / "router" / "router.py"
CLEAR, MIXED = "card pin chip", "card loan flight"


@pytest.fixture(scope="module")
def routed(serving, tmp_path_factory):
    folder, (texts, labels) = tmp_path_factory.mktemp("routed"), messages(300)
    options = {"text": ("text",), "encoder": tiny_encoder(folder / "encoder"), "t": 1.0, "threads": 1}
    models = {
        "listing": svmcore.train({"text": texts}, labels, set_coverage=0.9, **options),
        "plain": svmcore.train({"text": texts}, labels, **options),
    }
    for name, model in models.items():
        Repository(folder / "models").publish(name, model)
    with serving(repo=folder / "models") as server:
        yield server, models


@pytest.mark.parametrize("name", ["listing", "plain"])
def test_the_fallback_gets_the_dont_know_rows_alone_with_their_candidates(routed, name):
    (server, models), texts, doubts = routed, [CLEAR, MIXED, *messages(30, seed=1)[0]], []
    offline = models[name].predict({"text": texts})
    unsure = (offline.decisions == Decision.DONT_KNOW).tolist()

    routes = runpy.run_path(SCRIPT)["route"](
        server.client, name, texts, lambda one: doubts.append(one) or "mine"
    )

    assert unsure[:2] == [False, True]
    assert [(one.label, one.by_model) for one in routes] == [
        ("mine", False) if passed else (label, True)
        for label, passed in zip(offline.labels, unsure, strict=True)
    ]
    assert [one.text for one in doubts] == [
        text for text, passed in zip(texts, unsure, strict=True) if passed
    ]
    assert [one.candidates[0] for one in doubts] == offline.labels[unsure].tolist()
    if name == "listing":
        assert [one.candidates for one in doubts] == offline.candidates[unsure].tolist()
    else:
        assert {len(one.candidates) for one in doubts} == {3}


def test_the_script_asks_a_person(routed):
    server, models = routed
    command = [sys.executable, SCRIPT, server.grpc_address, "listing", CLEAR, MIXED]

    done = subprocess.run(command, input="1\n", capture_output=True, text=True, timeout=60, check=True)

    assert done.stdout == f"card\tmodel\n{models['listing'].predict({'text': MIXED}).labels[0]}\tfallback\n"
    assert MIXED in done.stderr
