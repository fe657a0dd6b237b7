import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from svmcore.errors import InputError, InvalidRowError, ModelNotFoundError, TooLargeError
from svmserve.client import Client, UnavailableError

ROWS = np.random.default_rng(4).normal(size=(9000, 4))


@pytest.mark.parametrize("convert", [np.asfortranarray, np.ndarray.tolist, sparse.coo_matrix])
def test_a_long_input_is_split_and_joined_in_order(server, models, convert):
    before = server.metric("svmserve_requests_total", method="Predict")

    served = server.client.predict("ring", convert(ROWS))

    assert server.metric("svmserve_requests_total", method="Predict") - before == 3
    assert (served.model, served.version, len(served)) == ("ring", 2, 9000)
    assert_allclose(served.scores, models["ring@2"].predict(ROWS).scores, rtol=0, atol=1e-9)


def test_later_batches_are_pinned_to_the_version_that_answered_the_first(server, monkeypatch):
    asked, predict = [], server.client._stub.Predict

    def spy(request, **options):
        asked.append((request.model, request.request_id))
        return predict(request, **options)

    monkeypatch.setattr(server.client._stub, "Predict", spy)

    server.client.predict("ring", ROWS, request_id="job")

    assert asked == [("ring", "job"), ("ring@2", "job+4096"), ("ring@2", "job+8192")]


def test_batches_shrink_to_fit_a_strict_server(serving, repo, models):
    wide = sparse.csr_array(np.full((3, 50_000), 1e-3))  # Over 0.5 MiB a row.

    with serving(repo=repo, max_rows=7, max_message_mib=1) as strict:
        for rows in (ROWS[:50], wide):
            expected = models["ring@2"].predict(rows).scores
            assert_allclose(strict.client.predict("ring", rows).scores, expected, rtol=0, atol=1e-9)
        with pytest.raises(TooLargeError):
            strict.client.predict("ring", sparse.csr_array(np.ones((1, 200_000))))


def test_a_row_that_the_server_refuses_is_named_by_its_place_in_the_input(server):
    rows = ROWS.copy()
    rows[8500] = 1e200  # Finite, but its cube is not.

    with pytest.raises(InvalidRowError) as caught:
        server.client.predict("cubic", rows)

    assert caught.value.row == 8500


def test_errors_have_the_types_that_they_have_offline(server, models):
    with pytest.raises(InputError) as offline:
        models["ring@2"].predict(ROWS[:1, :3])
    with pytest.raises(type(offline.value)) as served:
        server.client.predict("ring", ROWS[:1, :3])
    with pytest.raises(ModelNotFoundError, match="absent"):
        server.client.get_model("absent")

    assert str(served.value) == str(offline.value)


def test_no_server_is_one_clear_error():
    with socket.socket() as reserved:  # Bound, so that nobody else has it, but not listening.
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with Client(address) as client, pytest.raises(UnavailableError, match=address) as caught:
            client.list_models()

    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_importing_the_client_loads_no_numba():
    code = "import sys, svmserve.client; sys.exit('numba' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
