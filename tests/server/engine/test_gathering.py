"""Small requests that are answered together get what they would have got alone."""

import asyncio
import json
from math import inf
from time import monotonic

import grpc
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from svmcore.answers.decisions import Override
from svmcore.errors import InputError
from svmserve.server.engine import gathering
from svmserve.server.engine.gathering import MOST_ITEMS, Gathering
from svmserve.wire.answers import decode_response
from svmserve.wire.errors import DeadlineError
from svmserve.wire.requests import encode_request


def _gathered(join, most_work=10**9):
    """The outcomes of the futures that `join` makes, and the items of each run."""
    runs = []

    def run(items):
        runs.append(items)
        return [ValueError(item) if item < 0 else 10 * item for item in items]

    async def main():
        return await asyncio.gather(*join(Gathering(run, most_work)), return_exceptions=True)

    return asyncio.run(main()), list(filter(None, runs))


def test_a_gathering_is_bounded_by_count_and_by_work():
    outcomes, runs = _gathered(lambda own: [own.join(at, 1, inf) for at in range(MOST_ITEMS + 3)])
    assert outcomes == [10 * at for at in range(MOST_ITEMS + 3)]
    assert list(map(len, runs)) == [MOST_ITEMS, 3]
    assert _gathered(lambda own: [own.join(at, 4, inf) for at in range(4)], 10)[1] == [[0, 1, 2], [3]]


def test_the_late_and_the_gone_are_not_run_and_a_failure_is_one_items():
    def join(own):
        futures = [
            own.join(1, 1, monotonic()),
            own.join(2, 1, inf),
            own.join(-3, 1, inf),
            own.join(4, 1, inf),
        ]
        futures[1].cancel()
        return futures

    outcomes, runs = _gathered(join)

    assert list(map(type, outcomes)) == [DeadlineError, asyncio.CancelledError, ValueError, int]
    assert runs == [[-3, 4]]


def test_a_lone_caller_seldom_waits(monkeypatch):
    monkeypatch.setattr(gathering, "_MOST_SECONDS", 60.0)

    async def main():
        own, waits = Gathering(list, 100), 0
        for at in range(90):
            if own.expects_company():
                waits += await own.join(at, 1, inf) == at
        return waits

    assert asyncio.run(main()) == 18


@pytest.mark.parametrize("logged", [False, True])
def test_a_crowd_gets_its_own_answers_and_errors_and_is_counted_exactly(
    serving, repo, models, tmp_path, monkeypatch, logged
):
    # Only a full gathering ends, so each is certain to mix the requests.
    monkeypatch.setattr(gathering, "_QUIET_TURNS", inf)
    monkeypatch.setattr(gathering, "_QUIET_SECONDS", inf)
    monkeypatch.setattr(gathering, "_MOST_SECONDS", 60.0)
    rng, asked = np.random.default_rng(0), []
    for at in range(3 * MOST_ITEMS):
        rows = rng.normal(size=(1 + at % 3, 5 if at % 16 == 5 else 4))
        rows[-1, 0] = inf if at % 16 == 9 else rows[-1, 0]
        rows = sparse.csr_array(rows[:, : 3 + at % 2]) if at % 7 == 0 else rows
        asked.append((f"ring@{1 + at // 2 % 2}", rows, Override.of(t=1.0) if at % 5 == 0 else None))
    scores, failed = {}, 0

    with serving(repo=repo, decision_log=str(tmp_path) if logged else None) as server:
        requests = [encode_request(*one) for one in asked]
        for at, request in enumerate(requests):
            request.request_id = str(at)
        for at, call in enumerate(list(map(server.stub.Predict.future, requests))):
            name, rows, override = asked[at]
            if call.code() != grpc.StatusCode.OK:
                with pytest.raises(InputError) as raised:
                    models[name].predict(rows, override)
                assert (call.code(), call.details()) == (grpc.StatusCode.INVALID_ARGUMENT, str(raised.value))
                failed += 1
                continue
            alone = models[name].predict(rows, override)
            served = decode_response(call.result())
            assert (served.request_id, served.bounds) == (str(at), alone.bounds)
            assert served.decisions.tolist() == alone.decisions.tolist()
            assert_allclose(served.scores, alone.scores, rtol=0, atol=1e-9)
            scores |= {(str(at), row): score for row, score in enumerate(served.scores.tolist())}
        assert failed >= 10
        assert server.metric("svmserve_requests_total", code="INVALID_ARGUMENT") == failed
        assert server.metric("svmserve_request_duration_seconds_count") == len(asked)
        assert server.metric("svmserve_decisions_total") == len(scores)

    lines = [json.loads(line) for path in tmp_path.rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert len(lines) == logged * len(scores)
    assert all(scores[line["request_id"], line["row"]] == line["score"] for line in lines)
