import queue

import grpc
import numpy as np
import pytest
from grpc_status import rpc_status

from svmserve.v1 import prediction_pb2 as pb
from svmserve.wire.requests import encode_request


@pytest.fixture(scope="module")
def strict(serving, repo):
    with serving(repo=repo, threads=1, max_streams=1, max_bulk_queue_seconds=0) as running:
        yield running


def test_work_beyond_the_queue_is_refused_as_busy_while_small_requests_are_answered(strict):
    large = encode_request("ring", np.zeros((100_000, 4)))

    calls = [strict.stub.Predict.future(large) for _ in range(6)]
    small = strict.stub.Predict(encode_request("ring", np.zeros((1, 4))))

    refused = [call for call in calls if call.code() is grpc.StatusCode.RESOURCE_EXHAUSTED]
    assert len(small.scores) == 1
    assert 0 < len(refused) < 6
    assert b"BUSY" in rpc_status.from_call(refused[0]).details[0].value
    assert strict.metric("svmserve_refusals_total", reason="busy") == len(refused)


def test_a_stream_beyond_the_limit_is_refused(strict):
    message, outgoing = (
        pb.PredictStreamRequest(request=encode_request("ring", np.zeros((1, 4)))),
        queue.Queue(),
    )
    first = strict.stub.PredictStream(iter(outgoing.get, None))
    outgoing.put(message)
    next(first)

    with pytest.raises(grpc.RpcError) as second:
        next(strict.stub.PredictStream(iter([message])))

    outgoing.put(None)
    assert second.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert not list(first)


def test_a_compressed_request_is_refused_before_it_is_inflated(strict):
    with pytest.raises(grpc.RpcError) as refusal:
        strict.stub.Predict(encode_request("ring", np.zeros((1000, 4))), compression=grpc.Compression.Gzip)

    assert refusal.value.code() is grpc.StatusCode.UNIMPLEMENTED
